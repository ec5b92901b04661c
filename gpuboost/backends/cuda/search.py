"""Sums over a histogram's cells on a GPU. A block takes one feature of one plane at a time."""

from __future__ import annotations

from cupyx import jit

from gpuboost._arrays import Array
from gpuboost._layout.bins import (
    FIRST_CANDIDATE,
    FIRST_CELL,
    HAS_MISSING,
    MISSING_RIGHT,
    MISSING_UNSEEN,
    N_CODES,
    Bins,
)
from gpuboost.backends.cuda.jit import (
    THREADS,
    absent,
    device_rawkernel,
    float64,
    goes_left,
    int64,
    launch_blocks,
    rawkernel,
    run_of,
    split_of,
    split_sends_left,
    xp,
)
from gpuboost.backends.portable.search import Cells

_WARP = 32


class CudaCells(Cells):
    def __init__(self, bins: Bins) -> None:
        super().__init__(xp, bins)
        self.layout = xp.asarray(bins.table())
        threads = _WARP if bins.n_bins.max() <= _WARP * _WARP else THREADS
        self._block = {"threads": threads, "shared_cells": threads}

    def left_sums(self, histogram: Array, planes: Array, scale: Array, first: int, last: int) -> Array:
        n_candidates = int(self.bins.candidate_start[last] - self.bins.candidate_start[first])
        out = xp.empty((*planes.shape, n_candidates), dtype=xp.float64)
        arguments = histogram, planes, scale, self.layout, first, last, out
        launch_blocks(left_sums, planes.size * (last - first), *arguments, **self._block)
        return out

    def cut(self, histogram: Array, planes: Array, candidates: Array) -> tuple[Array, Array]:
        splits = xp.empty((planes.shape[0], 4), dtype=xp.int64)
        return splits, self.halves(histogram, planes, splits, candidates)

    def halves(
        self, histogram: Array, planes: Array, splits: Array, candidates: Array | None = None
    ) -> Array:
        """Return the sums on both sides of `splits`, which are first written if there are `candidates`."""
        halves = xp.empty((2 * planes.shape[0], planes.shape[1]), dtype=xp.int64)
        chosen = absent(xp.int64) if candidates is None else candidates
        arguments = histogram, planes, chosen, self.layout, self.layout[:, FIRST_CANDIDATE], splits, halves
        launch_blocks(cut, planes.size, *arguments, **self._block)
        return halves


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
        plane, n_bins = planes[node, channel], layout[feature, N_CODES] - layout[feature, HAS_MISSING]
        cell, has_missing = layout[feature, FIRST_CELL], layout[feature, HAS_MISSING]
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
            reached += histogram[plane, cell + has_missing + own]
            for side in range(1 + has_missing):
                candidate = layout[feature, FIRST_CANDIDATE] + (own << has_missing) + side
                if candidate < layout[feature + 1, FIRST_CANDIDATE]:
                    left = float64(reached + side * histogram[plane, cell])
                    out[node, channel, candidate - layout[first, FIRST_CANDIDATE]] = (
                        left * scale[node, channel]
                    )


@rawkernel
def cut(
    histogram: Array, planes: Array, candidates: Array, layout: Array, candidate_start: Array,
    splits: Array, halves: Array,
) -> None:  # fmt: skip
    partial = jit.shared_memory(int64, None)
    thread, n_threads, n_channels = int64(jit.threadIdx.x), int64(jit.blockDim.x), planes.shape[1]
    for task in range(int64(jit.blockIdx.x), len(planes) * n_channels, int64(jit.gridDim.x)):
        node, channel = task // n_channels, task % n_channels
        feature, low, high, also = 0, 0, layout[0, N_CODES] - 1, MISSING_RIGHT
        if len(candidates) == 0:
            feature = splits[node, 0]
        elif candidates[node] < candidate_start[len(layout) - 1]:
            feature = run_of(candidate_start, candidates[node])
            place = candidates[node] - candidate_start[feature]
            low, high, also = split_of(place, layout[feature, HAS_MISSING])
        plane, cell, total = planes[node, channel], layout[feature, FIRST_CELL], 0
        for code in range(thread, layout[feature, N_CODES], n_threads):
            is_left = goes_left(code, low, high, also)
            if len(candidates) == 0:
                is_left = split_sends_left(splits, node, code)
            if is_left:
                total += histogram[plane, cell + code]
        partial[thread] = total
        jit.syncthreads()
        if thread == 0:
            left = _sum_of_first(partial, n_threads)
            halves[node, channel] = left
            halves[len(planes) + node, channel] = histogram[plane, 0] - left
        jit.syncthreads()
        if thread == 0 and channel == 0 and len(candidates) > 0:
            splits[node, 0] = feature
            splits[node, 1] = low
            splits[node, 2] = high
            splits[node, 3] = MISSING_UNSEEN
            for other in range(n_channels * layout[feature, HAS_MISSING]):
                if histogram[planes[node, other], cell] != 0:
                    splits[node, 3] = also
