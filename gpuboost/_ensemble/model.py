"""Everything that a fit learns, and the scores that follow from it."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, fields, replace
from enum import StrEnum
from functools import cached_property
from itertools import islice
from typing import Any

import numpy as np

from gpuboost._arrays import Array, Namespace, namespace_of, on_device_of
from gpuboost._ensemble.foreign import Estimators, ForeignScorer
from gpuboost._ensemble.forest import Forest
from gpuboost._ensemble.scoring import ForestScorer, OnStages
from gpuboost._inputs.read import Reader
from gpuboost._inputs.schema import Schema
from gpuboost.backends import cpu_backend, cuda_backend
from gpuboost.backends.portable import Backend

_STAGED_MEDIANS = 1 << 25  # how many are computed ahead of a staged iterator


class StopReason(StrEnum):
    """Why a fit ended."""

    N_ESTIMATORS = "n_estimators"  # every round that was asked for was fitted
    PERFECT_FIT = "perfect_fit"  # a learner got every training row right
    NO_BETTER_THAN_CHANCE = "no_better_than_chance"  # the next learner would not have helped
    EARLY_STOPPING = "early_stopping"  # the validation rows stopped improving
    CALLBACK = "callback"  # a callback asked to stop
    INTERRUPTED = "interrupted"  # Ctrl-C


@dataclass(frozen=True, eq=False)
class Model:
    """A fitted ensemble. `rounds` has an array per name, with an entry for each learner:

    - weight, error, effective_samples and, after a fit with validation rows, validation_error
    - spread: the largest lead that the unweighted learner gives one class over another
    - progress: the fall in the logarithm of the training loss, which sets the temperature
    """

    rule: Any  # a Rule; its learning rate is already in the weights
    reader: Reader
    classes: Any  # an array; None for R2
    learners: Forest | Estimators = field(default_factory=Estimators)
    rounds: dict[str, np.ndarray] = field(default_factory=dict)
    calibration: float = 1.0  # the factor on the temperature that validation rows chose
    stop_reason: StopReason = StopReason.N_ESTIMATORS
    device: str = "cpu"  # where it was fitted
    seed: int | None = None  # of the fit's random draws, if it made any
    resamples: bool = False  # whether its trees proved deep enough to need drawn rows
    n_jobs: int | None = None  # for prediction; not saved
    scores_on: str = "cpu"  # where rows from the host are scored: during a fit, on its device

    def __len__(self) -> int:
        return len(self.learners)

    @property
    def schema(self) -> Schema:
        return self.reader.schema

    @property
    def weights(self) -> np.ndarray:
        return self.rounds["weight"]

    def __getstate__(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def slice(self, first: int, last: int) -> Model:
        rounds = {name: values[first:last] for name, values in self.rounds.items()}
        return replace(self, learners=self.learners.slice(first, last), rounds=rounds)

    def extended(self, pieces: Sequence[tuple[Any, dict[str, np.ndarray]]]) -> Model:
        """Return this model followed by (learners, rounds) pieces."""
        if not pieces:
            return self
        learners, rounds = zip(*([(self.learners, self.rounds)] if len(self) else []), *pieces, strict=True)
        if len(learners) == 1:
            return replace(self, learners=learners[0], rounds=rounds[0])
        joined = {
            name: np.concatenate([part[name] for part in rounds]) for name in rounds[-1] if name in rounds[0]
        }
        return replace(self, learners=type(learners[0]).concatenate(learners), rounds=joined)

    def forest(self, purpose: str, remedy: str = "Fit it with estimator=None.") -> Forest:
        if not isinstance(self.learners, Forest):
            boosted = type(self.learners[0]).__name__
            raise ValueError(f"{purpose} needs the built-in trees, but this model boosts {boosted}. {remedy}")
        return self.learners

    def importances(self) -> np.ndarray:
        return self.learners.importances(self.weights, self.schema.n_features)

    def backend(self, table: Any) -> Backend:
        """Rows are scored where they live."""
        if (device := self.scores_on if table.device == "cpu" else table.device) != "cpu":
            return cuda_backend(device)
        return cpu_backend(1e5 + table.shape[0] * self._work_per_row, self.n_jobs)

    def scorer(self, table: Any) -> Any:
        if not isinstance(self.learners, Forest):
            return ForeignScorer(self.learners, self.weights, self.rule, self.classes)
        backend = self.backend(table)
        if backend not in self._scorers:
            self._scorers[backend] = ForestScorer(self.learners, self.weights, self.rule.n_outputs, backend)
        return self._scorers[backend]

    # Classification. Votes are (n_rows, n_classes).

    def votes(self, table: Any, finish: Callable[[Array], Array] = lambda votes: votes) -> Array:
        """Return the votes, or what `finish` makes of each row's while they are in the cache."""
        return self.scorer(table).sums(table, finish)

    def staged_votes(self, table: Any, first: int = 0) -> Iterator[Array]:
        """Yield the votes after each round from `first` on; a later step may overwrite them."""
        return (sums.T for sums in self.scorer(table).staged_sums(table, first))

    def map_stages(self, table: Any, first: int, function: OnStages) -> list[Any]:
        """Return `function` of each block of rows and its predictions after each round from `first` on."""

        def of_means(xp: Namespace, rows: slice, runs: Iterator[Array]) -> Any:
            totals = iter(self.total_weights[first:, None])
            return function(
                xp, rows, (sums / xp.asarray(np.array([*islice(totals, sums.shape[1])])) for sums in runs)
            )

        is_mean = self.classes is None and not self.rule.takes_median
        return self.scorer(table).map_stages(
            table, first, self.rule.takes_median, of_means if is_mean else function
        )

    def decision(self, votes: Array, n_rounds: int) -> Array:
        """Rescale votes as scikit-learn's `decision_function` does."""
        xp, n_classes = namespace_of(votes), len(self.classes)
        if n_classes == 1:
            return xp.zeros_like(votes)
        scores = self.rule.decision(xp, votes, float(self.total_weights[n_rounds - 1]))
        return scores[:, 1] - scores[:, 0] if n_classes == 2 else scores

    def logits(self, votes: Array, n_rounds: int) -> Array:
        """Return the votes at the model's temperature, less each row's largest."""
        logits = votes - namespace_of(votes).max(votes, axis=1, keepdims=True)
        logits *= 1 / float(self._temperatures[n_rounds - 1])
        return logits

    # Regression

    def values(self, table: Any) -> Array:
        if not self.rule.takes_median:
            return self.votes(table, lambda sums: sums[:, 0] / float(self.total_weights[-1]))
        return self.scorer(table).medians(table, len(self) - 1, len(self))[0, :]

    def staged_values(self, table: Any, first: int = 0) -> Iterator[Array]:
        scorer = self.scorer(table)
        if not self.rule.takes_median:
            for sums, total in zip(scorer.staged_sums(table, first), self.total_weights[first:], strict=True):
                with on_device_of(table):
                    means = sums[0, :] / float(total)
                yield means
            return
        step = max(16, _STAGED_MEDIANS // table.shape[0])
        for start in range(first, len(self), step):
            medians = scorer.medians(table, start, min(start + step, len(self)))
            yield from (medians[stage, :] for stage in range(medians.shape[0]))

    @cached_property
    def total_weights(self) -> np.ndarray:
        return np.cumsum(self.weights)

    @cached_property
    def _temperatures(self) -> np.ndarray:
        return self.calibration * self.rule.temperatures(self.rounds["progress"])

    @cached_property
    def _work_per_row(self) -> float:
        if not isinstance(self.learners, Forest):
            return 0.0
        return 4.0 * (self.learners.depth.sum() + len(self) * self.learners.value.shape[1])

    @cached_property
    def _scorers(self) -> dict[Backend, ForestScorer]:
        return {}
