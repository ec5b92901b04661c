"""Choosing bin edges from sorted values, for many features at once, against the array API."""

from __future__ import annotations

import sys

import numpy as np

from gpuboost._arrays import Array, namespace_of, to_host
from gpuboost._layout.distinct import Distinct
from gpuboost._layout.runs import places_in_runs, starts_of

_MOST_CUTS = 64
_LARGEST = sys.float_info.max
# Keeps quantiles off the exact boundary between two values, where rounding would pick the side.
_NUDGE = 2**0.5 * 1e-9


def whole_mass(n_features: int) -> int:
    """Return what all rows should weigh in each of so many features, for their sum to fit an int64."""
    return 2**61 // n_features


def quantile_places(distinct: Distinct, limit: np.ndarray, mass: int) -> np.ndarray:
    """Return the places in `distinct.values` that end a bin, at most `limit[f]` for feature f."""
    starts, counts = distinct.starts, np.diff(distinct.starts)
    ends_bin = np.repeat(counts <= limit, counts)
    crowded = np.flatnonzero(counts > limit)
    if len(crowded):
        xp = namespace_of(distinct.values)
        reached, bounds = _capped_running_mass(distinct, limit, mass)
        n_cuts = limit[crowded] - 1
        feature = np.repeat(crowded, n_cuts)
        share = (places_in_runs(n_cuts) + 1) / limit[feature] - _NUDGE
        targets = bounds[feature] + (share * (bounds[feature + 1] - bounds[feature])).astype(np.int64)
        places = to_host(xp.searchsorted(reached, xp.asarray(targets))) - 1
        ends_bin[np.clip(places, starts[feature], starts[feature + 1] - 2)] = True
        ends_bin[starts[crowded + 1] - 1] = True
    return np.flatnonzero(ends_bin)


def _capped_running_mass(distinct: Distinct, limit: np.ndarray, mass: int) -> tuple[Array, np.ndarray]:
    """Return the running sum of the mass, and its values where the features start.

    A common or heavy value needs one bin and must not use up the others. So its mass is cut to a bin's
    share, and cut again while that leaves it most of the mass.
    """
    xp, counts = namespace_of(distinct.values), np.diff(distinct.starts)
    totals, capped = np.full(len(counts), mass), distinct.mass
    for _ in range(_MOST_CUTS):
        caps = totals // limit + 1
        is_uniform = (caps == caps[0]).all()
        capped = xp.minimum(capped, int(caps[0]) if is_uniform else xp.asarray(np.repeat(caps, counts)))
        reached = xp.cumulative_sum(capped, include_initial=True)
        bounds = to_host(xp.take(reached, xp.asarray(distinct.starts)))
        has_shrunk = (2 * np.diff(bounds) < totals) & (counts > limit)
        if not has_shrunk.any():
            break
        totals = np.where(has_shrunk, np.diff(bounds), totals)
    return reached, bounds


def choose_edges(
    distinct: Distinct, limit: np.ndarray, mass: int, is_categorical: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return each feature's number of bins, 0 if it has no values, and all their edges."""
    xp = namespace_of(distinct.values)
    places = quantile_places(distinct, limit, mass)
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
