"""The training rows on a GPU. After construction, nothing here reads back or uploads.

A pass has two kernels. `list_rows` applies a pending split, reweights, and lists the rows that have
anything to add, grouped by plane. `add_dense` or `add_sparse` then reads those rows' codes.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from gpuboost._arrays import Array
from gpuboost._layout.bins import Bins
from gpuboost._layout.codes import RowData, SparseCodes
from gpuboost._layout.runs import label_runs, starts_of
from gpuboost.backends.base import LocalRows
from gpuboost.backends.cuda.histogram_kernels import PANEL_WIDTH, add_sparse, dense_adder, fill_zero_cells
from gpuboost.backends.cuda.jit import SHARED_CELLS, WARP, absent, launch, launch_blocks, xp
from gpuboost.backends.cuda.row_kernels import LIST_THREADS, add_by_leaf, list_rows, place_lists, route
from gpuboost.backends.cuda.search import CudaCells

_LEAST_CHUNK, _MOST_CHUNK = 1 << 11, 1 << 13  # of a list; enough to repay clearing and flushing shared memory
_ADD_THREADS, _ADD_TASKS = 512, 1024
_LIST_BLOCKS = 1024


class CudaRows(LocalRows):
    block_rows = 1 << 24  # every block costs launches of its own

    def __init__(self, device: str, bins: Bins, data: RowData) -> None:
        super().__init__(xp, bins, data)
        self.device, self._cells = device, CudaCells(bins)
        if isinstance(data.codes, SparseCodes):
            panels, lists = absent(xp.uint8, 3), map(xp.asarray, data.codes)
        else:
            panels, lists = data.codes.panels, map(absent, (xp.int64, xp.uint32, xp.uint32))
        self._codes: tuple[Array, ...] = (panels, *lists, self._cells.layout)
        self._n_codes = int(bins.n_codes.max())
        self._multiplicity = absent(xp.int64) if self.multiplicity is None else self.multiplicity
        run_rows = -(-self.n_rows // (_LIST_BLOCKS * LIST_THREADS)) * LIST_THREADS
        self._label_start = xp.asarray(self.label_start)
        self._runs = xp.asarray(label_runs(self.label_start, max(run_rows, 1)))
        self._n_blocks = max(1, len(self._runs))
        sizes = np.broadcast_to(np.diff(self.label_start), data.channel_of.shape)
        channel_sizes = np.bincount(data.channel_of.ravel(), sizes.ravel()).astype(np.int64)
        self._channel_start = xp.asarray(starts_of(channel_sizes)[:-1])
        self._listed = (
            xp.empty(self.weights.size, dtype=xp.int32),
            xp.empty(self.weights.size, dtype=xp.int64),
        )
        self._root_split = absent(xp.int64, 2)  # one that the next pass is to apply
        self._leaf_rows: Array = None  # (n_leaves, n_labels), if known

    def split(self, parents: Array | None, splits: Array, n_leaves: int) -> Array:
        if n_leaves == 1:  # the rows on each side are known without a pass of its own
            self._root_split = splits
            counts = self._cells.halves(*self._row_counts, splits)
        else:
            self._settle()
            slot_of = absent(xp.int64)
            if parents is not None:
                slot_of = xp.full(n_leaves, -1, dtype=xp.int64)
                slot_of[parents] = xp.arange(splits.shape[0])
            counts = self._route(slot_of, splits, n_leaves, self._multiplicity)
        self._leaf_rows = counts if self.multiplicity is None else None
        return counts

    def histogram(self, plane_of: Array | None, n_planes: int) -> Array:
        histogram = xp.zeros((n_planes, self.bins.n_cells), dtype=xp.int64)
        starts, sizes = xp.zeros((2, n_planes), dtype=xp.int64)
        if plane_of is None:
            starts, plane_of = self._channel_start, absent(xp.int64, 2)
        else:
            if self._leaf_rows is None:
                self._settle()
                self._leaf_rows = self._route(
                    absent(xp.int64), absent(xp.int64, 2), len(plane_of), absent(xp.int64)
                )
            launch_blocks(place_lists, 1, self._leaf_rows, self.channel_of, plane_of, starts.view(xp.uint64))
        weights = self.drawn or (absent(xp.bool), self.weights)
        changes = absent(xp.float64, 2), absent(xp.float64)
        self._list(*weights, plane_of, *changes, starts=starts, sizes=sizes, squares=absent(xp.float64))
        self._add(starts, sizes, *self._listed, histogram)
        return histogram

    def reweight(self, factors: Array, scale: Array, histogram: Array | None) -> Array:
        starts = absent(xp.int64) if histogram is None else self._channel_start
        sizes = xp.zeros(len(starts), dtype=xp.int64)
        squares = xp.empty(self._n_blocks * LIST_THREADS // WARP)
        weights = absent(xp.bool), self.weights, absent(xp.int64, 2)
        self._list(*weights, factors, scale, starts=starts, sizes=sizes, squares=squares)
        if histogram is not None:
            self._add(starts, sizes, *self._listed, histogram)
        return xp.sum(squares)

    def totals(self, n_leaves: int) -> Array:
        self._settle()
        sums = xp.zeros((n_leaves, self.n_channels), dtype=xp.int64)
        size = sums.size if sums.size <= SHARED_CELLS else 0
        rows = self._label_start, self.channel_of, self.leaf, self.weights
        launch(add_by_leaf, self.n_rows, *rows, size, sums.view(xp.uint64), shared_cells=size)
        return sums

    def map(self, function: Callable[..., Any], *arguments: Any) -> list[Any]:
        self._settle()
        return super().map(function, *arguments)

    @cached_property
    def _row_counts(self) -> tuple[Array, Array]:
        """A histogram of the rows' multiplicities, with a plane for each label, and those planes."""
        counts = xp.zeros((self.n_labels, self.bins.n_cells), dtype=xp.int64)
        sizes = xp.asarray(np.diff(self.label_start))
        self._add(self._label_start[:-1], sizes, absent(xp.int32), self._multiplicity, counts)
        return counts, xp.asarray(np.arange(self.n_labels)[None, :])

    def _take_root_split(self) -> Array:
        split, self._root_split = self._root_split, absent(xp.int64, 2)
        return split

    def _settle(self) -> None:
        if len(split := self._take_root_split()):
            self._route(absent(xp.int64), split, 1, self._multiplicity)

    def _route(self, slot_of: Array, splits: Array, n_leaves: int, multiplicity: Array) -> Array:
        counts = xp.zeros((n_leaves + splits.shape[0], self.n_labels), dtype=xp.int64)
        size = counts.size if counts.size <= SHARED_CELLS else 0
        moves = self.leaf, multiplicity, slot_of, splits, n_leaves, size, counts.view(xp.uint64)
        launch(route, self.n_rows, *self._codes, self._label_start, *moves, shared_cells=size)
        return counts

    def _list(self, *weights_and_changes: Array, starts: Array, sizes: Array, squares: Array) -> None:
        rows = self._runs, *self._codes, self._take_root_split(), self.channel_of, self.leaf
        lists = starts, sizes.view(xp.uint64), *self._listed
        launch_blocks(
            list_rows, self._n_blocks, *rows, *weights_and_changes, *lists, squares, threads=LIST_THREADS
        )

    def _add(self, starts: Array, sizes: Array, rows: Array, units: Array, histogram: Array) -> None:
        panels, row_start, cells, zero_cell, layout = self._codes
        lists, length = (starts, sizes, rows, units), len(rows) or self.n_rows
        sums = histogram.view(xp.uint64)
        if len(zero_cell):
            launch(add_sparse, length, row_start, cells, *lists, length, sums)
            launch(fill_zero_cells, len(histogram) * len(zero_cell), histogram, layout, zero_cell)
            return
        chunk = min(max(length * len(panels) // _ADD_TASKS, _LEAST_CHUNK), _MOST_CHUNK)
        n_tasks = -(-length // chunk) * len(panels)
        n_shared = min(self._n_codes, SHARED_CELLS // PANEL_WIDTH - 1)
        arguments = panels.view(xp.uint64), layout, *lists, chunk, n_tasks, self._n_codes, n_shared, sums
        block = {"threads": _ADD_THREADS, "shared_cells": (n_shared + 1) * PANEL_WIDTH}
        launch_blocks(dense_adder(8 * panels.itemsize), n_tasks, *arguments, **block)
