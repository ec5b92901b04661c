"""How far chance alone moves a sum of weighted rows, against the array API."""

from __future__ import annotations

from gpuboost._arrays import Array, Namespace
from gpuboost._boosting.criteria import TINY, ClassCriterion, Criterion
from gpuboost._boosting.draws import chances
from gpuboost._boosting.weights import Weights, weigh
from gpuboost.backends.base import Block


def measure_noise(weights: Weights, criterion: Criterion, n_drawn: float | None) -> Array:
    """Return the variance of a random group's summed outcome, per unit of its weight, for each label.

    It is relative to the criterion's `variance`, and grows as the weight gathers on few rows.
    """
    xp, scale = weights.xp, weights.scale
    total = weigh(xp, weights.histogram[: scale.shape[0], 0], scale)
    draws = n_drawn and (scale, weights.n_weighing_lanes, n_drawn)
    if not isinstance(criterion, ClassCriterion):
        return sum(weights.rows.map(_target_squares, scale[0], total[1] / total[0], draws))
    by_label = xp.reshape(total, (-1, criterion.n_labels or 1))
    weight = xp.sum(by_label, axis=0) + TINY
    squares = (1 - by_label / weight) ** 2 / weight
    factors = xp.reshape(squares / (xp.sum(squares * by_label, axis=0) + TINY), (-1,)) * scale * scale
    return sum(weights.rows.map(_class_squares, factors, criterion.n_labels or 1, draws))


def _class_squares(xp: Namespace, block: Block, factors: Array, n_lanes: int, draws: tuple | None) -> Array:
    return xp.take(factors, block.channels[:n_lanes]) * _squares(xp, block, block.weights[:n_lanes, :], draws)


def _target_squares(xp: Namespace, block: Block, scale: Array, mean: Array, draws: tuple | None) -> Array:
    return _squares(xp, block, (block.weights[1, :] - mean * block.weights[0, :]) * scale, draws)


def _squares(xp: Namespace, block: Block, values: Array, draws: tuple | None) -> Array:
    """A row of k repeats is k rows with a k-th of its value each. Drawing rows adds a variance of its own."""
    values = values * values
    squares = values if block.repeats is None else values / block.repeats
    return xp.sum(squares + values * (1 / chances(xp, block, *draws) - 1) if draws else squares, axis=-1)
