"""What a worker holds during a fit: its partitions, and all that is made of them."""

from __future__ import annotations

import pickle
import traceback
from collections.abc import Callable
from functools import cache
from typing import Any

from distributed import get_worker
from threadpoolctl import ThreadpoolController

from gpuboost._binning.binner import Binner
from gpuboost._inputs import shards
from gpuboost.backends.base import Rows
from gpuboost.backends.portable import Backend


class Shard(shards.Shard):
    """A Dask actor, so that the scheduler frees it when the fit or its client ends."""

    binner: Binner  # of all the given samples, end to end
    rows: Rows

    def __init__(self, parts: list[tuple]) -> None:
        super().__init__(*(shards.Part(*part) for part in parts))
        self.n_threads = get_worker().state.nthreads
        self.backend = Backend()
        self.checksum = 0  # of where the rows were routed, which shows whether a rebuilt shard is the same

    def train(self, function: Callable[..., Any], *arguments: Any) -> list[Any]:
        """Call `function` on this shard and its device, unless all its rows are left out of the fit."""
        with self.backend.activated():
            return [function(self, *arguments)] if self.samples[shards.GIVEN] else []

    def run(self, messages: list[bytes]) -> bytes:
        """Call each pickled (function, arguments); pickle the checksum and last answers, or the error."""
        answers = []
        try:
            with _thread_pools().limit(limits=self.n_threads):  # what n_jobs=None obeys
                for message in messages:
                    function, arguments = pickle.loads(message)
                    answers = function(self, *arguments)
        except Exception as error:  # if it were raised, its traceback would keep the shard in memory
            error.add_note(f"On a Dask worker:\n{''.join(traceback.format_tb(error.__traceback__))}")
            return pickle.dumps(error)
        return pickle.dumps((self.checksum, answers), pickle.HIGHEST_PROTOCOL)


@cache
def _thread_pools() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="openmp")
