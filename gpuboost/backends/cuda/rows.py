"""The training rows on a GPU. After construction, nothing here reads back or uploads.

A pass has two kernels. `list_rows` applies a pending split, reweights, and lists the rows that have
anything to add, grouped by plane. `add_listed` then reads the codes of those rows alone.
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
from gpuboost.backends.cuda.histogram_kernels import add_listed, fill_zero_cells
from gpuboost.backends.cuda.jit import MOST_BLOCKS, SHARED_CELLS, THREADS, absent, launch, launch_blocks, xp
from gpuboost.backends.cuda.row_kernels import add_by_leaf, list_rows, route
from gpuboost.backends.cuda.search import CudaCells

_RUN_ROWS = 1 << 11
_LEAST_CHUNK, _MOST_CHUNK = 1 << 12, 1 << 15  # of a list; enough to repay clearing and flushing shared memory


class CudaRows(LocalRows):
    block_rows = 1 << 24  # every block costs launches of its own

    def __init__(self, device: str, bins: Bins, data: RowData) -> None:
        super().__init__(xp, bins, data)
        self.device, self._cells = device, CudaCells(bins)
        if isinstance(data.codes, SparseCodes):
            words, bits, lists = xp.empty((1, 0, 1), dtype=xp.uint64), 8, map(xp.asarray, data.codes)
            self._shared_cells = 0  # a row's entries may lie anywhere
        else:
            panels = data.codes.panels
            words, bits = panels.view(xp.uint64), 8 * panels.itemsize
            lists = map(absent, (xp.int64, xp.uint32, xp.uint32))
            starts = bins.cell_start[: -1 : panels.shape[2]]
            size = int(np.diff(starts, append=bins.n_cells).max()) + panels.shape[2]
            self._shared_cells = size if size <= SHARED_CELLS else 0
        self._codes: tuple[Array, ...] = (words, bits, *lists, self._cells.layout)
        self._multiplicity = absent(xp.int64) if self.multiplicity is None else self.multiplicity
        self._label_start, self._runs = (
            xp.asarray(self.label_start),
            xp.asarray(label_runs(self.label_start, _RUN_ROWS)),
        )
        sizes = np.broadcast_to(np.diff(self.label_start), data.channel_of.shape)
        channel_sizes = np.bincount(data.channel_of.ravel(), sizes.ravel()).astype(np.int64)
        self._channel_start = xp.asarray(starts_of(channel_sizes)[:-1])
        self._listed = (
            xp.empty(self.weights.size, dtype=xp.int32),
            xp.empty(self.weights.size, dtype=xp.int64),
        )
        self._root_split = absent(xp.int64, 2)  # one that the next pass is to apply

    def split(self, parents: Array | None, splits: Array, n_leaves: int) -> Array:
        if n_leaves == 1:  # the rows on each side are known without a pass of its own
            self._root_split = splits
            return self._cells.halves(*self._row_counts, splits)
        self._settle()
        slot_of = absent(xp.int64)
        if parents is not None:
            slot_of = xp.full(n_leaves, -1, dtype=xp.int64)
            slot_of[parents] = xp.arange(splits.shape[0])
        return self._route(slot_of, splits, n_leaves)

    def histogram(self, plane_of: Array | None, n_planes: int) -> Array:
        histogram, starts = xp.zeros((n_planes, self.bins.n_cells), dtype=xp.int64), self._channel_start
        if plane_of is None:
            plane_of = absent(xp.int64, 2)
        else:
            sizes, _ = self._list(n_planes, absent(xp.int64), plane_of=plane_of)
            starts = xp.cumulative_sum(sizes) - sizes
        self._add(starts, self._list(n_planes, starts, plane_of=plane_of)[0], *self._listed, histogram)
        return histogram

    def reweight(self, factors: Array, scale: Array, histogram: Array | None) -> Array:
        if histogram is None:
            return xp.sum(
                self._list(self.n_channels, absent(xp.int64), absent(xp.int64, 2), factors, scale)[1]
            )
        sizes, squares = self._list(self.n_channels, self._channel_start, absent(xp.int64, 2), factors, scale)
        self._add(self._channel_start, sizes, *self._listed, histogram)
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
            self._route(absent(xp.int64), split, 1)

    def _route(self, slot_of: Array, splits: Array, n_leaves: int) -> Array:
        counts = xp.zeros((n_leaves + splits.shape[0], self.n_labels), dtype=xp.int64)
        size = counts.size if counts.size <= SHARED_CELLS else 0
        moves = self.leaf, self._multiplicity, slot_of, splits, n_leaves, size, counts.view(xp.uint64)
        launch(route, self.n_rows, *self._codes, self._label_start, *moves, shared_cells=size)
        return counts

    def _list(
        self,
        n_planes: int,
        starts: Array,
        plane_of: Array,
        factors: Array | None = None,
        scale: Array | None = None,
    ) -> tuple[Array, Array]:
        """Return the length of each plane's list, and each thread's sum of squared weights."""
        weights = absent(xp.bool), self.weights
        if factors is None:
            factors, scale, weights = absent(xp.float64, 2), absent(xp.float64), self.drawn or weights
        n_blocks = max(1, min(len(self._runs), MOST_BLOCKS))
        sizes, squares = xp.zeros(n_planes, dtype=xp.int64), xp.empty(n_blocks * THREADS, dtype=xp.float64)
        rows = self._runs, *self._codes, self._take_root_split(), self.channel_of, self.leaf, *weights
        lists = starts, sizes.view(xp.uint64), *self._listed
        launch_blocks(list_rows, n_blocks, *rows, plane_of, factors, scale, *lists, squares)
        return sizes, squares

    def _add(self, starts: Array, sizes: Array, rows: Array, units: Array, histogram: Array) -> None:
        words, bits, row_start, cells, zero_cell, layout = self._codes
        length = len(rows) or self.n_rows
        chunk = min(max(length * len(words) // MOST_BLOCKS, _LEAST_CHUNK), _MOST_CHUNK)
        n_tasks, size = -(-length // chunk) * len(words), self._shared_cells
        arguments = words, bits, row_start, cells, layout, starts, sizes, rows, units, chunk, n_tasks, size
        launch_blocks(add_listed, n_tasks, *arguments, histogram.view(xp.uint64), shared_cells=size)
        if len(zero_cell):
            launch(fill_zero_cells, len(histogram) * len(zero_cell), histogram, layout, zero_cell)
