"""What a model makes of labelled rows: staged errors, row weights, the best temperature.

Each function of a `Sample` returns sums or maxima, so that the results of shards can be joined.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import Any

import numpy as np

from gpuboost._arrays import Array, Namespace, elementwise, namespace_of, to_host
from gpuboost._boosting.criteria import TINY
from gpuboost._boosting.rules import LARGEST_EXPONENT, R2
from gpuboost._boosting.weights import weigh
from gpuboost._ensemble.model import Model
from gpuboost._training.sample import Dataset, Sample, count_rows

_CALIBRATIONS = np.exp2(np.arange(-15, 16) / 3)


def top_class(votes: Array) -> Array:
    """Return the first class with the most votes in each row."""
    xp = namespace_of(votes)
    if xp is np and votes.shape[0] < 256:
        return votes.argmax(1)
    # For many rows of two classes, a comparison is several times faster than argmax.
    return xp.astype(votes[:, 1] > votes[:, 0], xp.int64) if votes.shape[1] == 2 else xp.argmax(votes, axis=1)


def staged_losses(data: Dataset, model: Model, first: int, unit: float = 1.0) -> np.ndarray:
    """Return (n_stages, 2) from round `first` on: the mean error, and the loss that boosting lowers.

    For regression both are the mean squared error; the second takes residuals in multiples of
    `unit`, so that it ranks the stages even where the first overflows or underflows.
    """
    sums = np.sum(data.map(_staged_loss_sums, model, first, unit), axis=0)
    return sums[:, :2] / sums[:, 2:]


def final_losses(data: Dataset, model: Model, unit: float) -> np.ndarray:
    return staged_losses(data, model, len(model) - 1, unit)[0]


def best_calibration(data: Dataset, model: Model) -> float:
    """Return the factor on the temperature that gives the least log-loss."""
    # As in Platt scaling, doubt the labels a little, or rows that are all right would ask for certainty.
    doubt = 1 / (sum(data.map(count_rows)) + 2)
    losses = np.sum(data.map(_log_loss_sums, model, doubt), axis=0)
    return model.calibration * float(_CALIBRATIONS[losses.argmin()])


def resumed_weights(data: Dataset, model: Model) -> Callable[[Sample], np.ndarray]:
    """Return a function that gives a sample's (n_lanes, n_rows) weights after all the rounds."""
    worst = np.max(data.map(_worst_residuals, model), axis=0) if model.classes is None else None
    return partial(_weights, model=model, worst=worst, shift=max(data.map(_largest_log_weight, model, worst)))


def staged_row_weights(sample: Sample, model: Model) -> Iterator[np.ndarray]:
    """Yield the normalised weights after each round, summed over lanes."""
    worst = _worst_residuals(sample, model) if model.classes is None else None
    for logs in _staged_log_weights(sample, model, worst, 0):
        weights = np.exp(logs - logs.max()).sum(axis=0)
        yield weights / weights.sum()


def _staged_loss_sums(sample: Sample, model: Model, first: int, unit: float) -> np.ndarray:
    """The losses are taken where the rows are scored, and only their sums come back."""

    def of_block(rows: slice, runs: Iterator[Array]) -> np.ndarray:
        sums, total, losses_of = [], sample.row_weights[rows].sum(), None
        for stages in runs:
            xp = namespace_of(stages)
            if losses_of is None:
                weight = xp.asarray(np.ascontiguousarray(sample.row_weights[rows]))
                make = _squared_errors if model.classes is None else _class_losses
                losses_of = make(xp, model, sample.target[rows], weight, unit)
            sums.append(np.column_stack([*losses_of(stages), np.full(stages.shape[1], total)]))
        return np.concatenate(sums)

    return np.sum(model.map_stages(sample.table, first, of_block), axis=0)


def _squared_errors(xp: Namespace, model: Model, target: np.ndarray, weight: Array, unit: float) -> Callable:
    truth = xp.asarray(np.array(target))

    def losses_of(values: Array) -> tuple[np.ndarray, np.ndarray]:
        squares = to_host(xp.sum(_weighted_squares(xp, values[0, ...], truth, weight, unit), axis=1))
        with np.errstate(over="ignore"):
            return squares * unit * unit, squares

    return losses_of


@elementwise
def _weighted_squares(xp: Namespace, values: Array, truth: Array, weight: Array, unit: float) -> Array:
    residual = values - truth
    residual /= unit
    # The weight comes first, so that a row without any adds 0 however far off it is.
    residual *= weight * residual
    return residual


def _class_losses(xp: Namespace, model: Model, target: np.ndarray, weight: Array, unit: float) -> Callable:
    rule, labels = model.rule, xp.asarray(target.astype(np.int64))
    channels = xp.asarray(rule.channel_of[:, None, target])

    @cache
    def own_places(n_stages: int) -> Array:
        size = n_stages * len(target)
        return xp.reshape(channels * size + xp.reshape(xp.arange(size), (n_stages, -1)), (-1,))

    def losses_of(stages: Array) -> tuple[np.ndarray, np.ndarray]:
        n_classes, n_stages, n_rows = stages.shape
        votes = xp.reshape(stages, (n_classes, -1)).T
        is_wrong = xp.reshape(top_class(votes), (n_stages, n_rows)) != labels
        own = xp.take(xp.reshape(rule.exponents(xp, votes).T, (-1,)), own_places(n_stages))
        losses = _weighted_exp(xp, xp.reshape(own, (-1, n_stages, n_rows)), weight)
        return to_host(xp.sum(weigh(xp, is_wrong, weight), axis=1)), to_host(xp.sum(losses, axis=(0, 2)))

    return losses_of


@elementwise
def _weighted_exp(xp: Namespace, exponents: Array, weight: Array) -> Array:
    losses = xp.exp(xp.minimum(exponents, LARGEST_EXPONENT))
    losses *= weight
    return losses


def _log_loss_sums(sample: Sample, model: Model, doubt: float) -> np.ndarray:
    def of_block(rows: slice, runs: Iterator[Array]) -> list[float]:
        logits = model.logits(next(runs)[:, 0, :].T, len(model))
        xp = namespace_of(logits)
        own = xp.take_along_axis(logits, xp.asarray(sample.target[rows, None].astype(np.int64)), axis=1)
        wanted = (1 - doubt) * own[:, 0] + doubt * xp.mean(logits, axis=1)
        weight = xp.asarray(np.ascontiguousarray(sample.row_weights[rows]))
        losses = (xp.log(xp.sum(xp.exp(logits / f), axis=1)) - wanted / f for f in _CALIBRATIONS.tolist())
        return [float(xp.sum(loss * weight)) for loss in losses]

    return np.sum(model.map_stages(sample.table, len(model) - 1, of_block), axis=0)


def _own_exponents(sample: Sample, model: Model) -> Callable[[np.ndarray], np.ndarray]:
    """Return a function from votes to (n_lanes, n_rows): the exponents of each row's own channels."""
    rule, n_rows = model.rule, len(sample.target)
    assert not isinstance(rule, R2)
    places = rule.channel_of[:, sample.target] * n_rows + np.arange(n_rows)
    return lambda votes: rule.exponents(np, votes).T.ravel().take(places)


def _staged_residuals(sample: Sample, model: Model) -> Iterator[np.ndarray]:
    for index in range(len(model)):
        residual = np.abs(to_host(model.slice(index, index + 1).values(sample.table)) - sample.target)
        yield residual if sample.kept is None else residual * sample.kept


def _worst_residuals(sample: Sample, model: Model) -> np.ndarray:
    return np.array([residual.max() for residual in _staged_residuals(sample, model)])


def _staged_log_weights(sample: Sample, model: Model, worst: Any, first: int) -> Iterator[np.ndarray]:
    with np.errstate(divide="ignore"):
        logs = np.log(sample.row_weights)[None, :]
    if isinstance(rule := model.rule, R2):
        for index, residual in enumerate(_staged_residuals(sample, model)):
            if model.rounds["error"][index] > 0:
                logs = logs + rule.exponents(
                    rule.losses(np, residual / (worst[index] + TINY)), model.weights[index]
                )
            if index >= first:
                yield logs
    else:
        own_exponents = _own_exponents(sample, model)
        yield from (logs + own_exponents(to_host(votes)) for votes in model.staged_votes(sample.table, first))


def _largest_log_weight(sample: Sample, model: Model, worst: Any) -> float:
    return next(_staged_log_weights(sample, model, worst, len(model) - 1)).max()


def _weights(sample: Sample, model: Model, worst: Any, shift: float) -> np.ndarray:
    return np.exp(next(_staged_log_weights(sample, model, worst, len(model) - 1)) - shift)
