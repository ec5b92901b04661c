"""What all the variants for classes share, against the array API."""

from __future__ import annotations

import copy
import math
from abc import abstractmethod
from collections.abc import Callable
from functools import cache
from typing import Any, Self

import numpy as np

from gpuboost._arrays import Array, Namespace, elementwise, namespace_of, to_host
from gpuboost._boosting.criteria import CLASS_SCORES, TIE, ClassCriterion
from gpuboost._boosting.rule import LARGEST_EXPONENT, Leaves, Losses, Rule, Verdict, log_odds
from gpuboost._boosting.weighting import WEIGHTINGS, MarginWeights, Weighting, weights_at
from gpuboost._boosting.weights import ClassWeights, Weights, weigh
from gpuboost.backends.base import Rows


class ClassRule(Rule):
    """A variant that reweights a row by a factor that depends on its leaf and label alone.

    `mass` is (n_leaves, n_channels): the normalised weight in each leaf. The channels are the classes
    or, `per_label`, each class's other rows and then each class's own.
    """

    n_classes: int
    is_built_in: bool
    default_criterion = "gini"
    weighting: Any = "exponential"

    def __init_subclass__(cls) -> None:
        cls.name = vars(cls).get("name", cls.__name__)
        # Only the built-in rules are known to have exponents that are linear in the votes.
        cls.is_additive = cls.is_built_in = cls.__module__ == "gpuboost.rules"

    def __repr__(self) -> str:
        return (
            f"{type(self).__name__}({', '.join(f'{name}={value!r}' for name, value in vars(self).items())})"
        )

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
        vars(rule).update(copy.deepcopy(vars(self)), **settings)
        vars(rule).update(n_labels=rule.n_classes, n_outputs=rule.n_classes)
        return rule

    def on(self, xp: Namespace) -> Self:
        rule = copy.copy(self)
        for owner in (*reversed(type(self).__mro__), self) if xp is not np and not self.is_built_in else ():
            arrays = {
                name: getattr(self, name) for name, value in vars(owner).items() if type(value) is np.ndarray
            }
            vars(rule).update({name: xp.asarray(value) for name, value in arrays.items()})
        return rule

    @property
    def identity(self) -> dict[str, str]:
        return super().identity | {"weighting": name_of(self.weighting)}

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

    def row_state(self, targets: Callable[[], Array], weight: Array, exponents: Array) -> Array | None:
        if self._weight_function is None:
            return None
        xp = namespace_of(weight)
        margins = xp.zeros((len(self.channel_of), len(weight))) if exponents is None else -exponents
        return xp.concat([weight[None, :], margins])

    def start(self, xp: Namespace, rows: Rows) -> Weights:
        if self._weight_function is None:
            return ClassWeights(xp, rows, self.channel_of)
        return MarginWeights(xp, rows, self.channel_of, self._weight_function)

    def boost(self, weights: Any, leaves: Leaves) -> Verdict:
        xp, counts, outputs = weights.xp, leaves.counts, leaves.outputs
        mass = seen = weigh(xp, leaves.totals, weights.scale)
        if outputs is None:
            if not self.is_built_in:  # for a leaf without rows, a user's formula may be 0 / 0
                seen = xp.where(xp.any(counts > 0, axis=1, keepdims=True), mass, 1e-100)
            outputs = self._shaped(xp, "outputs", self.outputs(xp, seen), (mass.shape[0], self.n_classes))
        judged = self.judge(xp, mass, outputs)
        if not isinstance(judged, tuple) or len(judged) != 3:
            raise ValueError(f"{self.name}.judge must return (error, weight, failed); got {judged!r}.")
        error, weight, failed = (
            judged if self.is_built_in else (self._shaped(xp, "judge", part, ()) for part in judged)
        )
        if not self.is_built_in:
            weight = xp.where(error == 0, 1.0, weight)  # infinite in the textbook, and replaced later
        exponents = self._shaped(xp, "exponents", self.exponents(xp, outputs * weight), mass.shape)
        if self._weight_function is not None:
            return Verdict(outputs, error, weight, failed, *weights.shift_margins(exponents))
        if self.per_label:
            counts = xp.concat([xp.sum(counts, axis=1, keepdims=True) - counts, counts], axis=1)
        factors = _capped_exp(xp, exponents)
        return Verdict(outputs, error, weight, failed, *weights.multiply(leaves.totals, counts, factors))

    def check(self, verdict: Verdict) -> None:
        outputs, error, weight, failed, normaliser, _ = verdict
        if not self.is_built_in:
            if not np.isfinite(outputs).all():
                raise ValueError(
                    f"{self.name}.outputs returned NaN or infinity; a pure leaf may need smoothing."
                )
            if self.one_class_per_leaf and not (
                (outputs.sum(axis=1) == 1).all() and (outputs == (outputs > 0)).all()
            ):
                raise ValueError(
                    f"{self.name}.outputs must give each leaf one 1 and otherwise 0, as Samme's does. "
                    "For other votes, subclass RealRule."
                )
            if not (0 <= error < math.inf and (failed or error == 0 or 0 < weight < math.inf)):
                raise ValueError(
                    f"{self.name}.judge returned the error {error} and the weight {weight}. Both must be "
                    "finite, and a learner that has not failed needs a weight above 0."
                )
        if math.isnan(normaliser) and not failed:
            others = (
                "" if self._weight_function is None else ", or weighting NaN, infinity or a negative weight"
            )
            raise ValueError(f"{self.name}.exponents returned NaN{others}.")

    def leads(self, outputs: np.ndarray) -> np.ndarray:
        return np.ptp(outputs, axis=1)

    def perfect_weight(self, earlier_spread: float, outputs: np.ndarray) -> float:
        least_lead = np.diff(np.sort(outputs, axis=1)[:, -2:], axis=1).min()
        return max(self.learning_rate, earlier_spread * (1 + 1e-6) / max(least_lead, TIE))

    def gains(self, rounds: dict[str, np.ndarray], prior: np.ndarray | None) -> np.ndarray:
        """The first rounds also learn the prior, which takes no feature: each a learning rate's share."""
        gains, rates = rounds["progress"].copy(), rounds["weight"]
        if self.one_class_per_leaf:
            rates = rates / np.maximum(log_odds(np, rounds["error"], max(self.n_classes - 1, 1)), TIE)
        left = 0.0 if prior is None else self._gain_of(prior[prior > 0])
        for index, share in enumerate(1 - np.minimum(np.abs(1 - rates), 1)):  # a long step overshoots
            learned = min(max(gains[index], 0.0), left * share)
            gains[index], left = gains[index] - learned, left - learned
        return gains

    def factors(self, xp: Namespace, votes: Array) -> Array:
        """Return the exponentials of `exponents`, kept finite."""
        shape = votes.shape[0], self.n_classes * (1 + self.per_label)
        return _capped_exp(xp, self._shaped(xp, "exponents", self.exponents(xp, votes), shape))

    def decision(self, xp: Namespace, votes: Array, total_weight: float) -> Array:
        """Rescale votes as scikit-learn's `decision_function` does."""
        if not self.one_class_per_leaf:
            return votes / total_weight
        share = votes / xp.sum(votes, axis=1, keepdims=True)
        return share - (1 - share) / (self.n_classes - 1)

    def losses(self, xp: Namespace, target: np.ndarray, weight: Array) -> Losses:
        labels, own_exponents = xp.asarray(target.astype(np.int64)), self._own_exponents(xp, target)

        def losses_of(stages: Array) -> tuple[np.ndarray, np.ndarray]:
            votes = xp.reshape(stages, (self.n_classes, -1)).T
            is_wrong = xp.reshape(top_class(votes), stages.shape[1:]) != labels
            exponents = own_exponents(votes)
            if (function := self._weight_function) is None:
                weighted = _weighted_exp(xp, exponents, weight)
            else:
                margins = -xp.reshape(exponents, (exponents.shape[0], -1))
                weighted = xp.reshape(weights_at(xp, function, margins), exponents.shape) * weight
            losses = xp.sum(weighted, axis=(0, 2))
            return to_host(xp.sum(weigh(xp, is_wrong, weight), axis=1)), to_host(losses)

        return losses_of

    def row_exponents(
        self, predictions: np.ndarray, target: np.ndarray, weight: float, worst: float
    ) -> np.ndarray:
        return self._own_exponents(np, target)(predictions)[:, 0, :]

    def log_weights(self, exponents: np.ndarray) -> np.ndarray:
        function = self._weight_function
        return exponents if function is None else np.log(weights_at(np, function, -exponents) + 1e-300)

    def is_final(self, error: float, own_losses: Callable[[], np.ndarray]) -> bool:
        return error == 0 and own_losses()[0] == 0

    def diverged_loss(self, first_losses: Callable[[], np.ndarray]) -> float:
        return 100.0 * len(self.channel_of)  # every lane starts with a loss of 1

    @property
    def _weight_function(self) -> Weighting | None:
        return WEIGHTINGS[self.weighting] if isinstance(self.weighting, str) else self.weighting

    def _gain_of(self, prior: np.ndarray) -> float:
        """Return the fall in the logarithm of the exponential loss that the best constant gives."""
        if (n_classes := len(prior)) < 2:
            return 0.0
        if self.per_label:
            return -np.log(2 * np.sqrt(prior * (1 - prior)).mean())
        if self.one_class_per_leaf:  # it can tell only the commonest class from the others
            *others, commonest = np.sort(prior)
            prior = np.append(np.full(n_classes - 1, np.mean(others)), commonest)
        return -np.log(n_classes) - np.log(prior).mean()

    def _shaped(self, xp: Namespace, method: str, result: Any, shape: tuple[int, ...]) -> Array:
        if self.is_built_in:
            return result
        result = xp.asarray(result)
        if result.shape != shape:
            raise ValueError(
                f"{self.name}.{method} returned the shape {result.shape} where {shape} is needed."
            )
        return xp.astype(result, xp.float64, copy=False)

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


def name_of(code: Any) -> str:
    return code if isinstance(code, str) else getattr(code, "__name__", type(code).__name__)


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
