"""Row weights in fixed point, and their histogram, against the array API.

A row keeps float64 master weights, one per *lane*, counted in the units of a *channel*; which
channel depends on the lane and the row's label. The histogram adds up those weights rounded to
odd integers. So sums do not depend on their order, and a sum is zero only where there is no row.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import reduce
from operator import add

import numpy as np

from gpuboost._arrays import Array, Namespace, elementwise, to_host
from gpuboost._layout.scalars import LEAST_WEIGHT
from gpuboost.backends.base import Block, Rows

# A channel's total stays in this range: precise enough for ties, with room to grow in an int64.
_LOWEST_TOTAL, _FRESH_TOTAL, HIGHEST_TOTAL = 2.0**55, 2.0**57, 2.0**61.9
_LEAST_SCALE = 1e-200
TARGET, LOSS = range(2)  # the state of a row in `RowWeights`


@elementwise
def weigh(xp: Namespace, units: Array, scale: Array) -> Array:
    return xp.astype(units, xp.float64) * scale


class Weights:
    """The histogram of all rows, (n_channels, n_cells), and the weight of a unit in each channel.

    A round writes them in place, so that a GPU can replay it.
    """

    histogram: Array = None
    scale: Array  # (n_channels,), without the channel that counts rows

    def __init__(self, xp: Namespace, rows: Rows, n_channels: int, n_lanes: int) -> None:
        self.xp, self.rows = xp, rows
        self.counts_rows = rows.n_channels > n_channels
        self.n_weighing_lanes = n_lanes
        self.root_planes = xp.reshape(xp.arange(rows.n_channels), (1, -1))

    def with_counts(self, per_channel: Array, fill: float) -> Array:
        """Append `fill` on the last axis for the channel that counts rows, if there is one."""
        if not self.counts_rows:
            return per_channel
        return self.xp.concat([per_channel, self.xp.full_like(per_channel[..., :1], fill)], axis=-1)

    def fresh_histogram(self) -> Array:
        """Where trees are grown on drawn rows, only its first cell is kept: the totals."""
        return (
            self.rows.totals(1).T if self.rows.has_lots else self.rows.histogram(None, self.rows.n_channels)
        )

    def add_up_afresh(self, n_weighing: int) -> None:
        """Rebuild the histogram, in one unit that gives the first `n_weighing` channels a weight of 1."""
        if self.histogram is None:
            self.histogram = self.fresh_histogram()
        else:
            self.histogram[...] = self.fresh_histogram()
        self.scale[...] = 1.0 / self.xp.astype(self.xp.sum(self.histogram[:n_weighing, 0]), self.xp.float64)


class ClassWeights(Weights):
    """Weights that are multiplied by a factor for each (leaf, channel); the histogram is kept."""

    def __init__(self, xp: Namespace, rows: Rows, channel_of: np.ndarray) -> None:
        n_channels = int(channel_of.max()) + 1
        super().__init__(xp, rows, n_channels, len(channel_of))
        self._channels = xp.arange(n_channels)
        totals = np.zeros(n_channels)
        for label, sums in rows.map(_lane_sums, len(channel_of)):
            totals[channel_of[:, label]] += to_host(sums)
        totals[totals == 0] = 1.0  # a warm start's rows may lack a class
        unit = np.exp2(np.round(np.log2(totals))) / _FRESH_TOTAL
        rows.map(_divide_lanes, xp.asarray(unit[channel_of]))
        self.histogram = self.fresh_histogram()
        self.scale = xp.asarray(unit / (unit * to_host(self.histogram[:n_channels, 0])).sum())

    def multiply(self, units: Array, counts: Array, factors: Array) -> tuple[Array, Array]:
        """Multiply and normalise. Return the normaliser and the sum of the rows' squared weights.

        All arguments are (n_leaves, n_channels). The factor of a channel's most populous leaf
        goes into its scale, so only the rows of the other leaves change.
        """
        xp = self.xp
        grown = xp.sum(weigh(xp, units, factors), axis=0)
        places = _flat_places(xp, xp.argmax(counts, axis=0), factors.shape[1], self._channels)
        common, losses = _within_range(xp, xp.take(xp.reshape(factors, (-1,)), places), grown, self.scale)
        normaliser = xp.sum(losses)
        _rescale(xp, self.scale, common, normaliser)
        changes, scale = self.with_counts(factors / common, 1.0), self.with_counts(self.scale, 0.0)
        if not self.rows.has_lots:
            return normaliser, self.rows.reweight(changes, scale, self.histogram)
        # Only the totals are kept, and they follow from the leaves' with no pass over the rows.
        self.histogram[: factors.shape[1], 0] = xp.astype(grown / common, xp.int64)
        return normaliser, self.rows.reweight(changes, scale, None)


@elementwise
def _flat_places(xp: Namespace, row: Array, n_columns: int, column: Array) -> Array:
    return row * n_columns + column


@elementwise
def _within_range(xp: Namespace, common: Array, grown: Array, scale: Array) -> tuple[Array, Array]:
    """Return a common factor that keeps each channel's total in range, and the channel's new weight."""
    total = grown / common
    fits = ((total > _LOWEST_TOTAL) & (total < HIGHEST_TOTAL)) | (grown == 0)
    return xp.where(fits, common, grown / _FRESH_TOTAL), grown * scale


@elementwise
def _rescale(xp: Namespace, scale: Array, common: Array, normaliser: Array) -> None:
    # Only a channel without rows can grow past 1.
    scale[...] = xp.minimum(xp.maximum(scale * (common / normaliser), _LEAST_SCALE), 1.0)


class RowWeights(Weights):
    """Weights that are multiplied by a factor for each row; the second lane is weight x target."""

    def __init__(self, xp: Namespace, rows: Rows) -> None:
        super().__init__(xp, rows, 2, 2)
        self.n_weighing_lanes = 1
        self.total = xp.asarray(sum(sums[0] for _, sums in rows.map(_lane_sums, 1)), copy=True)
        self.scale = xp.empty(2, dtype=xp.float64)
        self.multiply(_one, 0.0, 1.0)

    def multiply(self, factor_of: Callable[..., Array], argument: Array, most_growth: Array) -> Array:
        """Multiply by `factor_of(xp, loss, argument)`; return the sum of squared normalised weights.

        `most_growth` bounds the factor by which the total weight changes.
        """
        gain = HIGHEST_TOTAL / (self.total * most_growth)
        totals, squares = zip(*self.rows.map(_multiply_rows, factor_of, argument, gain), strict=True)
        self.total[...] = reduce(add, totals)
        self.add_up_afresh(1)
        return reduce(add, squares) / self.total / self.total


def _lane_sums(xp: Namespace, block: Block, n_lanes: int) -> tuple[int, Array]:
    return block.label, xp.sum(block.weights[:n_lanes, :], axis=1)


def _divide_lanes(xp: Namespace, block: Block, unit: Array) -> None:
    weights = block.weights[: unit.shape[0], :]
    weights /= unit[:, block.label][:, None]


def _one(xp: Namespace, loss: Array, argument: float) -> float:
    return 1.0


def _multiply_rows(
    xp: Namespace, block: Block, factor_of: Callable[..., Array], argument: Array, gain: Array
) -> tuple[Array, Array]:
    weight, weighted_target = block.weights[0, :], block.weights[1, :]  # views
    squares = _multiply(
        xp, factor_of, weight, weighted_target, block.state[TARGET, :], block.state[LOSS, :], argument, gain
    )
    return xp.sum(weight), xp.sum(squares)


@elementwise
def _multiply(
    xp: Namespace,
    factor_of: Callable[..., Array],
    weight: Array,
    weighted_target: Array,
    target: Array,
    loss: Array,
    argument: Array,
    gain: Array,
) -> Array:
    weight *= gain
    weight *= factor_of(xp, loss, argument)
    weight += LEAST_WEIGHT
    weighted_target[...] = weight * target
    return weight * weight
