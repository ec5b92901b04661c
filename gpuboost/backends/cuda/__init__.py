"""The CUDA backend: CuPy arrays, and kernels written in Python. Work goes to the current stream."""

from __future__ import annotations

from contextlib import AbstractContextManager
from functools import cache
from weakref import WeakKeyDictionary

import cupy
import numpy as np

from gpuboost._arrays import Array, to_host
from gpuboost._layout.bins import Bins
from gpuboost._layout.codes import CodedTrees, DenseCodes, RowData
from gpuboost.backends.base import Rows
from gpuboost.backends.cuda.binning import EMPTY_SLOT, assign_codes, collect_values
from gpuboost.backends.cuda.jit import launch, probe, xp
from gpuboost.backends.cuda.predict import add_steps, add_trees, rank_leaves, ranked_medians
from gpuboost.backends.cuda.rows import CudaRows
from gpuboost.backends.cuda.search import CudaCells
from gpuboost.backends.portable import Backend
from gpuboost.backends.portable.search import Cells

_PANEL_WIDTH = 16  # features of 256 bins take 33 KB of shared memory


def open_device(index: int | None) -> Backend:
    """Return the backend of a device, or of the current one. Raises CuPy's error if it cannot be used."""
    return _open(cupy.cuda.Device(index).id)


@cache
def _open(index: int) -> Backend:
    backend = CudaBackend(index)
    with backend.activated():
        # A device can be counted and yet lack the compiler or its headers.
        out = xp.zeros(2, dtype=xp.int64)
        launch(probe, 2, out)
        if to_host(out).tolist() != [1, 2]:
            raise RuntimeError("a test kernel gave a wrong result")
    return backend


class CudaBackend(Backend):
    is_resident = True
    search_cells = 1 << 27  # one block, and so no wait, up to 260,000 features of 256 bins and two classes
    sort_cells = 1 << 24
    predict_cells = 1 << 25

    def __init__(self, index: int) -> None:
        super().__init__(xp)
        self.index, self.device = index, f"cuda:{index}"
        self._uploads: WeakKeyDictionary[Bins, tuple[np.ndarray, list[Array]]] = WeakKeyDictionary()

    def cells(self, bins: Bins) -> Cells:
        return CudaCells(bins)

    def rows(self, bins: Bins, data: RowData) -> Rows:
        return CudaRows(bins, data)

    def cells_per_row(self, n_leaf_values: int) -> int:
        return n_leaf_values // 8  # only medians need any; this keeps their ranks to a gigabyte

    def activated(self) -> AbstractContextManager:
        return cupy.cuda.Device(self.index)

    def free_bytes(self) -> int:
        with self.activated():
            return int(cupy.cuda.runtime.memGetInfo()[0] + cupy.get_default_memory_pool().free_bytes())

    def readable(self, block: Array) -> Array:
        return xp.asarray(super().readable(block))  # copies what is on another GPU

    def few_values(
        self, block: Array, position: Array, most: int
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        n_columns = block.shape[1]
        slots = xp.full((n_columns, 2 * most + 1), EMPTY_SLOT, dtype=xp.int32)
        counts, has_missing = xp.zeros(n_columns, dtype=xp.int32), xp.zeros(n_columns, dtype=xp.bool)
        values = xp.full((n_columns, most), np.inf, dtype=xp.float64)
        launch(collect_values, block.size, block, position, slots, counts, values, has_missing)
        # Adding zero settles the race between 0.0 and -0.0 for their slot.
        return to_host(counts).astype(np.int64), np.sort(to_host(values), axis=1) + 0.0, to_host(has_missing)

    def panel_width(self, n_features: int) -> int:
        n_panels = -(-n_features // _PANEL_WIDTH)
        return -(-n_features // n_panels)

    def assign_codes(
        self,
        block: Array,
        columns: np.ndarray,
        bins: Bins,
        codes: DenseCodes,
        first: int,
        position: Array | None,
    ) -> None:
        if bins not in self._uploads or not np.array_equal(self._uploads[bins][0], columns):
            parts = columns, bins.edges, bins.edge_start, bins.has_missing
            self._uploads[bins] = columns, [xp.asarray(part) for part in parts]
        places = xp.empty(0, dtype=xp.int32) if position is None else position
        arguments = block, places, *self._uploads[bins][1], first, codes.panels
        launch(assign_codes, block.shape[0] * len(columns), *arguments)

    def add_trees(self, codes: Array, trees: CodedTrees, first: int, last: int, out: Array) -> None:
        launch(add_trees, out.shape[1], codes, *trees, first, last, out)

    def leaf_columns(self, codes: Array, trees: CodedTrees) -> Array:
        out = xp.empty((len(trees.depth), codes.shape[1]), dtype=xp.int32)
        launch(rank_leaves, out.size, codes, *trees[:4], out)
        return out

    def add_steps(self, codes: Array, step_start: Array, steps: Array, out: Array) -> None:
        launch(add_steps, out.size, codes, step_start, steps, out)

    def tree_medians(
        self, codes: Array, trees: CodedTrees, weights: Array, first: int, ranked: tuple[Array, Array]
    ) -> Array:
        n_trees, n_rows = weights.shape[0], codes.shape[1]
        ranks = xp.empty((n_trees, n_rows), dtype=xp.int32)
        launch(rank_leaves, ranks.size, codes, *trees[:4], ranks)
        out = xp.empty((n_trees - first, n_rows), dtype=xp.float64)
        launch(ranked_medians, out.size, ranks, weights, ranked[0], first, out)
        return out
