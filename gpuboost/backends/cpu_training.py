"""The training primitives on the CPU: dividing the work among threads."""

from __future__ import annotations

from collections.abc import Callable
from itertools import pairwise
from typing import Any

import numpy as np

from gpuboost._arrays import Array
from gpuboost.backends import cpu_histogram_kernels as histogram_kernels
from gpuboost.backends import cpu_split_kernels as split_kernels
from gpuboost.backends.bins import Bins
from gpuboost.backends.codes import RowData, SparseCodes
from gpuboost.backends.cpu_layouts import NO_LISTS, copy_columns, list_unusual_codes
from gpuboost.backends.portable_training import Cells
from gpuboost.backends.rows import LocalRows
from gpuboost.backends.threads import map_on_threads

_ADDITIONS_PER_THREAD = 600_000  # less than this does not pay for waking a thread
_ROUTED_ROWS_PER_THREAD = 200_000
_NO_INTEGERS = np.empty(0, np.int64)
_NO_PLANES, _NO_FACTORS, _NO_SCALE = np.empty((0, 0), np.int64), np.empty((0, 0)), np.empty(0)


class CpuCells(Cells):
    def __init__(self, bins: Bins) -> None:
        super().__init__(np, bins)
        self._layout = np.zeros((bins.n_features + 1, 4), np.int64)
        self._layout[:, 0], self._layout[:, 1] = bins.cell_start, bins.candidate_start
        self._layout[:-1, 2], self._layout[:-1, 3] = bins.has_missing, bins.is_categorical

    def left_sums(self, histogram: Array, planes: Array, scale: Array, first: int, last: int) -> Array:
        out = np.empty((*planes.shape, self._layout[last, 1] - self._layout[first, 1]))
        split_kernels.left_sums(histogram, planes, scale, self._layout, first, last, out)
        return out

    def cut(self, histogram: Array, planes: Array, candidates: Array) -> tuple[Array, Array]:
        splits, left = np.empty((len(planes), 4), np.int64), np.empty(planes.shape, np.int64)
        split_kernels.cut(histogram, planes, candidates, self._layout, self.bins.n_codes[0], splits, left)
        return splits, left


class CpuRows(LocalRows):
    def __init__(self, bins: Bins, data: RowData, n_threads: int) -> None:
        super().__init__(np, bins, data)
        self._n_threads = max(1, min(n_threads, self.n_additions // _ADDITIONS_PER_THREAD))
        if isinstance(data.codes, SparseCodes):
            self._panels = np.empty((1, 0, 1), np.min_scalar_type(bins.n_codes.max() - 1))
            self._lists = data.codes
        else:
            self._panels = data.codes.panels
            self._lists = list_unusual_codes(self._panels, bins, self._n_threads)
        self._n_parts = (
            (len(self._lists.row_start) - 1) // self.n_rows if self._has_lists else len(self._panels)
        )
        if self._has_lists:
            self.n_additions = len(self.weights) * (len(self._lists.cells) + self.n_rows)
        self._columns = copy_columns(self._panels, self._n_threads)
        self._multiplicity = _NO_INTEGERS if self.multiplicity is None else self.multiplicity
        # Long runs keep a part's histogram in use while it is in the cache; short ones balance better.
        self._run_rows = min(self.n_rows, 1 << (14 if len(self._panels) > 1 else 12))
        self._runs = self.runs(self._run_rows)
        self._entries = np.zeros(
            (
                self._n_threads,
                4,
                (4 if self._n_parts > 1 else 1) * self._run_rows + histogram_kernels.LOOK_AHEAD + 1,
            ),
            np.int64,
        )
        self._row_weights = np.empty((self._n_threads, self._run_rows))
        self._dealt_runs = self._deal(min(self._n_threads, len(self._runs)))
        routing_cost = 1 if len(self._columns) else 4
        self._routed_runs = self._deal(min(n_threads, routing_cost * self.n_rows // _ROUTED_ROWS_PER_THREAD))

    @property
    def _has_lists(self) -> bool:
        return self._lists is not NO_LISTS

    def split(self, parents: Array | None, splits: Array, n_leaves: int) -> Array:
        if parents is None:
            slot_of = np.arange(n_leaves)
        else:
            slot_of = np.full(n_leaves, -1)
            slot_of[parents] = np.arange(len(parents))

        def route(runs: np.ndarray) -> np.ndarray:
            counts = np.zeros((n_leaves + len(splits), self.n_labels), np.int64)
            codes = self._panels, self._columns, *self._lists, self.bins.cell_start
            scratch = np.empty(self._run_rows, self._panels.dtype)
            split_kernels.route(runs, *codes, self.leaf, self._multiplicity, slot_of, splits, counts, scratch)
            return counts

        first, *others = map_on_threads(route, self._routed_runs, len(self._routed_runs))
        return sum(others, first)

    def histogram(self, plane_of: Array | None, n_planes: int) -> Array:
        if plane_of is None:
            self.leaf[...] = 0
            plane_of = np.arange(self.n_channels)[None, :]
        histogram = np.zeros((n_planes, self.bins.n_cells), np.int64)
        self._accumulate(plane_of, _NO_FACTORS, _NO_SCALE, histogram)
        return histogram

    def reweight(self, factors: Array, scale: Array, histogram: Array) -> Array:
        return self._accumulate(_NO_PLANES, factors, scale, histogram).sum()

    def map(self, function: Callable[..., Any], *arguments: Any) -> list[Any]:
        n_threads = self._n_threads if self.n_rows > self.block_rows else 1
        return map_on_threads(lambda block: function(np, block, *arguments), self.blocks, n_threads)

    def _accumulate(self, plane_of: Array, factors: Array, scale: Array, histogram: Array) -> np.ndarray:
        """Threads take parts of the features, or else runs of the rows and a histogram of their own."""
        n_parts, squares = self._n_parts, np.zeros(len(self._runs))
        n_affordable_copies = self.n_additions // (64 * histogram.size)
        in_pairs = self.target is not None and self.n_additions > 16 * histogram.size

        def add(
            thread: int, runs: Array, parts: tuple[int, int], commits: bool, sums: Array, out: Array
        ) -> None:
            codes = self._panels, *self._lists[:2], self.bins.cell_start
            rows = self.channel_of, self.leaf, self.weights
            job = plane_of, factors, scale, in_pairs, sums.ravel(), out
            scratch = (
                self._entries[thread],
                np.empty(len(plane_of) + len(factors), np.uint8),
                self._row_weights[thread],
            )
            histogram_kernels.accumulate(runs, *parts, commits, *codes, *rows, *job, *scratch)

        n_threads = min(len(self._dealt_runs), n_affordable_copies)
        if self._n_threads > 1 and (
            n_parts >= 4 * self._n_threads or n_threads < min(self._n_threads, n_parts)
        ):
            n_threads = min(self._n_threads, n_parts)
            shares = list(pairwise(n_parts * t // n_threads for t in range(n_threads + 1)))
            map_on_threads(
                lambda t: add(t, self._runs, shares[t], False, histogram, squares),
                range(n_threads),
                n_threads,
            )
            add(0, self._runs, (0, 0), True, histogram, squares)
        elif n_threads > 1:
            dealt = self._dealt_runs if n_threads == len(self._dealt_runs) else self._deal(n_threads)

            def add_own(t: int) -> np.ndarray:
                sums, own_squares = np.zeros_like(histogram) if t else histogram, np.empty(len(dealt[t]))
                add(t, dealt[t], (0, n_parts), True, sums, own_squares)
                squares[t::n_threads] = own_squares
                return sums

            for sums in map_on_threads(add_own, range(n_threads), n_threads)[1:]:
                histogram += sums
        else:
            add(0, self._runs, (0, n_parts), True, histogram, squares)
        if in_pairs:
            pairs = plane_of[plane_of[:, 0] >= 0, :2]
            histogram[pairs] = histogram[pairs].reshape(len(pairs), self.bins.n_cells, 2).transpose(0, 2, 1)
        if self._has_lists:
            self._fill_unlisted(histogram)
        return squares

    def _fill_unlisted(self, histogram: Array) -> None:
        n_threads = max(1, min(self._n_threads, len(histogram), histogram.size // _ADDITIONS_PER_THREAD))
        shares = [
            histogram[len(histogram) * t // n_threads : len(histogram) * (t + 1) // n_threads]
            for t in range(n_threads)
        ]
        layout = self.bins.cell_start, self._lists.zero_cell
        map_on_threads(lambda planes: histogram_kernels.fill_unlisted(planes, *layout), shares, n_threads)

    def _deal(self, n_threads: int) -> list[np.ndarray]:
        """Deal the runs out in turn, so that every thread gets a share of every label."""
        return [self._runs[t :: max(n_threads, 1)].copy() for t in range(max(n_threads, 1))]
