"""What a model makes of labelled rows: staged errors and row weights.

Each function of a `Sample` returns sums or maxima, so that the results of shards can be joined.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
from scipy.special import logsumexp

from gpuboost._arrays import Array, Namespace, to_host
from gpuboost._ensemble.model import Model
from gpuboost._training.sample import Dataset, Sample

_LARGEST_EXACT_FALL = 500.0  # in the logarithm of the loss, which soon after underflows


def staged_losses(data: Dataset, model: Model, first: int) -> np.ndarray:
    """Return (n_stages, 2) from round `first` on: the mean error, and the loss that boosting lowers."""
    sums = np.sum(data.map(_staged_loss_sums, model, first), axis=0)
    return sums[:, :2] / sums[:, 2:]


def final_losses(data: Dataset, model: Model) -> np.ndarray:
    return staged_losses(data, model, len(model) - 1)[0]


def was_fitted_on(data: Dataset, model: Model) -> bool:
    """Return whether a classifier's loss on these rows has fallen as its rounds recorded."""
    no_votes = np.zeros((len(model.classes), 1, 1))
    _, (at_first,) = model.rule.losses(np, np.zeros(1, np.uint8), np.ones(1))(no_votes)
    with np.errstate(all="ignore"):
        falls = np.log(at_first / final_losses(data, model)[1]), model.rounds["progress"].sum()
    found, recorded = np.minimum(falls, _LARGEST_EXACT_FALL)
    return bool(np.isclose(found, recorded, rtol=1e-6, atol=1e-9))


def resumed(data: Dataset, model: Model) -> tuple[Callable[[Sample], np.ndarray], float]:
    """Return a function that gives a sample's exponents after all the rounds, and the largest log weight."""
    exponents_of = partial(
        _final_exponents, model=model, worst=np.max(data.map(_worst_residuals, model), axis=0)
    )
    return exponents_of, max(data.map(_largest_log_weight, exponents_of))


def staged_row_weights(sample: Sample, model: Model, per_label: bool) -> Iterator[np.ndarray]:
    """Yield the normalised weights after each round, as (n_rows, n_classes) or summed by row."""
    rule, worst = model.rule, _worst_residuals(sample, model)

    def log_factors(exponents: np.ndarray) -> np.ndarray:
        logs = rule.log_weights(exponents)
        return logs if per_label else logsumexp(logs, axis=0) if rule.per_label else logs[0]

    for factors in _staged_exponents(sample, model, worst, 0, log_factors, keeps_lanes=per_label):
        logs = _log_weights(sample, factors)
        weights = np.exp(logs - logs.max())
        yield (weights / weights.sum()).T


def _staged_loss_sums(sample: Sample, model: Model, first: int) -> np.ndarray:
    """The losses are taken where the rows are scored, and only their sums come back."""

    def of_block(xp: Namespace, rows: slice, runs: Iterator[Array]) -> np.ndarray:
        weight = np.ascontiguousarray(sample.row_weights[rows])
        losses_of = model.rule.on(xp).losses(xp, sample.target[rows], xp.asarray(weight))
        sums = np.concatenate([np.column_stack(losses_of(stages)) for stages in runs])
        return np.column_stack([sums, np.full(len(sums), weight.sum())])

    return np.sum(model.map_stages(sample.table, first, of_block), axis=0)


def _each_learner(model: Model) -> Iterator[Model]:
    return (model.slice(index, index + 1) for index in range(len(model)))


def _worst_residuals(sample: Sample, model: Model) -> np.ndarray:
    if model.classes is not None:
        return np.zeros(len(model))
    residuals = (to_host(one.values(sample.table)) - sample.target for one in _each_learner(model))
    return np.array([np.abs(each[sample.row_weights > 0]).max() for each in residuals])


def _staged_exponents(
    sample: Sample,
    model: Model,
    worst: np.ndarray,
    first: int,
    finish: Callable[[np.ndarray], np.ndarray] = np.asarray,
    keeps_lanes: bool = True,
) -> Iterator[np.ndarray]:
    """Yield `finish` of the (n_lanes, n_rows) exponents after each round from `first` on."""
    rule, table, total = model.rule, sample.table, np.zeros((1, len(sample.target)))
    n_lanes = rule.n_outputs if rule.per_label else 1

    def of_votes(votes: Array, rows: slice) -> np.ndarray:
        return rule.row_exponents(to_host(votes), sample.target[rows], 1.0, 0.0)

    if rule.is_additive:
        width = n_lanes if keeps_lanes else 1
        yield from model.staged(table, lambda *block: finish(of_votes(*block)), first, width)
        return
    for index, one in enumerate(_each_learner(model)):
        if one.rounds["error"][0] > 0 or model.classes is not None:
            with np.errstate(over="ignore"):  # in rows that are left out
                if model.classes is None:
                    values = to_host(one.values(table))[:, None]
                    change = rule.row_exponents(values, sample.target, one.weights[0], worst[index])
                else:
                    change = next(one.staged(table, of_votes, width=n_lanes))
            total = total + np.where(sample.row_weights > 0, change, 0.0)
        if index >= first:
            yield finish(total)


def _final_exponents(sample: Sample, model: Model, worst: np.ndarray) -> np.ndarray:
    return next(_staged_exponents(sample, model, worst, len(model) - 1))


def _log_weights(sample: Sample, log_factors: np.ndarray) -> np.ndarray:
    with np.errstate(divide="ignore"):
        return np.log(sample.row_weights) + log_factors


def _largest_log_weight(sample: Sample, exponents_of: Callable[[Sample], np.ndarray]) -> float:
    return _log_weights(sample, exponents_of(sample)).max()
