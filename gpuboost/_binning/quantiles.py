"""Choosing bin edges from sorted values, for many features at once, against the array API."""

from __future__ import annotations

import math
import sys

import numpy as np

from gpuboost._arrays import Array, Namespace, elementwise, namespace_of, running_sum, to_host
from gpuboost._layout.distinct import Distinct
from gpuboost._layout.runs import repeated, starts_of

_MOST_CUTS = 64
_LARGEST = sys.float_info.max
# Keeps quantiles off the exact boundary between two values, where rounding would pick the side.
_NUDGE = 2**0.5 * 1e-9


def whole_mass(n_features: int) -> int:
    """Return what all rows should weigh in each of so many features, for their sum to fit an int64."""
    return 2**61 // n_features


def quantile_places(distinct: Distinct, limit: np.ndarray, mass: int) -> tuple[Array, Array]:
    """Return the places in `distinct.values` that end a bin, and the last place of each one's feature.

    Feature f has `limit[f]` of them, or one for each value if those are fewer. Some may be equal.
    """
    xp, starts, counts = namespace_of(distinct.values), distinct.starts, np.diff(distinct.starts)
    n_places = np.minimum(counts, limit)
    numbers = xp.arange(int(n_places.sum()))
    if (counts <= limit).all():
        return numbers, repeated(xp, starts[1:] - 1, counts)
    reached, bounds = _capped_running_mass(distinct, limit, mass)
    of_feature = starts[:-1], starts[1:] - 1, starts_of(n_places)[:-1], n_places, bounds[:-1], np.diff(bounds)
    first, last, offset, size, before, total = xp.unstack(repeated(xp, np.stack(of_feature), n_places))
    rank = numbers - offset
    found = xp.searchsorted(reached, _target(xp, rank, size, before, total))
    return _place(xp, found, rank, size, first, last), last


@elementwise
def _target(xp: Namespace, rank: Array, size: Array, before: Array, total: Array) -> Array:
    share = xp.astype(rank + 1, xp.float64) / xp.astype(size, xp.float64) - _NUDGE
    return before + xp.astype(share * xp.astype(total, xp.float64), xp.int64)


@elementwise
def _place(xp: Namespace, found: Array, rank: Array, size: Array, first: Array, last: Array) -> Array:
    quantile = xp.where(rank + 1 == size, last, xp.minimum(xp.maximum(found, first), last - 1))
    return xp.where(first + size > last, first + rank, quantile)


def _capped_running_mass(distinct: Distinct, limit: np.ndarray, mass: int) -> tuple[Array, np.ndarray]:
    """Return the running sum of the mass, and what it has reached before each feature and after the last.

    A common or heavy value needs one bin and must not use up the others. So its mass is cut to a bin's
    share, and cut again while that leaves it most of the mass.
    """
    xp, counts = namespace_of(distinct.values), np.diff(distinct.starts)
    totals, capped = np.full(len(counts), mass), distinct.mass
    before = xp.asarray(np.maximum(distinct.starts - 1, 0))
    for _ in range(_MOST_CUTS):
        caps = totals // limit + 1
        is_uniform = (caps == caps[0]).all()
        capped = xp.minimum(capped, int(caps[0]) if is_uniform else repeated(xp, caps, counts))
        reached = running_sum(capped)
        bounds = to_host(xp.take(reached, before)) * (distinct.starts > 0)
        has_shrunk = (2 * np.diff(bounds) < totals) & (counts > limit)
        if not has_shrunk.any():
            break
        totals = np.where(has_shrunk, np.diff(bounds), totals)
    return reached, bounds


def choose_edges(
    distinct: Distinct, limit: np.ndarray, mass: int, is_categorical: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return each feature's number of bins, 0 if it has no values, and all their edges."""
    xp, n_bins = namespace_of(distinct.values), np.minimum(np.diff(distinct.starts), limit)
    places, last = quantile_places(distinct, limit, mass)
    below, above = (
        xp.astype(xp.take(distinct.values, at), xp.float64, copy=False)
        for at in (places, _next(xp, places, last))
    )
    edges = to_host(_edge(xp, below, above, places, last))
    if is_categorical.any():
        edges = np.where(np.repeat(is_categorical, n_bins), to_host(below), edges)
    starts, repeats = starts_of(n_bins), np.flatnonzero(edges[1:] == edges[:-1]) + 1
    repeats = repeats[starts[np.searchsorted(starts, repeats)] != repeats]  # within a feature
    n_repeats = np.diff(np.searchsorted(repeats, starts))
    return n_bins - n_repeats, np.delete(edges, repeats) if len(repeats) else edges


@elementwise
def _next(xp: Namespace, place: Array, last: Array) -> Array:
    return xp.minimum(place + 1, last)


@elementwise
def _edge(xp: Namespace, below: Array, above: Array, place: Array, last: Array) -> Array:
    """Return the midpoint, or infinity after a feature's last value."""
    middle = xp.maximum(below, -_LARGEST) / 2 + xp.minimum(above, _LARGEST) / 2
    # Two neighbouring floats have nothing between them.
    return xp.where(place == last, math.inf, xp.where((below <= middle) & (middle < above), middle, below))
