"""numba kernels that send rows to their leaves."""

from __future__ import annotations

from numba import int32, int64, uint32, uint64

from gpuboost._arrays import Array
from gpuboost._layout.bins import A_SET, FIRST_WORD
from gpuboost.backends.cpu.jit import goes_left, helper, in_set, kernel

# Up to here, a vectorised pass for each split beats one scalar pass.
_MOST_SPLITS_BY_PASSES, _MOST_COUNTED_BY_PASSES = 8, 16


@helper
def _sparse_code(
    row_start: Array, cells: Array, cell_start: Array, zero_cell: Array, row: int, feature: int
) -> int:
    first, at, stop = cell_start[feature], row_start[row], row_start[row + 1]
    size = stop - at
    while size > 0:
        half = size >> 1
        at += (size - half) * (cells[uint64(at + half)] < first)
        size = half
    is_stored = at < stop and cells[uint64(at)] < cell_start[feature + 1]
    return int64(cells[uint64(at)] if is_stored else zero_cell[feature]) - first


@helper
def _sparse_column(
    row_start: Array, cells: Array, first_cell: int, n_codes: int, zero: int, out: Array
) -> None:
    """Write one feature's codes for the rows of `row_start`, scanning their cells in vectors."""
    for i in range(len(out)):
        out[i] = zero
    row, end = 0, row_start[len(out)]
    for top in range(row_start[0], end, 64):
        some, n_found = cells[top : min(top + 64, end)], int32(0)
        for j in range(len(some)):
            n_found = int32(n_found + (uint32(some[j] - uint32(first_cell)) < uint32(n_codes)))
        for j in range(len(some) if n_found else 0):
            if uint32(some[j] - uint32(first_cell)) < uint32(n_codes):
                while row_start[uint64(row + 1)] <= top + j:
                    row += 1
                out[uint64(row)] = some[j] - first_cell


@helper
def _in_set(code: int, split: Array) -> bool:
    return in_set(code, split[uint64(FIRST_WORD + (code >> 6))], split[3])


@helper
def _move_right(column: Array, split: Array, old: int, new: int, leaf: Array) -> None:
    low, high, also = int32(split[1]), int32(split[2]), int32(split[3])
    if high == A_SET and len(split) == FIRST_WORD + 1:  # with one word, this vectorises
        word = split[FIRST_WORD]
        for i in range(len(leaf)):
            moves = (leaf[i] == int32(old)) & (not in_set(int32(column[i]), word, also))
            leaf[i] = int32(new) if moves else leaf[i]
        return
    if high == A_SET:
        for i in range(len(leaf)):
            leaf[i] += (new - old) * ((leaf[i] == old) & (not _in_set(int64(column[i]), split)))
        return
    for i in range(len(leaf)):
        moves = (leaf[i] == int32(old)) & (not goes_left(int32(column[i]), low, high, also))
        leaf[i] = int32(new) if moves else leaf[i]


@kernel
def route(
    runs: Array,
    panels: Array,
    columns: Array | None,
    lists: tuple | None,
    cell_start: Array,
    leaf: Array,
    multiplicity: Array,
    slot_of: Array,
    splits: Array,
    counts: Array,
    scratch: Array,
) -> None:
    """Apply `splits[slot_of[leaf]]` to runs (label, start, stop); count at least the new leaves.

    Codes are in `panels`, with any transposed copy in `columns`, or else in `lists`. numba compiles only
    the branch that applies.
    """
    n_leaves, width = len(slot_of), panels.shape[2]
    by_passes = len(splits) <= (_MOST_SPLITS_BY_PASSES if columns is not None else 2 if lists is None else 1)
    for run in range(len(runs)):
        label, start, stop = runs[run, 0], runs[run, 1], runs[run, 2]
        run_leaf = leaf[start:stop]
        for i in range(stop - start if n_leaves == 1 else 0):
            run_leaf[i] = 0
        for parent in range(n_leaves if by_passes else 0):
            slot = slot_of[parent]
            if slot < 0:
                continue
            feature, column = splits[slot, 0], scratch[: stop - start]
            if columns is not None:
                column = columns[feature, start:stop]
            elif lists is None:
                codes, place = panels[feature // width, start:stop], uint64(feature % width)
                for i in range(stop - start):
                    column[i] = codes[i, place]
            else:
                (row_start, cells, zero_cell), first = lists, cell_start[feature]
                n_codes, zero = cell_start[feature + 1] - first, zero_cell[feature] - first
                _sparse_column(row_start[start:], cells, first, n_codes, zero, column)
            _move_right(column, splits[slot], parent, n_leaves + slot, run_leaf)
        for i in range(0 if by_passes else stop - start):
            slot = slot_of[uint64(run_leaf[i])]
            if slot >= 0:
                split = splits[uint64(slot)]
                if columns is not None:
                    value = int64(columns[uint64(split[0]), uint64(start + i)])
                elif lists is None:
                    panel = uint32(uint32(split[0]) // uint32(width))
                    value = int64(panels[panel, uint64(start + i), uint64(split[0] - int64(panel) * width)])
                else:
                    value = _sparse_code(lists[0], lists[1], cell_start, lists[2], start + i, split[0])
                stays = goes_left(value, split[1], split[2], split[3])
                if split[2] == A_SET:
                    stays = _in_set(value, split)
                run_leaf[i] += (n_leaves + slot - run_leaf[i]) * (not stays)
        if len(splits) <= _MOST_COUNTED_BY_PASSES and not len(multiplicity):
            for k in range(n_leaves, len(counts)):
                count, this = int32(0), int32(k)
                for i in range(stop - start):
                    count = int32(count + (run_leaf[i] == this))
                counts[k, label] += count
        else:
            for i in range(stop - start):
                counts[uint64(run_leaf[i]), label] += (
                    multiplicity[uint64(start + i)] if len(multiplicity) else 1
                )
