"""Sharded rows behind the interfaces of local ones: each call goes to every shard, and the answers add up."""

from __future__ import annotations

import zlib
from collections.abc import Callable
from dataclasses import dataclass
from itertools import chain
from typing import Any

from gpuboost._arrays import Array, map_arrays, to_host
from gpuboost._inputs.shards import GIVEN
from gpuboost._layout.bins import Bins
from gpuboost._training.storing import RowPlan, make_binner, store_rows
from gpuboost.backends import choose_backend, use_compiled_kernels
from gpuboost.backends.base import Rows
from gpuboost.backends.portable import Backend
from gpuboost.dask._bins import find_bins
from gpuboost.dask._cluster import Shards
from gpuboost.dask._shard import Shard


@dataclass
class ShardedSamples:
    """A `Dataset` on the workers."""

    shards: Shards
    name: str  # which of each shard's samples
    device = "cpu"  # the histograms arrive in the client's memory

    def map(self, function: Callable[..., Any], *arguments: Any) -> list[Any]:
        return self.shards.ask(_map_samples, self.name, function, arguments)


def bin_shards(samples: ShardedSamples, plan: RowPlan, backend: Backend, choice: tuple) -> tuple[Bins, Rows]:
    """`choice` has the estimator's parameters that choose each worker's backend."""
    shards, is_large = samples.shards, type(backend) is not Backend  # the client has sized up the whole fit
    device = max(shards.change(Shard.train, _prepare, plan, *choice, is_large))  # a GPU if any worker has one
    bins = find_bins(shards, plan.bins)
    n_channels, n_additions = zip(*shards.change(Shard.train, _store, plan, bins), strict=True)
    return bins, ShardedRows(shards, n_channels[0], sum(n_additions), plan.seed is not None, device)


@dataclass
class ShardedRows(Rows):
    shards: Shards
    n_channels: int
    n_additions: int
    has_lots: bool
    device: str

    def split(self, parents: Array | None, splits: Array, n_leaves: int) -> Array:
        return sum(self.shards.change(Shard.train, _on_rows, "split", parents, splits, n_leaves))

    def histogram(self, plane_of: Array | None, n_planes: int) -> Array:
        return sum(self.shards.ask(Shard.train, _on_rows, "histogram", plane_of, n_planes))

    def draw(self, is_drawn: Callable[..., Array], weights_of: Callable[..., Array], *arguments: Any) -> None:
        self.shards.change(Shard.train, _on_rows, "draw", is_drawn, weights_of, *arguments)

    def totals(self, n_leaves: int) -> Array:
        return sum(self.shards.ask(Shard.train, _on_rows, "totals", n_leaves))

    def reweight(self, factors: Array, scale: Array, histogram: Array | None) -> Array:
        if histogram is None:
            return sum(self.shards.change(Shard.train, _on_rows, "reweight", factors, scale, None))
        answers = self.shards.change(Shard.train, _on_rows, "reweight", factors, scale, histogram.shape)
        changes, squares = zip(*answers, strict=True)
        for change in changes:
            histogram += change
        return sum(squares)

    def map(self, function: Callable[..., Any], *arguments: Any) -> list[Any]:
        return [*chain(*self.shards.change(Shard.train, _on_rows, "map", function, *arguments))]


# The rest runs on the workers.


def _map_samples(shard: Shard, name: str, function: Callable[..., Any], arguments: tuple) -> list[Any]:
    return [function(sample, *arguments) for sample in shard.samples[name].values()]


def _prepare(
    shard: Shard, plan: RowPlan, device: str, n_rounds: int, n_jobs: int | None, is_large: bool
) -> str:
    if is_large:
        use_compiled_kernels()
    samples = list(shard.samples[GIVEN].values())
    work = sum(sample.n_entries for sample in samples) * len(plan.rule.channel_of) * n_rounds
    shard.backend = choose_backend(device, samples[0].device, work, n_jobs)
    with shard.backend.activated():
        shard.binner = make_binner(samples, plan, shard.backend)
    return shard.backend.device


def _store(shard: Shard, plan: RowPlan, bins: Bins) -> tuple[int, int]:
    shard.rows = store_rows(
        [*shard.samples[GIVEN].values()], plan, shard.binner, bins, shard.binner.codes(bins)
    )
    del shard.binner
    return shard.rows.n_channels, shard.rows.n_additions


def _on_rows(shard: Shard, primitive: str, *arguments: Any) -> Any:
    """Run a primitive on the shard's device, with arguments and an answer that are on the host."""
    xp = shard.backend.xp
    on_device = map_arrays(xp.asarray, arguments)
    if primitive == "reweight" and arguments[-1]:  # only the change travels, not the histogram
        change = xp.zeros(arguments[-1], dtype=xp.int64)
        answer: Any = change, shard.rows.reweight(on_device[0], on_device[1], change)
    else:
        answer = getattr(shard.rows, primitive)(*on_device)
    answer = map_arrays(to_host, answer)
    if primitive == "split":
        shard.checksum = zlib.crc32(answer.tobytes(), shard.checksum)
    return answer
