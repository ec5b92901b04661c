"""The tuned CPU backend: numba kernels on a pool of threads."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from gpuboost._arrays import Array
from gpuboost._layout.bins import Bins
from gpuboost._layout.codes import CodedTrees, DenseCodes, RowData
from gpuboost._layout.distinct import Distinct, Survey
from gpuboost._layout.runs import starts_of
from gpuboost._layout.scan import Hits, Stages, Strips
from gpuboost.backends.base import Result, Rows
from gpuboost.backends.cpu import binning, predict
from gpuboost.backends.cpu.rows import CpuRows
from gpuboost.backends.cpu.search import CpuCells
from gpuboost.backends.portable import Backend
from gpuboost.backends.portable.search import Cells
from gpuboost.backends.threads import count_threads, map_on_threads

_PANEL_WIDTH = 32
_CELLS_PER_TASK = 1 << 18
_SLOT_BITS, _LEAST_HASHED_ROWS, _PROBED_ROWS = 11, 8192, 256
_NO_POSITION = np.empty(0, np.int32)
_TILE = (binning.TILE_COLUMNS, binning.TILE_ROWS + 8)  # padded against cache aliasing


class _Scratch(threading.local):
    """Each thread's working space: allocating it anew would be a large part of predicting one row."""

    def __init__(self) -> None:
        index = (
            np.empty((binning.TILE_COLUMNS, binning.N_BUCKETS + 1), np.int32),
            np.empty(binning.TILE_COLUMNS),
        )
        self.assign_codes = np.empty((2, binning.TILE_ROWS + 1), np.int64), np.empty(_TILE), *index
        self.descend = np.empty(predict.TILE_ROWS, np.uint8), np.empty(predict.TILE_ROWS, np.int32)


_scratch = _Scratch()


class CpuBackend(Backend):
    search_cells = 1 << 18
    predict_cells = 1 << 20

    def __init__(self, n_jobs: int | None = None) -> None:
        super().__init__(np)
        self.n_jobs = n_jobs

    def map(self, function: Callable[[Any], Result], items: Iterable[Any]) -> list[Result]:
        items = list(items)
        if len(items) == 1:
            return [function(items[0])]
        return map_on_threads(function, items, count_threads(self.n_jobs))

    def cells_per_row(self, n_leaf_values: int) -> int:
        return n_leaf_values // 4  # none, but a block should not take longer than this much reading

    def cells(self, bins: Bins) -> Cells:
        return CpuCells(bins)

    def rows(self, bins: Bins, data: RowData) -> Rows:
        return CpuRows(bins, data, count_threads(self.n_jobs))

    def few_values(self, block: Array, position: Array, most: int) -> Survey:
        n_columns, slot_bits = block.shape[1], (4 * most).bit_length() - 1
        counts, has_missing = np.zeros(n_columns, np.int64), np.zeros(n_columns, dtype=bool)
        values = np.empty((n_columns, most))
        n_tasks = min(count_threads(self.n_jobs), 1 + block.size // _CELLS_PER_TASK)
        width = min(binning.TILE_COLUMNS, -(-n_columns // n_tasks))

        def collect(first: int) -> None:
            part = slice(first, min(first + width, n_columns))
            columns, tile = np.arange(part.start, part.stop), np.empty(_TILE)
            slots = np.full((len(columns), 1 << slot_bits), binning.EMPTY_SLOT)
            scratch = np.empty(binning.TILE_ROWS + 1, np.int64), tile, tile.view(np.uint64)
            found, missing = np.zeros(len(columns), np.int64), np.zeros(len(columns), dtype=bool)
            binning.few_values(
                block, position, columns, most, 64 - slot_bits, slots, found, missing, *scratch
            )
            counts[part], has_missing[part] = found, missing
            values[part][found <= most] = np.sort(slots[found <= most].view(np.float64), axis=1)[:, :most]

        self.map(collect, range(0, n_columns, width))
        return Survey(counts, values, has_missing)

    def distinct_values(
        self, block: Array, rows: np.ndarray, columns: np.ndarray, mass: np.ndarray
    ) -> Distinct:
        """Where values recur, as counts and pixels do, hashing them is ten times as fast as sorting."""
        if len(rows) >= _LEAST_HASHED_ROWS:
            some = np.sort(block[rows[:: len(rows) // _PROBED_ROWS, None], columns], axis=0)
            if np.mean(some[1:] == some[:-1], axis=0).min() > 0.1:
                slots, tile = np.full((len(columns), 1 << _SLOT_BITS), binning.EMPTY_SLOT), np.empty(_TILE)
                sums = np.zeros((len(columns), slots.shape[1] + 1), np.int64)
                tables = 64 - _SLOT_BITS, slots, sums
                if binning.weigh_values(block, rows, columns, mass, *tables, tile, tile.view(np.uint64)):
                    column, slot = np.nonzero(slots != binning.EMPTY_SLOT)
                    order = np.lexsort((values := slots[column, slot].view(np.float64), column))
                    return Distinct(starts_of(sums[:, -1]), values[order], sums[column, slot][order])
        return super().distinct_values(block, rows, columns, mass)

    def sort_columns(
        self, block: Array, rows: Array, columns: np.ndarray, mass: Array
    ) -> tuple[Array, Array]:
        # Sorting keys is three times as fast as an argsort.
        keys, tile = np.empty((len(columns), len(rows)), np.int64), np.empty(_TILE)
        values, index_mask = np.empty(keys.shape), (1 << len(rows).bit_length()) - 1
        binning.pack_columns(block, rows, columns, index_mask, tile, tile.view(np.int64), keys, values)
        keys.sort(axis=1)
        ordered, ordered_mass = keys.view(np.float64), np.empty_like(keys)
        is_sorted = np.empty(len(keys), bool)
        binning.unpack_columns(keys, index_mask, values, mass, ordered, ordered_mass, is_sorted)
        for column in np.flatnonzero(~is_sorted):  # it has values that differ only in the bits of the index
            order = np.argsort(ordered[column], kind="stable")
            ordered[column], ordered_mass[column] = ordered[column, order], ordered_mass[column, order]
        return ordered.ravel(), ordered_mass.ravel()

    def panel_width(self, n_features: int) -> int:
        return -(-n_features // -(-n_features // _PANEL_WIDTH))

    def assign_codes(
        self,
        block: Array,
        columns: np.ndarray,
        bins: Bins,
        codes: DenseCodes,
        first: int,
        position: Array | None,
    ) -> None:
        layout = columns, bins.edges, bins.edge_start, bins.has_missing

        def assign(start: int, stop: int, where: Array = position) -> None:
            scratch = _scratch.assign_codes
            binning.assign_codes(block, where, start, stop, *layout, codes.panels, first, *scratch)

        if position is None:  # prediction, which already runs a block on each thread
            assign(0, len(block), _NO_POSITION)
        else:
            n_tasks = min(count_threads(self.n_jobs), 1 + len(block) * len(columns) // _CELLS_PER_TASK)
            step = min(-(-len(block) // n_tasks), 1 << 16)
            self.map(lambda start: assign(start, min(start + step, len(block))), range(0, len(block), step))

    def add_trees(self, codes: Array, trees: CodedTrees, first: int, last: int, out: Array) -> None:
        sums = np.empty((min(predict.TILE_ROWS, codes.shape[1]), len(out)))
        predict.add_trees(codes, *trees, first, last, out, *_scratch.descend, sums)

    def scan(self, picture: Array, strips: Strips, stages: Stages) -> Hits:
        from gpuboost.backends.cpu.scan import scan  # it teaches numba a type that no fit needs

        return scan(picture, strips, stages, self.map)

    def leaf_columns(self, codes: Array, trees: CodedTrees) -> Array:
        out = np.empty((len(trees.depth), codes.shape[1]), np.int32)
        predict.leaf_columns(codes, *trees[:5], out, *_scratch.descend)
        return out

    def add_steps(self, codes: Array, step_start: Array, steps: Array, out: Array) -> None:
        sums = np.empty((min(predict.TILE_ROWS, codes.shape[1]), len(out)))
        predict.add_steps(codes, step_start, steps, out, sums)

    def tree_medians(
        self, codes: Array, trees: CodedTrees, weights: Array, first: int, ranked: tuple[Array, Array]
    ) -> Array:
        n_words = len(ranked[0]) // 64 + 2 if first + 1 < len(weights) else 1  # of a row's set of ranks
        count = max(1, min(predict.TILE_ROWS // 2 + 16, codes.shape[1], (1 << 17) // n_words))
        out = np.empty((len(weights) - first, codes.shape[1]))
        scratch = (
            np.empty(count, np.uint8),
            np.empty((len(weights), count), np.int32),
            np.empty((3, count), np.int64),
        )
        members = np.empty((count, n_words), np.uint64)
        predict.tree_medians(codes, *trees[:5], *ranked, weights, first, out, *scratch, members)
        return out
