"""Accuracy and R^2, from sums that each part of the rows takes by itself."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from sklearn.exceptions import UndefinedMetricWarning

from gpuboost._arrays import to_host
from gpuboost._boosting.classification import top_class
from gpuboost._ensemble.model import Model
from gpuboost._errors import warn_caller
from gpuboost._inputs.targets import (
    check_label_type,
    check_some_weight,
    match_labels,
    read_values,
    read_weights,
)


class Tally(NamedTuple):
    """Weighted sums over some rows."""

    n_rows: int
    weight: float
    mean: float  # of a regression's targets
    spread: float  # their squares about that mean
    stages: Iterable[float]  # the right answers, or the squared residuals


def tally(model: Model, table: Any, y: Any, sample_weight: Any, staged: bool) -> Tally:
    n_rows = table.shape[0]
    weight = read_weights(sample_weight, n_rows)

    def add(values: np.ndarray) -> float:
        return float(np.sum(values if weight is None else weight * values))

    total = n_rows if weight is None else float(weight.sum())
    if model.classes is not None:
        labels = match_labels(y, model.classes, n_rows)
        if labels.max() < 0:
            check_label_type(y, model.classes, n_rows)
        stages = model.staged_winners(table) if staged else [model.votes(table, top_class)]
        right = (add(to_host(winners) == labels) for winners in stages)
        return Tally(n_rows, total, 0.0, 0.0, right)
    truth = read_values(y, n_rows)
    mean = add(truth) / (total or 1.0)
    stages = model.staged_values(table) if staged else [model.values(table)]
    squares = (add((truth - to_host(values)) ** 2) for values in stages)
    return Tally(n_rows, total, mean, add((truth - mean) ** 2), squares)


def scores(model: Model, tallies: Sequence[Tally]) -> Iterator[float]:
    """Return the score of all the rows at each stage, as scikit-learn's metrics would."""
    counts, weights, means, spreads, stages = zip(*tallies, strict=True)
    check_some_weight(total := sum(weights), sum(counts))
    sums = map(sum, zip(*stages, strict=True))
    if model.classes is not None:
        return (right / total for right in sums)
    if sum(counts) < 2:
        warn_caller("R^2 is not defined for one row.", UndefinedMetricWarning)
        return (np.nan for _ in sums)
    offsets = np.subtract(means, means[np.argmax(weights)])  # exactly 0 for a constant target
    spread = float(sum(spreads) + np.dot(weights, (offsets - np.average(offsets, weights=weights)) ** 2))
    return (1 - squares / spread if spread else float(squares == 0) for squares in sums)
