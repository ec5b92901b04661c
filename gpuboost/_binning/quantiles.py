"""Choosing bin edges from sorted values, for many features at once, against the array API."""

from __future__ import annotations

import sys
from typing import NamedTuple

import numpy as np

from gpuboost._arrays import Array, namespace_of, to_host
from gpuboost._layout.runs import places_in_runs, starts_of

_LARGEST = sys.float_info.max
# Keeps quantiles off the exact boundary between two values, where rounding would pick the side.
_NUDGE = 2**0.5 * 1e-9


class Distinct(NamedTuple):
    """The sorted distinct values of several features, end to end, without NaN."""

    starts: np.ndarray  # (n_features + 1,), on the host
    values: Array
    mass: Array | None  # each value's share of the weight; needed only to take quantiles


def merge_equal(values: Array, mass: Array, starts: np.ndarray) -> Distinct:
    """Merge equal neighbours in the non-empty runs of sorted `values`, where NaN comes last."""
    xp = namespace_of(values)
    ends_run = np.zeros(values.shape[0], dtype=bool)
    ends_run[starts[1:] - 1] = True
    is_last = xp.asarray(ends_run)
    is_last[:-1] |= values[1:] != values[:-1]
    if xp.isdtype(values.dtype, "real floating") and xp.any(is_nan := xp.isnan(values)):
        is_last &= ~is_nan
        mass = xp.where(is_nan, 0.0, mass)
    if xp.all(is_last):
        return Distinct(starts, values, mass)
    last = xp.nonzero(is_last)[0]
    running, unit = _running_sum(mass, len(starts) - 1)
    reached = xp.take(running, xp.concat([xp.zeros(1, dtype=last.dtype), last + 1]))
    merged = xp.astype(reached[1:] - reached[:-1], xp.float64) * unit
    return Distinct(to_host(xp.searchsorted(last, xp.asarray(starts))), xp.take(values, last), merged)


def _running_sum(mass: Array, n_features: int) -> tuple[Array, float]:
    """Return the sums from 0 on as integers, which add several times faster than floats, and their unit."""
    xp, unit = namespace_of(mass), n_features * 2.0**-61  # a feature's mass is at most 1
    return xp.cumulative_sum(xp.astype(mass * (1 / unit), xp.int64), include_initial=True), unit


def quantile_places(distinct: Distinct, limit: np.ndarray) -> np.ndarray:
    """Return the places in `distinct.values` that end a bin, at most `limit[f]` for feature f."""
    starts, counts = distinct.starts, np.diff(distinct.starts)
    ends_bin = np.repeat(counts <= limit, counts)
    crowded = np.flatnonzero(counts > limit)
    if len(crowded):
        xp = namespace_of(distinct.values)
        # A very common value, such as zero, needs one bin and must not use up the others.
        reached, _ = _running_sum(xp.minimum(distinct.mass, 1 / int(limit[crowded].max())), len(counts))
        bounds = to_host(xp.take(reached, xp.asarray(starts)))
        n_cuts = limit[crowded] - 1
        feature = np.repeat(crowded, n_cuts)
        share = (places_in_runs(n_cuts) + 1) / limit[feature] - _NUDGE
        targets = bounds[feature] + (share * (bounds[feature + 1] - bounds[feature])).astype(np.int64)
        places = to_host(xp.searchsorted(reached, xp.asarray(targets))) - 1
        ends_bin[np.clip(places, starts[feature], starts[feature + 1] - 2)] = True
        ends_bin[starts[crowded + 1] - 1] = True
    return np.flatnonzero(ends_bin)


def choose_edges(
    distinct: Distinct, limit: np.ndarray, is_categorical: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return each feature's number of bins, 0 if it has no values, and all their edges."""
    xp = namespace_of(distinct.values)
    places = quantile_places(distinct, limit)
    n_bins = np.diff(np.searchsorted(places, distinct.starts))
    below, above = (
        to_host(xp.take(distinct.values, xp.asarray(at))).astype(np.float64, copy=False)
        for at in (places, np.minimum(places + 1, distinct.starts[-1] - 1))
    )
    edges = _midpoints(below, above)
    edges[starts_of(n_bins)[1:][n_bins > 0] - 1] = np.inf
    return n_bins, np.where(np.repeat(is_categorical, n_bins), below, edges)


def _midpoints(below: np.ndarray, above: np.ndarray) -> np.ndarray:
    middle = below.clip(-_LARGEST, _LARGEST) / 2 + above.clip(-_LARGEST, _LARGEST) / 2
    # Two neighbouring floats have nothing between them.
    return np.where((below <= middle) & (middle < above), middle, below)
