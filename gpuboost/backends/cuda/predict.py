"""Scoring coded rows on a GPU."""

from __future__ import annotations

from cupyx import jit

from gpuboost._arrays import Array
from gpuboost._layout.bins import A_SET
from gpuboost._layout.codes import CodedTrees
from gpuboost.backends.cuda.device import Gpu
from gpuboost.backends.cuda.jit import (
    absent,
    device_rawkernel,
    first_item,
    goes_left,
    in_set,
    int64,
    item_stride,
    launch,
    rawkernel,
    uint32,
    xp,
)

_BUSY_THREADS = 1 << 19


class CudaPrediction(Gpu):
    @property
    def predict_cells(self) -> int:  # type: ignore[override]
        return self.affordable(1 << 25, 32)

    @property
    def stage_cells(self) -> int:  # type: ignore[override]
        return self.affordable(1 << 25, 64)

    def cells_per_row(self, n_leaf_values: int) -> int:
        return n_leaf_values // 8  # only medians need any; this keeps their ranks to a gigabyte

    def add_trees(self, codes: Array, trees: CodedTrees, first: int, last: int, out: Array) -> None:
        n_groups = max(1, min(_BUSY_THREADS // max(out.shape[1], 1), last - first))
        no_stages = absent(xp.float64, 3)
        launch(add_trees, n_groups * out.shape[1], codes, *trees, first, last, n_groups, out, no_stages)

    def add_stages(self, codes: Array, trees: CodedTrees, first: int, last: int, out: Array) -> Array:
        stages = xp.empty((out.shape[0], last - first, out.shape[1]), dtype=xp.float64)
        launch(add_trees, out.shape[1], codes, *trees, first, last, 1, out, stages)
        return stages

    def leaf_columns(self, codes: Array, trees: CodedTrees) -> Array:
        out = xp.empty((len(trees.depth), codes.shape[1]), dtype=xp.int32)
        launch(leaf_columns, out.size, codes, *trees[:5], out)
        return out

    def add_steps(self, codes: Array, step_start: Array, steps: Array, out: Array) -> None:
        launch(add_steps, out.size, codes, step_start, steps, out)

    def tree_medians(
        self, codes: Array, trees: CodedTrees, weights: Array, first: int, ranked: tuple[Array, Array]
    ) -> Array:
        ranks = self.leaf_columns(codes, trees._replace(depth=trees.depth[: len(weights)]))
        out = xp.empty((len(weights) - first, codes.shape[1]), dtype=xp.float64)
        n_words = len(ranked[0]) // 32 + 1 if len(out) > 1 else 0  # of a row's set of ranks
        step = max(1, self.affordable(1 << 28, 4) // n_words) if n_words else codes.shape[1]
        for top in range(0, codes.shape[1], step):
            members = xp.zeros((n_words, min(step, codes.shape[1] - top)), dtype=xp.uint32)
            launch(ranked_medians, members.shape[1], ranks, top, weights, *ranked, members, out)
        return out


@device_rawkernel
def _find_leaf(codes: Array, row: int, tests: Array, sets: Array, root: int, depth: int) -> int:
    node = root
    for _ in range(depth):
        child = int64(tests[node, 4])
        if child == node:
            break
        code = int64(codes[tests[node, 0], row])
        is_left = goes_left(code, tests[node, 1], tests[node, 2], tests[node, 3])
        if tests[node, 2] == A_SET:
            is_left = in_set(code, sets[tests[node, 1] + (code >> 6)], tests[node, 3])
        node = child if is_left else child + 1
    return node


@rawkernel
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
    n_groups: int,
    out: Array,
    stages: Array,
) -> None:
    """Threads share a few rows' trees. Sums of leaf values are exact, so their order does not matter."""
    for item in range(first_item(), n_groups * out.shape[1], item_stride()):
        row = item % out.shape[1]
        for tree in range(first + item // out.shape[1], last, n_groups):
            leaf = _find_leaf(codes, row, tests, sets, tree_start[tree], depth[tree])
            for place in range(value.shape[1]):
                jit.atomic_add(out, (int64(column[leaf]) + place, row), value[leaf, place])
            for output in range(len(stages)):
                stages[output, tree - first, row] = out[output, row]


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
def leaf_columns(
    codes: Array, tree_start: Array, depth: Array, tests: Array, sets: Array, column: Array, out: Array
) -> None:
    n_rows = out.shape[1]
    for item in range(first_item(), len(out) * n_rows, item_stride()):
        tree, row = item // n_rows, item % n_rows
        out[tree, row] = column[_find_leaf(codes, row, tests, sets, tree_start[tree], depth[tree])]


@device_rawkernel
def _next_member(members: Array, own: int, rank: int, step: int) -> int:
    """Return the nearest rank in a row's bit set above `rank`, or with a `step` of -1 below it."""
    while True:
        rank += step
        word = int64(members[rank >> 5, own])
        if (word >> (rank & 31)) & 1 > 0:
            return rank
        if word == 0:
            rank = (rank | 31) if step > 0 else (rank & -32)


@rawkernel
def ranked_medians(
    ranks: Array,
    top: int,
    weights: Array,
    value_of_rank: Array,
    weight_of_rank: Array,
    members: Array,
    out: Array,
) -> None:
    """Bisect the ranks for the first median; then move it past members of a bit set as trees are added.

    `balance` is the weight at or below the median, less that above it.
    """
    first = len(weights) - len(out)
    for own in range(first_item(), members.shape[1], item_stride()):
        row, median, high = top + own, 0, len(value_of_rank) - 1
        while median < high:
            middle, balance = (median + high) >> 1, 0
            for tree in range(first + 1):
                balance += weights[tree] if ranks[tree, row] <= middle else -weights[tree]
            if balance >= 0:
                high = middle
            else:
                median = middle + 1
        out[0, row] = value_of_rank[median]
        balance = 0
        for tree in range(len(weights) if len(out) > 1 else 0):
            rank = int64(ranks[tree, row])
            members[rank >> 5, own] |= uint32(1 << (rank & 31))
            balance += weights[tree] if rank <= median else -weights[tree]
            if tree > first:
                while balance < 0:
                    median = _next_member(members, own, median, 1)
                    balance += 2 * weight_of_rank[median]
                while balance >= 2 * weight_of_rank[median]:
                    balance -= 2 * weight_of_rank[median]
                    median = _next_member(members, own, median, -1)
                out[tree - first, row] = value_of_rank[median]
