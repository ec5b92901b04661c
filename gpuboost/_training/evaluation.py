"""What a model makes of labelled rows: staged errors, row weights, the best temperature.

Each function of a `Sample` returns sums or maxima, so that the results of shards can be joined.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from gpuboost._arrays import Array, namespace_of, to_host
from gpuboost._boosting.criteria import TINY
from gpuboost._boosting.rules import LARGEST_EXPONENT, R2
from gpuboost._ensemble.forest import Forest
from gpuboost._ensemble.model import Model
from gpuboost._training.sample import Dataset, Sample, count_rows

_BLOCK_ROWS = 1 << 15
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
    sums = np.sum(data.map(_by_blocks, _staged_loss_sums, model, first, unit), axis=0)
    return sums[:, :2] / sums[:, 2:]


def final_losses(data: Dataset, model: Model, unit: float) -> np.ndarray:
    return staged_losses(data, model, len(model) - 1, unit)[0]


def best_calibration(data: Dataset, model: Model) -> float:
    """Return the factor on the temperature that gives the least log-loss."""
    # As in Platt scaling, doubt the labels a little, or rows that are all right would ask for certainty.
    doubt = 1 / (sum(data.map(count_rows)) + 2)
    losses = np.sum(data.map(_by_blocks, _log_loss_sums, model, doubt), axis=0)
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


def _by_blocks(
    sample: Sample, sums_of: Callable[..., np.ndarray], model: Model, *arguments: Any
) -> np.ndarray:
    if not isinstance(model.learners, Forest) or sample.device != "cpu":
        return sums_of(sample, model, *arguments)
    blocks = [slice(top, top + _BLOCK_ROWS) for top in range(0, len(sample.target), _BLOCK_ROWS)]
    return np.sum(
        model.backend(sample.table).map(lambda rows: sums_of(sample.take(rows), model, *arguments), blocks),
        axis=0,
    )


def _staged_loss_sums(sample: Sample, model: Model, first: int, unit: float) -> np.ndarray:
    weight, sums = np.ascontiguousarray(sample.row_weights), []
    total = weight.sum()
    if model.classes is None:
        for values in model.staged_values(sample.table, first):
            residual = to_host(values) - sample.target
            residual /= unit
            # The weight comes first, so that a row without any adds 0 however far off it is.
            squares = float(np.einsum("i,i,i", weight, residual, residual))
            sums.append([squares * unit * unit, squares, total])
        return np.array(sums)
    own_exponents = _own_exponents(sample, model)
    for votes in map(to_host, model.staged_votes(sample.table, first)):
        losses = np.exp(np.minimum(own_exponents(votes), LARGEST_EXPONENT))
        sums.append(
            [
                np.einsum("i,i", top_class(votes) != sample.target, weight),
                np.einsum("li,i->", losses, weight),
                total,
            ]
        )
    return np.array(sums)


def _log_loss_sums(sample: Sample, model: Model, doubt: float) -> np.ndarray:
    logits = model.logits(to_host(model.votes(sample.table)), len(model))
    wanted = (1 - doubt) * logits[np.arange(len(logits)), sample.target] + doubt * logits.mean(axis=1)
    losses = (np.log(np.exp(logits / factor).sum(axis=1)) - wanted / factor for factor in _CALIBRATIONS)
    return np.array([(loss * sample.row_weights).sum() for loss in losses])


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
