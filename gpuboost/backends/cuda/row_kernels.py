"""CUDA kernels that go over every row: to route it, to reweight it, and to list it for a histogram."""

from __future__ import annotations

from cupyx import jit

from gpuboost._arrays import Array
from gpuboost._layout.bins import FIRST_CELL
from gpuboost.backends.cuda.histogram_kernels import PANEL_WIDTH, add_shared, clear_shared, flush_shared
from gpuboost.backends.cuda.jit import (
    WARP,
    bisect,
    block_running_sum,
    device_rawkernel,
    ends_warp,
    first_item,
    int32,
    int64,
    item_stride,
    multiplied,
    rawkernel,
    run_of,
    split_sends_left,
    uint32,
    uint64,
    units_of,
    warp_running_sum,
)

LIST_THREADS = 512


@device_rawkernel
def _goes_right(
    panels: Array, row_start: Array, cells: Array, zero_cell: Array, layout: Array,
    row: int, splits: Array, slot: int,
) -> bool:  # fmt: skip
    feature = splits[slot, 0]
    if len(row_start) == 0:
        code = int64(panels[feature // PANEL_WIDTH, row, feature % PANEL_WIDTH])
    else:
        first, end = layout[feature, FIRST_CELL], layout[feature + 1, FIRST_CELL]
        entry = bisect(cells, row_start[row], row_start[row + 1], first)
        cell = int64(cells[entry]) if entry < row_start[row + 1] else end
        code = (cell if cell < end else int64(zero_cell[feature])) - first
    return not split_sends_left(splits, slot, code)


@device_rawkernel
def _add(shared: Array, size: int, sums: Array, row: int, column: int, value: int) -> None:
    if size > 0:
        add_shared(shared, size, row * sums.shape[1] + column, value)
    else:
        jit.atomic_add(sums, (row, column), uint64(value))


@rawkernel
def route(
    panels: Array, row_start: Array, cells: Array, zero_cell: Array, layout: Array,
    label_start: Array, leaf: Array, multiplicity: Array, slot_of: Array, splits: Array, n_leaves: int,
    size: int, counts: Array,
) -> None:  # fmt: skip
    """Apply `splits[slot_of[leaf]]` and add the rows to `counts`, through `size` shared cells if any."""
    shared, n_labels = jit.shared_memory(uint32, None), counts.shape[1]
    clear_shared(shared, size)
    jit.syncthreads()
    for row in range(first_item(), len(leaf), item_stride()):
        own_leaf = int64(leaf[row]) if n_leaves > 1 else 0
        slot = slot_of[own_leaf] if len(slot_of) > 0 else own_leaf
        if slot >= 0 and len(splits) > 0:
            if _goes_right(panels, row_start, cells, zero_cell, layout, row, splits, slot):
                own_leaf = n_leaves + slot
            leaf[row] = own_leaf
        label, count = run_of(label_start, row), multiplicity[row] if len(multiplicity) > 0 else 1
        _add(shared, size, counts, own_leaf, label, count)
    jit.syncthreads()
    for cell in range(int64(jit.threadIdx.x), size, int64(jit.blockDim.x)):
        flush_shared(shared, size, cell, counts, cell // n_labels, cell % n_labels)


@rawkernel
def add_by_leaf(
    label_start: Array, channel_of: Array, leaf: Array, weights: Array, size: int, sums: Array
) -> None:
    shared, n_channels = jit.shared_memory(uint32, None), sums.shape[1]
    clear_shared(shared, size)
    jit.syncthreads()
    for row in range(first_item(), len(leaf), item_stride()):
        own_leaf, label = int64(leaf[row]) if len(sums) > 1 else 0, run_of(label_start, row)
        for lane in range(len(weights)):
            _add(shared, size, sums, own_leaf, channel_of[lane, label], units_of(weights[lane, row]))
    jit.syncthreads()
    for cell in range(int64(jit.threadIdx.x), size, int64(jit.blockDim.x)):
        flush_shared(shared, size, cell, sums, cell // n_channels, cell % n_channels)


@rawkernel
def place_lists(counts: Array, channel_of: Array, plane_of: Array, starts: Array) -> None:
    """In one block, add the rows that each plane may get to `starts`, and turn those into running sums."""
    partial, thread, n_threads = jit.shared_memory(int64, WARP), int64(jit.threadIdx.x), int64(jit.blockDim.x)
    for item in range(thread, counts.size, n_threads):
        leaf, label = item // counts.shape[1], item % counts.shape[1]
        for lane in range(len(channel_of)):
            plane = plane_of[leaf, channel_of[lane, label]]
            if plane >= 0:
                jit.atomic_add(starts, plane, uint64(counts[leaf, label]))
    jit.syncthreads()
    before = 0
    for top in range(0, len(starts), n_threads):
        size = int64(starts[top + thread]) if top + thread < len(starts) else 0
        reached, total = block_running_sum(size, partial)
        if top + thread < len(starts):
            starts[top + thread] = uint64(before + reached - size)
        before += total


@rawkernel
def list_rows(
    runs: Array, panels: Array, row_start: Array, cells: Array, zero_cell: Array, layout: Array,
    root_split: Array, channel_of: Array, leaf: Array, is_drawn: Array, weights: Array,
    plane_of: Array, factors: Array, scale: Array,
    starts: Array, sizes: Array, listed_rows: Array, listed_units: Array, squares: Array,
) -> None:  # fmt: skip
    """List weights by `plane_of`; or multiply them by `factors`, and list their changes by channel.

    Without `starts` nothing is listed. Each warp writes a sum of its own to `squares`, so that the order
    of adding is fixed. A block reserves its places in a list with one global atomic.
    """
    n_wanted, reserved = jit.shared_memory(int32, LIST_THREADS), jit.shared_memory(int64, LIST_THREADS)
    thread, by_leaf, total = int64(jit.threadIdx.x), len(plane_of) > 0, 0.0
    n_wanted[thread] = 0
    jit.syncthreads()
    for run in range(int64(jit.blockIdx.x), len(runs), int64(jit.gridDim.x)):
        for top in range(runs[run, 1], runs[run, 2], LIST_THREADS):
            row, own_leaf, row_weight = top + thread, 0, 0.0
            is_row = row < runs[run, 2]
            if is_row and len(root_split) > 0:
                own_leaf = int64(_goes_right(panels, row_start, cells, zero_cell, layout, row, root_split, 0))
                leaf[row] = own_leaf
            elif is_row:
                own_leaf = int64(leaf[row])
            if is_row and len(is_drawn) > 0:
                is_row = is_drawn[row]
            slot = own_leaf if by_leaf else 0
            for lane in range(len(weights)):
                channel, plane, units, place = channel_of[lane, runs[run, 0]], -1, 0, 0
                if is_row and len(factors) > 0:
                    weight, factor = weights[lane, row], factors[own_leaf, channel]
                    if factor != 1.0:
                        units, weight = -units_of(weight), multiplied(weight, factor)
                        units += units_of(weight)
                        weights[lane, row] = weight
                        plane = channel if units != 0 else -1
                    row_weight += weight * scale[channel]
                elif is_row:
                    plane = plane_of[own_leaf, channel] if by_leaf else channel
                    if plane >= 0:
                        units = units_of(weights[lane, row])
                if len(starts) == 0:
                    continue
                if plane >= 0 and slot < LIST_THREADS:
                    place = int64(jit.atomic_add(n_wanted, slot, int32(1)))
                elif plane >= 0:
                    place = int64(jit.atomic_add(sizes, plane, uint64(1)))
                jit.syncthreads()
                if n_wanted[thread] > 0:
                    wanted = plane_of[thread, channel] if by_leaf else channel
                    reserved[thread] = int64(jit.atomic_add(sizes, wanted, uint64(n_wanted[thread])))
                    n_wanted[thread] = 0
                jit.syncthreads()
                if plane >= 0:
                    place += starts[plane] + (reserved[slot] if slot < LIST_THREADS else 0)
                    listed_rows[place] = row
                    listed_units[place] = units
            total += row_weight * row_weight
    if len(squares) > 0:
        total = warp_running_sum(total)
        if ends_warp():
            squares[first_item() // WARP] = total
