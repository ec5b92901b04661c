"""Growing one tree, a level at a time. A stump is a tree of depth 1.

When a leaf is split, its left half keeps its number and its right half gets the next free one.
"""

from __future__ import annotations

from functools import cached_property
from typing import NamedTuple

import numpy as np

from gpuboost._arrays import Array, Namespace, elementwise, to_host
from gpuboost._boosting.batches import BatchSearch, Live
from gpuboost._boosting.best_first import BestFirst
from gpuboost._boosting.criteria import gains
from gpuboost._boosting.draws import ROOT_PATH, FeatureDraws, RowDraws, child_paths
from gpuboost._boosting.noise import measure_noise
from gpuboost._boosting.parameters import TreeParameters
from gpuboost._boosting.rule import Leaves
from gpuboost._boosting.siblings import Siblings
from gpuboost._boosting.split import Nodes, SplitSearch
from gpuboost._boosting.weights import Weights, weigh
from gpuboost.backends.base import Block

_BATCH_CELLS = 1 << 21  # bounds the histograms of the nodes that a CPU searches together
_KEPT_CELLS = 1 << 25  # bounds the histograms of a level that is kept for subtraction
_BYTES_PER_LEAF_CHANNEL = 100  # of the arrays from which a rule and the model take a tree's votes
# Up to these limits a GPU searches every node, which is cheaper than asking which are live.
_GPU_WHOLE_LEVELS, _GPU_CELLS_PER_ADDITION = 12, 32


class Level(NamedTuple):
    """The splits of one level. A split that sends no weight right leaves its node whole."""

    parents: np.ndarray | None  # the leaves that were split; None for all
    splits: Array  # (n_parents, 4), and the words of any sets
    halves: Array  # (2 * n_parents, n_channels) int64: the left halves, then the right ones


class GrownTree(NamedTuple):
    levels: list[Level]
    scale: Array  # (n_channels,): the weight of a unit when the tree was grown


@elementwise
def _halves(
    xp: Namespace, left_rows: Array, right_rows: Array, is_right: Array, planes: Array, n_planes: int
) -> tuple[Array, Array]:
    """Return the plane in which each half is added up, or -1; and the plane that it has in its level."""
    is_built = (left_rows <= right_rows) != is_right
    return xp.where(is_built, planes, -1), xp.where(is_built, planes + n_planes, planes)


@elementwise
def _move(xp: Namespace, amount: Array, source: Array, target: Array) -> None:
    source -= amount
    target[...] = amount


def _renumber(xp: Namespace, block: Block, new_leaf: Array) -> None:
    block.leaf[...] = xp.take(new_leaf, block.leaf)


class TreeGrower:
    """Grows trees on the current weights, and leaves every row routed to its leaf."""

    def __init__(self, search: SplitSearch, weights: Weights, settings: TreeParameters, key: Array) -> None:
        self.search, self.weights, self.settings = search, weights, settings
        self.xp, self.rows, self.bins = search.xp, weights.rows, search.bins
        self._is_right = self.xp.asarray([[[False]], [[True]]])
        self._n_whole_levels, batch_cells = self._plan_levels()
        self.has_fixed_shapes = (
            self._n_whole_levels == settings.max_depth
            and len(search.feature_blocks(self.rows.n_channels)) <= 1
        )
        self._key = key  # of the random draws; see `tree_key`
        self._row_draws = settings.n_drawn_rows and RowDraws(weights, settings.n_drawn_rows, key)
        self._draws, self._paths = None, [ROOT_PATH]
        for _ in range(self._n_whole_levels):
            self._paths.append(child_paths(self._paths[-1]))
        if settings.max_features is not None:
            self._draws = FeatureDraws(self.xp, self.bins, settings.max_features, key)
            self._uploaded_paths = [self.xp.asarray(paths) for paths in self._paths]
        # On a GPU, the launches of a subtraction cost more than adding the rows.
        n_additions = 0 if search.backend.runs_ahead else self.rows.n_additions * settings.drawn_share
        self._siblings = Siblings(self.xp, self.rows, n_additions)
        self._batches = BatchSearch(search, self._siblings, self._draws, batch_cells)

    def fit(self) -> tuple[Leaves, GrownTree]:
        weights, drawn = self.weights, self._row_draws
        if self._draws or drawn:
            self._key += 1
        scale = drawn.scale if drawn else self.xp.asarray(weights.scale, copy=True)
        self._scale = weights.with_counts(scale, 1.0)
        if (sets := self.search.sets) is not None and sets.needs_noise:
            sets.noise = measure_noise(weights, self.search.criterion, self.settings.n_drawn_rows)
        levels, totals, counts = self._grow_whole_levels(drawn.histogram() if drawn else weights.histogram)
        if len(levels) < self.settings.max_depth:
            totals, counts = self._grow_live_nodes(levels, totals, counts)
        if drawn:
            totals = self.rows.totals(totals.shape[0])
        if weights.counts_rows:
            totals = totals[:, :-1]
        return Leaves(totals, counts), GrownTree(levels, scale)

    def _grow_whole_levels(self, histogram: Array) -> tuple[list[Level], Array, Array]:
        """Split every node of the top levels, in fixed shapes and with no wait for the device."""
        xp, planes = self.xp, self.weights.root_planes
        totals, scales = histogram[:, 0][None, :], self._scale[None, :]
        if self._n_whole_levels > 1:
            scales = xp.tile(scales, (1 << (self._n_whole_levels - 1), 1))
        levels: list[Level] = []
        while True:
            order = self._draws and self._draws.order(self._uploaded_paths[len(levels)])
            scale = scales[: planes.shape[0], :]
            nodes = Nodes(planes, scale, weigh(xp, totals, scale), order)
            splits, totals = self.search.split(histogram, nodes, at_root=not (levels or self._row_draws))
            levels.append(Level(None, splits, totals))
            counts = self.rows.split(None, splits, planes.shape[0])
            if len(levels) == self._n_whole_levels:
                if len(levels) < self.settings.max_depth and self._siblings.n_additions:
                    self._siblings.keep(np.arange(planes.shape[0]), to_host(planes), histogram)
                return levels, totals, counts
            histogram, planes = self._child_histograms(histogram, planes, counts)

    def _child_histograms(self, histogram: Array, planes: Array, counts: Array) -> tuple[Array, Array]:
        """Add up the half of each parent's channel that has fewer rows, and subtract for the other."""
        xp, n_parents, n_planes = self.xp, planes.shape[0], histogram.shape[0]
        sizes = counts if counts.shape[1] == planes.shape[1] else xp.sum(counts, axis=1, keepdims=True)
        halves = _halves(xp, sizes[:n_parents, :], sizes[n_parents:, :], self._is_right, planes, n_planes)
        built_planes, planes = (xp.reshape(each, (2 * n_parents, -1)) for each in halves)
        built = self.rows.histogram(built_planes, n_planes)
        children = self._level_histograms[: 2 * n_planes, :]  # its first half may be `histogram` itself

        def subtract(part: slice) -> None:
            if n_parents == 1:
                children[part, :] = histogram[part, :]
            _move(xp, built[part, :], children[part, :], children[n_planes:, :][part, :])

        step = max(1, 4 * self.search.backend.search_cells // self.bins.n_cells)
        self.search.backend.map(
            subtract, [slice(p, min(p + step, n_planes)) for p in range(0, n_planes, step)]
        )
        return children, planes

    @cached_property
    def _level_histograms(self) -> Array:
        n_planes = self.rows.n_channels << (self._n_whole_levels - 1)
        return self.xp.empty((n_planes, self.bins.n_cells), dtype=self.xp.int64)

    def _grow_live_nodes(self, levels: list[Level], totals: Array, counts: Array) -> tuple[Array, Array]:
        """Go on with only the nodes that can still be split, which the host picks once a level."""
        xp, totals, scale = self.xp, to_host(totals).copy(), to_host(self._scale)
        live, paths = np.arange(len(totals)), self._paths[-1].copy()
        criterion, most_leaves = self.search.criterion, self.settings.max_leaf_nodes
        best_first = most_leaves and BestFirst(most_leaves, criterion)
        while len(levels) < self.settings.max_depth:
            sizes = to_host(counts).sum(axis=1)
            self._siblings.after_split(live[: len(live) // 2], sizes)
            live = live[sizes[live] > 1]
            weight = totals[live] * scale
            if self.weights.counts_rows:
                large = weight[:, -1] >= 2 * self.settings.min_samples_leaf
                live, weight = live[large], weight[large, :-1]
            live = live[criterion.is_mixed(np, weight)] if len(live) else live
            if not len(live):
                break
            self.search.backend.require_memory(
                _BYTES_PER_LEAF_CHANNEL * (len(totals) + len(live)) * totals.shape[1],
                f"A tree of {len(totals) + len(live):,} leaves on so many classes needs",
                "Lower max_depth, or set max_leaf_nodes.",
            )
            splits, left = self._batches.splits(Live(live, totals, scale, paths))
            right = totals[live] - left
            is_split = right.any(axis=1)
            if best_first and is_split.any():
                sides = ((side[is_split] * scale)[:, : self.weights.scale.shape[0]] for side in (left, right))
                is_split[is_split] = best_first.choose(live[is_split], gains(criterion, *sides))
            if not is_split.any():
                break
            live, left, right = live[is_split], left[is_split], right[is_split]
            levels.append(Level(live, splits[is_split], np.concatenate([left, right])))
            counts = self.rows.split(xp.asarray(live), xp.asarray(levels[-1].splits), len(totals))
            totals[live] = left
            if self._draws is not None:
                paths[live], right_paths = np.split(child_paths(paths[live]), 2)
                paths = np.concatenate([paths, right_paths])
            live = np.concatenate([live, len(totals) + np.arange(len(live))])
            totals = np.concatenate([totals, right])
        if best_first and not all(map(np.all, kept := best_first.kept())):
            return self._undo_splits(levels, kept, totals, to_host(counts))
        return xp.asarray(totals), counts

    def _undo_splits(
        self, levels: list[Level], kept: list[np.ndarray], totals: np.ndarray, counts: np.ndarray
    ) -> tuple[Array, Array]:
        """Leave only the `kept` splits below the root in `levels`, and merge the others' leaves again."""
        grown, new_leaf, n_leaves = levels[1:], np.arange(2), 2
        del levels[1:]
        for (parents, splits, halves), is_kept in zip(grown, kept, strict=True):
            if is_kept.any():
                levels.append(Level(new_leaf[parents][is_kept], splits[is_kept], halves[np.tile(is_kept, 2)]))
            right_leaf = np.where(is_kept, n_leaves + np.cumsum(is_kept) - 1, new_leaf[parents])
            new_leaf, n_leaves = np.append(new_leaf, right_leaf), n_leaves + int(is_kept.sum())
        self.rows.map(_renumber, self.xp.asarray(new_leaf.astype(np.int32)))
        merged = [np.zeros((n_leaves, sums.shape[1]), np.int64) for sums in (totals, counts)]
        for sums, of_old_leaves in zip(merged, (totals, counts), strict=True):
            np.add.at(sums, new_leaf, of_old_leaves)
        return self.xp.asarray(merged[0]), self.xp.asarray(merged[1])

    def _plan_levels(self) -> tuple[int, int]:
        """Return the number of whole levels, and the cells that are searched together below them.

        Whole levels save passes over the rows, which pays while their histograms are the smaller.
        """
        backend, root_cells = self.search.backend, self.rows.n_channels * self.bins.n_cells
        if backend.runs_ahead:
            # The search takes a few times the memory of the histograms, and so does its graph.
            most_cells = min(backend.free_bytes() // 128, backend.search_cells)
            batch_cells, most_levels = max(most_cells, _BATCH_CELLS), _GPU_WHOLE_LEVELS
            most_cells = min(
                most_cells, max(_GPU_CELLS_PER_ADDITION * self.rows.n_additions, 16 * root_cells)
            )
        else:
            n_additions = int(self.rows.n_additions * self.settings.drawn_share)
            most_cells = min(max(_KEPT_CELLS, 4 * root_cells), n_additions // 2)
            batch_cells, most_levels = _BATCH_CELLS, 8
        n_levels = min(self.settings.max_depth, most_levels, (most_cells // root_cells).bit_length())
        return 1 if self.settings.max_leaf_nodes else max(1, n_levels), batch_cells
