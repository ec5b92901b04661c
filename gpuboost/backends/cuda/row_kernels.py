"""CUDA kernels that route rows and add them into histograms.

Dense codes come as `panels`, and sparse ones as `row_start`, `cells` and `zero_cell`. Atomics take
no int64, so `sums` and `counts` are uint64 views, in which signed sums come out right.
"""

from __future__ import annotations

import cupy
from cupyx import jit

from gpuboost._arrays import Array
from gpuboost._layout.bins import MISSING_LEFT
from gpuboost.backends.base import LEAST_WEIGHT
from gpuboost.backends.cuda.jit import (
    bisect,
    device_rawkernel,
    first_item,
    int64,
    item_stride,
    rawkernel,
    run_of,
    uint32,
    uint64,
)

_LOW_WORD = (1 << 32) - 1


@device_rawkernel
def _clear_shared(words: Array, size: int) -> None:
    for cell in range(int64(jit.threadIdx.x), size, int64(jit.blockDim.x)):
        words[cell] = uint32(0)
        words[size + cell] = uint32(0)


@device_rawkernel
def _add_shared(words: Array, size: int, cell: int, units: int) -> None:
    """Add as two words with a carry: shared memory has native atomics only for 32 bits."""
    low = units & _LOW_WORD
    carry = (int64(jit.atomic_add(words, cell, uint32(low))) + low) >> 32
    high = ((units >> 32) + carry) & _LOW_WORD
    if high != 0:
        jit.atomic_add(words, size + cell, uint32(high))


@device_rawkernel
def _flush_shared(words: Array, size: int, cell: int, sums: Array, row: int, column: int) -> None:
    total = (uint64(words[size + cell]) << uint64(32)) | uint64(words[cell])
    if total != uint64(0):
        jit.atomic_add(sums, (row, column), total)


@device_rawkernel
def _units(weight: float) -> int:
    return int64(cupy.floor(weight)) | 1


@device_rawkernel
def _multiplied(weight: float, factor: float) -> float:
    return max(weight * factor, LEAST_WEIGHT)


@device_rawkernel
def _addend(weights: Array, lane: int, row: int, factors: Array, own_leaf: int, channel: int) -> int:
    """Return a weight's units or, given `factors`, their change; an untouched weight is not read."""
    if len(factors) == 0:
        return _units(weights[lane, row])
    factor = factors[own_leaf, channel]
    if factor == 1.0:
        return int64(0)
    return _units(_multiplied(weights[lane, row], factor)) - _units(weights[lane, row])


@device_rawkernel
def _count_features(panels: Array, cell_start: Array, panel: int) -> int:
    first = panel * panels.shape[2]
    return min(first + panels.shape[2], len(cell_start) - 1) - first


@rawkernel
def accumulate_in_shared(
    runs: Array,
    panels: Array,
    cell_start: Array,
    channel_of: Array,
    leaf: Array,
    weights: Array,
    plane_of: Array,
    factors: Array,
    sums: Array,
) -> None:
    """A task is one panel and lane of a run of rows with one label, and given `plane_of` one leaf.

    So it feeds one plane. Shared memory holds the panel's cells, and after them the plane's total.
    """
    words = jit.shared_memory(uint32, None)
    thread, n_threads = int64(jit.threadIdx.x), int64(jit.blockDim.x)
    n_panels, width, n_lanes, n_passes = len(panels), panels.shape[2], len(weights), max(len(plane_of), 1)
    n_tasks = len(runs) * n_lanes * n_passes * n_panels
    for task in range(int64(jit.blockIdx.x), n_tasks, int64(jit.gridDim.x)):
        panel, chosen_leaf = task % n_panels, task // n_panels % n_passes
        lane, run = task // (n_panels * n_passes) % n_lanes, task // (n_panels * n_passes * n_lanes)
        channel = channel_of[lane, runs[run, 0]]
        plane = plane_of[chosen_leaf, channel] if len(plane_of) > 0 else channel
        if plane < 0:  # the same in every thread, so none is left at a barrier
            continue
        first = panel * width
        n_features, first_cell = _count_features(panels, cell_start, panel), cell_start[first]
        size = cell_start[first + n_features] - first_cell + 1
        _clear_shared(words, size)
        jit.syncthreads()
        # Neighbouring threads start on different features, or a common value would make them collide.
        place, total = thread % n_features, 0
        for row in range(runs[run, 1] + thread, runs[run, 2], n_threads):
            own_leaf = int64(leaf[row])
            if len(plane_of) > 0 and own_leaf != chosen_leaf:
                continue
            units = _addend(weights, lane, row, factors, own_leaf, channel)
            if units != 0:
                total += units
                for _ in range(n_features):
                    cell = cell_start[first + place] - first_cell + int64(panels[panel, row, place])
                    _add_shared(words, size, cell, units)
                    place = place + 1 if place + 1 < n_features else 0
        if panel == 0:
            _add_shared(words, size, size - 1, total)
        jit.syncthreads()
        for cell in range(thread, size, n_threads):
            _flush_shared(words, size, cell, sums, plane, first_cell + cell if cell < size - 1 else 0)
        jit.syncthreads()


@rawkernel
def accumulate_in_global(
    label_start: Array,
    panels: Array,
    row_start: Array,
    cells: Array,
    cell_start: Array,
    channel_of: Array,
    leaf: Array,
    weights: Array,
    plane_of: Array,
    factors: Array,
    sums: Array,
) -> None:
    """A thread takes one panel and lane of a row. Sparse codes count as one panel, and omit zeros."""
    n_rows, n_lanes, width = len(leaf), len(weights), panels.shape[2]
    for item in range(first_item(), len(panels) * n_lanes * n_rows, item_stride()):
        row, lane, panel = item % n_rows, item // n_rows % n_lanes, item // (n_rows * n_lanes)
        own_leaf, channel = int64(leaf[row]), channel_of[lane, run_of(label_start, row)]
        plane = plane_of[own_leaf, channel] if len(plane_of) > 0 else channel
        units = _addend(weights, lane, row, factors, own_leaf, channel) if plane >= 0 else 0
        if units == 0:
            continue
        if panel == 0:
            jit.atomic_add(sums, (plane, 0), uint64(units))
        if len(row_start) > 0:
            for entry in range(row_start[row], row_start[row + 1]):
                jit.atomic_add(sums, (plane, int64(cells[entry])), uint64(units))
        else:
            for place in range(_count_features(panels, cell_start, panel)):
                cell = cell_start[panel * width + place] + int64(panels[panel, row, place])
                jit.atomic_add(sums, (plane, cell), uint64(units))


@rawkernel
def fill_zero_cells(histogram: Array, cell_start: Array, zero_cell: Array) -> None:
    """Give each feature's zero what its other cells leave of the plane's total."""
    n_features = len(zero_cell)
    for item in range(first_item(), len(histogram) * n_features, item_stride()):
        plane, feature = item // n_features, item % n_features
        rest = histogram[plane, 0]
        for cell in range(cell_start[feature], cell_start[feature + 1]):
            rest -= histogram[plane, cell]
        histogram[plane, int64(zero_cell[feature])] += rest


@rawkernel
def multiply_weights(
    label_start: Array,
    channel_of: Array,
    leaf: Array,
    weights: Array,
    factors: Array,
    scale: Array,
    squares: Array,
) -> None:
    """Each thread writes a sum of its own to `squares`, so that the order of adding is fixed."""
    total = 0.0
    for row in range(first_item(), len(leaf), item_stride()):
        label, own_leaf, row_weight = run_of(label_start, row), int64(leaf[row]), 0.0
        for lane in range(len(weights)):
            channel, weight = channel_of[lane, label], weights[lane, row]
            if factors[own_leaf, channel] != 1.0:
                weight = _multiplied(weight, factors[own_leaf, channel])
                weights[lane, row] = weight
            row_weight += weight * scale[channel]
        total += row_weight * row_weight
    squares[first_item()] = total


@device_rawkernel
def _code(
    panels: Array, row_start: Array, cells: Array, zero_cell: Array, cell_start: Array, row: int, feature: int
) -> int:
    if len(row_start) == 0:
        return int64(panels[feature // panels.shape[2], row, feature % panels.shape[2]])
    entry = bisect(cells, row_start[row], row_start[row + 1], cell_start[feature])
    cell = int64(cells[entry]) if entry < row_start[row + 1] else cell_start[feature + 1]
    return (cell if cell < cell_start[feature + 1] else int64(zero_cell[feature])) - cell_start[feature]


@rawkernel
def route(
    label_start: Array,
    panels: Array,
    row_start: Array,
    cells: Array,
    zero_cell: Array,
    cell_start: Array,
    leaf: Array,
    multiplicity: Array,
    slot_of: Array,
    splits: Array,
    n_leaves: int,
    size: int,
    counts: Array,
) -> None:
    """Apply `splits[slot_of[leaf]]` and add the rows to `counts`, through `size` shared cells if any."""
    words, n_labels = jit.shared_memory(uint32, None), counts.shape[1]
    _clear_shared(words, size)
    jit.syncthreads()
    for row in range(first_item(), len(leaf), item_stride()):
        own_leaf = int64(leaf[row]) if n_leaves > 1 else 0
        slot = slot_of[own_leaf] if len(slot_of) > 0 else own_leaf
        if slot >= 0:
            code = _code(panels, row_start, cells, zero_cell, cell_start, row, splits[slot, 0])
            is_inside = splits[slot, 1] <= code and code <= splits[slot, 2]
            if not (is_inside or (code == 0 and splits[slot, 3] == MISSING_LEFT)):
                own_leaf = n_leaves + slot
            leaf[row] = own_leaf
        label, count = run_of(label_start, row), multiplicity[row] if len(multiplicity) > 0 else 1
        if size > 0:
            _add_shared(words, size, own_leaf * n_labels + label, count)
        else:
            jit.atomic_add(counts, (own_leaf, label), uint64(count))
    jit.syncthreads()
    for cell in range(int64(jit.threadIdx.x), size, int64(jit.blockDim.x)):
        _flush_shared(words, size, cell, counts, cell // n_labels, cell % n_labels)
