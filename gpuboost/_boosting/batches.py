"""Searching the live nodes of a deep level, in batches of bounded memory.

A node of n rows has at most n codes of a feature. So where the rows can rank their codes, small nodes are
searched on *narrow* bins, which stand for the codes that each node has; and with `max_features`, first on
the features that it draws and no others. The splits are the same.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from gpuboost._arrays import Array, to_host
from gpuboost._boosting.criteria import gains
from gpuboost._boosting.draws import FeatureDraws
from gpuboost._boosting.siblings import Siblings
from gpuboost._boosting.split import CLEAR_GAIN, Nodes, SplitSearch
from gpuboost._layout.bins import A_SET, Bins

_NARROWEST, _WIDTH_STEP = 4, 4
_CELLS_PER_RANKING = 2  # ranking a row's code takes as long as searching so many cells
_CELLS_PER_BATCH = 50_000  # and so does a further batch
_MOST_DRAWN_SHARE = 1 / 4  # of the features, for it to pay that some nodes are searched twice


class Live(NamedTuple):
    """Leaves to search, among all those of a tree so far."""

    leaves: np.ndarray
    totals: np.ndarray  # (n_leaves, n_channels) int64
    scale: np.ndarray  # (n_channels,)
    paths: np.ndarray  # (n_leaves,): see `child_paths`

    def at(self, places: np.ndarray) -> Live:
        return self._replace(leaves=self.leaves[places])


class BatchSearch:
    def __init__(
        self, search: SplitSearch, siblings: Siblings, draws: FeatureDraws | None, most_cells: int
    ) -> None:
        self.search, self.siblings, self.rows = search, siblings, siblings.rows
        self.draws, self.most_cells = draws, most_cells
        self._narrow: dict[tuple[int, int], SplitSearch] = {}

    def splits(self, live: Live) -> tuple[np.ndarray, np.ndarray]:
        """Return each node's best split, and its left totals."""
        search, n_features = self.search, self.search.bins.n_features
        n_drawn = (
            self.draws.n_drawn if self.draws and self.rows.ranks_codes and not search.sets else n_features
        )
        if n_drawn > _MOST_DRAWN_SHARE * n_features:
            return self._in_batches(live, n_features)
        splits, left = self._in_batches(live, n_drawn)
        n_weighing = len(live.scale) - (search.min_samples_leaf > 1)
        sides = [(side * live.scale)[:, :n_weighing] for side in (left, live.totals[live.leaves] - left)]
        least = 2 * CLEAR_GAIN * search.criterion.weight(np, np.add(*sides)[:, :, None])[:, 0]
        if len(drawing_on := np.flatnonzero(gains(search.criterion, *sides) <= least)):
            splits[drawing_on], left[drawing_on] = self._in_batches(live.at(drawing_on), n_features)
        return splits, left

    def _in_batches(self, live: Live, n_features: int) -> tuple[np.ndarray, np.ndarray]:
        splits = np.empty((len(live.leaves), self.search.bins.split_width), np.int64)
        n_planes = np.count_nonzero(left := live.totals[live.leaves], axis=1)

        def run(batch: tuple[SplitSearch, np.ndarray]) -> None:
            search, places = batch
            splits[places], left[places] = self._search(search, live.at(places))

        narrow = []
        for search, nodes in self._by_width(live, n_planes, n_features):
            most_cells = self.most_cells if search is self.search else search.backend.search_cells
            batch_of = np.cumsum(n_planes[nodes]) * search.bins.n_cells // most_cells
            for places in np.split(nodes, np.flatnonzero(np.diff(batch_of)) + 1):
                if search is self.search:  # its pass over the rows takes all the threads
                    run((search, places))
                else:
                    narrow.append((search, places))
        self.search.backend.map(run, narrow)
        return splits, left

    def _by_width(
        self, live: Live, n_planes: np.ndarray, n_features: int
    ) -> Iterator[tuple[SplitSearch, np.ndarray]]:
        """Yield places in `live`, with the search on the narrowest bins that repay a batch of their own."""
        bins, waiting = self.search.bins, np.ones(len(n_planes), dtype=bool)
        if self.rows.ranks_codes and n_planes.sum() * bins.n_cells > _CELLS_PER_BATCH:
            sizes, width = self.rows.leaf_sizes(len(live.totals))[live.leaves], _NARROWEST
            spared = n_planes * bins.n_cells - sizes * (n_features * _CELLS_PER_RANKING)
            while width < _WIDTH_STEP * bins.n_bins.max():
                narrow, is_widest = self._narrowed(width, n_features), width >= bins.n_bins.max()
                wider = self.search if is_widest else self._narrowed(width * _WIDTH_STEP, n_features)
                fits = waiting & ((sizes < width) | is_widest) & (n_planes * narrow.bins.n_cells < spared)
                if n_planes[fits].sum() * (wider.bins.n_cells - narrow.bins.n_cells) > _CELLS_PER_BATCH:
                    yield narrow, np.flatnonzero(fits)
                    waiting &= ~fits
                width *= _WIDTH_STEP
        if waiting.any():
            yield self.search, np.flatnonzero(waiting)

    def _narrowed(self, width: int, n_features: int) -> SplitSearch:
        if (width, n_features) not in self._narrow:
            self._narrow[width, n_features] = self.search.on(
                _narrow_bins(self.search.bins, width, n_features)
            )
        if (narrow := self._narrow[width, n_features]).sets and self.search.sets:
            narrow.sets.noise = self.search.sets.noise
        return narrow

    def _search(self, search: SplitSearch, live: Live) -> tuple[np.ndarray, np.ndarray]:
        """Absent channels share plane 0."""
        xp, bins, total = search.xp, self.search.bins, live.totals[live.leaves]
        present = total != 0 if search.criterion.ignores_absent_channels else np.ones(total.shape, dtype=bool)
        planes = np.cumsum(present).reshape(present.shape) * present
        order: Any = self.draws and self.draws.order(xp.asarray(live.paths[live.leaves]))
        if search is self.search:
            histogram = self.siblings.histogram(live.leaves, np.where(present, planes, -1))
            return _best_splits(search, histogram, planes, total, live.scale, order)

        features = np.tile(np.arange(search.bins.n_features), (len(total), 1))
        if (n_drawn := search.bins.n_features) < bins.n_features:
            features, order = np.sort(np.argpartition(order, n_drawn - 1, axis=1)[:, :n_drawn], axis=1), None
        histogram, codes = self.rows.ranked_histogram(live.leaves, planes, features, search.bins)
        splits, left = _best_splits(search, histogram, planes, total, live.scale, order)
        cuts = np.flatnonzero(splits[:, 2] != A_SET)
        splits[cuts, 2] = codes[cuts, search.bins.cell_start[splits[cuts, 0]] + splits[cuts, 2]]
        splits[:, 0] = features[np.arange(len(splits)), splits[:, 0]]
        splits[cuts, 1] = bins.has_missing[splits[cuts, 0]]
        return splits, left


def _narrow_bins(bins: Bins, width: int, n_features: int) -> Bins:
    """Return a layout without edges: for all the features, or else for any `n_features` numeric ones."""
    n_bins = np.where(bins.is_categorical, bins.n_bins, np.minimum(bins.n_bins, width))
    of_feature = [n_bins, bins.has_missing, bins.is_categorical]
    if n_features < bins.n_features:
        of_feature = [np.full(n_features, values.max()) for values in of_feature]
    return Bins(bins.edges[:0], *of_feature)


def _best_splits(
    search: SplitSearch,
    histogram: Array,
    planes: np.ndarray,
    total: np.ndarray,
    scale: np.ndarray,
    order: Array,
) -> tuple[np.ndarray, np.ndarray]:
    xp, bins, present = search.xp, search.bins, planes > 0
    channels = np.argsort(present, axis=1, kind="stable")  # the present ones last
    splits, left = np.empty((len(total), bins.split_width), np.int64), np.zeros_like(total)
    for group, width in _group_alike(present, search.backend.search_cells // max(bins.n_candidates, 1)):
        chosen = group[:, None], channels[group, -width:]
        nodes = Nodes(
            xp.asarray(planes[chosen]),
            xp.asarray(scale[chosen[1]]),
            xp.asarray(total[chosen] * scale[chosen[1]]),
            None if order is None else xp.take(order, xp.asarray(group), axis=0),
        )
        splits[group], halves = map(to_host, search.split(histogram, nodes, at_root=False))
        left[chosen] = halves[: len(group)]
    return splits, left


def _group_alike(present: np.ndarray, few_planes: int) -> list[tuple[np.ndarray, int]]:
    """Deep nodes hold few classes. Return groups of nodes, each with the most channels that one has."""
    n_present = present.sum(axis=1)
    if present.size <= few_planes:
        return [(np.arange(len(present)), int(n_present.max()))]
    widths = np.minimum(2 ** np.ceil(np.log2(n_present)).astype(np.int64), present.shape[1])
    return [(np.flatnonzero(widths == width), width) for width in np.unique(widths).tolist()]
