"""CUDA kernels that sum the cells of a histogram. A block takes one feature of one plane at a time."""

from __future__ import annotations

import numpy as np
from cupyx import jit

from gpuboost._arrays import Array
from gpuboost._layout.bins import MISSING_RIGHT, MISSING_UNSEEN, Bins
from gpuboost.backends.cuda.jit import (
    THREADS,
    device_rawkernel,
    float64,
    int64,
    launch_blocks,
    rawkernel,
    run_of,
    xp,
)
from gpuboost.backends.portable.search import Cells

_WARP = 32
CELL_START, N_BINS, HAS_MISSING, IS_CATEGORICAL = range(4)  # the columns of `layout`, a row per feature


class CudaCells(Cells):
    def __init__(self, bins: Bins) -> None:
        super().__init__(xp, bins)
        layout = np.stack([bins.cell_start[:-1], bins.n_bins, bins.has_missing, bins.is_categorical], axis=1)
        self._layout = xp.asarray(layout), xp.asarray(bins.candidate_start)
        threads = _WARP if bins.n_bins.max() <= _WARP * _WARP else THREADS
        self._block = {"threads": threads, "shared_cells": threads}

    def left_sums(self, histogram: Array, planes: Array, scale: Array, first: int, last: int) -> Array:
        n_candidates = int(self.bins.candidate_start[last] - self.bins.candidate_start[first])
        out = xp.empty((*planes.shape, n_candidates), dtype=xp.float64)
        arguments = histogram, planes, scale, *self._layout, first, last, out
        launch_blocks(left_sums, planes.size * (last - first), *arguments, **self._block)
        return out

    def cut(self, histogram: Array, planes: Array, candidates: Array) -> tuple[Array, Array]:
        splits, left = xp.empty((planes.shape[0], 4), dtype=xp.int64), xp.empty(planes.shape, dtype=xp.int64)
        arguments = histogram, planes, candidates, *self._layout, splits, left
        launch_blocks(cut, planes.size, *arguments, **self._block)
        return splits, left


@device_rawkernel
def _sum_of_first(partial: Array, count: int) -> int:
    total = int64(0)
    for place in range(count):
        total += partial[place]
    return total


@rawkernel
def left_sums(
    histogram: Array,
    planes: Array,
    scale: Array,
    layout: Array,
    candidate_start: Array,
    first: int,
    last: int,
    out: Array,
) -> None:
    """Each thread sums a stretch of the bins, then goes over it again from the sum of those before."""
    partial = jit.shared_memory(int64, None)
    thread, n_threads = int64(jit.threadIdx.x), int64(jit.blockDim.x)
    n_features, n_channels = last - first, planes.shape[1]
    for task in range(int64(jit.blockIdx.x), len(planes) * n_channels * n_features, int64(jit.gridDim.x)):
        feature, pair = first + task % n_features, task // n_features
        node, channel = pair // n_channels, pair % n_channels
        plane, n_bins = planes[node, channel], layout[feature, N_BINS]
        cell, has_missing = layout[feature, CELL_START], layout[feature, HAS_MISSING]
        stretch = (n_bins + n_threads - 1) // n_threads
        start, stop = thread * stretch, min((thread + 1) * stretch, n_bins)
        reached = int64(0)
        for own in range(start, stop):
            reached += histogram[plane, cell + has_missing + own]
        partial[thread] = reached
        jit.syncthreads()
        reached = _sum_of_first(partial, thread)
        jit.syncthreads()
        for own in range(start, stop):
            units = histogram[plane, cell + has_missing + own]
            reached = units if layout[feature, IS_CATEGORICAL] > 0 else reached + units
            for side in range(1 + has_missing):
                candidate = candidate_start[feature] + (own << has_missing) + side
                if candidate < candidate_start[feature + 1]:
                    left = float64(reached + side * histogram[plane, cell])
                    out[node, channel, candidate - candidate_start[first]] = left * scale[node, channel]


@rawkernel
def cut(
    histogram: Array,
    planes: Array,
    candidates: Array,
    layout: Array,
    candidate_start: Array,
    splits: Array,
    left: Array,
) -> None:
    partial = jit.shared_memory(int64, None)
    thread, n_threads, n_channels = int64(jit.threadIdx.x), int64(jit.blockDim.x), planes.shape[1]
    for task in range(int64(jit.blockIdx.x), len(planes) * n_channels, int64(jit.gridDim.x)):
        node, channel = task // n_channels, task % n_channels
        feature = run_of(candidate_start, candidates[node])
        is_split = feature < len(layout)
        feature = feature if is_split else 0
        cell, has_missing = layout[feature, CELL_START], layout[feature, HAS_MISSING]
        low, high, side = 0, layout[feature, N_BINS] + has_missing - 1, MISSING_RIGHT
        if is_split:
            place = candidates[node] - candidate_start[feature]
            high, side = (place >> has_missing) + has_missing, place & has_missing
            low = high if layout[feature, IS_CATEGORICAL] > 0 else has_missing
        plane, total = planes[node, channel], 0
        for code in range(low + thread, high + 1, n_threads):
            total += histogram[plane, cell + code]
        partial[thread] = total
        jit.syncthreads()
        if thread == 0:
            left[node, channel] = _sum_of_first(partial, n_threads) + side * histogram[plane, cell]
        jit.syncthreads()
        if thread == 0 and channel == 0:
            splits[node, 0] = feature
            splits[node, 1] = low
            splits[node, 2] = high
            splits[node, 3] = MISSING_UNSEEN
            for other in range(n_channels * has_missing):
                if histogram[planes[node, other], cell] != 0:
                    splits[node, 3] = side
