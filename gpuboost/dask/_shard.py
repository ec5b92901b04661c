"""What a worker holds during a fit: its partitions, and all that is made of them."""

from __future__ import annotations

import pickle
import traceback
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from distributed import get_worker
from threadpoolctl import ThreadpoolController

from gpuboost._binning.binner import Binner
from gpuboost._training.sample import Sample
from gpuboost.backends.base import Rows
from gpuboost.backends.portable import Backend

GIVEN, HELD_OUT = "given", "held out"


class Part(NamedTuple):
    """One partition of X, with its rows' targets and weights, as given."""

    number: int
    n_rows: int
    X: Any
    y: Any
    weight: Any


class Reply(NamedTuple):
    checksum: int
    answers: list


class Shard:
    """A Dask actor, so that the scheduler frees it when the fit or its client ends."""

    targets: list[tuple[Any, np.ndarray, np.ndarray | None]]  # per part: its own classes, target, weight
    binner: Binner  # of all the given samples, end to end
    backend: Backend

    def __init__(self, parts: list[tuple]) -> None:
        self.parts = [Part(*part) for part in parts]
        self.n_threads = get_worker().state.nthreads
        self.samples: dict[str, dict[int, Sample]] = {GIVEN: {}, HELD_OUT: {}}  # by part; none is empty
        self.rows: Rows | None = None
        self.checksum = 0  # of where the rows were routed, which shows whether a rebuilt shard is the same

    def run(self, messages: list[bytes]) -> bytes:
        """Call each pickled (function, arguments) on this shard; pickle the last `Reply`, or the error."""
        answers = []
        try:
            with _thread_pools().limit(limits=self.n_threads):  # what n_jobs=None obeys
                for message in messages:
                    function, arguments = pickle.loads(message)
                    answers = function(self, *arguments)
        except Exception as error:  # if it were raised, its traceback would keep the shard in memory
            error.add_note(f"On a Dask worker:\n{''.join(traceback.format_tb(error.__traceback__))}")
            return pickle.dumps(error)
        return pickle.dumps(Reply(self.checksum, answers), pickle.HIGHEST_PROTOCOL)


@cache
def _thread_pools() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="openmp")
