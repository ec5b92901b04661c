"""Binning on a GPU. A table stays where it is, and passes through the device a few rows at a time."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import nullcontext
from weakref import WeakKeyDictionary

import numpy as np
from cupyx import jit

from gpuboost._arrays import Array, namespace_of, running_sum, subnormal_value, to_host
from gpuboost._layout.bins import Bins
from gpuboost._layout.codes import DenseCodes
from gpuboost._layout.distinct import Distinct, Survey
from gpuboost.backends.cuda.device import Gpu
from gpuboost.backends.cuda.histogram_kernels import PANEL_WIDTH
from gpuboost.backends.cuda.jit import (
    absent,
    bisect,
    device_rawkernel,
    first_item,
    float64,
    int32,
    int64,
    item_stride,
    launch,
    rawkernel,
    uint32,
    uint64,
    xp,
)

_ROWS_PER_THREAD = 64
_MOST_UPLOADED_BYTES = 1 << 28
_subnormal_value = device_rawkernel(subnormal_value)


class CudaBinning(Gpu):
    def __init__(self, index: int) -> None:
        super().__init__(index)
        self._uploads: WeakKeyDictionary[Bins, tuple[np.ndarray, list[Array]]] = WeakKeyDictionary()

    @property
    def sort_cells(self) -> int:  # type: ignore[override]
        return self.affordable(1 << 24, 80)

    def in_reach(self, block: Array) -> Array:
        """Upload a block once if there is ample room; its copy passes through as much pinned memory."""
        is_small = isinstance(block, np.ndarray) and block.nbytes <= self.affordable(_MOST_UPLOADED_BYTES, 8)
        return self.readable(block) if is_small else block

    def order_rows(self, labels: np.ndarray, n_labels: int) -> tuple[Array, Array, np.ndarray]:
        keys = xp.asarray(labels)
        source = xp.argsort(keys, stable=True)
        position, label_start = xp.empty(len(keys), dtype=xp.int32), xp.empty(n_labels + 1, dtype=xp.int64)
        launch(invert_order, len(keys) + 1, keys, source, position, label_start)
        label_start = to_host(label_start)
        return source[: label_start[-1]], position, label_start

    def few_values(self, block: Array, position: Array, most: int) -> Survey:
        n_columns = block.shape[1]
        slots = xp.zeros((n_columns, 1 << most.bit_length()), dtype=xp.uint64)
        counts, has_missing = xp.zeros((2, n_columns), dtype=xp.int32)
        values = xp.full((n_columns, most), np.inf, dtype=xp.float64)
        for rows, tile in self._tiles(block, absent(xp.int64), n_columns):
            n_stripes = -(-len(tile) // _ROWS_PER_THREAD)
            cells = tile, tile.view(xp.uint64), position[rows], n_stripes
            launch(collect_values, n_stripes * n_columns, *cells, slots, counts, values, has_missing)
        survey = Survey(to_host(counts).astype(np.int64), np.zeros(values.shape), to_host(has_missing) > 0)
        if len(few := np.flatnonzero(survey.counts <= most)):
            survey.values[few] = np.sort(to_host(values[few[0] : few[-1] + 1])[few - few[0]], axis=1)
        return survey

    def distinct_values(
        self, block: Array, rows: np.ndarray, columns: np.ndarray, mass: np.ndarray
    ) -> Distinct:
        with nullcontext() if isinstance(block, np.ndarray) else block.device:
            span = block[:, int(columns[0]) : int(columns[-1]) + 1][namespace_of(block).asarray(rows)]
        values = _read(self.readable(span), xp.asarray(columns - columns[0]), len(columns), by_column=True)
        order = xp.argsort(values, axis=1)
        is_new = xp.empty(values.size, dtype=xp.int64)
        launch(mark_new_values, values.size, values, order, is_new)
        n_seen = running_sum(is_new)
        n_distinct = int(n_seen[-1])
        found = (
            xp.zeros(len(columns) + 1, dtype=xp.int64),
            xp.empty(n_distinct),
            xp.zeros(n_distinct, dtype=xp.uint64),
        )
        launch(merge_values, values.size, values, order, is_new, n_seen, xp.asarray(mass), *found)
        return Distinct(to_host(found[0]), found[1], found[2].view(xp.int64))

    def panel_width(self, n_features: int) -> int:
        return PANEL_WIDTH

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
            self._uploads[bins] = columns, [self.upload(part) for part in parts]
        chosen, *layout = self._uploads[bins][1]
        for rows, tile in self._tiles(block, chosen, len(columns)):
            places = absent(xp.int32) if position is None else position[rows]
            launch(assign_codes, tile.size, tile, places, rows.start, *layout, first, codes.panels)

    def _tiles(self, block: Array, columns: Array, n_columns: int) -> Iterator[tuple[slice, Array]]:
        is_here = not isinstance(block, np.ndarray) and block.device.id == self.index
        step = max(1, self.affordable(1 << 23, 32) // (n_columns if is_here else block.shape[1]))
        for top in range(0, block.shape[0], step):
            rows = slice(top, top + step)
            yield rows, _read(self.readable(block[rows]), columns, n_columns, by_column=False)


def _read(block: Array, columns: Array, n_columns: int, by_column: bool) -> Array:
    """Return columns as float64, so that only this kernel is compiled for each dtype."""
    out = xp.empty((n_columns, len(block)) if by_column else (len(block), n_columns), dtype=xp.float64)
    bits = block.view(xp.int32) if block.dtype == xp.float32 else absent(xp.int32, 2)
    launch(read_cells, out.size, block, bits, columns, by_column, out)
    return out


@rawkernel
def read_cells(block: Array, bits: Array, columns: Array, by_column: bool, out: Array) -> None:
    """CuPy reads a float32 subnormal as zero, so its `bits` are consulted."""
    for item in range(first_item(), out.size, item_stride()):
        outer, inner = item // out.shape[1], item % out.shape[1]
        row, place = inner if by_column else outer, outer if by_column else inner
        column = columns[place] if len(columns) > 0 else place
        value = float64(block[row, column])
        if value == 0:  # -0.0 too
            value = _subnormal_value(int64(bits[row, column])) if len(bits) > 0 else 0.0
        out[outer, inner] = value


@rawkernel
def invert_order(labels: Array, source: Array, position: Array, label_start: Array) -> None:
    n_labels = len(label_start) - 1
    for place in range(first_item(), len(source) + 1, item_stride()):
        label = n_labels
        if place < len(source):
            label = int64(labels[source[place]])
            position[source[place]] = place if label < n_labels else -1
        previous = int64(labels[source[place - 1]]) if place > 0 else -1
        for begun in range(previous + 1, label + 1):
            label_start[begun] = place


@device_rawkernel
def _collect(value: float, key: int, column: int, slots: Array, counts: Array, values: Array) -> bool:
    """Put a value in its column's hash table, where 0 is a free slot. Return whether there is still room."""
    most, mask = values.shape[1], slots.shape[1] - 1
    slot = int64(((key ^ (key >> uint64(31))) * uint64(0x9E3779B97F4A7C15)) >> uint64(40))
    for step in range(mask + 1):
        holder = jit.atomic_cas(slots, (column, (slot + step) & mask), uint64(0), key)
        if holder == key:
            return True
        count = int64(jit.atomic_add(counts, column, int32(holder == uint64(0))))
        if holder == uint64(0) and count < most:
            values[column, count] = value
            return True
        if holder == uint64(0) or count > most:
            return False
    return False


@rawkernel
def collect_values(
    tile: Array, bits: Array, position: Array, n_stripes: int,
    slots: Array, counts: Array, values: Array, has_missing: Array,
) -> None:  # fmt: skip
    """List each column's distinct `values`, in any order, until `counts` shows that they do not fit."""
    n_columns = tile.shape[1]
    for item in range(first_item(), n_stripes * n_columns, item_stride()):
        column, previous, has_room, met_nan = item % n_columns, uint64(0), True, False
        for row in range(item // n_columns, len(tile), n_stripes):
            value, key = tile[row, column], ~bits[row, column]
            if position[row] < 0:
                continue
            if value != value:
                met_nan = True
            elif has_room and key != previous:
                has_room, previous = _collect(value, key, column, slots, counts, values), key
        if met_nan:
            jit.atomic_or(has_missing, column, int32(1))


@rawkernel
def mark_new_values(values: Array, order: Array, is_new: Array) -> None:
    n_rows = values.shape[1]
    for item in range(first_item(), len(is_new), item_stride()):
        column, rank = item // n_rows, item % n_rows
        value = values[column, order[column, rank]]
        differs = value != values[column, order[column, rank - 1]] if rank > 0 else True
        is_new[item] = int64(differs and value == value)


@rawkernel
def merge_values(
    values: Array, order: Array, is_new: Array, n_seen: Array, mass: Array,
    starts: Array, distinct: Array, merged_mass: Array,
) -> None:  # fmt: skip
    n_rows = values.shape[1]
    for item in range(first_item(), len(is_new), item_stride()):
        column, rank = item // n_rows, item % n_rows
        row = order[column, rank]
        value = values[column, row]
        if is_new[item] > 0:
            distinct[n_seen[item] - 1] = value
        if value == value:
            jit.atomic_add(merged_mass, n_seen[item] - 1, uint64(mass[row]))
        if rank == n_rows - 1:
            starts[column + 1] = n_seen[item]


@rawkernel
def assign_codes(
    tile: Array, position: Array, top: int, edges: Array, edge_start: Array, has_missing: Array,
    first: int, panels: Array,
) -> None:  # fmt: skip
    """With no `position`, the tile's rows are stored from `top` on."""
    n_columns, width = tile.shape[1], panels.shape[2]
    for item in range(first_item(), len(tile) * ((n_columns + 3) & -4), item_stride()):
        # A warp takes four features, whose edges are then few enough to be read together.
        four, row = (item >> 2) // len(tile), (item >> 2) % len(tile)
        feature, stored = 4 * four + (item & 3), int64(position[row]) if len(position) > 0 else top + row
        if stored >= 0 and feature < n_columns:
            value, start = tile[row, feature], edge_start[feature]
            # No edge is below NaN, which therefore gets code 0.
            code = bisect(edges, start, edge_start[feature + 1] - 1, value) - start
            if value == value:
                code += has_missing[feature]
            panel, place = (first + feature) // width, (first + feature) % width
            panels[panel, stored, place] = uint32(code)
