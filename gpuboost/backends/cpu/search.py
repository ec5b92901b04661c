"""Sums over a histogram's cells, for the split search."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache

import numpy as np
from numba import uint64

from gpuboost._arrays import Array
from gpuboost._layout.bins import (
    FIRST_CANDIDATE,
    FIRST_CELL,
    HAS_MISSING,
    MISSING_LEFT,
    MISSING_RIGHT,
    MISSING_UNSEEN,
    N_CODES,
    Bins,
)
from gpuboost._layout.terms import Terms
from gpuboost.backends.cpu.jit import compiled_formula, helper, kernel, split_of
from gpuboost.backends.portable.search import Cells

_FUSED_CELLS = 1 << 12


class CpuCells(Cells):
    compiles_terms = True

    def __init__(self, bins: Bins) -> None:
        super().__init__(np, bins)
        self._layout = bins.table
        self._most_candidates = int(np.diff(bins.candidate_start).max())

    def scores(
        self, histogram: Array, planes: Array, scale: Array, total: Array, draw_order: Array | None,
        first: int, last: int, terms: Terms, leaves_enough: Callable, limits: tuple[float, ...],
    ) -> Array:  # fmt: skip
        """`limits` are the weight and rows that a side must exceed, or -1, and the score otherwise."""
        n_nodes, n_channels = planes.shape
        out = np.empty((n_nodes, self._layout[last, FIRST_CANDIDATE] - self._layout[first, FIRST_CANDIDATE]))
        left = np.empty((n_channels + 1, max(self._most_candidates, _FUSED_CELLS // (n_channels + 1)) | 8))
        fused = _scores_kernel(terms.term, terms.finish, leaves_enough)
        skips = None if draw_order is None else draw_order > 0
        fused(
            histogram, planes, scale, total, skips, self._layout, first, last, *terms[2:], limits, left, out
        )
        return out

    def left_sums(self, histogram: Array, planes: Array, scale: Array, first: int, last: int) -> Array:
        out = np.empty((*planes.shape, self.bins.candidate_start[last] - self.bins.candidate_start[first]))
        left_sums(histogram, planes, scale, self._layout, first, last, out)
        return out

    def cut(self, histogram: Array, planes: Array, candidates: Array) -> tuple[Array, Array]:
        splits = np.empty((len(planes), 4), np.int64)
        halves = np.empty((2 * len(planes), planes.shape[1]), np.int64)
        cut(histogram, planes, candidates, self._layout, splits, halves)
        return splits, halves


@helper
def _running_sums(plane: Array, unit: float, layout: Array, first: int, last: int, left: Array) -> None:
    at = uint64(0)
    for feature in range(first, last):
        cell = uint64(layout[feature, FIRST_CELL])
        count = layout[feature + 1, FIRST_CANDIDATE] - layout[feature, FIRST_CANDIDATE]
        has_missing, reached = layout[feature, HAS_MISSING], 0
        if has_missing:
            for k in range(count):
                if k & 1 == 0:
                    reached += plane[cell + uint64((k >> 1) + 1)]
                left[at + uint64(k)] = (reached + plane[cell] * (k & 1)) * unit
        else:
            for k in range(count):
                reached += plane[cell + uint64(k)]
                left[at + uint64(k)] = reached * unit
        at += uint64(count)


@cache
def _scores_kernel(*formulas: Callable) -> Callable[..., None]:
    """Compile a criterion's own formulas, on scalars, around the running sums."""
    term, finish, leaves_enough = map(compiled_formula, formulas)

    @kernel
    def scores(
        histogram: Array, planes: Array, scale: Array, total: Array, skips: Array | None, layout: Array,
        first: int, last: int, pairs: Array, n_weighing: int, lightest: float, limits: tuple,
        left: Array, out: Array,
    ) -> None:  # fmt: skip
        least_weight, least_rows, unusable = limits
        n_channels, left_weight = planes.shape[1], left[-1]
        needs_weight = least_weight >= 0 or pairs[0, 1] < 0
        for node in range(len(planes)):
            start, weight = first, 0.0
            for channel in range(n_weighing):
                weight += total[node, channel]
            while start < last:  # as many features as `left` holds, which stays in the cache
                stop, begin = start + 1, layout[start, FIRST_CANDIDATE]
                while stop < last and layout[stop + 1, FIRST_CANDIDATE] - begin <= left.shape[1]:
                    if skips is not None and skips[node, stop] != skips[node, start]:
                        break
                    stop += 1
                offset = layout[first, FIRST_CANDIDATE]
                score = out[node, begin - offset : layout[stop, FIRST_CANDIDATE] - offset]
                if skips is not None and skips[node, start]:
                    for j in range(len(score)):
                        score[j] = unusable
                    start = stop
                    continue
                for channel in range(n_channels):
                    own = left[channel]
                    _running_sums(
                        histogram[planes[node, channel]], scale[node, channel], layout, start, stop, own
                    )
                    for j in range(len(score) if needs_weight and channel < n_weighing else 0):
                        left_weight[j] = own[j] + (left_weight[j] if channel else 0.0)
                for k in range(len(pairs)):
                    a, b = left[pairs[k, 0]], left[pairs[k, 1]]
                    total_a = total[node, pairs[k, 0]]
                    total_b = total[node, pairs[k, 1]] if pairs[k, 1] >= 0 else weight
                    for j in range(len(score)):
                        score[j] = term(np, a[j], b[j], total_a, total_b) + (score[j] if k else 0.0)
                for j in range(len(score) if needs_weight else 0):
                    is_usable = leaves_enough(np, left_weight[j], weight, least_weight)
                    score[j] = (
                        finish(np, score[j], left_weight[j], weight, lightest) if is_usable else unusable
                    )
                rows_left, rows = left[n_channels - 1], total[node, n_channels - 1]
                for j in range(len(score) if least_rows >= 0 else 0):
                    score[j] = score[j] if leaves_enough(np, rows_left[j], rows, least_rows) else unusable
                start = stop

    return scores


@kernel
def left_sums(
    histogram: Array, planes: Array, scale: Array, layout: Array, first: int, last: int, out: Array
) -> None:
    for node in range(planes.shape[0]):
        for channel in range(planes.shape[1]):
            plane, unit, left = histogram[planes[node, channel]], scale[node, channel], out[node, channel]
            _running_sums(plane, unit, layout, first, last, left)


@kernel
def cut(
    histogram: Array, planes: Array, candidates: Array, layout: Array, splits: Array, halves: Array
) -> None:
    for node in range(len(planes)):
        feature, beyond = 0, len(layout) - 1
        low, high, also = 0, layout[0, N_CODES] - 1, MISSING_RIGHT
        if candidates[node] < layout[beyond, FIRST_CANDIDATE]:
            while beyond - feature > 1:
                middle = (feature + beyond) >> 1
                if layout[middle, FIRST_CANDIDATE] <= candidates[node]:
                    feature = middle
                else:
                    beyond = middle
            place = candidates[node] - layout[feature, FIRST_CANDIDATE]
            low, high, also = split_of(place, layout[feature, HAS_MISSING])
        has_seen = False
        for channel in range(planes.shape[1]):
            plane = histogram[planes[node, channel]]
            own = plane[layout[feature, FIRST_CELL] :]
            left = own[0] * (also == MISSING_LEFT)
            for code in range(low, high + 1):
                left += own[uint64(code)]
            halves[node, channel], halves[len(planes) + node, channel] = left, plane[0] - left
            has_seen |= own[0] != 0
        splits[node, 0], splits[node, 1], splits[node, 2] = feature, low, high
        splits[node, 3] = also if has_seen and layout[feature, HAS_MISSING] else MISSING_UNSEEN
