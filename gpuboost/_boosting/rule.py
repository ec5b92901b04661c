"""What a fit and a model need from an AdaBoost variant."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import numpy as np

from gpuboost._arrays import Array, Namespace, elementwise
from gpuboost._boosting.criteria import TIE, TINY, Criterion
from gpuboost._boosting.weights import Weights
from gpuboost.backends.base import Rows

LARGEST_EXPONENT = 150.0  # keeps weights finite under any learning rate

# From predictions, (n_outputs, n_stages, n_rows), to each stage's sums of errors and of boosting losses.
Losses = Callable[[Array], tuple[np.ndarray, np.ndarray]]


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


class Rule(ABC):
    """An AdaBoost variant. It reads no value back from a device, so that a GPU can replay its rounds."""

    name: str
    learning_rate = 1.0
    n_labels = n_outputs = 1
    one_class_per_leaf = False  # whether a leaf is stored as the class that it votes for
    per_label = False  # whether each class is a yes-or-no problem of its own
    takes_median = False  # of the learners' predictions, in place of their sum
    is_additive = False  # whether the rows' weights are known to follow from the summed votes alone
    is_discrete = False  # whether this is Freund and Schapire's algorithm
    leaves_per_row = 8.0  # with room for this many, a tree is taken to fit every row; see `_training.drawing`

    @property
    def identity(self) -> dict[str, str]:
        """The estimator's parameters that a warm start cannot change."""
        return {"algorithm": self.name}

    # Storing the rows

    @property
    @abstractmethod
    def channel_of(self) -> np.ndarray:
        """(n_lanes, n_labels): the channel in which each weight of a row counts."""

    def for_targets(self, each_part: Callable[..., list]) -> Self:
        """Return the rule for some rows; `each_part(f, *arguments)` lists `f(target, weight, *arguments)`."""
        return self

    def labels_and_emphasis(self, target: np.ndarray, kept: np.ndarray | None) -> tuple[np.ndarray, Any]:
        """Return the rows' labels, and what each counts for in placing the bins, if not 1."""
        return target, None

    def row_state(self, targets: Callable[[], Array], weight: Array, exponents: Array) -> Array | None:
        """Return the `Block.state` of rows with a starting `weight`, and `exponents` from earlier rounds."""
        return None

    def on(self, xp: Namespace) -> Self:
        """Return the rule with its own arrays on a device."""
        return self

    # A round

    @abstractmethod
    def criterion(self, name: str, max_depth: int) -> Criterion: ...

    @abstractmethod
    def start(self, xp: Namespace, rows: Rows) -> Weights: ...

    @abstractmethod
    def boost(self, weights: Any, leaves: Leaves) -> Verdict:
        """Judge a learner and update the weights."""

    def check(self, verdict: Verdict) -> None:
        """Raise an error that names the method at fault, if a round's results are unusable."""
        return

    def leads(self, outputs: np.ndarray) -> np.ndarray:
        """Return the largest lead that each leaf gives one class over another."""
        return np.ones(len(outputs))

    @abstractmethod
    def perfect_weight(self, earlier_spread: float, outputs: np.ndarray) -> float:
        """Return a finite weight with which a perfect learner outvotes a lead of `earlier_spread`."""

    @abstractmethod
    def gains(self, rounds: dict[str, np.ndarray], prior: np.ndarray | None) -> np.ndarray:
        """Return the fall in the logarithm of the training loss that each round owes to its splits."""

    # A fitted model, on labelled rows

    @abstractmethod
    def losses(self, xp: Namespace, target: np.ndarray, weight: Array) -> Losses: ...

    @abstractmethod
    def row_exponents(
        self, predictions: np.ndarray, target: np.ndarray, weight: float, worst: float
    ) -> np.ndarray:
        """Return (n_lanes, n_rows): the log of the factors that a learner puts on the weights."""

    def log_weights(self, exponents: np.ndarray) -> np.ndarray:
        """Return the log of the factors on the starting weights, given the sum of `row_exponents`."""
        return exponents

    @abstractmethod
    def is_final(self, error: float, own_losses: Callable[[], np.ndarray]) -> bool:
        """Return whether no round can follow a learner, given its error and its `losses` on today's rows."""

    @abstractmethod
    def diverged_loss(self, first_losses: Callable[[], np.ndarray]) -> float:
        """Return the training loss above which a fit has diverged."""


def log_odds(xp: Namespace, error: Array, n_others: int = 1) -> Array:
    return xp.log((xp.abs(1.0 - error) + TINY) / (error + TINY) * n_others)


@elementwise
def against_chance(xp: Namespace, error: Array, learning_rate: float, n_others: int) -> tuple[Array, Array]:
    return learning_rate * log_odds(xp, error, n_others), error >= 1 - 1 / (n_others + 1) - TIE
