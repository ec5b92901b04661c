"""A scikit-learn scorer on every stage of a model, in time that is linear in the rounds."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn.utils import _safe_indexing, indexable

from gpuboost._arrays import Array, to_host
from gpuboost._ensemble.foreign import learner_labels
from gpuboost._ensemble.model import Model
from gpuboost._inputs.tensors import leave_gpu
from gpuboost._training.sample import Sample


@dataclass(frozen=True, eq=False)
class _Stage(Model):
    """A model that already has its votes or values for one table."""

    known: tuple = ()  # the table, the number of rounds, and the result

    def votes(self, table: Any, finish: Callable[[Array], Array] = lambda votes: votes) -> Array:
        return finish(self.known[2].copy()) if self._knows(table) else super().votes(table, finish)

    def values(self, table: Any) -> Array:
        return self.known[2].copy() if self._knows(table) else super().values(table)

    def _knows(self, table: Any) -> bool:
        return table is self.known[0] and len(self) == self.known[1]


class StagedScorer:
    """Scores `sample`, which was read from the `rows` of `X`."""

    def __init__(self, estimator: Any, scorer: Callable, sample: Sample, X: Any, rows: np.ndarray) -> None:
        kept = np.flatnonzero(sample.row_weights)
        self.estimator, self.scorer, self.sample = estimator, scorer, sample.take(kept)
        self.X = _safe_indexing(indexable(leave_gpu(X))[0], rows[kept])
        weight = self.sample.row_weights
        self.arguments = {"sample_weight": weight / weight.mean()} if np.ptp(weight) else {}

    def __call__(self, model: Model, first: int) -> Iterator[float]:
        table = self.sample.table
        stages = model.staged_values if model.classes is None else model.staged_votes
        for n_rounds, result in enumerate(stages(table, first), start=first + 1):
            own: Any = model.slice(0, n_rounds).__getstate__() | {"scores_on": "cpu"}
            own["all_classes"] = None  # `y` has no class without weight, so a metric wants no column for one
            stage = _Stage(**own, known=(table, n_rounds, to_host(result)))
            try:
                score = self._score(stage)
            except (TypeError, ValueError) as error:
                if model.classes is None:
                    raise
                score = self._score_plainly(stage, error)
            yield score

    def _score(self, stage: _Stage) -> float:
        y = self.sample.target if stage.classes is None else stage.classes[self.sample.target]
        return float(self.scorer(self._holding(stage), self.X, y, **self.arguments))

    def _score_plainly(self, stage: _Stage, error: Exception) -> float:
        """scikit-learn's metrics refuse labels such as bytes, and columns for classes that `y` lacks."""
        labels, present = learner_labels(stage.classes), np.unique(self.sample.target)
        if len(present) == 1 < len(labels):
            error.add_note("The validation rows are all of one class; pass an X_val that has another.")
            present = np.arange(len(labels))
        if labels is stage.classes and len(present) == len(labels):
            raise error
        return self._score(replace(stage, classes=labels, all_classes=labels[present]))

    def _holding(self, stage: _Stage) -> Any:
        fitted = copy.copy(self.estimator)._holding(stage)
        read = copy.copy(fitted)._read
        fitted._read = lambda X: (stage, self.sample.table) if X is self.X else read(X)
        return fitted
