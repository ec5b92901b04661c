"""Runs of unequal length, stored end to end."""

from __future__ import annotations

from itertools import pairwise

import numpy as np

from gpuboost._arrays import Array, Namespace


def starts_of(counts: np.ndarray) -> np.ndarray:
    """Return where runs of the given lengths start, and where the last ends."""
    return np.cumulative_sum(counts, dtype=np.int64, include_initial=True)


def places_in_runs(counts: np.ndarray) -> np.ndarray:
    """Return 0, 1, ... counted afresh in each run of the given lengths."""
    starts = starts_of(counts)
    return np.arange(starts[-1]) - np.repeat(starts[:-1], counts)


def repeated(xp: Namespace, values: np.ndarray, counts: np.ndarray) -> Array:
    """Return `np.repeat` along the last axis, made on the device of `xp`."""
    if xp is np:
        return values.repeat(counts, axis=-1)
    starts = starts_of(counts)
    run = xp.searchsorted(xp.asarray(starts[1:] - 1), xp.arange(int(starts[-1])))
    return xp.take(xp.asarray(values), run, axis=values.ndim - 1)


def label_runs(label_start: np.ndarray, most_rows: int) -> np.ndarray:
    """Return (n_runs, 3): the label, start and stop of runs of rows with one label."""
    runs = [
        (label, first, min(first + most_rows, stop))
        for label, (start, stop) in enumerate(pairwise(label_start.tolist()))
        for first in range(start, stop, most_rows)
    ]
    return np.array(runs, np.int64).reshape(-1, 3)
