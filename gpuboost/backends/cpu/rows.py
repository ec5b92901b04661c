"""The training rows on the CPU."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from gpuboost._arrays import Array
from gpuboost._layout.bins import Bins
from gpuboost._layout.codes import RowData, SparseCodes
from gpuboost._layout.runs import starts_of
from gpuboost.backends.base import Block, LocalRows
from gpuboost.backends.cpu import histogram_kernels as kernels
from gpuboost.backends.cpu import ranking, routing
from gpuboost.backends.cpu.histograms import ADDITIONS_PER_THREAD, NO_FACTORS, NO_PLANES, Accumulator, shares
from gpuboost.backends.cpu.layouts import NO_LISTS, copy_columns, list_unusual_codes
from gpuboost.backends.threads import map_on_threads

_ROUTED_ROWS_PER_THREAD = 200_000


class CpuRows(LocalRows):
    def __init__(self, bins: Bins, data: RowData, n_threads: int) -> None:
        super().__init__(np, bins, data)
        self._n_threads = max(1, min(n_threads, self.n_additions // ADDITIONS_PER_THREAD))
        if isinstance(data.codes, SparseCodes):
            panels, lists = np.empty((1, 0, 1), np.min_scalar_type(bins.n_codes.max() - 1)), data.codes
        else:
            panels = data.codes.panels
            lists = list_unusual_codes(panels, bins, self._n_threads)
        self.ranks_codes, self._panels = not isinstance(data.codes, SparseCodes), panels
        if lists is not NO_LISTS:
            self.n_additions = len(self.weights) * (len(lists.cells) + self.n_rows)
        self._accumulator = Accumulator(self, panels, lists, self._n_threads)
        columns = copy_columns(panels, self._n_threads)
        multiplicity = np.empty(0, np.int64) if self.multiplicity is None else self.multiplicity
        sparse = None if self.ranks_codes else tuple(lists)
        self._route_arguments = panels, columns, sparse, bins.cell_start, self.leaf, multiplicity
        reached = self.label_start if self.multiplicity is None else starts_of(multiplicity)[self.label_start]
        self._root_counts = self._counts = np.diff(reached)[None, :]
        n_routers = max(
            1, min(n_threads, (4 if columns is None else 1) * self.n_rows // _ROUTED_ROWS_PER_THREAD)
        )
        self._runs = self._accumulator.runs
        self._routed_runs = [self._runs[t::n_routers].copy() for t in range(n_routers)]
        n_shares = max(1, min(n_threads, self.weights.size // _ROUTED_ROWS_PER_THREAD))
        self._run_shares = [slice(*share) for share in shares(len(self._runs), n_shares)]

    def split(self, parents: Array | None, splits: Array, n_leaves: int) -> Array:
        if parents is None:
            slot_of = np.arange(n_leaves)
        else:
            slot_of = np.full(n_leaves, -1)
            slot_of[parents] = np.arange(len(parents))

        def route(runs: np.ndarray) -> np.ndarray:
            counts = np.zeros((n_leaves + len(splits), self.n_labels), np.int64)
            scratch = np.empty(self._accumulator.run_rows, self._route_arguments[0].dtype)
            routing.route(runs, *self._route_arguments, slot_of, splits, counts, scratch)
            return counts

        first, *others = map_on_threads(route, self._routed_runs, len(self._routed_runs))
        before = self._counts if n_leaves > 1 else self._root_counts
        counts = self._counts = sum(others, first)
        counts[:n_leaves] = before
        counts[slice(n_leaves) if parents is None else parents] -= counts[n_leaves:]
        return counts

    def histogram(self, plane_of: Array | None, n_planes: int) -> Array:
        if plane_of is None:
            self.leaf[...] = 0
            plane_of = np.arange(self.n_channels)[None, :]
        if self.drawn is not None:
            self._accumulator.take_only(self.leaf, *self.drawn)
        histogram = np.zeros((n_planes, self.bins.n_cells), np.int64)
        self._accumulator.add(plane_of, NO_FACTORS, np.empty(0), histogram)
        return histogram

    def leaf_sizes(self, n_leaves: int) -> np.ndarray:
        """Return how many rows each leaf adds to a histogram."""
        if self.drawn is None and self.multiplicity is None:
            return self._counts.sum(axis=1)
        return np.bincount(self._added_leaves(), minlength=n_leaves)

    def ranked_histogram(
        self, leaves: np.ndarray, planes: np.ndarray, features: np.ndarray, narrow: Bins
    ) -> tuple[Array, np.ndarray]:
        """Add `leaves[i]` to `planes[i, channel]`, with its `features[i]` in the cells of `narrow`.

        Where that has fewer bins, they stand for the first bin and the leaf's own codes, in order.
        Returns the histogram, and the code that each cell stands for in each leaf.
        """
        leaf, n_codes = self._added_leaves(), int(self.bins.n_codes.max())
        node_of = np.full(leaves.max() + 2, len(leaves), np.min_scalar_type(len(leaves)))
        node_of[leaves] = np.arange(len(leaves))
        node = node_of.take(leaf, mode="clip")
        entries = np.flatnonzero(node < len(leaves))
        entries = entries[np.argsort(node[entries], kind="stable")]
        source, weights, label_start = self.drawn or (None, self.weights, self.label_start)
        channels = self.channel_of.take(np.searchsorted(label_start[1:], entries, side="right"), axis=1)
        sizes = np.bincount(node := node[entries], minlength=len(leaves))
        rows = starts_of(sizes), entries if source is None else source[entries]
        values = np.ascontiguousarray(planes[node, channels]), weights.take(entries, axis=1)
        histogram = np.zeros((planes.max() + 1, narrow.n_cells), np.int64)
        codes = np.zeros((len(leaves), narrow.n_cells), np.int32)
        scratch = (
            *(np.zeros((n_codes >> shift) + 1, np.int64) for shift in (6, 12)),
            np.empty(n_codes, np.int32),
            np.empty(sizes.max(), np.int64),
            np.empty((len(weights), sizes.max()), np.int64),
        )
        ranking.add_ranked(
            self._panels, self.bins.table, narrow.table, features, *rows, *values, histogram, codes, *scratch
        )
        return histogram, codes

    def _added_leaves(self) -> np.ndarray:
        return self.leaf if self.drawn is None else self.leaf[self.drawn[0]]

    def reweight(self, factors: Array, scale: Array, histogram: Array | None) -> Array:
        if histogram is None:
            squares = np.empty(len(self._runs))

            def multiply(own: slice) -> None:
                scratch = np.empty(self._accumulator.run_rows)
                rows = self._runs[own], self.channel_of, self.leaf, self.weights
                kernels.multiply(*rows, factors, scale, squares[own], scratch)

            map_on_threads(multiply, self._run_shares, len(self._run_shares))
            return squares.sum()
        return self._accumulator.add(NO_PLANES, factors, scale, histogram).sum()

    def totals(self, n_leaves: int) -> Array:
        def add_up(own: slice) -> np.ndarray:
            sums = np.zeros((self.n_channels, n_leaves), np.int64)
            kernels.add_by_leaf(self._runs[own], self.channel_of, self.leaf, self.weights, sums)
            return sums

        return np.sum(map_on_threads(add_up, self._run_shares, len(self._run_shares)), axis=0).T.copy()

    def draw(self, is_drawn: Callable[..., Array], weights_of: Callable[..., Array], *arguments: Any) -> None:
        def of_block(xp: Any, block: Block) -> tuple[np.ndarray, np.ndarray]:
            places = np.flatnonzero(is_drawn(xp, block, *arguments))
            drawn = block._replace(weights=block.weights.take(places, axis=1))
            return places, weights_of(xp, drawn, *arguments)

        places, weights = zip(*self.map(of_block), strict=True)
        rows = np.concatenate([own + rows.start for own, rows in zip(places, self._block_rows, strict=True)])
        self.drawn = rows, np.concatenate(weights, axis=1), np.searchsorted(rows, self.label_start)

    def map(self, function: Callable[..., Any], *arguments: Any) -> list[Any]:
        n_threads = self._n_threads if self.n_rows > self.block_rows else 1
        return map_on_threads(lambda block: function(np, block, *arguments), self.blocks, n_threads)
