"""One thread pool for the process.

numba's own parallel loops either abort under joblib's threading backend or hang after a fork,
depending on the threading layer, so the kernels are serial, release the GIL, and run here.
"""

from __future__ import annotations

import os
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from typing import Any

import joblib
from sklearn.utils._openmp_helpers import _openmp_effective_n_threads


@cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(max_workers=256, thread_name_prefix="gpuboost")  # threads start on demand


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.cache_clear)  # a child inherits the pool but not its threads


def count_threads(n_jobs: int | None) -> int:
    """Return the threads that `n_jobs` means; None obeys joblib's and threadpoolctl's limits."""
    if n_jobs is None:
        return int(_openmp_effective_n_threads())
    return n_jobs if n_jobs > 0 else max(1, joblib.cpu_count() + 1 + n_jobs)


def map_on_threads(function: Callable[[Any], Any], items: Sequence[Any], n_threads: int) -> list[Any]:
    """Return `function` of each item. The caller works too, so nested calls cannot deadlock."""
    if n_threads == 1:
        return [function(item) for item in items]
    results: list[Any] = [None] * len(items)
    waiting = iter(range(len(items)))

    def work() -> None:
        try:
            for index in waiting:
                results[index] = function(items[index])
        finally:
            deque(waiting, maxlen=0)  # after an error or Ctrl-C, leave the others nothing to start

    helpers: list[Future] = []
    with suppress(RuntimeError):  # the pool closes when the main thread ends; the caller then works alone
        helpers += (_pool().submit(work) for _ in range(min(n_threads, len(items)) - 1))
    work()
    for helper in helpers:
        if not helper.cancel():
            helper.result()
    return results
