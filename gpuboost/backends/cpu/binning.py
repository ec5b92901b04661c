"""numba kernels that read the user's array. They work on tiles that are copied to float64."""

from __future__ import annotations

import numpy as np
from numba import int32, uint64

from gpuboost._arrays import Array
from gpuboost.backends.cpu.jit import helper, kernel

TILE_ROWS, TILE_COLUMNS = 128, 32
EMPTY_SLOT = uint64(0xFFFFFFFFFFFFFFFF)  # a NaN
N_BUCKETS = 1024
_LEAST_ROWS_TO_INDEX = 256
_MOST_EDGES_TO_COUNT = 12  # up to here, comparing with every edge in vectors beats bisection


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
def _slot_of(key: int, slots: Array, shift: int) -> int:
    """Return the slot of an open hash table that holds `key`, or the empty one that is to."""
    slot = ((key ^ (key >> uint64(31))) * uint64(0x9E3779B97F4A7C15)) >> uint64(shift)
    while slots[slot] != key and slots[slot] != EMPTY_SLOT:
        slot = (slot + uint64(1)) & uint64(len(slots) - 1)
    return slot


@helper
def _collect(values: Array, bits: Array, slots: Array, shift: int, n_found: int, most: int) -> int:
    """Insert values in a hash table, until it holds more than `most`."""
    for i in range(len(values)):
        slot = _slot_of(bits[i], slots, shift)
        if slots[slot] == EMPTY_SLOT and values[i] == values[i]:
            slots[slot] = bits[i]
            n_found += 1
            if n_found > most:
                break
    return n_found


@kernel
def weigh_values(
    block: Array, rows: Array, columns: Array, mass: Array, shift: int, slots: Array, sums: Array,
    tile: Array, bits: Array,
) -> bool:  # fmt: skip
    """Add the rows' `mass` to the slots of their values. Return whether the tables stayed sparse enough."""
    for group in range(0, len(columns), TILE_COLUMNS):
        group_columns = columns[group : group + TILE_COLUMNS]
        for top in range(0, len(rows), TILE_ROWS):
            count = min(TILE_ROWS, len(rows) - top)
            _load(block, rows[top:], count, group_columns, tile)
            for j in range(len(group_columns)):
                own_slots, own_sums = slots[group + j], sums[group + j]  # the last sum counts the values
                for i in range(count):
                    if tile[j, i] == tile[j, i]:
                        slot = _slot_of(bits[j, i], own_slots, shift)
                        if own_slots[slot] == EMPTY_SLOT:
                            own_slots[slot] = bits[j, i]
                            own_sums[-1] += 1
                        own_sums[slot] += mass[uint64(top + i)]
                if 2 * own_sums[-1] > len(own_slots):
                    return False
    return True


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
def _bucket(value: float, lowest: float, density: float) -> int:
    """Never falls as the value rises; 0 for NaN."""
    place = (value - lowest) * density
    return uint64(int32(min(place, N_BUCKETS - 1.0) if place > 0.0 else 0.0))


@helper
def _index_edges(edges: Array, index: Array) -> float:
    """Count the edges before each of some equal buckets, then the most in one. Returns their density."""
    span = edges[-1] - edges[0]
    density = (N_BUCKETS - 1) / span if span > 1e-300 else 0.0
    for b in range(N_BUCKETS + 1):
        index[b] = 0
    for e in range(len(edges)):
        index[_bucket(edges[e], edges[0], density)] += 1
    before, most = 0, 0
    for b in range(N_BUCKETS):
        most = max(most, index[b])
        index[b], before = before, before + index[b]
    index[N_BUCKETS] = most
    return density


@helper
def _find_bins(
    values: Array, edges: Array, index: Array, density: float, has_missing: int, found: Array
) -> None:
    """Write the code of each value. `edges` ends with one that no value needs to be compared with."""
    count, last = len(values), len(edges) - 1
    if last <= _MOST_EDGES_TO_COUNT:
        for i in range(count):
            found[i] = 0
        for e in range(last):
            edge = edges[e]
            for i in range(count):
                found[i] += edge < values[i]
    else:
        lowest, n_edges = edges[0], index[N_BUCKETS] if density >= 0 else last
        for i in range(count):
            found[i] = _bucket(values[i], lowest, density) if density >= 0 else uint64(0)
        for i in range(count if density >= 0 else 0):
            found[i] = index[uint64(found[i])]
        # Bisect all the values in step, which overlaps their loads. A bucket's edges are at most n_edges.
        while n_edges > 0:
            half = (n_edges + 1) >> 1
            for i in range(count):
                found[i] += half * (edges[uint64(min(found[i] + half - 1, last))] < values[i])
            n_edges -= half
    for i in range(count):
        found[i] = (min(found[i], last) + has_missing) * (values[i] == values[i])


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
    index: Array,
    density: Array,
) -> None:
    """Write the codes of rows `start` to `stop` as features `first` onwards."""
    rows, found = work[0], work[1]
    for group in range(0, len(columns), TILE_COLUMNS):
        group_columns = columns[group : group + TILE_COLUMNS]
        for j in range(len(group_columns)):
            own_edges = edges[edge_start[group + j] : edge_start[group + j + 1] - 1]
            is_worthwhile = len(own_edges) > _MOST_EDGES_TO_COUNT and stop - start >= max(
                _LEAST_ROWS_TO_INDEX, len(own_edges)
            )
            density[j] = _index_edges(own_edges, index[j]) if is_worthwhile else -1.0
        for top in range(start, stop, TILE_ROWS):
            count = _next_rows(position, top, min(top + TILE_ROWS, stop), rows)
            _load(block, rows, count, group_columns, tile)
            if len(position):
                for i in range(count):
                    rows[i] = position[uint64(rows[i])]
            for j in range(len(group_columns)):
                feature = group + j
                own_edges = edges[edge_start[feature] : edge_start[feature + 1]]
                _find_bins(tile[j, :count], own_edges, index[j], density[j], has_missing[feature], found)
                panel, place = divmod(uint64(first + feature), uint64(panels.shape[2]))
                codes = panels[panel]
                for i in range(count):
                    codes[uint64(rows[i]), place] = found[i]


@kernel
def pack_columns(
    block: Array,
    rows: Array,
    columns: Array,
    index_mask: int,
    tile: Array,
    bits: Array,
    keys: Array,
    values: Array,
) -> None:
    """Write the `values`, and keys that have each row's index in the place of their lowest bits."""
    for group in range(0, len(columns), TILE_COLUMNS):
        group_columns = columns[group : group + TILE_COLUMNS]
        for top in range(0, len(rows), TILE_ROWS):
            count = min(TILE_ROWS, len(rows) - top)
            _load(block, rows[top:], count, group_columns, tile)
            for j in range(len(group_columns)):
                own_keys, own_values = keys[group + j, top:], values[group + j, top:]
                for i in range(count):
                    key = bits[j, i] if tile[j, i] == tile[j, i] else 0x7FF8000000000000
                    own_keys[i] = (key ^ ((key >> 63) & 0x7FFFFFFFFFFFFFFF)) & ~index_mask | (top + i)
                    own_values[i] = tile[j, i]


@kernel
def unpack_columns(
    keys: Array,
    index_mask: int,
    values: Array,
    mass: Array,
    ordered: Array,
    ordered_mass: Array,
    is_sorted: Array,
) -> None:
    """Look up the values and mass of sorted keys' rows. `ordered` may be the memory of `keys`."""
    for column in range(len(keys)):
        previous, n_falls = -np.inf, 0
        for i in range(keys.shape[1]):
            row = uint64(keys[column, i] & index_mask)
            value = values[column, row]
            ordered[column, i], ordered_mass[column, i] = value, mass[row]
            previous, n_falls = value, n_falls + (value < previous)
        is_sorted[column] = n_falls == 0
