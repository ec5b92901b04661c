"""The AdaBoost variants, against the array API: leaf votes, learner weight, reweighting, stopping.

No rule reads a value back from the device, so a GPU can run many rounds ahead of the host.
`mass` is (n_leaves, n_channels): the normalised weight in each leaf.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import reduce
from typing import NamedTuple

import numpy as np

from gpuboost._arrays import Array, Namespace, elementwise, first_true
from gpuboost._boosting.criteria import CLASS_SCORES, TIE, TINY, ClassCriterion, SquaredError
from gpuboost._boosting.weights import ClassWeights, RowWeights, weigh
from gpuboost.backends.base import Block, Rows

_PERFECT_ERROR = 1e-3  # beyond outvoting the others, a perfect learner counts as one with this error
ROUNDING_RESIDUAL = 1e-10  # of the target's radius: what integer weights can leave in a leaf's mean
LARGEST_EXPONENT = 150.0  # keeps weights finite under any learning rate


class Leaves(NamedTuple):
    """What a fitted learner tells a rule."""

    totals: Array  # (n_leaves, n_channels) int64: the weight in each leaf, in the channels' units
    counts: Array  # (n_leaves, n_labels) int64: the rows in each leaf
    outputs: Array | None = None  # (n_leaves, n_outputs), if the learner chooses them itself


class Verdict(NamedTuple):
    """What a rule makes of a learner. All but `outputs` are 0-d arrays."""

    outputs: Array  # (n_leaves, n_outputs), before the learner's weight
    error: Array  # exactly 0 only for a perfect learner
    weight: Array
    failed: Array  # no better than chance
    normaliser: Array  # the factor by which the round changed the training loss; 1 in regression
    squares: Array  # the sum of the rows' squared weights afterwards


class ClassRule(ABC):
    """A variant that reweights a row by a factor that depends on its leaf and label alone."""

    default_criterion = "gini"
    one_class_per_leaf = False
    votes_per_log_odds = 1.0  # the lead in votes that stands for a log-odds of 1
    cooling: float  # see `temperatures`

    def __init__(self, n_classes: int, learning_rate: float = 1.0) -> None:
        self.n_labels = self.n_outputs = n_classes
        self.learning_rate = learning_rate
        self.channel_of = np.arange(n_classes)[None, :]  # (n_lanes, n_labels)

    def criterion(self, name: str) -> ClassCriterion:
        return ClassCriterion(CLASS_SCORES[self.default_criterion if name == "auto" else name])

    def start(self, xp: Namespace, rows: Rows) -> ClassWeights:
        return ClassWeights(xp, rows, self.channel_of)

    def boost(self, weights: ClassWeights, leaves: Leaves) -> Verdict:
        """Judge a learner and update the weights."""
        xp = weights.xp
        mass = weigh(xp, leaves.totals, weights.scale)
        outputs = self.outputs(xp, mass) if leaves.outputs is None else leaves.outputs
        error, weight, failed = self.judge(xp, mass, outputs)
        factors = self.factors(xp, outputs * weight)
        normaliser, squares = weights.multiply(
            leaves.totals, self.rows_by_channel(xp, leaves.counts), factors
        )
        return Verdict(outputs, error, weight, failed, normaliser, squares)

    def factors(self, xp: Namespace, votes: Array) -> Array:
        return _capped_exp(xp, self.exponents(xp, votes))

    def rows_by_channel(self, xp: Namespace, counts: Array) -> Array:
        return counts

    def temperatures(self, progress: np.ndarray) -> np.ndarray:
        """Return what to divide the votes by after each round, given each one's fall in the log of the loss.

        Weak votes estimate log-odds as they are, but strong ones pile up far beyond that. The form
        and the constants are fitted to test log-loss; see docs/algorithms.md.
        """
        excess = self.cooling * np.cumsum(progress) / np.log(max(self.n_labels, 2))
        return self.votes_per_log_odds * np.maximum(excess, 1) ** 0.8

    @abstractmethod
    def perfect_weight(self, earlier_spread: float, outputs: np.ndarray) -> float:
        """Return a finite weight with which a perfect learner outvotes a lead of `earlier_spread`."""

    @abstractmethod
    def outputs(self, xp: Namespace, mass: Array) -> Array:
        """Return the (n_leaves, n_classes) votes of a learner of weight 1."""

    @abstractmethod
    def judge(self, xp: Namespace, mass: Array, outputs: Array) -> tuple[Array, Array, Array]:
        """Return the learner's error, its weight, and whether it failed."""

    @abstractmethod
    def exponents(self, xp: Namespace, votes: Array) -> Array:
        """Return the log of each channel's loss under `votes`: one learner's, or a whole model's."""


@elementwise
def _capped_exp(xp: Namespace, exponents: Array) -> Array:
    return xp.exp(xp.maximum(xp.minimum(exponents, LARGEST_EXPONENT), -LARGEST_EXPONENT))


def _top_class(xp: Namespace, scores: Array, tolerance: float = 0.0) -> Array:
    """Return 1 for the first class in each row that is tied with the highest, and 0 for the others."""
    is_tied = _is_near(xp, scores, xp.max(scores, axis=1, keepdims=True), tolerance)
    return _indicator(xp, first_true(xp, is_tied)[:, None], xp.arange(scores.shape[1]))


@elementwise
def _is_near(xp: Namespace, scores: Array, top: Array, tolerance: float) -> Array:
    # A leaf that is lighter than the tolerance must still vote for a class that it holds.
    return scores >= top - xp.minimum(xp.abs(top) * 0.5, tolerance)


@elementwise
def _indicator(xp: Namespace, chosen: Array, classes: Array) -> Array:
    return xp.astype(chosen == classes, xp.float64)


@elementwise
def _wrong_mass(xp: Namespace, mass: Array, is_right: Array) -> Array:
    return mass - mass * is_right


def _log_odds(xp: Namespace, error: Array, n_others: int = 1) -> Array:
    return xp.log((xp.abs(1.0 - error) + TINY) / (error + TINY) * n_others)


@elementwise
def _against_chance(xp: Namespace, error: Array, learning_rate: float, n_others: int) -> tuple[Array, Array]:
    return learning_rate * _log_odds(xp, error, n_others), error >= 1 - 1 / (n_others + 1) - TIE


@elementwise
def _below_mean(xp: Namespace, values: Array, total: Array, count: int) -> Array:
    return total / count - values


class Samme(ClassRule):
    """Zhu, Zou, Rosset and Hastie (2009); for two classes, Freund and Schapire's discrete AdaBoost."""

    one_class_per_leaf = True
    cooling = 0.6

    def outputs(self, xp: Namespace, mass: Array) -> Array:
        return _top_class(xp, mass, TIE)

    def judge(self, xp: Namespace, mass: Array, outputs: Array) -> tuple[Array, Array, Array]:
        error = xp.sum(_wrong_mass(xp, mass, outputs))
        return error, *_against_chance(xp, error, self.learning_rate, max(self.n_labels - 1, 1))

    def exponents(self, xp: Namespace, votes: Array) -> Array:
        return _below_mean(xp, votes, xp.sum(votes, axis=1, keepdims=True), self.n_labels)

    def perfect_weight(self, earlier_spread: float, outputs: np.ndarray) -> float:
        return earlier_spread + float(_log_odds(np, _PERFECT_ERROR, max(self.n_labels - 1, 1)))


class RealRule(ClassRule):
    """A variant whose leaves carry real votes, so that a learner's weight is the learning rate."""

    smoothing: float  # added to normalised weights, so that a pure leaf has a finite vote

    def judge(self, xp: Namespace, mass: Array, outputs: Array) -> tuple[Array, Array, Array]:
        error = xp.sum(xp.where(self.is_right(xp, outputs), 0.0, mass))
        loss = xp.sum(mass * self.factors(xp, outputs))
        return error, xp.full((), self.learning_rate, dtype=xp.float64), loss >= 1 - TIE

    def perfect_weight(self, earlier_spread: float, outputs: np.ndarray) -> float:
        least_lead = np.diff(np.sort(outputs, axis=1)[:, -2:], axis=1).min()
        return max(self.learning_rate, earlier_spread * (1 + 1e-6) / max(least_lead, TIE))

    @abstractmethod
    def is_right(self, xp: Namespace, outputs: Array) -> Array:
        """Return which (leaf, channel) pairs the learner gets right."""


class SammeR(RealRule):
    """SAMME.R (Zhu, Rosset, Zou and Hastie, 2006)."""

    smoothing = 1e-5  # more than MH needs: one absent class would otherwise drown out the rest
    cooling = 1.0

    def __init__(self, n_classes: int, learning_rate: float = 1.0) -> None:
        super().__init__(n_classes, learning_rate)
        self.votes_per_log_odds = n_classes - 1.0

    def outputs(self, xp: Namespace, mass: Array) -> Array:
        logs = xp.log(mass + self.smoothing)
        return (self.n_labels - 1) * (logs - xp.sum(logs, axis=1, keepdims=True) / self.n_labels)

    def is_right(self, xp: Namespace, outputs: Array) -> Array:
        return _top_class(xp, outputs) > 0

    def exponents(self, xp: Namespace, votes: Array) -> Array:
        return votes / (1 - self.n_labels)


class RealMH(RealRule):
    """Real AdaBoost.MH (Schapire and Singer, 1999). Channels: each label's others, then its own rows."""

    default_criterion = "normaliser"
    smoothing = 1e-8
    votes_per_log_odds = 0.5
    cooling = 2.5

    def __init__(self, n_classes: int, learning_rate: float = 1.0) -> None:
        super().__init__(n_classes, learning_rate)
        self.channel_of = np.arange(n_classes)[:, None] + n_classes * np.eye(n_classes, dtype=np.int64)

    def criterion(self, name: str) -> ClassCriterion:
        return ClassCriterion(super().criterion(name).class_score, self.n_labels)

    def outputs(self, xp: Namespace, mass: Array) -> Array:
        smoothed = mass + self.smoothing
        return 0.5 * xp.log(smoothed[:, self.n_labels :] / smoothed[:, : self.n_labels])

    def is_right(self, xp: Namespace, outputs: Array) -> Array:
        return xp.concat([outputs <= 0, outputs > 0], axis=1)

    def exponents(self, xp: Namespace, votes: Array) -> Array:
        return xp.concat([votes, -votes], axis=1)

    def rows_by_channel(self, xp: Namespace, counts: Array) -> Array:
        return xp.concat([xp.sum(counts, axis=1, keepdims=True) - counts, counts], axis=1)


class R2:
    """AdaBoost.R2 (Drucker, 1997), on a target that `centre` and `radius` map into [-1, 1]."""

    n_labels = n_outputs = 1
    one_class_per_leaf = False
    channel_of = np.array([[0], [1]])

    def __init__(
        self,
        loss: str,
        learning_rate: float = 1.0,
        centre: float = 0.0,
        radius: float = 1.0,
        aggregate: str = "median",
    ) -> None:
        self.loss, self.learning_rate, self.aggregate = loss, learning_rate, aggregate
        self.centre, self.radius = centre, radius

    def criterion(self, name: str) -> SquaredError:
        return SquaredError()

    def start(self, xp: Namespace, rows: Rows) -> RowWeights:
        return RowWeights(xp, rows)

    def boost(self, weights: RowWeights, leaves: Leaves) -> Verdict:
        """Judge a learner and update the weights."""
        xp, rows = weights.xp, weights.rows
        if leaves.outputs is None:
            units = xp.astype(leaves.totals, xp.float64)
            means = xp.maximum(xp.minimum(units[:, 1] / xp.maximum(units[:, 0], 1.0), 1.0), -1.0)
        else:
            means = self.scaled(leaves.outputs[:, 0])
        worst = reduce(xp.maximum, rows.map(_store_residuals, means))
        worst = xp.where(worst > ROUNDING_RESIDUAL, worst, xp.inf)  # a perfect learner's losses are 0
        error = sum(rows.map(_store_losses, self, worst)) / weights.total
        weight, failed = _against_chance(xp, error, self.learning_rate, 1)
        step = xp.maximum(xp.minimum(weight, LARGEST_EXPONENT), 0.0)
        most_growth = error + (1.0 - error) * xp.exp(-step)  # the exponential lies under its chord
        squares = weights.multiply(self.factors, step, most_growth)
        outputs = means[:, None] * self.radius + self.centre
        return Verdict(outputs, error, weight, failed, xp.ones_like(error), squares)

    def scaled(self, values: Array) -> Array:
        return (values - self.centre) / (self.radius or 1.0)

    def losses(self, xp: Namespace, relative_residual: Array) -> Array:
        if self.loss == "square":
            return relative_residual * relative_residual
        return -xp.expm1(-relative_residual) if self.loss == "exponential" else relative_residual

    def exponents(self, losses: Array, weight: Array) -> Array:
        return (losses - 1.0) * weight

    def factors(self, xp: Namespace, losses: Array, weight: Array) -> Array:
        return xp.exp(self.exponents(losses, weight))

    def perfect_weight(self, earlier_spread: float, outputs: np.ndarray) -> float:
        # Over half of all the weight makes it the median; a mean needs nearly all.
        return earlier_spread * (1.0 if self.aggregate == "median" else 1e7) + 1.0


def _store_residuals(xp: Namespace, block: Block, means: Array) -> Array:
    _write_distance(xp, block.scratch, xp.take(means, block.leaf), block.target)
    return xp.max(block.scratch)


@elementwise
def _write_distance(xp: Namespace, out: Array, values: Array, target: Array) -> None:
    values -= target
    out[...] = xp.abs(values)


def _store_losses(xp: Namespace, block: Block, rule: R2, worst: Array) -> Array:
    return xp.sum(_write_losses(xp, rule.losses, block.scratch, block.weights[0, :], 1 / worst))


@elementwise
def _write_losses(xp: Namespace, losses_of: Callable, residual: Array, weight: Array, scale: Array) -> Array:
    residual *= scale
    residual[...] = losses = losses_of(xp, residual)
    return losses * weight


def make_class_rule(algorithm: str, n_classes: int, learning_rate: float = 1.0) -> ClassRule:
    # With one class there is nothing to vote on, and only SAMME's formulas stay finite.
    return (CLASS_RULES[algorithm] if n_classes > 1 else Samme)(n_classes, learning_rate)


Rule = ClassRule | R2
CLASS_RULES: dict[str, type[ClassRule]] = {"SAMME": Samme, "SAMME.R": SammeR, "MH": RealMH}
