"""The training rows on the CPU."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from gpuboost._arrays import Array
from gpuboost._layout.bins import Bins
from gpuboost._layout.codes import RowData, SparseCodes
from gpuboost.backends.base import LocalRows
from gpuboost.backends.cpu import routing
from gpuboost.backends.cpu.histograms import ADDITIONS_PER_THREAD, NO_FACTORS, NO_PLANES, Accumulator
from gpuboost.backends.cpu.layouts import NO_LISTS, copy_columns, list_unusual_codes
from gpuboost.backends.threads import map_on_threads

_ROUTED_ROWS_PER_THREAD = 200_000


class CpuRows(LocalRows):
    def __init__(self, bins: Bins, data: RowData, n_threads: int) -> None:
        super().__init__(np, bins, data)
        self._n_threads = max(1, min(n_threads, self.n_additions // ADDITIONS_PER_THREAD))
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
            routing.route(runs, *self._route_arguments, slot_of, splits, counts, scratch)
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
