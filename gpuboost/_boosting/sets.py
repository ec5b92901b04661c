"""Splitting categories as sets, against the array API and in fixed shapes.

Each node sorts a feature's categories by their mean outcome, and the search takes the cells in that
order as those of any ordered feature. The categories before its cut are then the set.

A feature's *slots* are its codes, padding, and last the *pool*: the categories that are too rare to place.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from gpuboost._arrays import Array, Namespace, first_true, map_arrays
from gpuboost._boosting.criteria import TIE, TINY, Criterion
from gpuboost._boosting.weights import weigh
from gpuboost._layout.bins import A_SET, FIRST_WORD, MISSING_RIGHT, MISSING_UNSEEN, Bins
from gpuboost._layout.runs import starts_of
from gpuboost.backends.base import Processor

# A feature cannot overfit much, and none of it is pooled, with so few categories or so many rows for each.
_FEW_CATEGORIES, _AMPLE_ROWS = 32, 1000
_LEAST_SIGNAL = 0.3  # the variance of true effects, over that of a category's mean, for it to be placed
_MOST_STANDING_OUT = 8
_NEARLY = 1 - 1e-9  # of a value, to tie with it
_FREE_SLOTS = 2048  # padding that costs less than another group of features

# A slot's key is its rounded mean, so that last bits decide nothing, and then its own number.
_MEAN_STEPS, _SLOT_RANGE = 2.0**24, 1 << 17
_MISSING_KEY, _EMPTY_KEY = -(1 << 50), 1 << 50


class Ranking(NamedTuple):
    histogram: Array  # a plane for each node and channel, with the categories in the node's order
    planes: Array
    keys: Array  # (n_nodes, n_slots); a pooled category has the pool's
    sorted_keys: Array


class _Group(NamedTuple):
    """Features that are padded to one width. The arrays are (n_features, width)."""

    cells: Array
    is_category: Array
    may_rank: Array  # the categories and the pool
    idle_keys: Array  # for slots that hold no category of the node
    has_few: Array | None  # (n_features, 1); None if all have


class CategorySets:
    def __init__(self, backend: Processor, bins: Bins, criterion: Criterion, n_observations: float) -> None:
        self.xp, self.criterion, self._runs_ahead = backend.xp, criterion, backend.runs_ahead
        xp, few = backend.xp, max(_FEW_CATEGORIES, n_observations / _AMPLE_ROWS)
        self.needs_noise = bool((bins.n_bins[bins.is_categorical] > few).any())
        self.noise: Array = None  # see `measure_noise`
        self._groups, n_slots = [], 0
        source = np.arange(bins.n_cells)
        places = np.zeros((bins.n_features, 3), np.int64)  # the first slot, the pool, and whether it has sets
        for features in _alike_in_size(bins):
            slots = np.arange(bins.n_codes[features].max() + 1)
            is_code, is_missing = (
                slots < bins.n_codes[features, None],
                slots < bins.has_missing[features, None],
            )
            cells = (bins.cell_start[features, None] + slots) * is_code
            source[cells[is_code]] = bins.n_cells + n_slots + np.flatnonzero(is_code)
            start = n_slots + starts_of(np.full(len(features), len(slots)))
            places[features] = np.stack([start[:-1], start[1:] - 1, np.ones_like(features)], axis=1)
            n_slots = start[-1]
            idle_keys = np.where(is_missing, _MISSING_KEY, _EMPTY_KEY) + slots
            has_few = bins.n_bins[features, None] <= few
            is_category = is_code & ~is_missing
            arrays = (
                cells,
                is_category,
                is_category | (slots == slots[-1]),
                idle_keys,
                None if has_few.all() else has_few,
            )
            self._groups.append(map_arrays(xp.asarray, _Group(*arrays)))
        self._source, self._places = xp.asarray(source), xp.asarray(places)
        self._codes = xp.arange(64 * (bins.split_width - FIRST_WORD))
        self._bits = xp.asarray(1 << np.arange(64))

    def rank(self, histogram: Array, planes: Array, scale: Array, total: Array) -> Ranking:
        """`scale` and `total` are (n_nodes, n_channels), without a channel that counts rows."""
        xp, n_planes = self.xp, planes.shape[0] * planes.shape[1]
        own = xp.take(histogram, xp.reshape(planes, (-1,)), axis=0)
        part, weight = self.criterion.outcomes(xp, total)
        mean = part / (weight + TINY)
        ranked, keys, sorted_keys = zip(
            *(self._rank_group(group, own, scale, mean) for group in self._groups), strict=True
        )
        return Ranking(
            xp.take(xp.concat([own, *ranked], axis=1), self._source, axis=1),
            xp.reshape(xp.arange(n_planes), planes.shape),
            xp.concat(keys, axis=1),
            xp.concat(sorted_keys, axis=1),
        )

    def as_sets(
        self, ranking: Ranking, is_split: Array, splits: Array, halves: Array, scale: Array
    ) -> tuple[Array, Array]:
        """Return the splits with sets in the place of cuts among ranks, and their halves.

        All that a set does not list goes right, so that is made the side of the pool, or else the heavier.
        """
        xp, n_nodes = self.xp, splits.shape[0]
        places = xp.take(self._places, splits[:, 0], axis=0)
        first, pool, has_sets = places[:, :1], places[:, 1:2], places[:, 2:]
        is_set, high, also = (has_sets > 0) & is_split[:, None], splits[:, 2:3], splits[:, 3:]
        if not (self._runs_ahead or xp.any(is_set)):
            no_words = xp.zeros((n_nodes, self._codes.shape[0] // 64), dtype=xp.int64)
            return xp.concat([splits, no_words], axis=1), halves
        last_left = xp.take_along_axis(ranking.sorted_keys, (first + high) * has_sets, axis=1)
        keys = xp.take_along_axis(ranking.keys, xp.minimum(first + self._codes, pool), axis=1)
        pool_key = xp.take_along_axis(ranking.keys, pool, axis=1)

        left, right = halves[:n_nodes, :], halves[n_nodes:, :]
        lead = self.criterion.weight(xp, weigh(xp, (left - right)[:, : scale.shape[1]], scale)[:, :, None])
        turns = xp.where(pool_key < _EMPTY_KEY, pool_key <= last_left, lead >= -TIE)
        turns &= is_set & xp.any(right != 0, axis=1, keepdims=True)
        is_member = (xp.abs(keys) < _EMPTY_KEY // 2) & ((keys <= last_left) != turns)
        words = xp.sum(xp.reshape(xp.astype(is_member, xp.int64), (n_nodes, -1, 64)) * self._bits, axis=2)
        also = xp.where(turns & (also != MISSING_UNSEEN), MISSING_RIGHT - also, also)
        return (
            xp.concat([splits[:, :2], xp.where(is_set, A_SET, high), also, words], axis=1),
            xp.concat([xp.where(turns, right, left), xp.where(turns, left, right)]),
        )

    def _rank_group(self, group: _Group, own: Array, scale: Array, mean: Array) -> tuple[Array, Array, Array]:
        """Return the group's cells in order, (n_planes, n_slots), and its part of the keys."""
        xp, n_nodes, (n_features, width) = self.xp, scale.shape[0], group.cells.shape
        units = xp.take(own, xp.reshape(group.cells, (-1,)), axis=1)
        units = xp.reshape(units, (n_nodes, -1, n_features, width))
        excess, weight = self._excess(xp.where(group.is_category, units, 0), scale, mean)
        if group.has_few is not None:
            is_pooled = group.is_category & ~(group.has_few | self._stands_alone(excess, weight, mean))
            is_pooled &= weight[:, 0, ...] > 0
            pooled = xp.where(is_pooled[:, None, ...], units, 0)
            units -= pooled
            units[..., -1] = xp.sum(pooled, axis=3)
            excess, weight = self._excess(xp.where(group.may_rank, units, 0), scale, mean)
        means = _along_main_axis(xp, excess, weight)
        means *= _MEAN_STEPS / (xp.max(xp.abs(means), axis=2, keepdims=True) + 1e-4)
        keys = xp.astype(xp.round(means), xp.int64) * _SLOT_RANGE + xp.arange(width)
        keys = xp.where(weight[:, 0, ...] > 0, keys, group.idle_keys)
        sorted_keys = xp.sort(keys, axis=2, stable=False)
        starts = xp.reshape(xp.arange(own.shape[0] * n_features) * width, (n_nodes, -1, n_features, 1))
        order = xp.reshape(starts + (sorted_keys & (_SLOT_RANGE - 1))[:, None, ...], (-1,))
        ranked = xp.reshape(xp.take(xp.reshape(units, (-1,)), order), (own.shape[0], -1))
        if group.has_few is not None:
            keys = xp.where(is_pooled, keys[..., -1:], keys)
        return ranked, xp.reshape(keys, (n_nodes, -1)), xp.reshape(sorted_keys, (n_nodes, -1))

    def _excess(self, units: Array, scale: Array, mean: Array) -> tuple[Array, Array]:
        """Return each slot's sums beyond the node's mean, and their weights; axis 1 has the outcomes."""
        sums = weigh(self.xp, units[:, : scale.shape[1], ...], scale[:, :, None, None])
        part, weight = self.criterion.outcomes(self.xp, sums)
        return part - weight * mean[:, :, None, None], weight

    def _stands_alone(self, excess: Array, weight: Array, mean: Array) -> Array:
        """Return which categories have the weight for their own mean of some outcome to beat chance.

        What the categories explain beyond chance estimates the variance of their true effects. The one
        that explains most always stands alone, so that a lone effect among many categories is found.
        """
        xp = self.xp
        explained = excess * excess / (weight + TINY)
        by_chance = (self.noise * self.criterion.variance(xp, mean))[:, :, None, None]
        n_present = xp.astype(xp.count_nonzero(weight[:, :1, ...], axis=3, keepdims=True), xp.float64)
        signal = xp.sum(explained, axis=3, keepdims=True) - (n_present - 1) * by_chance
        least = _LEAST_SIGNAL * _NEARLY * by_chance * xp.sum(weight, axis=3, keepdims=True)
        in_all = xp.sum(explained, axis=1)
        stands_out = in_all >= _NEARLY * xp.max(in_all, axis=2, keepdims=True)
        stands_out &= xp.count_nonzero(stands_out, axis=2, keepdims=True) <= _MOST_STANDING_OUT
        return xp.any(weight * signal > least, axis=1) | stands_out


def _along_main_axis(xp: Namespace, excess: Array, weight: Array) -> Array:
    """Return each slot's mean outcome; of several outcomes, their blend in which the slots differ most.

    That is one step of the power method, from the outcome that the slots explain best.
    """
    if (n_outcomes := excess.shape[1]) == 1:
        return (excess / (weight + TINY))[:, 0, ...]
    means = excess / (xp.sum(weight, axis=1, keepdims=True) + TINY)
    explained = xp.permute_dims(xp.sum(excess * means, axis=3), (0, 2, 1))
    most = xp.max(explained, axis=2, keepdims=True)
    best = first_true(xp, xp.reshape(explained >= _NEARLY * most, (-1, n_outcomes)))
    first = xp.take_along_axis(means, xp.reshape(best, (excess.shape[0], 1, -1, 1)), axis=1)
    blend = xp.sum(excess * first, axis=3, keepdims=True) / (most[:, None, ...] + TINY)
    return xp.sum(means * blend, axis=1)


def _alike_in_size(bins: Bins) -> list[np.ndarray]:
    """Return the categorical features in groups that padding does not make much larger."""
    features = np.flatnonzero(bins.is_categorical)
    features, groups = features[np.argsort(-bins.n_codes[features], kind="stable")], []
    while len(features):
        sizes = bins.n_codes[features]
        count = np.count_nonzero(np.cumsum(sizes[0] - 2 * sizes) <= _FREE_SLOTS)
        groups.append(features[:count])
        features = features[count:]
    return groups
