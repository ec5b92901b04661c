"""The training primitives on the CPU."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from gpuboost._arrays import Array
from gpuboost.backends import cpu_histograms
from gpuboost.backends import cpu_split_kernels as kernels
from gpuboost.backends.bins import Bins
from gpuboost.backends.codes import RowData, SparseCodes
from gpuboost.backends.cpu_histograms import NO_FACTORS, NO_PLANES, Accumulator
from gpuboost.backends.cpu_layouts import NO_LISTS, copy_columns, list_unusual_codes
from gpuboost.backends.portable_training import Cells
from gpuboost.backends.rows import LocalRows
from gpuboost.backends.threads import map_on_threads

_ROUTED_ROWS_PER_THREAD = 200_000


class CpuCells(Cells):
    def __init__(self, bins: Bins) -> None:
        super().__init__(np, bins)
        self._layout = np.zeros((bins.n_features + 1, 4), np.int64)
        self._layout[:, 0], self._layout[:, 1] = bins.cell_start, bins.candidate_start
        self._layout[:-1, 2], self._layout[:-1, 3] = bins.has_missing, bins.is_categorical

    def left_sums(self, histogram: Array, planes: Array, scale: Array, first: int, last: int) -> Array:
        out = np.empty((*planes.shape, self._layout[last, 1] - self._layout[first, 1]))
        kernels.left_sums(histogram, planes, scale, self._layout, first, last, out)
        return out

    def drop_repeats(self, left: Array) -> tuple[Array, Array | None]:
        places = np.empty((len(left), left.shape[2] + 1), np.int64)
        n_kept = kernels.drop_repeats(
            left, places, np.empty(left.shape[2], np.uint8), np.empty(len(left), np.int64)
        )
        return left[:, :, :n_kept], places[:, :n_kept]

    def cut(self, histogram: Array, planes: Array, candidates: Array) -> tuple[Array, Array]:
        splits, left = np.empty((len(planes), 4), np.int64), np.empty(planes.shape, np.int64)
        kernels.cut(histogram, planes, candidates, self._layout, self.bins.n_codes[0], splits, left)
        return splits, left


class CpuRows(LocalRows):
    def __init__(self, bins: Bins, data: RowData, n_threads: int) -> None:
        super().__init__(np, bins, data)
        self._n_threads = max(1, min(n_threads, self.n_additions // cpu_histograms.ADDITIONS_PER_THREAD))
        if isinstance(data.codes, SparseCodes):
            panels, lists = np.empty((1, 0, 1), np.min_scalar_type(bins.n_codes.max() - 1)), data.codes
        else:
            panels = data.codes.panels
            lists = list_unusual_codes(panels, bins, self._n_threads)
        if lists is not NO_LISTS:
            self.n_additions = len(self.weights) * (len(lists.cells) + self.n_rows)
        self._accumulator = Accumulator(self, panels, lists, self._n_threads)
        columns = copy_columns(panels, self._n_threads)
        multiplicity = np.empty(0, np.int64) if self.multiplicity is None else self.multiplicity
        self._route_arguments = panels, columns, *lists, bins.cell_start, self.leaf, multiplicity
        n_routers = max(
            1, min(n_threads, (1 if len(columns) else 4) * self.n_rows // _ROUTED_ROWS_PER_THREAD)
        )
        self._routed_runs = [self._accumulator.runs[t::n_routers].copy() for t in range(n_routers)]

    def split(self, parents: Array | None, splits: Array, n_leaves: int) -> Array:
        if parents is None:
            slot_of = np.arange(n_leaves)
        else:
            slot_of = np.full(n_leaves, -1)
            slot_of[parents] = np.arange(len(parents))

        def route(runs: np.ndarray) -> np.ndarray:
            counts = np.zeros((n_leaves + len(splits), self.n_labels), np.int64)
            scratch = np.empty(self._accumulator.run_rows, self._route_arguments[0].dtype)
            kernels.route(runs, *self._route_arguments, slot_of, splits, counts, scratch)
            return counts

        first, *others = map_on_threads(route, self._routed_runs, len(self._routed_runs))
        return sum(others, first)

    def histogram(self, plane_of: Array | None, n_planes: int) -> Array:
        if plane_of is None:
            self.leaf[...] = 0
            plane_of = np.arange(self.n_channels)[None, :]
        histogram = np.zeros((n_planes, self.bins.n_cells), np.int64)
        self._accumulator.add(plane_of, NO_FACTORS, np.empty(0), histogram)
        return histogram

    def reweight(self, factors: Array, scale: Array, histogram: Array) -> Array:
        return self._accumulator.add(NO_PLANES, factors, scale, histogram).sum()

    def map(self, function: Callable[..., Any], *arguments: Any) -> list[Any]:
        n_threads = self._n_threads if self.n_rows > self.block_rows else 1
        return map_on_threads(lambda block: function(np, block, *arguments), self.blocks, n_threads)
