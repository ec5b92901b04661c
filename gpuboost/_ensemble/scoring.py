"""Scoring rows with a forest: bin them by the forest's own thresholds, then walk the codes."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np

from gpuboost._arrays import Array, Namespace, namespace_of
from gpuboost._ensemble.forest import LEAF, Forest
from gpuboost._inputs.table import Table
from gpuboost._layout.bins import A_SET, Bins
from gpuboost._layout.codes import CodedTrees
from gpuboost._layout.runs import starts_of
from gpuboost.backends.portable import Backend

_MOST_STEP_VALUES = 1 << 24


# Takes some rows, and their (n_outputs, n_stages, n_rows) predictions, a run of stages at a time.
OnStages = Callable[[Namespace, slice, Iterator[Array]], Any]


def integer_weights(weights: np.ndarray) -> np.ndarray:
    """Return learner weights as integers, so that a median does not depend on the order of a sum."""
    return np.maximum(np.rint(weights / weights.sum() * 2.0**60), 1).astype(np.int64)


class ForestScorer:
    """A forest made ready for one backend. Results are on its device."""

    def __init__(self, forest: Forest, weights: np.ndarray, n_outputs: int, backend: Backend) -> None:
        self.forest, self.weights, self.n_outputs = forest, weights, n_outputs
        self.backend, self.xp = backend, backend.xp
        self.features, self.bins, self.tests, self.sets, self._member_codes = _code_splits(forest)
        self._n_codes = int(self.bins.n_codes.max())
        n_leaf_values = len(forest) * forest.value.shape[1]
        # A stump model is one step function per feature, however many rounds it has.
        self._by_steps = (
            forest.depth.max() <= 1
            and len(self.features) * n_outputs <= 2 * n_leaf_values
            and self.bins.n_cells * n_outputs <= _MOST_STEP_VALUES
        )
        self._block_rows = max(
            16,
            backend.predict_cells // (len(self.features) + n_outputs + backend.cells_per_row(n_leaf_values)),
        )

    def sums(self, table: Table, finish: Callable[[Array], Array]) -> Array:
        """Return `finish` of the (n_rows, n_outputs) weighted sums of all trees, taken in blocks of rows."""
        return self._by_blocks(table, lambda codes: finish(self._sum_block(codes).T), axis=0)

    def staged_sums(self, table: Table, stages: Sequence[int]) -> Iterator[Array]:
        """Yield the (n_outputs, n_rows) sums of trees 0 to t, for each t of `stages`, in a reused array."""

        def start(rows: slice) -> tuple[Array, Array]:
            codes = self.codes(table, rows)
            sums = self.xp.zeros((self.n_outputs, codes.shape[1]), dtype=self.xp.float64)
            self.backend.add_trees(codes, self._weighted, 0, int(stages[0]) + 1, sums)
            return codes, sums

        with self.backend.activated():
            blocks = self.backend.map(start, _even_blocks(table.shape[0], self._block_rows))
            # Blocks shrink as a model grows, so going on with them would make each stage dearer.
            codes, sums = (self.xp.concat(parts, axis=1) for parts in zip(*blocks, strict=True))
            del blocks
        yield sums
        for done, last in pairwise(map(int, stages)):
            with self.backend.activated():
                self.backend.add_trees(codes, self._weighted, done + 1, last + 1, sums)
            yield sums

    def map_stages(self, table: Table, first: int, of_medians: bool, function: OnStages) -> list[Any]:
        """Return `function` of each block of rows and its sums or medians, from stage `first` on."""
        backend, n_trees, cells = self.backend, len(self.forest), self.backend.stage_cells

        def stages(codes: Array) -> Iterator[Array]:
            step = max(1, cells // (self.n_outputs * codes.shape[1]))
            if of_medians:  # all at once, since each starts from the one before
                trees, weights, ranked = self._ranked
                medians = backend.tree_medians(codes, trees, weights, first, ranked)[None, ...]
                yield from (
                    medians[:, top : min(top + step, n_trees - first), :]
                    for top in range(0, n_trees - first, step)
                )
                return
            sums = self.xp.zeros((self.n_outputs, codes.shape[1]), dtype=self.xp.float64)
            if first:
                backend.add_trees(codes, self._weighted, 0, first, sums)
            for top in range(first, n_trees, step):
                yield backend.add_stages(codes, self._weighted, top, min(top + step, n_trees), sums)

        width = n_trees if of_medians else 16 * self.n_outputs
        most_rows = max(256, backend.predict_cells // (width + len(self.features) // 8))
        with backend.activated():
            blocks = _even_blocks(table.shape[0], most_rows)
            return backend.map(lambda rows: function(self.xp, rows, stages(self.codes(table, rows))), blocks)

    def medians(self, table: Table, first: int, last: int) -> Array:
        """Return (last - first, n_rows): the weighted median of trees 0 to t, for t in that range."""

        def median_block(codes: Array) -> Array:
            trees, weights, ranked = self._ranked
            return self.backend.tree_medians(codes, trees, weights[:last], first, ranked)

        return self._by_blocks(table, median_block, axis=1)

    def leaves(self, table: Table) -> Array:
        """Return (n_trees, n_rows): the node at which each row ends, counted from its tree's root."""
        return self._by_blocks(table, lambda codes: self.backend.leaf_columns(codes, self._numbered), axis=1)

    def codes(self, table: Table, rows: slice) -> Array:
        """Return (n_used_features, n_rows); 0 is missing."""
        block, columns = table.read(rows, self.features)
        block = self.backend.in_reach(block)
        codes = self.backend.empty_codes(block.shape[0], len(columns), self._n_codes, width=1)
        self.backend.assign_codes(block, columns, self.bins, codes, 0, None)
        return codes.panels[:, :, 0]

    def _sum_block(self, codes: Array) -> Array:
        out = self.xp.zeros((self.n_outputs, codes.shape[1]), dtype=self.xp.float64)
        if self._by_steps:
            self.backend.add_steps(codes, *self.steps, out)
        else:
            self.backend.add_trees(codes, self._weighted, 0, len(self.weights), out)
        return out

    def _by_blocks(self, table: Table, score: Callable[[Array], Array], axis: int) -> Array:
        with self.backend.activated():
            if table.shape[0] <= self._block_rows:
                return score(self.codes(table, slice(None)))
            parts = self.backend.map(
                lambda rows: score(self.codes(table, rows)), _even_blocks(table.shape[0], self._block_rows)
            )
            return namespace_of(parts[0]).concat(parts, axis=axis)

    def _coded(self, column: np.ndarray, value: np.ndarray) -> CodedTrees:
        arrays = self.forest.tree_start, self.forest.depth, self.tests, self.sets, column, value
        return CodedTrees(
            *(self.backend.upload(np.require(array, requirements=["C", "W"])) for array in arrays)
        )

    @cached_property
    def weighted_values(self) -> np.ndarray:
        """Rounded to a grid on which every sum is exact, so that no order of adding changes a tie."""
        values = self.forest.value * self.weights[self.forest.tree_of_node, None]
        bound = np.maximum.reduceat(np.abs(values).max(axis=1), self.forest.tree_start[:-1]).sum()
        grid = 4 * np.spacing(bound)
        return np.rint(values / grid) * grid

    @cached_property
    def _weighted(self) -> CodedTrees:
        return self._coded(self.forest.column, self.weighted_values)

    @cached_property
    def _numbered(self) -> CodedTrees:
        forest = self.forest
        number = np.arange(len(forest.feature)) - forest.tree_start[forest.tree_of_node]
        return self._coded(number.astype(np.int32), forest.value)

    @cached_property
    def _ranked(self) -> tuple[CodedTrees, Array, Any]:
        forest, weights = self.forest, integer_weights(self.weights)
        leaves = np.flatnonzero(forest.feature == LEAF)
        leaves = leaves[np.argsort(forest.value[leaves, 0])]
        rank = np.zeros(len(forest.feature), np.int32)
        rank[leaves] = np.arange(len(leaves))
        ranked = (
            self.backend.upload(forest.value[leaves, 0]),
            self.backend.upload(weights[forest.tree_of_node[leaves]]),
        )
        return self._coded(rank, forest.value), self.backend.upload(weights), ranked

    @cached_property
    def steps(self) -> tuple[Array, Array]:
        """Return where each feature's steps start, and the (n_codes, n_outputs) sums of its stumps."""
        forest, start = self.forest, starts_of(self.bins.n_codes)
        roots = forest.tree_start[:-1]
        feature, low, high, _, left = self.tests[roots].T
        right = left + (left != roots)
        first, end = start[feature], start[feature + 1]
        rises = np.zeros((start[-1] + 1, self.n_outputs))

        def add(node: np.ndarray, sign: Any, begin: np.ndarray, stop: np.ndarray) -> None:
            columns = forest.column[node, None] + np.arange(forest.value.shape[1])
            np.add.at(rises, (begin[:, None], columns), sign * self.weighted_values[node])
            np.add.at(rises, (stop[:, None], columns), -sign * self.weighted_values[node])

        add(right, 1, first, end)
        is_cut, tree = high != A_SET, forest.tree_of_node[forest.node_of_member]
        member = first[tree] + self._member_codes
        for node, sign in ((left, 1), (right, -1)):
            add(node[is_cut], sign, (first + low)[is_cut], np.minimum(first + high + 1, end)[is_cut])
            add(node[tree], sign, member, member + 1)
            add(node, sign, first, first + forest.missing_left[roots] * (left != roots))
        return self.backend.upload(start), self.backend.upload(np.cumsum(rises[:-1], axis=0))


def _even_blocks(n_rows: int, most_rows: int) -> list[slice]:
    n_blocks = 1 << ((n_rows - 1) // most_rows).bit_length()  # shared evenly among threads
    return [slice(n_rows * b // n_blocks, n_rows * (b + 1) // n_blocks) for b in range(n_blocks)]


def _code_splits(forest: Forest) -> tuple[np.ndarray, Bins, np.ndarray, np.ndarray, np.ndarray]:
    """Return the features that the forest uses, bins cut at its thresholds, and its tests on their codes.

    The words of its sets follow, and the code of each of its `members`.
    """
    tests = np.zeros((len(forest.feature), 5), np.int32)
    tests[:, 2], tests[:, 4] = np.iinfo(np.int32).max, forest.left_node
    splits = np.flatnonzero(forest.feature != LEAF)
    if not len(splits):
        return np.zeros(1, np.int64), Bins.constant(1), tests, np.zeros(0, np.int64), np.zeros(0, np.int64)
    features, used = np.unique(forest.feature[splits].astype(np.int64), return_inverse=True)
    tests[splits, 0], node = used, forest.node_of_member
    # A category is the interval around its position.
    is_set = forest.is_category[splits]
    uppers = np.concatenate(
        [np.where(is_set, -0.5, forest.threshold[splits]), forest.members + 0.5, forest.members - 0.5]
    )
    owners = np.concatenate([used, tests[node, 0], tests[node, 0]])
    values, rank = np.unique(uppers, return_inverse=True)
    cuts, cut = np.unique(owners * len(values) + rank, return_inverse=True)
    owner = cuts // len(values)
    n_cuts = np.bincount(owner)
    edges = np.full(len(cuts) + len(features), np.inf)
    edges[np.arange(len(cuts)) + owner] = values[cuts % len(values)]
    bins = Bins(edges, n_cuts + 1, np.ones_like(n_cuts), np.zeros(len(features), dtype=bool))
    high, codes, _ = np.split(cut - starts_of(n_cuts)[owners] + 1, [len(splits), len(splits) + len(node)])

    word_start = starts_of((bins.n_codes[used] + 63) // 64 * is_set)
    tests[splits, 1], tests[splits, 2] = np.where(is_set, word_start[:-1], 1), np.where(is_set, A_SET, high)
    tests[splits, 3] = np.where(forest.missing_left[splits], 0, np.where(is_set, -1, 1))
    sets = np.zeros(word_start[-1], np.int64)
    np.add.at(sets, tests[node, 1] + (codes >> 6), 1 << (codes & 63))
    return features, bins, tests, sets, codes
