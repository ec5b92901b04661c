"""What a model makes of labelled rows: staged errors and row weights.

Each function of a `Sample` returns sums or maxima, so that the results of shards can be joined.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from gpuboost._arrays import Array, Namespace, to_host
from gpuboost._ensemble.model import Model
from gpuboost._training.sample import Dataset, Sample


def staged_losses(data: Dataset, model: Model, first: int) -> np.ndarray:
    """Return (n_stages, 2) from round `first` on: the mean error, and the loss that boosting lowers."""
    sums = np.sum(data.map(_staged_loss_sums, model, first), axis=0)
    return sums[:, :2] / sums[:, 2:]


def final_losses(data: Dataset, model: Model) -> np.ndarray:
    return staged_losses(data, model, len(model) - 1)[0]


def resumed(data: Dataset, model: Model) -> tuple[Callable[[Sample], np.ndarray], float]:
    """Return a function that gives a sample's exponents after all the rounds, and the largest log weight."""
    exponents_of = partial(
        _final_exponents, model=model, worst=np.max(data.map(_worst_residuals, model), axis=0)
    )
    return exponents_of, max(data.map(_largest_log_weight, exponents_of))


def staged_row_weights(sample: Sample, model: Model) -> Iterator[np.ndarray]:
    """Yield the (n_lanes, n_rows) normalised weights after each round."""
    for exponents in _staged_exponents(sample, model, _worst_residuals(sample, model), 0):
        logs = _log_weights(sample, model.rule.log_weights(exponents))
        weights = np.exp(logs - logs.max())
        yield weights / weights.sum()


def _staged_loss_sums(sample: Sample, model: Model, first: int) -> np.ndarray:
    """The losses are taken where the rows are scored, and only their sums come back."""

    def of_block(xp: Namespace, rows: slice, runs: Iterator[Array]) -> np.ndarray:
        weight = np.ascontiguousarray(sample.row_weights[rows])
        losses_of = model.rule.on(xp).losses(xp, sample.target[rows], xp.asarray(weight))
        sums = np.concatenate([np.column_stack(losses_of(stages)) for stages in runs])
        return np.column_stack([sums, np.full(len(sums), weight.sum())])

    return np.sum(model.map_stages(sample.table, first, of_block), axis=0)


def _staged_outputs(sample: Sample, model: Model) -> Iterator[np.ndarray]:
    """Yield each learner's own weighted votes, or its values, as (n_rows, n_outputs)."""
    for index in range(len(model)):
        one = model.slice(index, index + 1)
        yield (
            to_host(one.values(sample.table))[:, None]
            if one.classes is None
            else to_host(one.votes(sample.table))
        )


def _worst_residuals(sample: Sample, model: Model) -> np.ndarray:
    if model.classes is not None:
        return np.zeros(len(model))
    kept = sample.row_weights > 0
    return np.array(
        [np.abs(values[:, 0] - sample.target)[kept].max() for values in _staged_outputs(sample, model)]
    )


def _staged_exponents(sample: Sample, model: Model, worst: np.ndarray, first: int) -> Iterator[np.ndarray]:
    rule, total = model.rule, np.zeros((1, len(sample.target)))
    if rule.is_additive:
        for votes in model.staged_votes(sample.table, first):
            yield rule.row_exponents(to_host(votes), sample.target, 1.0, 0.0)
        return
    for index, outputs in enumerate(_staged_outputs(sample, model)):
        if model.rounds["error"][index] > 0 or model.classes is not None:
            with np.errstate(over="ignore"):  # in rows that are left out
                change = rule.row_exponents(outputs, sample.target, model.weights[index], worst[index])
            total = total + np.where(sample.row_weights > 0, change, 0.0)
        if index >= first:
            yield total


def _final_exponents(sample: Sample, model: Model, worst: np.ndarray) -> np.ndarray:
    return next(_staged_exponents(sample, model, worst, len(model) - 1))


def _log_weights(sample: Sample, log_factors: np.ndarray) -> np.ndarray:
    with np.errstate(divide="ignore"):
        return np.log(sample.row_weights) + log_factors


def _largest_log_weight(sample: Sample, exponents_of: Callable[[Sample], np.ndarray]) -> float:
    return _log_weights(sample, exponents_of(sample)).max()
