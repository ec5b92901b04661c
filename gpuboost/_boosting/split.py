"""The split search, against the array API: histograms -> the score matrix -> the best candidate.

Nothing here waits for the device unless the matrix is taken in blocks or features are drawn.
"""

from __future__ import annotations

from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from gpuboost._arrays import Array, Namespace, first_true
from gpuboost._boosting.criteria import TIE, Criterion
from gpuboost._layout.bins import Bins
from gpuboost.backends.portable import Backend

_UNUSABLE = -1e300
_CLEAR_GAIN = 1e-9  # as a share of the node's weight; the tests for chance are finer


class Nodes(NamedTuple):
    """Nodes to search. With `min_samples_leaf`, the last channel counts rows."""

    planes: Array  # (n_nodes, n_channels): which planes of the histogram are the node's
    scale: Array  # (n_nodes, n_channels): the weight of one unit of the plane
    total: Array  # (n_nodes, n_channels): the node's weight
    turn: Array | None  # (n_nodes, n_features): when each feature is drawn; those up to 0 may be used
    have_few_rows: bool = False  # whether most of their bins are empty


class Scores(NamedTuple):
    values: Array  # (n_nodes, n_scored)
    places: Array | None  # (n_nodes, n_scored): which candidates of a run those are, if not all

    def first_reaching(self, xp: Namespace, least: Array | float) -> Array:
        first = first_true(xp, self.values >= least, 1)
        return first if self.places is None else xp.take_along_axis(self.places, first[:, None], axis=1)[:, 0]


class SplitSearch:
    """Finds each node's best candidate; ties go to the lowest feature, then threshold."""

    def __init__(
        self,
        backend: Backend,
        bins: Bins,
        criterion: Criterion,
        min_samples_leaf: int,
        min_leaf_weight: float = 0.0,
    ) -> None:
        self.backend, self.xp = backend, backend.xp
        self.bins = bins
        self.cells = backend.cells(bins)
        self.criterion = criterion
        self.min_samples_leaf, self.min_leaf_weight = min_samples_leaf, min_leaf_weight
        self._blocks: dict[int, list[tuple[int, int]]] = {}

    def best(self, histogram: Array, nodes: Nodes, at_root: bool) -> Array:
        """Return (n_nodes,) candidates; `bins.n_candidates` stands for no split."""
        xp, (n_nodes, n_channels) = self.xp, nodes.planes.shape
        if not self.bins.n_candidates:
            return xp.zeros(n_nodes, dtype=xp.int64)
        group = max(1, self.backend.search_cells // (n_channels * self.bins.n_candidates))
        if group >= n_nodes:
            return self._best_in_group(histogram, nodes, at_root)

        def search(first: int) -> Array:
            rows = slice(first, min(first + group, n_nodes))
            arrays = {name: a[rows, :] for name, a in nodes._asdict().items() if hasattr(a, "shape")}
            return self._best_in_group(histogram, nodes._replace(**arrays), at_root)

        return xp.concat(self.backend.map(search, range(0, n_nodes, group)))

    def scores(self, histogram: Array, nodes: Nodes, features: tuple[int, int], at_root: bool) -> Scores:
        """Return the scores of every threshold of a run of features."""
        xp, criterion = self.xp, self.criterion
        left = self.cells.left_sums(histogram, nodes.planes, nodes.scale, *features)
        left, places = self.cells.drop_repeats(left) if nodes.have_few_rows else (left, None)
        total, masks, weight = nodes.total[:, :, None], [], None
        if self.min_samples_leaf > 1:
            rows_left, rows = left[:, -1, :], total[:, -1, :]
            masks.append(xp.minimum(rows_left, rows - rows_left) >= self.min_samples_leaf)
            left, total = left[:, :-1, :], total[:, :-1, :]
        # At the root, every candidate has rows on both sides.
        if self.min_leaf_weight or not (at_root or masks):
            weight, least = criterion.weight(xp, left), max(self.min_leaf_weight - TIE, 0.0)
            masks.append((weight > least) & (weight < criterion.weight(xp, total) * (1 - 1e-14) - least))
        if nodes.turn is not None:
            masks.append(self._turns(nodes.turn, features) <= 0)
        scores = criterion.score(xp, left, total, weight)
        for usable in masks:
            scores = xp.where(usable, scores, _UNUSABLE)
        return Scores(scores, places)

    def _best_in_group(self, histogram: Array, nodes: Nodes, at_root: bool) -> Array:
        xp, criterion = self.xp, self.criterion
        best, winner = self._best_allowed(histogram, nodes, at_root)
        if nodes.turn is not None:
            best, winner = self._draw_on(histogram, nodes, at_root, best, winner)
        elif at_root and self.min_samples_leaf == 1 and not self.min_leaf_weight:
            return winner
        worthwhile = best > (_UNUSABLE if at_root or criterion.least_gain is None else criterion.least_gain)
        if not at_root:
            worthwhile &= criterion.is_mixed(xp, self._weights_of(nodes))
        return xp.where(worthwhile, winner, self.bins.n_candidates)

    def _weights_of(self, nodes: Nodes) -> Array:
        return nodes.total[:, :-1] if self.min_samples_leaf > 1 else nodes.total

    def _best_allowed(self, histogram: Array, nodes: Nodes, at_root: bool) -> tuple[Array, Array]:
        xp, blocks = self.xp, self._feature_blocks(nodes.planes.shape[1])
        if len(blocks) > 1:
            return self._best_in_blocks(histogram, nodes, blocks, at_root)
        scores = self.scores(histogram, nodes, blocks[0], at_root)
        best = xp.max(scores.values, axis=1)
        return best, scores.first_reaching(xp, self.criterion.lowest_tied(best)[:, None])

    def _draw_on(
        self, histogram: Array, nodes: Nodes, at_root: bool, best: Array, winner: Array
    ) -> tuple[Array, Array]:
        """Where the drawn features gain nothing, draw up to the first that does."""
        xp, criterion, total = self.xp, self.criterion, self._weights_of(nodes)[:, :, None]
        gaining = criterion.score(xp, 0 * total, total) + _CLEAR_GAIN * criterion.weight(xp, total)
        if xp.all(best > gaining[:, 0]):
            return best, winner

        def first_gaining(features: tuple[int, int]) -> Array:
            scores = self.scores(histogram, nodes._replace(turn=None), features, at_root).values
            return xp.min(
                xp.where(scores > gaining, self._turns(nodes.turn, features), self.bins.n_features), axis=1
            )

        turns = xp.stack(self.backend.map(first_gaining, self._feature_blocks(nodes.planes.shape[1])))
        later = xp.maximum(xp.min(turns, axis=0), 0)[:, None]
        return self._best_allowed(histogram, nodes._replace(turn=nodes.turn - later), at_root)

    def _turns(self, turn: Array, features: tuple[int, int]) -> Array:
        first, last = (int(self.bins.candidate_start[f]) for f in features)
        return self.xp.take(turn, self._candidate_features[first:last], axis=1)

    def _best_in_blocks(
        self, histogram: Array, node: Nodes, blocks: list[tuple[int, int]], at_root: bool
    ) -> tuple[Array, Array]:
        """Search one node's matrix in cache-sized blocks, keeping those that could hold the winner."""
        xp, lowest_tied = self.xp, self.criterion.lowest_tied
        leader = _UNUSABLE  # threads may leave it too low, which only keeps more blocks

        def visit(features: tuple[int, int]) -> tuple[float, Scores | None]:
            nonlocal leader
            scores = self.scores(histogram, node, features, at_root)
            top = float(xp.max(scores.values))
            leader = max(leader, top)
            return top, scores if top >= min(leader, lowest_tied(leader)) else None

        tops, kept = zip(*self.backend.map(visit, blocks), strict=True)
        best = max(tops)
        block = next(b for b, top in enumerate(tops) if top >= min(best, lowest_tied(best)))
        first = int(self.bins.candidate_start[blocks[block][0]])
        return xp.full(1, best), first + kept[block].first_reaching(xp, lowest_tied(best))

    def _feature_blocks(self, n_channels: int) -> list[tuple[int, int]]:
        if n_channels not in self._blocks:
            starts, n_candidates = self.bins.candidate_start, self.bins.n_candidates
            n_blocks = -(-n_channels * n_candidates // self.backend.search_cells)
            cuts = np.unique(np.searchsorted(starts, np.linspace(0, n_candidates, n_blocks + 1)))
            self._blocks[n_channels] = list(pairwise(cuts.tolist()))
        return self._blocks[n_channels]

    @cached_property
    def _candidate_features(self) -> Array:
        return self.xp.asarray(self.bins.candidate_features())
