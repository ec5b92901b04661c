"""The split search, against the array API: histograms -> the score matrix -> the best candidate.

Nothing here waits for the device unless the matrix is taken in blocks.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cache, cached_property, lru_cache, partial, reduce
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from gpuboost._arrays import Array, Namespace, elementwise, first_true, map_arrays, of_each_row
from gpuboost._boosting.criteria import TIE, Criterion
from gpuboost._boosting.draws import NEVER_DRAWN
from gpuboost._boosting.sets import CategorySets
from gpuboost._layout.bins import Bins
from gpuboost.backends.portable import Backend

_UNUSABLE = -1e300
CLEAR_GAIN = 1e-9  # as a share of the node's weight; the tests for chance are finer


class Nodes(NamedTuple):
    """Nodes to search. With `min_samples_leaf`, the last channel counts rows."""

    planes: Array  # (n_nodes, n_channels): which planes of the histogram are the node's
    scale: Array  # (n_nodes, n_channels): the weight of one unit of the plane
    total: Array  # (n_nodes, n_channels): the node's weight
    draw_order: Array | None  # (n_nodes, n_features): see `FeatureDraws.order`


@elementwise
def _is_tied(xp: Namespace, lowest_tied: Callable[[Array], Array], scores: Array, best: Array) -> Array:
    return scores >= lowest_tied(best)


def _leaves_enough(xp: Namespace, left: Array, total: Array, least: float) -> Array:
    return (left > least) & (left < total * (1 - 1e-14) - least)


@elementwise
def _where_enough(xp: Namespace, scores: Array, left: Array, total: Array, least: float) -> Array:
    return xp.where(_leaves_enough(xp, left, total, least), scores, _UNUSABLE)


@elementwise
def _if_worthwhile(
    xp: Namespace, winner: Array, best: Array, least: float, is_mixed: Array, none: int
) -> Array:
    return xp.where((best > least) & is_mixed, winner, none)


_ScoresOf = Callable[[tuple[int, int]], Array]  # of a run of features


class SplitSearch:
    """Finds each node's best candidate; ties go to the lowest feature, then threshold."""

    def __init__(
        self,
        backend: Backend,
        bins: Bins,
        criterion: Criterion,
        min_samples_leaf: int,
        min_leaf_weight: float,
        n_observations: float,
    ) -> None:
        self.backend, self.xp = backend, backend.xp
        self.bins = bins
        self.cells = backend.cells(bins)
        self.criterion, self._terms = criterion, cache(criterion.terms)
        self.min_samples_leaf, self.min_leaf_weight = min_samples_leaf, min_leaf_weight
        self.n_observations = n_observations
        self.sets = (
            CategorySets(backend, bins, criterion, n_observations) if bins.is_categorical.any() else None
        )
        self._blocks: dict[int, list[tuple[int, int]]] = {}

    def on(self, bins: Bins) -> SplitSearch:
        """Return the same search on other bins."""
        limits = self.min_samples_leaf, self.min_leaf_weight, self.n_observations
        return SplitSearch(self.backend, bins, self.criterion, *limits)

    def split(self, histogram: Array, nodes: Nodes, at_root: bool) -> tuple[Array, Array]:
        """Return each node's best split and the units in its halves, as `Cells.cut` does."""
        if self.sets is None:
            return self.cells.cut(histogram, nodes.planes, self.best(histogram, nodes, at_root))
        total = self._weights_of(nodes)
        scale = nodes.scale[:, : total.shape[1]]
        ranking = self.sets.rank(histogram, nodes.planes, scale, total)
        best = self.best(ranking.histogram, nodes._replace(planes=ranking.planes), at_root)
        splits, halves = self.cells.cut(ranking.histogram, ranking.planes, best)
        return self.sets.as_sets(ranking, best < self.bins.n_candidates, splits, halves, scale)

    def best(self, histogram: Array, nodes: Nodes, at_root: bool) -> Array:
        """Return (n_nodes,) candidates; `bins.n_candidates` stands for no split."""
        xp, (n_nodes, n_channels) = self.xp, nodes.planes.shape
        if not self.bins.n_candidates:
            return xp.zeros(n_nodes, dtype=xp.int64)
        group = max(1, self.backend.search_cells // (n_channels * self.bins.n_candidates))
        if group >= n_nodes:
            return self._best_in_group(histogram, nodes, at_root)

        winners = xp.empty(n_nodes, dtype=xp.int64)

        def search(first: int) -> None:
            rows = slice(first, min(first + group, n_nodes))
            winners[rows] = self._best_in_group(histogram, map_arrays(lambda a: a[rows, :], nodes), at_root)

        self.backend.map(search, range(0, n_nodes, group))
        return winners

    def scores(self, histogram: Array, nodes: Nodes, features: tuple[int, int], at_root: bool) -> Array:
        """Return the scores of every threshold of a run of features."""
        xp, criterion, counts_rows = self.xp, self.criterion, self.min_samples_leaf > 1
        # What each side must exceed, or -1. At the root, every candidate has rows on both sides.
        least_rows = self.min_samples_leaf - 0.5 if counts_rows else -1.0
        checks_weight = self.min_leaf_weight or not (at_root or counts_rows)
        least_weight = max(self.min_leaf_weight - TIE, 0.0) if checks_weight else -1.0
        if terms := self.cells.compiles_terms and self._terms(nodes.planes.shape[1] - counts_rows):
            limits = least_weight, least_rows, _UNUSABLE
            return self.cells.scores(histogram, *nodes, *features, terms, _leaves_enough, limits)
        left = self.cells.left_sums(histogram, nodes.planes, nodes.scale, *features)
        total, sides, weight = nodes.total[:, :, None], [], None
        if counts_rows:
            sides.append((left[:, -1, :], total[:, -1, :], least_rows))
            left, total = left[:, :-1, :], total[:, :-1, :]
        if checks_weight:
            weight = criterion.weight(xp, left)
            sides.append((weight, criterion.weight(xp, total), least_weight))
        scores = criterion.score(xp, left, total, weight)
        for side in sides:
            scores = _where_enough(xp, scores, *side)
        if nodes.draw_order is not None:
            scores = xp.where(self._order_of(nodes, features) <= 0, scores, _UNUSABLE)
        return scores

    def _best_in_group(self, histogram: Array, nodes: Nodes, at_root: bool) -> Array:
        xp, criterion, blocks = self.xp, self.criterion, self.feature_blocks(nodes.planes.shape[1])
        if nodes.draw_order is not None:
            best, winner = self._best_drawn(histogram, nodes, at_root, blocks)
        else:
            best, winner = self._best_of(partial(self.scores, histogram, nodes, at_root=at_root), blocks)
            if at_root and self.min_samples_leaf == 1 and not self.min_leaf_weight:
                return winner
        least = _UNUSABLE if at_root or criterion.least_gain is None else criterion.least_gain
        is_mixed = at_root or criterion.is_mixed(xp, self._weights_of(nodes))
        return _if_worthwhile(xp, winner, best, least, is_mixed, self.bins.n_candidates)

    def _weights_of(self, nodes: Nodes) -> Array:
        return nodes.total[:, :-1] if self.min_samples_leaf > 1 else nodes.total

    def _best_of(self, scores_of: _ScoresOf, blocks: list[tuple[int, int]]) -> tuple[Array, Array]:
        if len(blocks) > 1:
            return self._best_in_blocks(scores_of, blocks)
        scores = scores_of(blocks[0])
        best = of_each_row(self.xp, self.xp.max, scores)
        return best, self._first_tied(scores, best)

    def _best_drawn(
        self, histogram: Array, nodes: Nodes, at_root: bool, blocks: list[tuple[int, int]]
    ) -> tuple[Array, Array]:
        """Where the drawn features gain nothing, draw on up to the first that does."""
        xp, criterion, total = self.xp, self.criterion, self._weights_of(nodes)[:, :, None]
        gaining = criterion.score(xp, 0 * total, total) + CLEAR_GAIN * criterion.weight(xp, total)
        if self.cells.compiles_terms:  # it passes over the other features, so a second search costs less
            best, winner = self._best_of(partial(self.scores, histogram, nodes, at_root=at_root), blocks)
            if len(again := np.flatnonzero(best <= gaining[:, 0])):
                others = map_arrays(lambda array: array[again], nodes)
                best[again], winner[again] = self._draw_on(histogram, others, at_root, blocks, gaining[again])
            return best, winner
        return self._draw_on(histogram, nodes, at_root, blocks, gaining)

    def _draw_on(
        self, histogram: Array, nodes: Nodes, at_root: bool, blocks: list[tuple[int, int]], gaining: Array
    ) -> tuple[Array, Array]:
        xp, every_feature = self.xp, nodes._replace(draw_order=None)

        @lru_cache(maxsize=1)
        def scores_and_order(run: tuple[int, int]) -> tuple[Array, Array]:
            return self.scores(histogram, every_feature, run, at_root), self._order_of(nodes, run)

        def first_gaining(run: tuple[int, int]) -> Array:
            scores, order = scores_and_order(run)
            return of_each_row(xp, xp.min, xp.where(scores > gaining, order, NEVER_DRAWN))

        def up_to_last(run: tuple[int, int]) -> Array:
            scores, order = scores_and_order(run)
            return xp.where(order <= last[:, None], scores, _UNUSABLE)

        last = xp.maximum(reduce(xp.minimum, self.backend.map(first_gaining, blocks)), 0)
        return self._best_of(up_to_last, blocks)

    def _first_tied(self, scores: Array, best: Array) -> Array:
        return first_true(self.xp, _is_tied(self.xp, self.criterion.lowest_tied, scores, best[:, None]))

    def _order_of(self, nodes: Nodes, features: tuple[int, int]) -> Array:
        first, last = (int(self.bins.candidate_start[f]) for f in features)
        return self.xp.take(nodes.draw_order, self._candidate_features[first:last], axis=1)

    def _best_in_blocks(self, scores_of: _ScoresOf, blocks: list[tuple[int, int]]) -> tuple[Array, Array]:
        """Search one node's matrix in cache-sized blocks, keeping those that could hold the winner."""
        xp, lowest_tied = self.xp, self.criterion.lowest_tied
        leader = _UNUSABLE  # threads may leave it too low, which only keeps more blocks

        def visit(features: tuple[int, int]) -> tuple[float, Array | None]:
            nonlocal leader
            scores = scores_of(features)
            top = float(xp.max(scores))
            leader = max(leader, top)
            return top, scores if top >= min(leader, lowest_tied(leader)) else None

        tops, kept = zip(*self.backend.map(visit, blocks), strict=True)
        best = max(tops)
        block = next(b for b, top in enumerate(tops) if top >= min(best, lowest_tied(best)))
        first = int(self.bins.candidate_start[blocks[block][0]])
        highest = xp.full(1, best)
        return highest, first + self._first_tied(kept[block], highest)

    def feature_blocks(self, n_channels: int) -> list[tuple[int, int]]:
        if n_channels not in self._blocks:
            starts, n_candidates = self.bins.candidate_start, self.bins.n_candidates
            n_blocks = -(-n_channels * n_candidates // self.backend.search_cells)
            cuts = np.unique(np.searchsorted(starts, np.linspace(0, n_candidates, n_blocks + 1)))
            self._blocks[n_channels] = list(pairwise(cuts.tolist()))
        return self._blocks[n_channels]

    @cached_property
    def _candidate_features(self) -> Array:
        return self.xp.asarray(self.bins.candidate_features())
