"""The AdaBoost variants for classes. Subclass one, and pass an instance as `algorithm=`.

Their methods take `xp`, the array API namespace of NumPy or CuPy. See docs/own-algorithm.md.
"""

from __future__ import annotations

from inspect import isfunction
from typing import Any

import numpy as np

from gpuboost._arrays import Array, Namespace, elementwise, first_true
from gpuboost._boosting.classification import ClassRule
from gpuboost._boosting.criteria import CLASS_SCORES, TIE, TINY, ClassCriterion
from gpuboost._boosting.rule import against_chance, log_odds

__all__ = ["ClassRule", "Gentle", "RealMH", "RealRule", "Samme", "SammeR"]

_FROM_ESTIMATOR = ("learning_rate", "n_classes", "n_labels", "n_outputs", "weighting")
_PERFECT_ERROR = 1e-3  # beyond outvoting the others, a perfect learner counts as one with this error


class Samme(ClassRule):
    """Zhu, Zou, Rosset and Hastie (2009); for two classes, Freund and Schapire's discrete AdaBoost."""

    name = "SAMME"
    one_class_per_leaf = True

    @property
    def is_discrete(self) -> bool:  # type: ignore[override]
        return self.n_classes <= 2

    def outputs(self, xp: Namespace, mass: Array) -> Array:
        return _top_class(xp, mass, TIE)

    def judge(self, xp: Namespace, mass: Array, outputs: Array) -> tuple[Array, Array, Array]:
        error = xp.sum(_wrong_mass(xp, mass, outputs))
        return error, *against_chance(xp, error, self.learning_rate, max(self.n_classes - 1, 1))

    def exponents(self, xp: Namespace, votes: Array) -> Array:
        return _below_mean(xp, votes, xp.sum(votes, axis=1, keepdims=True), self.n_classes)

    def criterion(self, name: str, max_depth: int) -> ClassCriterion:
        is_textbook = name == "auto" and self.n_classes == 2 and max_depth == 1
        return super().criterion("error" if is_textbook else name, max_depth)

    def perfect_weight(self, earlier_spread: float, outputs: np.ndarray) -> float:
        return earlier_spread + float(log_odds(np, _PERFECT_ERROR, max(self.n_classes - 1, 1)))


class RealRule(ClassRule):
    """A variant whose leaves carry real votes, so that a learner's weight is the learning rate."""

    def judge(self, xp: Namespace, mass: Array, outputs: Array) -> tuple[Array, Array, Array]:
        is_right = (
            xp.concat([outputs <= 0, outputs > 0], axis=1) if self.per_label else _top_class(xp, outputs) > 0
        )
        error, loss = xp.sum(xp.where(is_right, 0.0, mass)), xp.sum(mass * self.factors(xp, outputs))
        return error, xp.full((), self.learning_rate, dtype=xp.float64), loss >= 1 - TIE

    def exponents(self, xp: Namespace, votes: Array) -> Array:
        return xp.concat([votes, -votes], axis=1) if self.per_label else votes / (1 - self.n_classes)


class SammeR(RealRule):
    """SAMME.R (Zhu, Rosset, Zou and Hastie, 2006)."""

    name = "SAMME.R"
    smoothing = 1e-5  # more than MH needs: one absent class would otherwise drown out the rest

    def outputs(self, xp: Namespace, mass: Array) -> Array:
        logs = xp.log(mass + self.smoothing)
        return (self.n_classes - 1) * (logs - xp.sum(logs, axis=1, keepdims=True) / self.n_classes)


class RealMH(RealRule):
    """Real AdaBoost.MH (Schapire and Singer, 1999)."""

    name = "MH"
    per_label = True
    default_criterion = "normaliser"
    smoothing = 1e-8  # added to normalised weights, so that a pure leaf has a finite vote

    def outputs(self, xp: Namespace, mass: Array) -> Array:
        smoothed = mass + self.smoothing
        return 0.5 * xp.log(smoothed[:, self.n_classes :] / smoothed[:, : self.n_classes])


class Gentle(RealRule):
    """Gentle AdaBoost (Friedman, Hastie and Tibshirani, 2000); per label for more than two classes."""

    name = "GENTLE"
    default_criterion = "least_squares"

    @property
    def per_label(self) -> bool:  # type: ignore[override]
        return self.n_classes > 2

    def outputs(self, xp: Namespace, mass: Array) -> Array:
        if self.per_label:
            return _mean_vote(xp, mass[:, self.n_classes :], mass[:, : self.n_classes])
        return _mean_vote(xp, mass, xp.flip(mass, axis=1))


BUILT_IN: dict[str, type[ClassRule]] = {rule.name: rule for rule in (Samme, SammeR, RealMH, Gentle)}


def check_own(rule: ClassRule) -> None:
    """Refuse a user's rule whose attributes would be overwritten, or would hide a method."""
    if taken := sorted(
        name for name in vars(rule) if name in _FROM_ESTIMATOR or isfunction(getattr(ClassRule, name, 0))
    ):
        raise ValueError(f"{rule.name} sets {taken}, which gpuboost uses for something else; rename them.")
    if rule.default_criterion not in CLASS_SCORES:
        raise ValueError(f"{rule.name}.default_criterion must be one of {list(CLASS_SCORES)}.")


def rule_for(
    algorithm: str | ClassRule, n_classes: int, learning_rate: float = 1.0, weighting: Any = "exponential"
) -> ClassRule:
    """Return the rule that an estimator's parameters stand for."""
    rule = BUILT_IN[algorithm]() if isinstance(algorithm, str) else algorithm
    # With one class there is nothing to vote on, and only SAMME's formulas stay finite.
    return (rule if n_classes > 1 else Samme()).bound(
        name=rule.name, n_classes=n_classes, learning_rate=float(learning_rate), weighting=weighting
    )


@elementwise
def _mean_vote(xp: Namespace, yes: Array, no: Array) -> Array:
    return (yes - no) / (yes + no + TINY)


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


@elementwise
def _below_mean(xp: Namespace, values: Array, total: Array, count: int) -> Array:
    return total / count - values
