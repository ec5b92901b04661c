"""Calling all shards at once, and rebuilding those whose worker has died."""

from __future__ import annotations

import asyncio
import concurrent.futures
import pickle
import time
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import cloudpickle
import dask
import distributed
from dask.utils import parse_timedelta
from distributed import Client, Future, KilledWorker
from distributed.core import Status
from distributed.protocol import to_serialize

from gpuboost.dask._shard import Shard

_POLL_SECONDS = 0.5  # how often a wait asks the scheduler whether it is in vain
_STOPPING = (Status.closing, Status.closed, Status.failed)


class ShardLostError(RuntimeError):
    """Rows were lost with a worker, and Dask cannot compute them again.

    The estimator keeps the rounds that were finished, so `warm_start=True` can go on from them.
    """

    def __str__(self) -> str:
        return (
            f"Rows were lost with a Dask worker: {self.args[0]}. Any finished rounds are kept; load the "
            "data again and fit with warm_start=True to go on."
        )


class Cluster:
    """A client, and the futures that one job has made on it."""

    def __init__(self, client: Client | None) -> None:
        self.client: Any = client or distributed.get_client()
        self._futures: list[Future] = []

    def compute(self, values: Sequence[Any]) -> list[Future]:
        """Start computing delayed values, and keep them until `close`."""
        futures = self.client.compute(list(values), optimize_graph=False)
        self._futures += futures
        return futures

    def run_on(
        self, worker: str | None, function: Any, argument: Any, actor: bool = False
    ) -> tuple[Future, str]:
        """Call `function` on `worker`, or anywhere if that is gone; return its future and where it ran."""
        # Pinned, or an idle worker may steal the task and pull the rows over to itself.
        future = self.client.submit(function, argument, actor=actor, pure=False, workers=worker and [worker])
        self._futures.append(future)
        if holders := self.locate([future], worker):
            return future, holders[0][0]
        future.release()
        return self.run_on(None, function, argument, actor)

    def occupy(self, worker: str) -> Future:
        """Keep `worker` busy in the scheduler's eyes, until the future is released.

        Calls to a shard bypass the scheduler, which would scale down or close at its `idle_timeout`.
        """
        self._futures.append(self.client.submit(_wait_for_release, pure=False, workers=[worker]))
        return self._futures[-1]

    def locate(self, futures: list[Future], needed_worker: str | None = None) -> list[Sequence[str]]:
        """Wait for `futures`, and return the workers that hold each; nothing if `needed_worker` goes."""
        patience = parse_timedelta(dask.config.get("distributed.comm.timeouts.connect"))
        last_seen = time.monotonic()
        while True:
            try:
                with suppress(TimeoutError):
                    distributed.wait(futures, timeout=_POLL_SECONDS)
                for future in futures:
                    if future.status == "error":
                        future.result()
            except (concurrent.futures.CancelledError, KilledWorker) as error:
                raise ShardLostError("Dask cannot recompute them, as with scattered data") from error
            if all(future.status == "finished" for future in futures):
                holders = self.client.who_has(futures)
                if all(holders.get(future.key) for future in futures):
                    return [holders[future.key] for future in futures]
            workers = self.client.nthreads()
            if needed_worker is not None and needed_worker not in workers:
                return []
            if workers:
                last_seen = time.monotonic()
            elif time.monotonic() - last_seen > patience:
                raise ShardLostError(f"the cluster has had no workers for {patience:g} seconds")

    def close(self) -> None:
        # A traceback may keep the futures alive for long, so they are not left to the garbage collector.
        for future in self._futures:
            future.release()


def _wait_for_release() -> None:
    worker = distributed.get_worker()
    task = worker.state.tasks[worker.get_current_task()]
    distributed.secede()  # gives up its thread's place to other tasks
    while task.state in ("executing", "long-running") and worker.status not in _STOPPING:
        time.sleep(0.1)


@dataclass
class _Remote:
    parts: list[tuple]  # the fields of each `Part`, with futures for the data
    actor: Future
    worker: str
    occupier: Future
    checksum: int = 0


class Shards:
    """One `Shard` on each worker that holds partitions of X."""

    def __init__(self, cluster: Cluster, parts: list[tuple]) -> None:
        self.cluster, self.client = cluster, cluster.client
        groups: dict[str, list[tuple]] = {}
        for part, holders in zip(parts, cluster.locate([part[0] for part in parts]), strict=True):
            worker = min(holders, key=lambda holder: len(groups.get(holder, ())))
            groups.setdefault(worker, []).append(part)
        self._remotes = [_Remote(group, *self._build(at, group)) for at, group in groups.items()]
        self._log: list[bytes] = []  # the calls that changed the shards

    def ask(self, function: Callable[..., list], *arguments: Any) -> list[Any]:
        """Return the lists `function(shard, *arguments)` of all shards, joined; it must change nothing."""
        return self._call(cloudpickle.dumps((function, arguments), pickle.HIGHEST_PROTOCOL))

    def change(self, function: Callable[..., list], *arguments: Any) -> list[Any]:
        """Like `ask`, for a function that changes the shards: a rebuilt one will get the call again."""
        message = cloudpickle.dumps((function, arguments), pickle.HIGHEST_PROTOCOL)
        answers = self._call(message)
        self._log.append(message)
        return answers

    def _build(self, worker: str | None, parts: list[tuple]) -> tuple[Future, str, Future]:
        actor, worker = self.cluster.run_on(worker, Shard, parts, actor=True)
        return actor, worker, self.cluster.occupy(worker)

    def _call(self, message: bytes) -> list[Any]:
        replies = [self._send(remote, [message]) for remote in self._remotes]
        answers = []
        try:
            for remote, reply in zip(self._remotes, replies, strict=True):
                remote.checksum, own = self._receive(remote, reply) or self._recover(remote, message)
                answers += own
        finally:
            for reply in replies:
                reply.cancel()
        return answers

    def _send(self, remote: _Remote, messages: list[bytes]) -> concurrent.futures.Future:
        # What calling a method of `distributed.Actor` does, without its detour through the scheduler.
        call = self.client.rpc(remote.worker).actor_execute(
            function="run", actor=remote.actor.key, args=[to_serialize(messages)], kwargs={}
        )
        return asyncio.run_coroutine_threadsafe(call, self.client.loop.asyncio_loop)

    def _receive(self, remote: _Remote, reply: concurrent.futures.Future) -> tuple[int, list] | None:
        """Return what `Shard.run` returned, or None if the shard is gone."""
        while not concurrent.futures.wait([reply], _POLL_SECONDS).done:
            if remote.worker not in self.client.nthreads():
                reply.cancel()
                return None
        if isinstance(reply.exception(), OSError | KeyError):  # no such worker, or no such actor on it
            return None
        response = reply.result()
        outcome = pickle.loads(response["result"]) if response["status"] == "OK" else response["exception"]
        if isinstance(outcome, BaseException):
            raise outcome
        return outcome

    def _recover(self, remote: _Remote, message: bytes) -> tuple[int, list]:
        """Have Dask recompute a shard's partitions, repeat the log on them, and send `message` again."""
        n_tries = 1 + dask.config.get("distributed.scheduler.allowed-failures")
        for _ in range(n_tries):
            remote.actor.release()
            remote.occupier.release()
            load = Counter(other.worker for other in self._remotes)
            idlest = min(self.client.nthreads().keys() - {remote.worker}, key=load.__getitem__, default=None)
            remote.actor, remote.worker, remote.occupier = self._build(idlest, remote.parts)
            if not (replayed := self._receive(remote, self._send(remote, self._log))):
                continue
            if replayed[0] != remote.checksum:
                raise ShardLostError("recomputing them gave other rows, as unseeded random steps do")
            if answer := self._receive(remote, self._send(remote, [message])):
                return answer
        raise ShardLostError(
            f"{n_tries} more workers died or could not be reached while rebuilding them; check their "
            "memory limit, and that the client can connect to them"
        )
