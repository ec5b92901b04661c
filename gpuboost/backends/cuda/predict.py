"""CUDA kernels that score coded rows. A thread owns what it writes, so they need no atomics."""

from __future__ import annotations

from gpuboost._arrays import Array
from gpuboost.backends.cuda.jit import device_rawkernel, first_item, int64, item_stride, rawkernel


@device_rawkernel
def _find_leaf(codes: Array, row: int, tests: Array, root: int, depth: int) -> int:
    node = root
    for _ in range(depth):
        child = int64(tests[node, 4])
        if child == node:
            break
        code = int64(codes[tests[node, 0], row])
        goes_left = (tests[node, 1] <= code and code <= tests[node, 2]) or code == tests[node, 3]
        node = child if goes_left else child + 1
    return node


@rawkernel
def add_trees(
    codes: Array,
    tree_start: Array,
    depth: Array,
    tests: Array,
    column: Array,
    value: Array,
    first: int,
    last: int,
    out: Array,
) -> None:
    for row in range(first_item(), out.shape[1], item_stride()):
        for tree in range(first, last):
            leaf = _find_leaf(codes, row, tests, tree_start[tree], depth[tree])
            for place in range(value.shape[1]):
                out[int64(column[leaf]) + place, row] += value[leaf, place]


@rawkernel
def add_steps(codes: Array, step_start: Array, steps: Array, out: Array) -> None:
    n_rows = out.shape[1]
    for item in range(first_item(), len(out) * n_rows, item_stride()):
        output, row = item // n_rows, item % n_rows
        total = out[output, row]
        for feature in range(len(codes)):
            total += steps[step_start[feature] + int64(codes[feature, row]), output]
        out[output, row] = total


@rawkernel
def rank_leaves(
    codes: Array, tree_start: Array, depth: Array, tests: Array, rank: Array, ranks: Array
) -> None:
    """Fill `ranks`, (n_trees, n_rows), with the rank of the leaf that each row reaches."""
    n_rows = ranks.shape[1]
    for item in range(first_item(), len(ranks) * n_rows, item_stride()):
        tree, row = item // n_rows, item % n_rows
        ranks[tree, row] = rank[_find_leaf(codes, row, tests, tree_start[tree], depth[tree])]


@rawkernel
def ranked_medians(ranks: Array, weights: Array, value_of_rank: Array, first: int, out: Array) -> None:
    """Bisect for the lowest rank that has half of the weight of trees 0 to `first + stage` at or below it."""
    n_rows = out.shape[1]
    for item in range(first_item(), len(out) * n_rows, item_stride()):
        stage, row = item // n_rows, item % n_rows
        low, high = 0, len(value_of_rank) - 1
        while low < high:
            middle, balance = (low + high) >> 1, 0
            for tree in range(first + stage + 1):
                balance += weights[tree] if ranks[tree, row] <= middle else -weights[tree]
            if balance >= 0:
                high = middle
            else:
                low = middle + 1
        out[stage, row] = value_of_rank[low]
