"""What a model makes of labelled rows: staged errors, row weights, the best temperature.

Each function of a `Sample` returns sums or maxima, so that the results of shards can be joined.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from gpuboost._arrays import Array, Namespace, to_host
from gpuboost._ensemble.model import Model
from gpuboost._training.sample import Dataset, Sample, size_of

_CALIBRATIONS = np.exp2(np.arange(-15, 16) / 3)


def staged_losses(data: Dataset, model: Model, first: int) -> np.ndarray:
    """Return (n_stages, 2) from round `first` on: the mean error, and the loss that boosting lowers."""
    sums = np.sum(data.map(_staged_loss_sums, model, first), axis=0)
    return sums[:, :2] / sums[:, 2:]


def final_losses(data: Dataset, model: Model) -> np.ndarray:
    return staged_losses(data, model, len(model) - 1)[0]


def best_calibration(data: Dataset, model: Model) -> float:
    """Return the factor on the temperature that gives the least log-loss."""
    # As in Platt scaling, doubt the labels a little, or rows that are all right would ask for certainty.
    doubt = 1 / (size_of(data).n_rows + 2)
    losses = np.sum(data.map(_log_loss_sums, model, doubt), axis=0)
    return model.calibration * float(_CALIBRATIONS[losses.argmin()])


def resumed_weights(data: Dataset, model: Model) -> Callable[[Sample], np.ndarray]:
    """Return a function that gives a sample's (n_lanes, n_rows) weights after all the rounds."""
    worst = np.max(data.map(_worst_residuals, model), axis=0)
    return partial(_weights, model=model, worst=worst, shift=max(data.map(_largest_log_weight, model, worst)))


def staged_row_weights(sample: Sample, model: Model) -> Iterator[np.ndarray]:
    """Yield the normalised weights after each round, summed over lanes."""
    worst = _worst_residuals(sample, model)
    for logs in _staged_log_weights(sample, model, worst, 0):
        weights = np.exp(logs - logs.max()).sum(axis=0)
        yield weights / weights.sum()


def _staged_loss_sums(sample: Sample, model: Model, first: int) -> np.ndarray:
    """The losses are taken where the rows are scored, and only their sums come back."""

    def of_block(xp: Namespace, rows: slice, runs: Iterator[Array]) -> np.ndarray:
        weight = np.ascontiguousarray(sample.row_weights[rows])
        losses_of = model.rule.losses(xp, sample.target[rows], xp.asarray(weight))
        sums = np.concatenate([np.column_stack(losses_of(stages)) for stages in runs])
        return np.column_stack([sums, np.full(len(sums), weight.sum())])

    return np.sum(model.map_stages(sample.table, first, of_block), axis=0)


def _log_loss_sums(sample: Sample, model: Model, doubt: float) -> np.ndarray:
    def of_block(xp: Namespace, rows: slice, runs: Iterator[Array]) -> list[float]:
        logits = model.logits(next(runs)[:, 0, :].T, len(model))
        own = xp.take_along_axis(logits, xp.asarray(sample.target[rows, None].astype(np.int64)), axis=1)
        wanted = (1 - doubt) * own[:, 0] + doubt * xp.mean(logits, axis=1)
        weight = xp.asarray(np.ascontiguousarray(sample.row_weights[rows]))
        losses = (xp.log(xp.sum(xp.exp(logits / f), axis=1)) - wanted / f for f in _CALIBRATIONS.tolist())
        return [float(xp.sum(loss * weight)) for loss in losses]

    return np.sum(model.map_stages(sample.table, len(model) - 1, of_block), axis=0)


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


def _staged_log_weights(sample: Sample, model: Model, worst: np.ndarray, first: int) -> Iterator[np.ndarray]:
    rule = model.rule
    with np.errstate(divide="ignore"):
        logs = np.log(sample.row_weights)[None, :]
    if rule.is_additive:
        for votes in model.staged_votes(sample.table, first):
            yield logs + rule.row_exponents(to_host(votes), sample.target, 1.0, 0.0)
        return
    for index, outputs in enumerate(_staged_outputs(sample, model)):
        if model.rounds["error"][index] > 0:
            with np.errstate(over="ignore"):  # in rows that are left out
                change = rule.row_exponents(outputs, sample.target, model.weights[index], worst[index])
            logs = logs + np.where(sample.row_weights > 0, change, 0.0)
        if index >= first:
            yield logs


def _largest_log_weight(sample: Sample, model: Model, worst: Any) -> float:
    return next(_staged_log_weights(sample, model, worst, len(model) - 1)).max()


def _weights(sample: Sample, model: Model, worst: Any, shift: float) -> np.ndarray:
    return np.exp(next(_staged_log_weights(sample, model, worst, len(model) - 1)) - shift)
