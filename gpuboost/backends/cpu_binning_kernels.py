"""numba kernels that read the user's array. They work on tiles that are copied to float64."""

from __future__ import annotations

from numba import int64, uint64

from gpuboost._arrays import Array
from gpuboost.backends.cpu_jit import helper, kernel

TILE_ROWS, TILE_COLUMNS = 128, 32
EMPTY_SLOT = uint64(0xFFFFFFFFFFFFFFFF)  # a NaN
_MOST_EDGES_TO_COUNT = 24  # up to here, comparing with every edge in vectors beats bisection


@helper
def _next_rows(position: Array, start: int, stop: int, rows: Array) -> int:
    count = 0
    for row in range(start, stop):
        rows[count] = row
        count += len(position) == 0 or position[row] >= 0
    return count


@helper
def _load(block: Array, rows: Array, count: int, columns: Array, tile: Array) -> None:
    for j in range(len(columns)):
        column, values = uint64(columns[j]), tile[j]
        for i in range(count):
            values[i] = block[uint64(rows[i]), column] + 0.0  # the sum turns -0.0 into 0.0


@helper
def _collect(values: Array, bits: Array, slots: Array, shift: int, n_found: int, most: int) -> int:
    """Insert values in an open hash table, until it holds more than `most`."""
    mask = uint64(len(slots) - 1)
    for i in range(len(values)):
        key = bits[i]
        slot = ((key ^ (key >> uint64(31))) * uint64(0x9E3779B97F4A7C15)) >> uint64(shift)
        if slots[slot] != key and values[i] == values[i]:
            while slots[slot] != key and slots[slot] != EMPTY_SLOT:
                slot = (slot + uint64(1)) & mask
            n_found += slots[slot] == EMPTY_SLOT
            slots[slot] = key
            if n_found > most:
                break
    return n_found


@kernel
def few_values(
    block: Array,
    position: Array,
    columns: Array,
    most: int,
    shift: int,
    slots: Array,
    counts: Array,
    has_missing: Array,
    rows: Array,
    tile: Array,
    bits: Array,
) -> None:
    """Fill one hash table for each of a tile's columns. `bits` is `tile` viewed as uint64."""
    for start in range(0, len(block), TILE_ROWS):
        count = _next_rows(position, start, min(start + TILE_ROWS, len(block)), rows)
        _load(block, rows, count, columns, tile)
        for j in range(len(columns)):
            values, n_missing = tile[j, :count], 0
            for i in range(count):
                n_missing += values[i] != values[i]
            has_missing[j] |= n_missing > 0
            if counts[j] <= most:
                counts[j] = _collect(values, bits[j], slots[j], shift, counts[j], most)


@helper
def _find_bins(values: Array, edges: Array, has_missing: int, found: Array, work: Array) -> None:
    """Write the code of each value. `edges` lacks the last one."""
    count = len(values)
    for i in range(count):
        found[i] = has_missing * (values[i] == values[i])
    if len(edges) <= _MOST_EDGES_TO_COUNT:
        for e in range(len(edges)):
            edge = edges[e]
            for i in range(count):
                found[i] += edge < values[i]
        return
    # Bisect all the values above the first edge in step, which overlaps their loads.
    above, low, n_above, lowest = work[0], work[1], uint64(0), edges[0]
    for i in range(count):
        value = values[i]
        above[n_above], values[n_above], low[i] = i, value, 0
        n_above += uint64(lowest < value)
    size = len(edges)
    while size > 1:
        half = size >> 1
        for i in range(int64(n_above)):
            low[i] += half * (edges[uint64(low[i] + half)] < values[i])
        size -= half
    for i in range(int64(n_above)):
        found[uint64(above[i])] += low[i] + 1


@kernel
def assign_codes(
    block: Array,
    position: Array,
    start: int,
    stop: int,
    columns: Array,
    edges: Array,
    edge_start: Array,
    has_missing: Array,
    panels: Array,
    first: int,
    work: Array,
    tile: Array,
) -> None:
    """Write the codes of rows `start` to `stop` as features `first` onwards."""
    rows, found = work[2], work[3]
    for group in range(0, len(columns), TILE_COLUMNS):
        group_columns = columns[group : group + TILE_COLUMNS]
        for top in range(start, stop, TILE_ROWS):
            count = _next_rows(position, top, min(top + TILE_ROWS, stop), rows)
            _load(block, rows, count, group_columns, tile)
            if len(position):
                for i in range(count):
                    rows[i] = position[uint64(rows[i])]
            for j in range(len(group_columns)):
                feature = group + j
                own_edges = edges[edge_start[feature] : edge_start[feature + 1] - 1]
                _find_bins(tile[j, :count], own_edges, has_missing[feature], found, work)
                panel, place = divmod(uint64(first + feature), uint64(panels.shape[2]))
                codes = panels[panel]
                for i in range(count):
                    codes[uint64(rows[i]), place] = found[i]


@kernel
def pack_columns(
    block: Array, rows: Array, columns: Array, index_mask: int, tile: Array, bits: Array, keys: Array
) -> bool:
    """Write keys that sort as the values do and hold each row's index in their spare low bits.

    Returns False if a value needs those bits.
    """
    used = int64(0)
    for group in range(0, len(columns), TILE_COLUMNS):
        group_columns = columns[group : group + TILE_COLUMNS]
        for top in range(0, len(rows), TILE_ROWS):
            count = min(TILE_ROWS, len(rows) - top)
            _load(block, rows[top:], count, group_columns, tile)
            for j in range(len(group_columns)):
                out = keys[group + j, top:]
                for i in range(count):
                    key = bits[j, i] if tile[j, i] == tile[j, i] else 0x7FF8000000000000
                    used |= key
                    out[i] = (key ^ ((key >> 63) & 0x7FFFFFFFFFFFFFFF)) & ~index_mask | (top + i)
            if used & index_mask:
                return False
    return True


@kernel
def unpack_columns(keys: Array, index_mask: int, mass: Array, ordered_mass: Array) -> None:
    """Turn flat keys back into the bits of their values, and look up their rows' mass."""
    for i in range(len(keys)):
        key = keys[i]
        ordered_mass[i] = mass[uint64(key & index_mask)]
        keys[i] = (key ^ ((key >> 63) & 0x7FFFFFFFFFFFFFFF)) & ~index_mask
