"""The distinct values of columns, which bins are chosen from."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from gpuboost._arrays import Array, namespace_of, to_host


class Survey(NamedTuple):
    """The values of the columns that have few, on the host."""

    counts: np.ndarray  # (n_columns,): anything above `most` if there are too many
    values: np.ndarray  # (n_columns, most): sorted, and then any padding
    has_missing: np.ndarray  # (n_columns,) bool


class Distinct(NamedTuple):
    """The sorted distinct values of several features, end to end, without NaN."""

    starts: np.ndarray  # (n_features + 1,), on the host
    values: Array
    mass: Array | None  # int64: the weight of each value's rows; needed only to take quantiles


def merge_equal(values: Array, mass: Array, starts: np.ndarray) -> Distinct:
    """Merge equal neighbours in the non-empty runs of sorted `values`, where NaN comes last."""
    xp = namespace_of(values)
    ends_run = np.zeros(values.shape[0], dtype=bool)
    ends_run[starts[1:] - 1] = True
    is_last = xp.asarray(ends_run)
    is_last[:-1] |= values[1:] != values[:-1]
    if xp.isdtype(values.dtype, "real floating") and xp.any(is_nan := xp.isnan(values)):
        is_last &= ~is_nan
        mass = xp.where(is_nan, 0, mass)
    if xp.all(is_last):
        return Distinct(starts, values, mass)
    last = xp.nonzero(is_last)[0]
    reached = xp.concat([xp.zeros(1, dtype=xp.int64), xp.take(xp.cumulative_sum(mass), last)])
    merged_starts = to_host(xp.searchsorted(last, xp.asarray(starts)))
    return Distinct(merged_starts, xp.take(values, last), reached[1:] - reached[:-1])
