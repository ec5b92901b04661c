"""What all the variants for classes share, against the array API."""

from __future__ import annotations

import copy
from abc import abstractmethod
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from gpuboost._arrays import Array, Namespace, elementwise, namespace_of, to_host
from gpuboost._boosting.criteria import CLASS_SCORES, ClassCriterion
from gpuboost._boosting.rule import LARGEST_EXPONENT, Leaves, Losses, Rule, Verdict
from gpuboost._boosting.weights import ClassWeights, weigh
from gpuboost.backends.base import Rows


class ClassRule(Rule):
    """A variant that reweights a row by a factor that depends on its leaf and label alone.

    `mass` is (n_leaves, n_channels): the normalised weight in each leaf. The channels are the classes
    or, `per_label`, each class's other rows and then each class's own.
    """

    n_classes: int
    default_criterion = "gini"
    is_additive = True
    votes_per_log_odds = 1.0  # the lead in votes that stands for a log-odds of 1
    overconfidence = 1.0  # see `temperatures`

    @abstractmethod
    def outputs(self, xp: Namespace, mass: Array) -> Array:
        """Return the (n_leaves, n_classes) votes of a learner of weight 1."""

    @abstractmethod
    def judge(self, xp: Namespace, mass: Array, outputs: Array) -> tuple[Array, Array, Array]:
        """Return the learner's error, its weight, and whether it is no better than chance."""

    @abstractmethod
    def exponents(self, xp: Namespace, votes: Array) -> Array:
        """Return (n, n_channels): the log of the factor that (n, n_classes) votes put on each channel."""

    def bound(self, **settings: Any) -> ClassRule:
        """Return a copy that has `n_classes` and other settings of the estimator."""
        rule = copy.copy(self)
        vars(rule).update(settings)
        vars(rule).update(n_labels=rule.n_classes, n_outputs=rule.n_classes)
        return rule

    @property
    def channel_of(self) -> np.ndarray:
        classes = np.arange(self.n_classes)
        return (
            classes[:, None] + self.n_classes * (classes[:, None] == classes)
            if self.per_label
            else classes[None, :]
        )

    def criterion(self, name: str, max_depth: int) -> ClassCriterion:
        score = CLASS_SCORES[self.default_criterion if name == "auto" else name]
        return ClassCriterion(score, self.n_classes * self.per_label)

    def start(self, xp: Namespace, rows: Rows) -> ClassWeights:
        return ClassWeights(xp, rows, self.channel_of)

    def boost(self, weights: ClassWeights, leaves: Leaves) -> Verdict:
        xp, counts = weights.xp, leaves.counts
        mass = weigh(xp, leaves.totals, weights.scale)
        outputs = self.outputs(xp, mass) if leaves.outputs is None else leaves.outputs
        error, weight, failed = self.judge(xp, mass, outputs)
        if self.per_label:
            counts = xp.concat([xp.sum(counts, axis=1, keepdims=True) - counts, counts], axis=1)
        normaliser, squares = weights.multiply(leaves.totals, counts, self.factors(xp, outputs * weight))
        return Verdict(outputs, error, weight, failed, normaliser, squares)

    def factors(self, xp: Namespace, votes: Array) -> Array:
        return _capped_exp(xp, self.exponents(xp, votes))

    def decision(self, xp: Namespace, votes: Array, total_weight: float) -> Array:
        """Rescale votes as scikit-learn's `decision_function` does."""
        return votes / total_weight

    def temperatures(self, progress: np.ndarray) -> np.ndarray:
        """Return what to divide the votes by after each round, given each one's fall in the log of the loss.

        Weak votes estimate log-odds as they are, but strong ones pile up far beyond that. The form
        and the constants are fitted to test log-loss; see docs/algorithms.md.
        """
        excess = self.overconfidence * np.cumsum(progress) / np.log(max(self.n_classes, 2))
        return self.votes_per_log_odds * np.maximum(excess, 1) ** 0.8

    def losses(self, xp: Namespace, target: np.ndarray, weight: Array) -> Losses:
        labels, own_exponents = xp.asarray(target.astype(np.int64)), self._own_exponents(xp, target)

        def losses_of(stages: Array) -> tuple[np.ndarray, np.ndarray]:
            votes = xp.reshape(stages, (self.n_classes, -1)).T
            is_wrong = xp.reshape(top_class(votes), stages.shape[1:]) != labels
            losses = xp.sum(_weighted_exp(xp, own_exponents(votes), weight), axis=(0, 2))
            return to_host(xp.sum(weigh(xp, is_wrong, weight), axis=1)), to_host(losses)

        return losses_of

    def row_exponents(
        self, predictions: np.ndarray, target: np.ndarray, weight: float, worst: float
    ) -> np.ndarray:
        return self._own_exponents(np, target)(predictions)[:, 0, :]

    def is_final(self, error: float, own_losses: Callable[[], np.ndarray]) -> bool:
        return error == 0 and own_losses()[0] == 0

    def diverged_loss(self, first_losses: Callable[[], np.ndarray]) -> float:
        return 100.0 * len(self.channel_of)  # every lane starts with a loss of 1

    def _own_exponents(self, xp: Namespace, target: np.ndarray) -> Callable[[Array], Array]:
        """Return a function from the votes of whole stages to their (n_lanes, n_stages, n_rows) exponents."""
        channels, n_rows = xp.asarray(self.channel_of[:, None, target]), len(target)

        @cache
        def places(size: int) -> Array:
            return xp.reshape(channels * size + xp.reshape(xp.arange(size), (-1, n_rows)), (-1,))

        def own(votes: Array) -> Array:
            flat = xp.take(xp.reshape(self.exponents(xp, votes).T, (-1,)), places(votes.shape[0]))
            return xp.reshape(flat, (channels.shape[0], -1, n_rows))

        return own


def top_class(votes: Array) -> Array:
    """Return the first class with the most votes in each row."""
    xp = namespace_of(votes)
    if xp is np and votes.shape[0] < 256:
        return votes.argmax(1)
    # For many rows of two classes, a comparison is several times faster than argmax.
    return xp.astype(votes[:, 1] > votes[:, 0], xp.int64) if votes.shape[1] == 2 else xp.argmax(votes, axis=1)


@elementwise
def _capped_exp(xp: Namespace, exponents: Array) -> Array:
    return xp.exp(xp.maximum(xp.minimum(exponents, LARGEST_EXPONENT), -LARGEST_EXPONENT))


@elementwise
def _weighted_exp(xp: Namespace, exponents: Array, weight: Array) -> Array:
    losses = xp.exp(xp.minimum(exponents, LARGEST_EXPONENT))
    losses *= weight
    return losses
