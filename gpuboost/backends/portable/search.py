"""Sums over a histogram's cells, in plain array API code."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property

from gpuboost._arrays import Array, Namespace
from gpuboost._layout.bins import MISSING_LEFT, MISSING_UNSEEN, Bins
from gpuboost._layout.scalars import goes_left


class Cells:
    """Sums over the cells of a histogram. `planes` is (n_nodes, n_channels)."""

    compiles_terms = False  # whether it has `scores`, which fuses `left_sums` with a criterion
    scores: Callable[..., Array]

    def __init__(self, xp: Namespace, bins: Bins) -> None:
        self.xp, self.bins = xp, bins

    def left_sums(self, histogram: Array, planes: Array, scale: Array, first: int, last: int) -> Array:
        """Return (n_nodes, n_channels, n_candidates): what each candidate of some features sends left."""
        xp, bins = self.xp, self.bins
        candidates = slice(int(bins.candidate_start[first]), int(bins.candidate_start[last]))
        offset = int(bins.cell_start[first]) - 1
        cells = xp.take(histogram[:, offset : int(bins.cell_start[last])], xp.reshape(planes, (-1,)), axis=0)
        reached = xp.cumulative_sum(cells, axis=1)  # may wrap around; the differences are still right
        before, high, missing, with_missing = (bound[candidates] for bound in self._bounds)
        left = xp.take(reached, high - offset, axis=1)
        left -= xp.take(reached, before - offset, axis=1)
        if bins.has_missing.any():
            left += xp.take(cells, missing - offset, axis=1) * with_missing
        return xp.astype(xp.reshape(left, (*planes.shape, -1)), xp.float64) * scale[:, :, None]

    def cut(self, histogram: Array, planes: Array, candidates: Array) -> tuple[Array, Array]:
        """Return each node's split (n_nodes, 4), and the units in its halves (2 * n_nodes, n_channels).

        The left halves come first.
        """
        xp = self.xp
        splits = xp.take(self._splits, candidates, axis=0)
        start = xp.take(self._cell_start, splits[:, 0])
        places = (planes * self.bins.n_cells + start[:, None])[:, :, None] + self._codes
        flat = xp.reshape(histogram, (-1,))
        cells = xp.reshape(
            xp.take(flat, xp.minimum(xp.reshape(places, (-1,)), flat.shape[0] - 1)), places.shape
        )
        left = xp.sum(
            xp.where(goes_left(self._codes, *xp.unstack(splits[:, None, None, 1:], axis=3)), cells, 0), axis=2
        )
        has_seen = xp.take(self._has_missing, splits[:, 0]) & xp.any(cells[:, :, 0] != 0, axis=1)
        splits[:, 3] = xp.where(has_seen, splits[:, 3], MISSING_UNSEEN)
        total = xp.reshape(xp.take(histogram[:, 0], xp.reshape(planes, (-1,))), planes.shape)
        return splits, xp.concat([left, total - left])

    @cached_property
    def _splits(self) -> Array:
        return self.xp.asarray(self.bins.candidate_splits())

    @cached_property
    def _bounds(self) -> tuple[Array, ...]:
        feature, low, high, also = self.xp.unstack(self._splits, axis=1)
        start = self.xp.take(self._cell_start, feature)
        return start + low - 1, start + high, start, self.xp.astype(also == MISSING_LEFT, self.xp.int64)

    @cached_property
    def _cell_start(self) -> Array:
        return self.xp.asarray(self.bins.cell_start)

    @cached_property
    def _has_missing(self) -> Array:
        return self.xp.asarray(self.bins.has_missing > 0)

    @cached_property
    def _codes(self) -> Array:
        return self.xp.arange(int(self.bins.n_codes.max()))
