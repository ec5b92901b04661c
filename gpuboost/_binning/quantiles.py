"""Choosing bin edges from sorted values, for many features at once, against the array API."""

from __future__ import annotations

import sys

import numpy as np

from gpuboost._arrays import namespace_of, to_host
from gpuboost._layout.distinct import Distinct
from gpuboost._layout.runs import places_in_runs, starts_of

_LARGEST = sys.float_info.max
# Keeps quantiles off the exact boundary between two values, where rounding would pick the side.
_NUDGE = 2**0.5 * 1e-9


def whole_mass(n_features: int) -> int:
    """Return what all rows should weigh in each of so many features, for their sum to fit an int64."""
    return 2**61 // n_features


def quantile_places(distinct: Distinct, limit: np.ndarray, most_mass: int) -> np.ndarray:
    """Return the places in `distinct.values` that end a bin, at most `limit[f]` for feature f.

    A very common value, such as zero, needs one bin and must not use up the others. So none counts
    for more than `most_mass`.
    """
    starts, counts = distinct.starts, np.diff(distinct.starts)
    ends_bin = np.repeat(counts <= limit, counts)
    crowded = np.flatnonzero(counts > limit)
    if len(crowded):
        xp = namespace_of(distinct.values)
        reached = xp.cumulative_sum(xp.minimum(distinct.mass, most_mass), include_initial=True)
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
    distinct: Distinct, limit: np.ndarray, most_mass: int, is_categorical: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return each feature's number of bins, 0 if it has no values, and all their edges."""
    xp = namespace_of(distinct.values)
    places = quantile_places(distinct, limit, most_mass)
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
