"""Sums over a histogram's cells on a GPU. A block takes one feature of one plane at a time."""

from __future__ import annotations

from typing import Any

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
    WARP,
    absent,
    block_running_sum,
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

_FEW_TASKS = 2048  # up to which a whole block for each feature is quicker than a warp


class CudaCells(Cells):
    def __init__(self, bins: Bins) -> None:
        super().__init__(xp, bins)
        self.layout = xp.asarray(bins.table)
        self._most_bins = int(bins.n_bins.max())

    def left_sums(self, histogram: Array, planes: Array, scale: Array, first: int, last: int) -> Array:
        n_candidates = int(self.bins.candidate_start[last] - self.bins.candidate_start[first])
        out = xp.empty((*planes.shape, n_candidates), dtype=xp.float64)
        arguments = histogram, planes, scale, self.layout, first, last, out
        self._launch(left_sums, planes.size * (last - first), *arguments)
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
        self._launch(cut, planes.size, *arguments)
        return halves

    def _launch(self, kernel: rawkernel, n_tasks: int, *arguments: Any) -> None:
        takes_block = self._most_bins > (WARP if n_tasks <= _FEW_TASKS else WARP * WARP)
        launch_blocks(kernel, n_tasks, *arguments, threads=THREADS if takes_block else WARP)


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
    partial = jit.shared_memory(int64, WARP)
    thread, n_threads = int64(jit.threadIdx.x), int64(jit.blockDim.x)
    n_features, n_channels = last - first, planes.shape[1]
    for task in range(int64(jit.blockIdx.x), len(planes) * n_channels * n_features, int64(jit.gridDim.x)):
        feature, pair = first + task % n_features, task // n_features
        node, channel = pair // n_channels, pair % n_channels
        plane, n_bins = planes[node, channel], layout[feature, N_CODES] - layout[feature, HAS_MISSING]
        cell, has_missing = layout[feature, FIRST_CELL], layout[feature, HAS_MISSING]
        begin, end = layout[feature, FIRST_CANDIDATE], layout[feature + 1, FIRST_CANDIDATE]
        offset, missing = layout[first, FIRST_CANDIDATE], histogram[plane, cell] * has_missing
        unit, before = scale[node, channel], 0
        for top in range(0, n_bins, n_threads):
            own = top + thread
            reached, total = block_running_sum(
                histogram[plane, cell + has_missing + own] if own < n_bins else 0, partial
            )
            candidate = begin + (own << has_missing)
            if candidate < end:
                out[node, channel, candidate - offset] = float64(before + reached) * unit
            if has_missing > 0 and candidate + 1 < end:
                out[node, channel, candidate + 1 - offset] = float64(before + reached + missing) * unit
            before += total


@rawkernel
def cut(
    histogram: Array, planes: Array, candidates: Array, layout: Array, candidate_start: Array,
    splits: Array, halves: Array,
) -> None:  # fmt: skip
    partial = jit.shared_memory(int64, WARP)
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
        _, left = block_running_sum(total, partial)
        if thread == 0:
            halves[node, channel] = left
            halves[len(planes) + node, channel] = histogram[plane, 0] - left
        if thread == 0 and channel == 0 and len(candidates) > 0:
            splits[node, 0] = feature
            splits[node, 1] = low
            splits[node, 2] = high
            splits[node, 3] = MISSING_UNSEEN
            for other in range(n_channels * layout[feature, HAS_MISSING]):
                if histogram[planes[node, other], cell] != 0:
                    splits[node, 3] = also
