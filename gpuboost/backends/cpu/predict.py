"""numba kernels that take rows of codes (n_features, n_rows) through trees, a tile at a time."""

from __future__ import annotations

from numba import int64, uint8, uint64
from numba.cpython.unsafe.numbers import leading_zeros, trailing_zeros

from gpuboost._arrays import Array
from gpuboost._layout.bins import A_SET
from gpuboost.backends.cpu.jit import goes_left, helper, in_set, kernel

TILE_ROWS = 512
_FEW_ROWS = 8  # too few for vectors to pay
_MOST_NODES_BY_PASSES = 63  # for the top of a tree, a vectorised pass for each split beats following rows


@helper
def _child(codes: Array, row: int, tests: Array, sets: Array, node: int) -> int:
    at = uint64(node)
    code = int64(codes[uint64(tests[at, 0]), uint64(row)])
    if len(sets) and tests[at, 2] == A_SET:
        return tests[at, 4] + 1 - in_set(code, sets[uint64(tests[at, 1] + (code >> 6))], tests[at, 3])
    return tests[at, 4] + 1 - goes_left(code, tests[at, 1], tests[at, 2], tests[at, 3])


@helper
def _descend(
    codes: Array,
    top: int,
    count: int,
    tests: Array,
    sets: Array,
    first: int,
    last: int,
    depth: int,
    small: Array,
    node: Array,
) -> None:
    """Write the leaf that each row of a tile reaches."""
    by_passes = count > _FEW_ROWS and codes.itemsize == 1
    is_finished = by_passes and last - first <= _MOST_NODES_BY_PASSES
    for i in range(count):
        small[i] = 0
    for parent in range(first, min(last, first + _MOST_NODES_BY_PASSES) if by_passes else first):
        if parent < tests[parent, 4] < first + 255:  # a split whose children have one-byte numbers
            column = codes[tests[parent, 0], top : top + count]
            low, high, also = uint8(tests[parent, 1]), uint8(tests[parent, 2]), uint8(tests[parent, 3])
            here, child = uint8(parent - first), uint8(tests[parent, 4] - first)
            if tests[parent, 2] == A_SET:
                words, missing = sets[tests[parent, 1] :], tests[parent, 3]
                for i in range(count):
                    is_left = in_set(int64(column[i]), words[uint64(column[i] >> 6)], missing)
                    small[i] += (child - here + 1 - is_left) * (small[i] == here)
                continue
            for i in range(count):
                code = uint8(column[i])
                moved = uint8(child + (not goes_left(code, low, high, also)))
                small[i] = moved if small[i] == here else small[i]
    for i in range(count):
        node[i] = first + small[i]
    for _ in range(0 if is_finished else depth):
        n_finished = 0
        while n_finished < count and tests[uint64(node[n_finished]), 4] == node[n_finished]:
            n_finished += 1
        if n_finished == count:
            break
        for i in range(count):
            node[i] = _child(codes, top + i, tests, sets, node[i])


@kernel
def add_trees(
    codes: Array,
    tree_start: Array,
    depth: Array,
    tests: Array,
    sets: Array,
    column: Array,
    value: Array,
    first: int,
    last: int,
    out: Array,
    small: Array,
    node: Array,
    sums: Array,
) -> None:
    """`sums` is scratch of shape (TILE_ROWS, n_outputs)."""
    n_outputs, width = len(out), value.shape[1]
    for top in range(0, codes.shape[1], TILE_ROWS):
        count = min(TILE_ROWS, codes.shape[1] - top)
        if width > 1:
            for i in range(count):
                for k in range(n_outputs):
                    sums[i, k] = 0.0
        for tree in range(first, last):
            root = tree_start[tree]
            if count == 1:
                node[0] = root
                for _ in range(depth[tree]):
                    node[0] = _child(codes, top, tests, sets, node[0])
            else:
                _descend(codes, top, count, tests, sets, root, tree_start[tree + 1], depth[tree], small, node)
            for i in range(count):
                leaf = uint64(node[i])
                if width == 1:
                    out[uint64(column[leaf]), uint64(top + i)] += value[leaf, 0]
                else:
                    for k in range(width):
                        sums[i, k] += value[leaf, k]
        if width > 1:
            for k in range(n_outputs):
                for i in range(count):
                    out[k, uint64(top + i)] += sums[i, k]


@kernel
def leaf_columns(
    codes: Array,
    tree_start: Array,
    depth: Array,
    tests: Array,
    sets: Array,
    column: Array,
    out: Array,
    small: Array,
    node: Array,
) -> None:
    for top in range(0, codes.shape[1], TILE_ROWS):
        count = min(TILE_ROWS, codes.shape[1] - top)
        for tree in range(len(out)):
            root, end = tree_start[tree], tree_start[tree + 1]
            _descend(codes, top, count, tests, sets, root, end, depth[tree], small, node)
            own = out[tree, top : top + count]
            for i in range(count):
                own[i] = column[uint64(node[i])]


@kernel
def add_steps(codes: Array, step_start: Array, steps: Array, out: Array, sums: Array) -> None:
    n_outputs = len(out)
    for top in range(0, codes.shape[1], TILE_ROWS):
        count = min(TILE_ROWS, codes.shape[1] - top)
        for i in range(count):
            for k in range(n_outputs):
                sums[i, k] = 0.0
        for feature in range(len(codes)):
            own, column = steps[step_start[feature] :], codes[feature, top : top + count]
            if n_outputs == 2:
                for i in range(count):
                    sums[i, 0] += own[column[i], 0]
                    sums[i, 1] += own[column[i], 1]
            else:
                for i in range(count):
                    for k in range(n_outputs):
                        sums[i, k] += own[column[i], k]
        for k in range(n_outputs):
            for i in range(count):
                out[k, uint64(top + i)] += sums[i, k]


@helper
def _next_member(members: Array, rank: int) -> int:
    word = (rank + 1) >> 6
    bits = members[uint64(word)] & (~uint64(0) << uint64((rank + 1) & 63))
    while bits == 0:
        word += 1
        bits = members[uint64(word)]
    return (word << 6) + int64(trailing_zeros(bits))


@helper
def _previous_member(members: Array, rank: int) -> int:
    word = rank >> 6
    bits = members[uint64(word)] & ~(~uint64(0) << uint64(rank & 63))
    while bits == 0:
        word -= 1
        bits = members[uint64(word)]
    return (word << 6) + 63 - int64(leading_zeros(bits))


@helper
def _settle(members: Array, weight: Array, count: int, median: Array, balance: Array, rows: Array) -> None:
    """Move each median until `balance`, the weight at or below it less that above, is only just positive.

    Listing the rows that have to move spares a branch that could not be predicted.
    """
    for upward in (True, False):
        n_moving = uint64(0)
        for i in range(count):
            rows[n_moving] = i
            n_moving += uint64(balance[i] < 0 if upward else balance[i] >= 2 * weight[uint64(median[i])])
        while n_moving:
            n_listed, n_moving = int64(n_moving), uint64(0)
            for e in range(n_listed):
                row = uint64(rows[e])
                rows[n_moving] = row
                if upward:
                    median[row] = _next_member(members[row], median[row])
                    balance[row] += 2 * weight[uint64(median[row])]
                    n_moving += uint64(balance[row] < 0)
                else:
                    balance[row] -= 2 * weight[uint64(median[row])]
                    median[row] = _previous_member(members[row], median[row])
                    n_moving += uint64(balance[row] >= 2 * weight[uint64(median[row])])


@kernel
def tree_medians(
    codes: Array,
    tree_start: Array,
    depth: Array,
    tests: Array,
    sets: Array,
    rank_of: Array,
    ranked_value: Array,
    ranked_weight: Array,
    weights: Array,
    first: int,
    out: Array,
    small: Array,
    ranks: Array,
    work: Array,
    members: Array,
) -> None:
    """Bisect the ranks for the first median; then move it past members of a bit set as trees are added."""
    n_trees, total = len(weights), 0
    for tree in range(first + 1):
        total += weights[tree]
    median, reached, bound = work[0], work[1], work[2]
    balance, unsettled = reached, bound  # their space is free by then
    for top in range(0, codes.shape[1], ranks.shape[1]):
        count = min(ranks.shape[1], codes.shape[1] - top)
        for tree in range(n_trees):
            own = ranks[tree]
            root, end = tree_start[tree], tree_start[tree + 1]
            _descend(codes, top, count, tests, sets, root, end, depth[tree], small, own)
            for i in range(count):
                own[i] = rank_of[uint64(own[i])]
        for i in range(count):
            median[i] = 0
        step = 1 << (63 - leading_zeros(len(ranked_value)))
        while step:
            for i in range(count):
                reached[i], bound[i] = 0, median[i] + step
            for tree in range(first + 1):
                own, weight = ranks[tree], weights[tree]
                for i in range(count):
                    reached[i] += weight if own[i] < bound[i] else 0
            for i in range(count):
                median[i] += step * (2 * reached[i] < total)
            step >>= 1
        for i in range(count):
            out[0, uint64(top + i)] = ranked_value[uint64(median[i])]
        if first + 1 == n_trees:
            continue
        for i in range(count):
            balance[i] = 0
            for word in range(members.shape[1]):
                members[i, word] = 0
        for tree in range(n_trees):
            own, weight = ranks[tree], weights[tree]
            for i in range(count):
                members[i, uint64(own[i] >> 6)] |= uint64(1) << uint64(own[i] & 63)
                balance[i] += weight if own[i] <= median[i] else -weight
            if tree > first:
                _settle(members, ranked_weight, count, median, balance, unsettled)
                for i in range(count):
                    out[uint64(tree - first), uint64(top + i)] = ranked_value[uint64(median[i])]
