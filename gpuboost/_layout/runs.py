"""Runs of unequal length, stored end to end."""

from __future__ import annotations

import numpy as np


def starts_of(counts: np.ndarray) -> np.ndarray:
    """Return where runs of the given lengths start, and where the last ends."""
    return np.cumulative_sum(counts, dtype=np.int64, include_initial=True)


def places_in_runs(counts: np.ndarray) -> np.ndarray:
    """Return 0, 1, ... counted afresh in each run of the given lengths."""
    starts = starts_of(counts)
    return np.arange(starts[-1]) - np.repeat(starts[:-1], counts)
