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
from gpuboost._boosting.classification import top_class
from gpuboost._ensemble.foreign import Estimators, ForeignScorer
from gpuboost._ensemble.forest import Forest
from gpuboost._ensemble.scoring import ForestScorer, OnStages
from gpuboost._inputs.read import Reader
from gpuboost._inputs.schema import Schema
from gpuboost.backends import cpu_backend, cuda_backend, side_backend
from gpuboost.backends.portable import Backend

_STAGED_VALUES = 1 << 25  # how many a staged iterator holds
LEAST_LEAD = 0.05  # the share of the winner's lead that the prior cannot take away


def leaning(xp: Namespace, logits: Array, offsets: Array) -> Array:
    """Return `logits + offsets`, which are both 0 for the winner, with the winner still ahead."""
    return xp.minimum(logits + offsets, logits * LEAST_LEAD)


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

    - weight, error, effective_samples and, after a fit with validation rows, validation_error and _score
    - spread: the largest lead that the unweighted learner gives one class over another
    - swing: how far it moves a row's votes from the mean row's, as a root mean square by weight
    - progress: the fall in the logarithm of the training loss
    - temperature, prior_weight: what turns the votes of the rounds so far into probabilities; see `logits`
    """

    rule: Any  # a Rule; its learning rate is already in the weights
    reader: Reader
    classes: Any  # those that are voted on, in an array; None for R2
    learners: Forest | Estimators = field(default_factory=Estimators)
    rounds: dict[str, np.ndarray] = field(default_factory=dict)
    all_classes: Any = None  # with those that had no weight, if there were any
    prior: Any = None  # each class's share of the training weight, if known
    stop_reason: StopReason = StopReason.N_ESTIMATORS
    device: str = "cpu"  # where it was fitted
    seed: int | None = None  # of the fit's random draws, if it made any
    resamples: bool = False  # whether its trees proved deep enough to need drawn rows
    held_out: tuple[float, int] | None = None  # the share that the fit split off, and its targets' checksum
    n_jobs: int | None = None  # for prediction; not saved
    pilot: Any = None  # the pilot fit, for a warm start to go on with; not saved
    scores_on: str = "cpu"  # where rows from the host are scored: during a fit, on its device
    scores_few_rows: bool = False  # during a fit, to set the probabilities

    def __len__(self) -> int:
        return len(self.learners)

    @property
    def schema(self) -> Schema:
        return self.reader.schema

    @property
    def listed_classes(self) -> Any:
        """The classes that scores have a column for."""
        return self.classes if self.all_classes is None else self.all_classes

    @property
    def weights(self) -> np.ndarray:
        return self.rounds["weight"]

    def __getstate__(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self) if field.name != "pilot"}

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
        """Return the features' shares of each round, weighed by the training loss that it took away."""
        gains = np.maximum(self.rule.gains(self.rounds, self.prior), 0.0)
        falls = np.exp(gains - np.cumsum(gains)) * -np.expm1(-gains)
        # A feature that is used has some importance, even if its rounds gained nothing.
        falls += 1e-15 * self.weights / self.total_weights[-1]
        return self.learners.importances(falls, self.schema.n_features)

    def gpu_for(self, table: Any) -> Backend | None:
        """Rows are scored where they live."""
        device = self.scores_on if table.device == "cpu" else table.device
        return None if device == "cpu" else cuda_backend(device)

    def backend(self, table: Any) -> Backend:
        return self.gpu_for(table) or (side_backend if self.scores_few_rows else cpu_backend)(
            1e5 + table.shape[0] * self._work_per_row, self.n_jobs
        )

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
        return (sums.T for sums in self.scorer(table).staged_sums(table, range(first, len(self))))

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
        xp, total_weight = namespace_of(votes), float(self.total_weights[n_rounds - 1])
        is_alone = len(self.classes) == 1
        scores = self.listed(
            xp.zeros_like(votes) if is_alone else self.rule.decision(xp, votes, total_weight)
        )
        return scores[:, 1] - scores[:, 0] if scores.shape[1] == 2 else scores

    def listed(self, scores: Array, gap: float = 1.0) -> Array:
        """Return a column for each listed class; one that had no weight is `gap` below all the others."""
        if self.all_classes is None:
            return scores
        xp = namespace_of(scores)
        padded = xp.concat([scores, xp.min(scores, axis=1, keepdims=True) - gap], axis=1)
        return xp.take(padded, xp.asarray(self.listed_columns), axis=1)

    def staged(
        self, table: Any, finish: Callable[[Array, Any], Array], first: int = 0, width: int = 1
    ) -> Iterator[Array]:
        """Yield `finish(votes, rows)` after each round from `first` on, in blocks if the votes are many.

        It gives `width` values for each of a slice of rows, along its last axis.
        """
        n_rows = table.shape[0]
        step = max(16, _STAGED_VALUES // (n_rows * width))
        if len(self.classes) <= step * width:
            for votes in self.staged_votes(table, first):
                with on_device_of(table):
                    result = finish(votes, slice(None))
                yield result
            return

        def of_block(xp: Namespace, rows: slice, runs: Iterator[Array]) -> list[Array]:
            return [finish(run[:, stage, :].T, rows) for run in runs for stage in range(run.shape[1])]

        for top in range(first, len(self), step):
            blocks = self.slice(0, min(top + step, len(self))).map_stages(table, top, of_block)
            for parts in zip(*blocks, strict=True):
                with on_device_of(table):
                    result = namespace_of(parts[0]).concat(parts, axis=-1)
                yield result

    def staged_winners(self, table: Any) -> Iterator[Array]:
        """Yield the class with the most votes after each round."""
        return self.staged(table, lambda votes, rows: top_class(votes))

    def logits(self, votes: Array, n_rounds: int) -> Array:
        """Return the votes less each row's largest, at the model's temperature and leaning to the prior."""
        xp, prior_weight = namespace_of(votes), float(self.rounds["prior_weight"][n_rounds - 1])
        logits = votes - xp.max(votes, axis=1, keepdims=True)
        logits *= 1 / float(self.rounds["temperature"][n_rounds - 1])
        if prior_weight:
            logs = xp.asarray(prior_weight * self.log_prior)
            logits = leaning(xp, logits.T, logs[:, None] - xp.take(logs, top_class(votes))).T
        return self.listed(logits, 1000.0)  # a probability of 0, with a finite logarithm

    # Regression

    def values(self, table: Any) -> Array:
        if not self.rule.takes_median:
            return self.votes(table, lambda sums: sums[:, 0] / float(self.total_weights[-1]))
        return self.scorer(table).medians(table, len(self) - 1, len(self))[0, :]

    def staged_values(self, table: Any, first: int = 0) -> Iterator[Array]:
        scorer = self.scorer(table)
        if not self.rule.takes_median:
            stages = scorer.staged_sums(table, range(first, len(self)))
            for sums, total in zip(stages, self.total_weights[first:], strict=True):
                with on_device_of(table):
                    means = sums[0, :] / float(total)
                yield means
            return
        step = max(16, _STAGED_VALUES // table.shape[0])
        for start in range(first, len(self), step):
            medians = scorer.medians(table, start, min(start + step, len(self)))
            yield from (medians[stage, :] for stage in range(medians.shape[0]))

    @cached_property
    def total_weights(self) -> np.ndarray:
        return np.cumsum(self.weights)

    @cached_property
    def listed_columns(self) -> np.ndarray:
        """Each listed class's place in `classes`, or the one after the last."""
        places = {label: place for place, label in enumerate(self.classes.tolist())}
        return np.array([places.get(label, len(places)) for label in self.listed_classes.tolist()])

    @cached_property
    def log_prior(self) -> np.ndarray:
        """A class that the last fit did not see counts as the rarest."""
        return np.log(np.maximum(self.prior, max(self.prior[self.prior > 0].min(), 1e-20)))

    @cached_property
    def _work_per_row(self) -> float:
        if not isinstance(self.learners, Forest):
            return 0.0
        return 4.0 * (self.learners.depth.sum() + len(self) * self.learners.value.shape[1])

    @cached_property
    def _scorers(self) -> dict[Backend, ForestScorer]:
        return {}
