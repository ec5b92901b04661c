"""Sums over a histogram's cells, for the split search."""

from __future__ import annotations

import numpy as np
from numba import uint64

from gpuboost._arrays import Array
from gpuboost._layout.bins import MISSING_RIGHT, MISSING_UNSEEN, Bins
from gpuboost.backends.cpu.jit import kernel
from gpuboost.backends.portable.search import Cells


class CpuCells(Cells):
    def __init__(self, bins: Bins) -> None:
        super().__init__(np, bins)
        self._layout = np.zeros((bins.n_features + 1, 4), np.int64)
        self._layout[:, 0], self._layout[:, 1] = bins.cell_start, bins.candidate_start
        self._layout[:-1, 2], self._layout[:-1, 3] = bins.has_missing, bins.is_categorical

    def left_sums(self, histogram: Array, planes: Array, scale: Array, first: int, last: int) -> Array:
        out = np.empty((*planes.shape, self._layout[last, 1] - self._layout[first, 1]))
        left_sums(histogram, planes, scale, self._layout, first, last, out)
        return out

    def drop_repeats(self, left: Array) -> tuple[Array, Array | None]:
        places = np.empty((len(left), left.shape[2] + 1), np.int64)
        n_kept = drop_repeats(left, places, np.empty(left.shape[2], np.uint8), np.empty(len(left), np.int64))
        return left[:, :, :n_kept], places[:, :n_kept]

    def cut(self, histogram: Array, planes: Array, candidates: Array) -> tuple[Array, Array]:
        splits, left = np.empty((len(planes), 4), np.int64), np.empty(planes.shape, np.int64)
        cut(histogram, planes, candidates, self._layout, self.bins.n_codes[0], splits, left)
        return splits, left


@kernel
def left_sums(
    histogram: Array, planes: Array, scale: Array, layout: Array, first: int, last: int, out: Array
) -> None:
    """`layout` is (n_features + 1, 4): first cell, first candidate, has missing, is categorical."""
    for node in range(planes.shape[0]):
        for channel in range(planes.shape[1]):
            plane, unit, left = histogram[planes[node, channel]], scale[node, channel], out[node, channel]
            at = uint64(0)
            for feature in range(first, last):
                cell, count = uint64(layout[feature, 0]), layout[feature + 1, 1] - layout[feature, 1]
                has_missing, is_categorical, reached = layout[feature, 2], layout[feature, 3], 0
                if has_missing or is_categorical:
                    for k in range(count):
                        if k & has_missing == 0:
                            value = plane[cell + uint64((k >> has_missing) + has_missing)]
                            reached = value if is_categorical else reached + value
                        left[at + uint64(k)] = (reached + plane[cell] * (k & has_missing)) * unit
                else:
                    for k in range(count):
                        reached += plane[cell + uint64(k)]
                        left[at + uint64(k)] = reached * unit
                at += uint64(count)


@kernel
def drop_repeats(left: Array, places: Array, differs: Array, counts: Array) -> int:
    """Move each node's candidates that differ from the one before to the front; return the most kept."""
    most = 0
    for node in range(len(left)):
        for j in range(len(differs)):
            differs[j] = j == 0
        for channel in range(left.shape[1]):
            earlier, later, flags = left[node, channel], left[node, channel, 1:], differs[1:]
            for j in range(len(later)):
                flags[j] |= later[j] != earlier[j]
        count = 0
        for j in range(len(differs)):
            places[node, uint64(count)] = j
            count += differs[j]
        for channel in range(left.shape[1]):
            for j in range(count):
                left[node, channel, j] = left[node, channel, uint64(places[node, j])]
        counts[node], most = count, max(most, count)
    for node in range(len(left)):
        for channel in range(left.shape[1]):
            for j in range(uint64(counts[node]), uint64(most)):
                left[node, channel, j], places[node, j] = 0.0, 0
    return most


@kernel
def cut(
    histogram: Array,
    planes: Array,
    candidates: Array,
    layout: Array,
    n_first_codes: int,
    splits: Array,
    left: Array,
) -> None:
    for node in range(len(planes)):
        feature, beyond = 0, len(layout) - 1
        if candidates[node] == layout[beyond, 1]:
            low, high, side = 0, n_first_codes - 1, MISSING_RIGHT
        else:
            while beyond - feature > 1:
                middle = (feature + beyond) >> 1
                if layout[middle, 1] <= candidates[node]:
                    feature = middle
                else:
                    beyond = middle
            place, has_missing = candidates[node] - layout[feature, 1], layout[feature, 2]
            high, side = (place >> has_missing) + has_missing, place & has_missing
            low = high if layout[feature, 3] else has_missing
        has_seen = False
        for channel in range(planes.shape[1]):
            own = histogram[planes[node, channel], layout[feature, 0] :]
            total = own[0] * side
            for code in range(low, high + 1):
                total += own[uint64(code)]
            left[node, channel] = total
            has_seen |= own[0] != 0
        splits[node, 0], splits[node, 1], splits[node, 2] = feature, low, high
        splits[node, 3] = side if has_seen and layout[feature, 2] else MISSING_UNSEEN
