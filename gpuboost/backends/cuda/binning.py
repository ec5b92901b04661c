"""CUDA kernels that read a table of any real dtype and strides, a cell to a thread."""

from __future__ import annotations

import cupy
from cupyx import jit

from gpuboost._arrays import Array
from gpuboost.backends.cuda.jit import (
    bisect,
    device_rawkernel,
    first_item,
    float64,
    int32,
    int64,
    item_stride,
    rawkernel,
    uint32,
)

EMPTY_SLOT = -1


@device_rawkernel
def _hash(value: float) -> int:
    """A kernel cannot see a float's bits; the digits of its logarithm serve at any scale."""
    return int64((cupy.log(min(cupy.fabs(value), 1e300) + 1e-300) + 700.0) * 1e15)


@device_rawkernel
def _is_new(block: Array, slots: Array, row: int, column: int, most: int) -> bool:
    """Add a cell to its column's hash table, which holds rows so that one atomic publishes a value."""
    value, n_slots = float64(block[row, column]), slots.shape[1]
    slot = _hash(value) % n_slots
    for _ in range(most + 1):
        holder = int64(slots[column, slot])
        if holder == EMPTY_SLOT:
            holder = int64(jit.atomic_cas(slots, (column, slot), int32(EMPTY_SLOT), int32(row)))
        if holder == EMPTY_SLOT:
            return True
        if float64(block[holder, column]) == value:
            return False
        slot = slot + 1 if slot + 1 < n_slots else 0
    return True  # too many values; counting this one refreshes a stale cached count


@rawkernel
def collect_values(
    block: Array, position: Array, slots: Array, counts: Array, values: Array, has_missing: Array
) -> None:
    """List each column's distinct `values`, in any order, until `counts` shows that they do not fit."""
    n_columns, most = block.shape[1], values.shape[1]
    for item in range(first_item(), len(block) * n_columns, item_stride()):
        row, column = item // n_columns, item % n_columns
        if position[row] < 0:
            continue
        value = float64(block[row, column])
        if value != value:
            has_missing[column] = True
        elif counts[column] <= most and _is_new(block, slots, row, column, most):
            place = int64(jit.atomic_add(counts, column, int32(1)))
            if place < most:
                values[column, place] = value


@rawkernel
def assign_codes(
    block: Array,
    position: Array,
    columns: Array,
    edges: Array,
    edge_start: Array,
    has_missing: Array,
    first: int,
    panels: Array,
) -> None:
    n_columns, width = len(columns), panels.shape[2]
    for item in range(first_item(), len(block) * n_columns, item_stride()):
        row, feature = item // n_columns, item % n_columns
        stored = int64(position[row]) if len(position) > 0 else row
        if stored >= 0:
            value, start = float64(block[row, columns[feature]]), edge_start[feature]
            # No edge is below NaN, which therefore gets code 0.
            code = bisect(edges, start, edge_start[feature + 1] - 1, value) - start
            if value == value:
                code += has_missing[feature]
            panel, place = (first + feature) // width, (first + feature) % width
            panels[panel, stored, place] = uint32(code)
