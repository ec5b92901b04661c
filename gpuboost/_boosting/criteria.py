"""Split criteria, against the array API: the score of every candidate at once, higher is better.

`left` is (n_nodes, n_channels, n_candidates): the weight that each candidate sends left.
`total` is (n_nodes, n_channels, 1). Scores are (n_nodes, n_candidates), up to a constant per node.
`left_weight` is the criterion's `weight` of `left`, if the caller has it already.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from gpuboost._arrays import Array, Namespace, elementwise
from gpuboost._layout.terms import Terms

TIE = 1e-12  # scores this close, as a share of the total weight, are equal
TINY = 1e-300
_LIGHTEST_CLASSES, _LIGHTEST_VALUES = 1e-15, 1e-9  # see `_fall_in_variance`


def _error(xp: Namespace, left: Array, total: Array, left_weight: Array | None) -> Array:
    """The weight that is classified rightly when each side votes for its heaviest class."""
    if left.shape[1] == 2:  # the same, less half the total, from the lead of one class over the other
        return _lead(xp, *_yes_and_no(left, total))
    score = xp.max(left, axis=1)
    score += xp.max(total - left, axis=1)
    return score


def _yes_and_no(left: Array, total: Array) -> tuple[Array, ...]:
    return left[:, 1, ...], left[:, 0, ...], total[:, 1, ...], total[:, 0, ...]


@elementwise
def _lead(xp: Namespace, yes: Array, no: Array, all_yes: Array, all_no: Array) -> Array:
    half_lead = (all_yes - all_no) * 0.5
    lead = yes - no
    lead -= half_lead
    return xp.maximum(xp.abs(lead), xp.abs(half_lead))


def _gini(xp: Namespace, left: Array, total: Array, left_weight: Array | None) -> Array:
    """The fall in Gini impurity, which is the variance of the class indicators."""
    left_weight = xp.sum(left, axis=1) if left_weight is None else left_weight
    return _fall_in_variance(xp, left, total, left_weight, xp.sum(total, axis=1), _LIGHTEST_CLASSES)


def _entropy(xp: Namespace, left: Array, total: Array, left_weight: Array | None) -> Array:
    def log_likelihood(side: Array) -> Array:
        weight = xp.sum(side, axis=1)
        return xp.sum(side * xp.log(side + TINY), axis=1) - weight * xp.log(weight + TINY)

    return log_likelihood(left) + log_likelihood(total - left)


def _normaliser(xp: Namespace, left: Array, total: Array, left_weight: Array | None) -> Array:
    """Minus Schapire and Singer's Z, for two classes."""
    return _minus_z(xp, *_yes_and_no(left, total))


@elementwise
def _minus_z(xp: Namespace, yes: Array, no: Array, all_yes: Array, all_no: Array) -> Array:
    score = xp.sqrt(no * yes)
    score += xp.sqrt((all_no - no) * (all_yes - yes))
    score *= -2.0
    return score


def _least_squares(xp: Namespace, left: Array, total: Array, left_weight: Array | None) -> Array:
    """`_gini` for two classes, where it is the fall in the squared error of a vote of -1 or 1."""
    return _two_class_gini(xp, *_yes_and_no(left, total))


@elementwise
def _two_class_gini(xp: Namespace, yes: Array, no: Array, all_yes: Array, all_no: Array) -> Array:
    weight, left_weight = all_yes + all_no + TINY, yes + no
    excess = left_weight * (all_yes / weight)
    excess -= yes
    excess *= excess
    left_weight *= 0.5 - left_weight * (0.5 / weight)
    excess /= xp.maximum(left_weight, _LIGHTEST_CLASSES)
    return excess


def _fall_in_variance(
    xp: Namespace, left: Array, total: Array, left_weight: Array, weight: Array, lightest: float
) -> Array:
    """A side counts as weighing at least `lightest`, which keeps rounding from being divided by nothing."""
    squares = xp.sum(
        _squared_excess(xp, left, left_weight[:, None, ...], total, weight[:, None, ...]), axis=1
    )
    return _per_balance(xp, squares, left_weight, weight, lightest)


@elementwise
def _squared_excess(xp: Namespace, left: Array, left_weight: Array, total: Array, weight: Array) -> Array:
    # Centred on the node's mean, so that no large terms cancel.
    excess = left_weight * (total / (weight + TINY))
    excess -= left
    excess *= excess
    return excess


@elementwise
def _per_balance(xp: Namespace, squares: Array, left_weight: Array, weight: Array, lightest: float) -> Array:
    balance = xp.maximum(weight - left_weight, lightest)
    balance *= xp.maximum(left_weight, lightest)
    squares /= balance
    squares *= weight
    return squares


def _as_it_is(xp: Namespace, score: Array, left_weight: Array, weight: Array, lightest: float) -> Array:
    return score


_TWO_CLASS_TERMS = {_error: _lead, _normaliser: _minus_z, _least_squares: _two_class_gini}
CLASS_SCORES = {
    "error": _error,
    "gini": _gini,
    "entropy": _entropy,
    "normaliser": _normaliser,
    "least_squares": _least_squares,
}


@dataclass(frozen=True)
class ClassCriterion:
    """Channels are classes, or with `n_labels` (no, yes) for each of several labels."""

    class_score: Callable[[Namespace, Array, Array, Array | None], Array]
    n_labels: int = 0

    @property
    def ignores_absent_channels(self) -> bool:
        return not self.n_labels

    least_gain = None  # an impure node is split even for no gain, as XOR needs

    def score(self, xp: Namespace, left: Array, total: Array, left_weight: Array | None = None) -> Array:
        if not self.n_labels:
            return self.class_score(xp, left, total, left_weight)
        return xp.sum(self.class_score(xp, self._by_label(xp, left), self._by_label(xp, total), None), axis=1)

    def terms(self, n_channels: int) -> Terms | None:
        """Return `score` as a sum of terms, if it is one."""
        if self.class_score in _TWO_CLASS_TERMS and (self.n_labels or n_channels == 2):
            yes_and_no = np.arange(n_channels // 2)[:, None] + [n_channels // 2, 0]
            return Terms(_TWO_CLASS_TERMS[self.class_score], _as_it_is, yes_and_no, n_channels)
        if self.class_score is _gini and not self.n_labels:
            pairs = np.column_stack([np.arange(n_channels), np.full(n_channels, -1)])
            return Terms(_squared_excess, _per_balance, pairs, n_channels, _LIGHTEST_CLASSES)
        return None

    def weight(self, xp: Namespace, sums: Array) -> Array:
        return xp.sum(sums, axis=1)

    def is_mixed(self, xp: Namespace, total: Array) -> Array:
        """Return which nodes of `total` (n_nodes, n_channels) a split could improve."""
        by_label = xp.reshape(total, (total.shape[0], -1, self.n_labels or 1))
        return xp.sum(xp.sum(by_label, axis=1) - xp.max(by_label, axis=1), axis=1) > TIE

    def lowest_tied(self, best: Array) -> Array:
        return best - TIE

    def outcomes(self, xp: Namespace, sums: Array) -> tuple[Array, Array]:
        """Return (n_nodes, n_outcomes, ...): the weighted sums of what is predicted, and their weights."""
        if self.n_labels or sums.shape[1] == 2:
            no, yes = sums[:, : sums.shape[1] // 2, ...], sums[:, sums.shape[1] // 2 :, ...]
            return no, no + yes
        return sums, xp.sum(sums, axis=1, keepdims=True)

    def variance(self, xp: Namespace, means: Array) -> Array:
        """Return the variances of `outcomes` that have these means, up to a constant factor."""
        return means * (1 - means) + TIE

    def _by_label(self, xp: Namespace, sums: Array) -> Array:
        return xp.reshape(sums, (sums.shape[0], 2, self.n_labels, sums.shape[2]))


@dataclass(frozen=True)
class SquaredError:
    """Two channels: weight, and weight times a target in [-1, 1]."""

    ignores_absent_channels = False
    least_gain: float  # what rounding can make of nothing

    def score(self, xp: Namespace, left: Array, total: Array, left_weight: Array | None = None) -> Array:
        return _fall_in_variance(
            xp, left[:, 1:, :], total[:, 1:, :], left[:, 0, :], total[:, 0, :], _LIGHTEST_VALUES
        )

    def terms(self, n_channels: int) -> Terms:
        return Terms(_squared_excess, _per_balance, np.array([[1, -1]]), 1, _LIGHTEST_VALUES)

    def weight(self, xp: Namespace, sums: Array) -> Array:
        return sums[:, 0, :]

    def is_mixed(self, xp: Namespace, total: Array) -> Array:
        return total[:, 0] > 0

    def lowest_tied(self, best: Array) -> Array:
        # Relative, since one outlier in the target makes every other gain tiny.
        return best * (1 - 1e-10) - self.least_gain / 2

    def outcomes(self, xp: Namespace, sums: Array) -> tuple[Array, Array]:
        return sums[:, 1:, ...], sums[:, :1, ...]

    def variance(self, xp: Namespace, means: Array) -> Array:
        return xp.ones_like(means)  # a histogram does not tell, so the root's stands in


Criterion = ClassCriterion | SquaredError


def gains(criterion: Criterion, left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Return the fall in the criterion at splits whose sides have these (n, n_channels) weights."""
    split_and_whole = criterion.score(np, np.stack([left, 0 * left], axis=2), (left + right)[:, :, None])
    return np.maximum(split_and_whole[:, 0] - split_and_whole[:, 1], 0)
