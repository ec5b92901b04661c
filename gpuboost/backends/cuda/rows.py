"""The training primitives on a GPU. After construction, none of them reads back or uploads anything."""

from __future__ import annotations

import numpy as np

from gpuboost._arrays import Array
from gpuboost._layout.bins import Bins
from gpuboost._layout.codes import RowData, SparseCodes
from gpuboost.backends.base import LocalRows
from gpuboost.backends.cuda.jit import SHARED_CELLS, count_threads, launch, launch_blocks, xp
from gpuboost.backends.cuda.row_kernels import (
    accumulate_in_global,
    accumulate_in_shared,
    fill_zero_cells,
    multiply_weights,
    route,
)

_RUN_ROWS = 1 << 13  # enough to repay clearing and flushing a panel's cells
_MOST_PASSES = 32  # with more leaves than this, a pass for each costs more than global atomics


class CudaRows(LocalRows):
    block_rows = 1 << 24  # every block costs launches of its own

    def __init__(self, bins: Bins, data: RowData) -> None:
        super().__init__(xp, bins, data)
        self._no_integers, no_cells = xp.empty(0, dtype=xp.int64), xp.empty(0, dtype=xp.uint32)
        self._no_planes, self._no_factors = (xp.empty((0, 0), dtype=kind) for kind in (xp.int64, xp.float64))
        if isinstance(data.codes, SparseCodes):
            self._panels = xp.empty((1, 0, 1), dtype=xp.uint8)
            self._row_start, self._cells, self._zero_cell = (xp.asarray(part) for part in data.codes)
            self._panel_cells = SHARED_CELLS + 1  # a row's entries may lie anywhere
        else:
            self._panels = data.codes.panels
            self._row_start, self._cells, self._zero_cell = self._no_integers, no_cells, no_cells
            starts = bins.cell_start[: -1 : self._panels.shape[2]]
            self._panel_cells = int(np.diff(starts, append=bins.n_cells).max()) + 1
        self._cell_start, self._label_start = xp.asarray(bins.cell_start), xp.asarray(self.label_start)
        self._multiplicity = self._no_integers if self.multiplicity is None else self.multiplicity
        self._runs = xp.asarray(self.runs(_RUN_ROWS))

    def split(self, parents: Array | None, splits: Array, n_leaves: int) -> Array:
        slot_of = self._no_integers
        if parents is not None:
            slot_of = xp.full(n_leaves, -1, dtype=xp.int64)
            slot_of[parents] = xp.arange(splits.shape[0])
        counts = xp.zeros((n_leaves + splits.shape[0], self.n_labels), dtype=xp.int64)
        size = counts.size if counts.size <= SHARED_CELLS else 0
        codes = self._panels, self._row_start, self._cells, self._zero_cell, self._cell_start
        moves = self.leaf, self._multiplicity, slot_of, splits, n_leaves, size, counts.view(xp.uint64)
        launch(route, self.n_rows, self._label_start, *codes, *moves, shared_cells=size)
        return counts

    def histogram(self, plane_of: Array | None, n_planes: int) -> Array:
        histogram = xp.zeros((n_planes, self.bins.n_cells), dtype=xp.int64)
        self._accumulate(self._no_planes if plane_of is None else plane_of, self._no_factors, histogram)
        return histogram

    def reweight(self, factors: Array, scale: Array, histogram: Array) -> Array:
        # Many blocks read each old weight, so the new ones are stored by a launch of their own.
        self._accumulate(self._no_planes, factors, histogram)
        squares = xp.empty(count_threads(self.n_rows), dtype=xp.float64)
        rows = self._label_start, self.channel_of, self.leaf, self.weights
        launch(multiply_weights, self.n_rows, *rows, factors, scale, squares)
        return xp.sum(squares)

    def _accumulate(self, plane_of: Array, factors: Array, histogram: Array) -> None:
        rest = self._cell_start, self.channel_of, self.leaf, self.weights, plane_of, factors
        sums, n_passes = histogram.view(xp.uint64), max(plane_of.shape[0], 1)
        n_parts = self._panels.shape[0] * self.weights.shape[0]
        if self._panel_cells <= SHARED_CELLS and n_passes <= _MOST_PASSES:
            n_tasks, arguments = self._runs.shape[0] * n_parts * n_passes, (self._runs, self._panels, *rest)
            launch_blocks(accumulate_in_shared, n_tasks, *arguments, sums, shared_cells=self._panel_cells)
        else:
            codes = self._panels, self._row_start, self._cells
            launch(accumulate_in_global, self.n_rows * n_parts, self._label_start, *codes, *rest, sums)
        if self._zero_cell.size:
            n_items = histogram.shape[0] * self._zero_cell.size
            launch(fill_zero_cells, n_items, histogram, self._cell_start, self._zero_cell)
