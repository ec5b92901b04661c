"""Adding rows into histograms on the CPU: dividing the work among threads and kernels."""

from __future__ import annotations

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from gpuboost._layout.codes import SparseCodes
from gpuboost._layout.runs import label_runs
from gpuboost.backends.base import LocalRows
from gpuboost.backends.cpu import histogram_kernels as kernels
from gpuboost.backends.cpu.layouts import NO_LISTS
from gpuboost.backends.threads import map_on_threads

ADDITIONS_PER_THREAD = 600_000  # less than this does not pay for waking a thread
NO_PLANES, NO_FACTORS = np.empty((0, 0), np.int64), np.empty((0, 0))
_MOST_VECTOR_VALUES = 1 << 19  # held ready by a thread


class _Vectors(NamedTuple):
    """Where the lanes that are added together go."""

    slot_of: np.ndarray  # (n_leaves,), -1 for a leaf that is left alone
    planes: np.ndarray  # (n_slots, n_lanes)


class _Task(NamedTuple):
    """One thread's share of a pass."""

    runs: slice
    parts: tuple[int, int]
    is_writer: bool
    plane_of: np.ndarray
    histogram: np.ndarray
    lane_sums: np.ndarray  # (n_slots, n_cells, width)


class Accumulator:
    """The histogram passes over one set of rows, and their scratch space."""

    def __init__(self, rows: LocalRows, panels: np.ndarray, lists: SparseCodes, n_threads: int) -> None:
        self.bins, self.lists, self.n_threads = rows.bins, lists, n_threads
        self.n_parts = len(panels) if lists is NO_LISTS else (len(lists.row_start) - 1) // rows.n_rows
        self.n_additions = rows.n_additions
        list_start = None if lists is NO_LISTS else lists.row_start  # None spares numba compiling for lists
        self._codes = panels, list_start, lists.cells, rows.bins.cell_start, rows.n_rows, rows.channel_of
        self._rows = np.empty(0, np.int64), rows.leaf, rows.weights
        self._additions_per_row, self._most_threads = rows.n_additions / rows.n_rows, n_threads
        # Long runs keep a part's histogram in use while it is in the cache; short ones balance better.
        self.run_rows = min(rows.n_rows, 1 << (14 if len(panels) > 1 else 12))
        self.runs = label_runs(rows.label_start, self.run_rows)
        n_entries = (4 if self.n_parts > 1 else 1) * self.run_rows
        self._entries = np.zeros((n_threads, 3, n_entries + kernels.LOOK_AHEAD + 1), np.int64)
        self._row_weights = np.empty((n_threads, self.run_rows))

        # Several lanes cost little more than one, where most labels put them in the same channels.
        n_lanes = len(rows.channel_of)
        self._common = np.sort(rows.channel_of, axis=1)[:, rows.n_labels // 2].copy()
        self._none_skipped = np.full(n_lanes, -1)
        self._has_vectors = n_lanes >= 4 or (n_lanes > 1 and rows.n_labels == 1)
        width = 2 if n_lanes == 2 else -(-n_lanes // 4) * 4
        n_ready = max(2, min(n_entries, _MOST_VECTOR_VALUES // width)) * self._has_vectors
        self._units = np.zeros((n_threads, n_ready + 1, width), np.int64)

    def take_only(
        self, leaf: np.ndarray, rows: np.ndarray, weights: np.ndarray, label_start: np.ndarray
    ) -> None:
        """From now on, add these rows with these weights."""
        self._rows, self.runs = (rows, leaf[rows], weights), label_runs(label_start, self.run_rows)
        self.n_additions = int(self._additions_per_row * len(rows))
        self.n_threads = max(1, min(self._most_threads, self.n_additions // ADDITIONS_PER_THREAD))

    def add(
        self, plane_of: np.ndarray, factors: np.ndarray, scale: np.ndarray, histogram: np.ndarray
    ) -> np.ndarray:
        """Add weights by `plane_of`, or their change by `factors`; return each run's sum of squares."""
        squares, vectors = np.zeros(len(self.runs)), self._plan_vectors(plane_of, factors, histogram)
        shape = 0 if vectors is None else len(vectors.planes), self.bins.n_cells, self._units.shape[2]
        lane_sums = np.zeros(shape, np.int64)
        whole = _Task(slice(None), (0, self.n_parts), True, plane_of, histogram, lane_sums)

        def work(thread: int, task: _Task) -> None:
            runs, entries = self.runs[task.runs].copy(), self._entries[thread]
            job = runs, *task.parts, task.is_writer, *self._codes, *self._rows
            own_squares = np.zeros(len(runs))
            is_chosen, skipped = np.empty(len(plane_of) + len(factors), np.uint8), self._none_skipped
            if vectors is not None:
                skipped, sums = self._common, task.lane_sums.reshape(len(lane_sums), -1)
                scratch = entries, is_chosen, self._units[thread]
                kernels.add_lanes_together(*job, vectors.slot_of, factors, skipped, sums, *scratch)
            flat, scratch = task.histogram.ravel(), (entries, is_chosen, self._row_weights[thread])
            kernels.add_by_lane(*job, task.plane_of, factors, skipped, flat, scale, own_squares, *scratch)
            squares[task.runs] = own_squares

        tasks = self._divide(whole) if self.n_threads > 1 else [whole]
        map_on_threads(lambda thread: work(thread, tasks[thread]), range(len(tasks)), len(tasks))
        if not tasks[0].is_writer:
            work(0, whole._replace(parts=(0, 0)))
        for task in tasks:
            if task.histogram is not histogram:
                histogram += task.histogram
                lane_sums += task.lane_sums
        self._finish(histogram, lane_sums, vectors)
        return squares

    def _divide(self, whole: _Task) -> list[_Task]:
        """Give threads parts of the features, or rows and histograms of their own, or nodes."""
        n_copies = self.n_additions // (16 * whole.histogram.size)  # that cost little beside the adding
        by_parts, by_runs = min(self.n_threads, self.n_parts), min(self.n_threads, len(self.runs), n_copies)
        if by_parts > 1 and (by_parts > by_runs or self.n_parts >= 4 * by_parts or n_copies < 4):
            return [whole._replace(parts=parts, is_writer=False) for parts in shares(self.n_parts, by_parts)]
        if by_runs > 1:
            return [whole._replace(runs=slice(0, None, by_runs))] + [
                whole._replace(
                    runs=slice(thread, None, by_runs),
                    histogram=np.zeros_like(whole.histogram),
                    lane_sums=np.zeros_like(whole.lane_sums),
                )
                for thread in range(1, by_runs)
            ]
        if len(whole.plane_of) > 4 and not whole.lane_sums.size:
            owner = whole.plane_of // whole.plane_of.shape[1] % self.n_threads
            return [
                whole._replace(plane_of=np.where(owner == t, whole.plane_of, -1))
                for t in range(self.n_threads)
            ]
        return [whole]

    def _plan_vectors(
        self, plane_of: np.ndarray, factors: np.ndarray, histogram: np.ndarray
    ) -> _Vectors | None:
        if not self._has_vectors or self.n_additions < 8 * histogram.size:
            return None
        if len(factors):
            return _Vectors((factors[:, self._common] != 1).any(axis=1) - 1, self._common[None, :])
        planes = plane_of[:, self._common]
        is_added = (planes >= 0).any(axis=1)
        return (
            _Vectors(np.cumsum(is_added) * is_added - 1, np.ascontiguousarray(planes[is_added]))
            if is_added.any()
            else None
        )

    def _finish(self, histogram: np.ndarray, sums: np.ndarray, vectors: _Vectors | None) -> None:
        n_threads = max(1, min(self.n_threads, histogram.size // ADDITIONS_PER_THREAD))
        if vectors is not None:
            cells = shares(self.bins.n_cells, n_threads)
            map_on_threads(
                lambda own: kernels.spread_lanes(sums, vectors.planes, *own, histogram), cells, n_threads
            )
        if self.lists is not NO_LISTS:
            planes = [histogram[first:last] for first, last in shares(len(histogram), n_threads)]
            layout = self.bins.cell_start, self.lists.zero_cell
            map_on_threads(lambda own: kernels.fill_unlisted(own, *layout), planes, n_threads)


def shares(n_items: int, n_shares: int) -> list[tuple[int, int]]:
    return list(pairwise(n_items * share // n_shares for share in range(n_shares + 1)))
