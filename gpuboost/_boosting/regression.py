"""AdaBoost.R2 (Drucker, 1997), against the array API."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import reduce
from operator import add
from typing import Any, Self

import numpy as np

from gpuboost._arrays import Array, Namespace, elementwise, namespace_of, to_host
from gpuboost._boosting.criteria import TINY, SquaredError
from gpuboost._boosting.rule import LARGEST_EXPONENT, Leaves, Losses, Rule, Verdict, against_chance
from gpuboost._boosting.weights import LOSS, TARGET, RowWeights
from gpuboost.backends.base import Block, Rows

# Shares of the target's radius: what integer weights can leave in a leaf's mean, at worst and at best.
_COARSEST, _FINEST = 1e-10, 4e-15
_LARGEST_TARGET = 1e300  # leaves room for differences and weighted sums


@dataclass(frozen=True)
class R2(Rule):
    """It works on a target that `centre` and `radius` map into [-1, 1]."""

    loss: str = "linear"
    aggregate: str = "median"
    learning_rate: float = 1.0
    centre: float = 0.0
    radius: float = 1.0
    variance: float = 0.0  # of the scaled target
    rounding: float = _COARSEST  # a scaled residual up to this counts as none

    name = "R2"
    leaves_per_row = 1 / 8

    @property
    def takes_median(self) -> bool:  # type: ignore[override]
        return self.aggregate == "median"

    @property
    def identity(self) -> dict[str, str]:
        return super().identity | {"loss": self.loss}

    @property
    def channel_of(self) -> np.ndarray:
        return np.array([[0], [1]])

    def for_targets(self, each_part: Callable[..., list]) -> Self:
        weights, means, lows, highs, spreads = np.array(each_part(_describe)).T
        if (largest := max(highs.max(), -lows.min())) > _LARGEST_TARGET:
            raise ValueError(
                f"y reaches {largest:.3g} in size, and the limit is {_LARGEST_TARGET}; scale it down."
            )
        centre = float((weights / weights.sum()) @ means)
        radius, spread = float(max(highs.max() - centre, centre - lows.min())), float(spreads.max())
        if 0 < spread < 100 * _FINEST * radius:
            raise ValueError(
                f"y runs from {lows.min():.3g} to {highs.max():.3g}, but nearly all of it spans only "
                f"{spread:.3g}, which is too fine to fit beside those outliers. Cap them, or transform y."
            )
        # Outliers stretch the radius, and what the other rows differ by must not pass for rounding.
        rounding = min(_COARSEST, max(_FINEST, 1e-4 * spread / radius)) if spread else _COARSEST
        rule = replace(self, centre=centre, radius=radius, rounding=rounding)
        return replace(rule, variance=sum(each_part(_sum_of_squares, rule)) / weights.sum())

    def labels_and_emphasis(self, target: np.ndarray, kept: np.ndarray | None) -> tuple[np.ndarray, Any]:
        # Beyond three standard deviations a row counts by its squared error, so a tail is not hidden.
        labels, emphasis = np.zeros(len(target), np.uint8), self.squares(target, kept)
        emphasis /= self.variance or 1.0
        emphasis -= 8
        return labels, np.maximum(emphasis, 1, out=emphasis) if self.variance else None

    def row_state(self, targets: Callable[[], Array], weight: Array, exponents: Array) -> Array:
        scaled = self.scaled(targets())
        return namespace_of(scaled).stack([scaled, scaled])

    def criterion(self, name: str, max_depth: int) -> SquaredError:
        return SquaredError(least_gain=self.rounding**2 / 100)

    def start(self, xp: Namespace, rows: Rows) -> RowWeights:
        return RowWeights(xp, rows)

    def boost(self, weights: RowWeights, leaves: Leaves) -> Verdict:
        xp, rows = weights.xp, weights.rows
        if leaves.outputs is None:
            means = _mean(xp, leaves.totals[:, 1], leaves.totals[:, 0])
        else:
            means = self.scaled(leaves.outputs[:, 0])
        worst = reduce(xp.maximum, rows.map(_store_residuals, means))
        error = (
            reduce(add, rows.map(_store_losses, self, _loss_scale(xp, worst, self.rounding))) / weights.total
        )
        weight, failed = against_chance(xp, error, self.learning_rate, 1)
        squares = weights.multiply(_factors, *_step_and_most_growth(xp, weight, error))
        outputs = means[:, None] * self.radius + self.centre
        return Verdict(outputs, error, weight, failed, xp.ones_like(error), squares)

    def perfect_weight(self, earlier_spread: float, outputs: np.ndarray) -> float:
        # Over half of all the weight makes it the median; a mean needs nearly all.
        return earlier_spread * (1.0 if self.takes_median else 1e7) + 1.0

    def gains(self, rounds: dict[str, np.ndarray], prior: np.ndarray | None) -> np.ndarray:
        error = np.clip(rounds["error"], 1e-3, 0.5)
        return -np.log(4 * error * (1 - error)) / 2

    def losses(self, xp: Namespace, target: np.ndarray, weight: Array) -> Losses:
        """Both are squared errors. The second is scaled, to rank stages where the first overflows."""
        truth, unit = xp.asarray(np.array(target)), self.radius or 1.0

        def losses_of(values: Array) -> tuple[np.ndarray, np.ndarray]:
            squares = to_host(xp.sum(_weighted_squares(xp, values[0, ...], truth, weight, unit), axis=1))
            with np.errstate(over="ignore"):
                return squares * unit * unit, squares

        return losses_of

    def row_exponents(
        self, predictions: np.ndarray, target: np.ndarray, weight: float, worst: float
    ) -> np.ndarray:
        return _exponents(self.row_losses(np, np.abs(predictions.T - target) / (worst + TINY)), weight)

    def is_final(self, error: float, own_losses: Callable[[], np.ndarray]) -> bool:
        rounding = self.rounding + 1e-14 * abs(self.centre) / (self.radius or 1.0)
        return error >= 0.5 or (error == 0 and own_losses()[1] ** 0.5 <= rounding)

    def diverged_loss(self, first_losses: Callable[[], np.ndarray]) -> float:
        return 2 * first_losses()[1]

    def scaled(self, values: Array) -> Array:
        values = values - self.centre
        values /= self.radius or 1.0
        return values

    def squares(self, target: np.ndarray, kept: np.ndarray | None) -> np.ndarray:
        scaled = self.scaled(target if kept is None else np.where(kept, target, self.centre))
        return np.square(scaled, out=scaled)

    def row_losses(self, xp: Namespace, relative_residual: Array) -> Array:
        if self.loss == "square":
            return relative_residual * relative_residual
        return -xp.expm1(-relative_residual) if self.loss == "exponential" else relative_residual


@elementwise
def _mean(xp: Namespace, weighted_targets: Array, weight: Array) -> Array:
    mean = xp.astype(weighted_targets, xp.float64) / xp.maximum(xp.astype(weight, xp.float64), 1.0)
    return xp.maximum(xp.minimum(mean, 1.0), -1.0)


@elementwise
def _loss_scale(xp: Namespace, worst: Array, rounding: float) -> Array:
    return 1 / xp.where(worst > rounding, worst, np.inf)  # a perfect learner's losses are 0


@elementwise
def _step_and_most_growth(xp: Namespace, weight: Array, error: Array) -> tuple[Array, Array]:
    step = xp.maximum(xp.minimum(weight, LARGEST_EXPONENT), 0.0)
    return step, error + (1.0 - error) * xp.exp(-step)  # the exponential lies under its chord


def _exponents(losses: Array, weight: Array) -> Array:
    return (losses - 1.0) * weight


def _factors(xp: Namespace, losses: Array, weight: Array) -> Array:
    return xp.exp(_exponents(losses, weight))


def _describe(target: np.ndarray, weight: np.ndarray) -> tuple[float, ...]:
    """Return the total weight, and the kept targets' weighted mean, least, greatest and usual spread."""
    total, values = weight.sum(), target if weight.all() else target[weight > 0]
    some = np.sort(values[:: 1 + len(values) // 4096]) / 2
    ends = (len(some) - 1) // 20 + (len(some) > 8)
    spread = 2 * min(some[-1 - ends] - some[ends], _LARGEST_TARGET)
    is_rounding = spread <= 1e-9 * abs(some[ends])
    return total, (weight / total * target).sum(), values.min(), values.max(), 0.0 if is_rounding else spread


def _sum_of_squares(target: np.ndarray, weight: np.ndarray, rule: R2) -> float:
    squares = rule.squares(target, None if weight.all() else weight > 0)
    squares *= weight
    return squares.sum()


def _store_residuals(xp: Namespace, block: Block, means: Array) -> Array:
    _write_distance(xp, block.state[LOSS, :], xp.take(means, block.leaf), block.state[TARGET, :])
    return xp.max(block.state[LOSS, :])


@elementwise
def _write_distance(xp: Namespace, out: Array, values: Array, target: Array) -> None:
    values -= target
    out[...] = xp.abs(values)


def _store_losses(xp: Namespace, block: Block, rule: R2, scale: Array) -> Array:
    return xp.sum(_write_losses(xp, rule.row_losses, block.state[LOSS, :], block.weights[0, :], scale))


@elementwise
def _write_losses(xp: Namespace, losses_of: Callable, residual: Array, weight: Array, scale: Array) -> Array:
    residual *= scale
    residual[...] = losses = losses_of(xp, residual)
    return losses * weight


@elementwise
def _weighted_squares(xp: Namespace, values: Array, truth: Array, weight: Array, unit: float) -> Array:
    residual = values - truth
    residual /= unit
    # The weight comes first, so that a row without any adds 0 however far off it is.
    residual *= weight * residual
    return residual
