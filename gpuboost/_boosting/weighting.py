"""Row weights that are any function of the margin, against the array API.

Such a weight does not change by a factor per leaf, so every round goes over all the rows.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from gpuboost._arrays import Array, Namespace, elementwise
from gpuboost._boosting.weights import HIGHEST_TOTAL, Weights
from gpuboost._layout.scalars import LEAST_WEIGHT
from gpuboost.backends.base import Block, Rows

Weighting = Callable[[Namespace, Array], Array]
NO_WEIGHT = 1e-280  # a smaller total cannot be scaled up to whole units


@elementwise
def _logistic(xp: Namespace, margins: Array) -> Array:
    return 1.0 / (1.0 + xp.exp(xp.minimum(margins, 700.0)))


@elementwise
def _mada(xp: Namespace, margins: Array) -> Array:
    return xp.exp(-xp.maximum(margins, 0.0))


WEIGHTINGS: dict[str, Weighting | None] = {"exponential": None, "logistic": _logistic, "mada": _mada}


def weights_at(xp: Namespace, weighting: Weighting, margins: Array) -> Array:
    """Return the weights at (n_lanes, n) margins. A weighting sees (n,), or per label (n, n_classes)."""
    given = margins[0, :] if margins.shape[0] == 1 else margins.T
    if weighting not in WEIGHTINGS.values():  # a user's function may write into it
        given = xp.asarray(given, copy=True)
    weights = weighting(xp, given)
    if (shape := getattr(weights, "shape", None)) != given.shape:
        raise ValueError(f"weighting must return one weight per margin, of shape {given.shape}; got {shape}.")
    weights = xp.astype(weights, xp.float64, copy=False)
    return weights[None, :] if margins.shape[0] == 1 else weights.T


class MarginWeights(Weights):
    """A row's state is its starting weight, and then its margin in each lane."""

    def __init__(self, xp: Namespace, rows: Rows, channel_of: np.ndarray, weighting: Weighting) -> None:
        n_channels = int(channel_of.max()) + 1
        super().__init__(xp, rows, n_channels, len(channel_of))
        self._weighting = weighting
        self.scale, self._total = xp.empty(n_channels, dtype=xp.float64), xp.ones((), dtype=xp.float64)
        if not self.shift_margins(xp.zeros((1, n_channels), dtype=xp.float64))[0] > 0:
            raise ValueError(
                "weighting must give the starting margins finite weights, not negative, some above 0."
            )

    def shift_margins(self, exponents: Array) -> tuple[Array, Array]:
        """Lower them by `exponents[leaf, channel]`; return the normaliser and the sum of squared weights.

        The normaliser is NaN if a weight is not usable, and 0 if there is no weight left.
        """
        xp, n_lanes = self.xp, self.n_weighing_lanes
        total = sum(self.rows.map(_shift, exponents, n_lanes, self._weighting))
        normaliser = xp.where(total <= NO_WEIGHT, 0.0, total / self._total)
        self._total[...] = xp.maximum(total, NO_WEIGHT)
        squares = sum(self.rows.map(_scale, n_lanes, HIGHEST_TOTAL / self._total))
        self.add_up_afresh(self.scale.shape[0])
        return normaliser, squares / HIGHEST_TOTAL**2


def _shift(xp: Namespace, block: Block, exponents: Array, n_lanes: int, weighting: Weighting) -> Array:
    margins, weights = block.state[1:, :], block.weights[:n_lanes, :]
    margins -= xp.take(xp.take(exponents, block.channels[:n_lanes], axis=1).T, block.leaf, axis=1)
    _write_product(xp, weights, weights_at(xp, weighting, margins), block.state[:1, :])
    total = xp.sum(weights)
    return xp.where((xp.min(weights) >= 0) & (total < xp.inf), total, xp.nan)


@elementwise
def _write_product(xp: Namespace, out: Array, values: Array, factors: Array) -> None:
    out[...] = values
    out *= factors


def _scale(xp: Namespace, block: Block, n_lanes: int, gain: Array) -> Array:
    weights = block.weights[:n_lanes, :]
    _write_scaled(xp, weights, gain)
    row_weights = weights[0, :] if n_lanes == 1 else xp.sum(weights, axis=0)
    return xp.sum(row_weights * row_weights)


@elementwise
def _write_scaled(xp: Namespace, weights: Array, gain: Array) -> None:
    weights *= gain
    weights += LEAST_WEIGHT
