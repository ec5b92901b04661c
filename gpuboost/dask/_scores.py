"""Predicting lazily, a block at a time, and scoring from sums that are taken where the rows live."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import dask.array as da
import numpy as np

from gpuboost._arrays import to_host
from gpuboost._ensemble.model import Model
from gpuboost._inputs.targets import match_labels, read_values
from gpuboost._training.evaluation import top_class
from gpuboost.dask._cluster import Shards
from gpuboost.dask._problem import weights_of
from gpuboost.dask._shard import Shard


def by_blocks(method: Callable[[Any, Any], Any], estimator: Any, X: Any, empty: np.ndarray) -> da.Array:
    """Return `method(estimator, block)` of every block, lazily. `empty` is the answer for no rows."""
    if not isinstance(X, da.Array):
        return X.map_partitions(
            partial(_answer, method, estimator, empty), meta=empty, enforce_metadata=False
        )
    if hasattr(X._meta, "__cuda_array_interface__") and empty.dtype.kind in "biuf":
        empty = np.empty_like(X._meta, empty.dtype, shape=empty.shape)
    layout = {"chunks": (X.chunks[0], empty.shape[1])} if empty.ndim == 2 else {"drop_axis": 1}
    return X.rechunk({1: -1}).map_blocks(partial(_answer, method, estimator, empty), meta=empty, **layout)


def staged_scores(shards: Shards, model: Model, owner: str, first: int) -> list[float]:
    """Return the accuracy, or for regression R^2, after each round from `first` on."""
    if not (tallies := shards.ask(_tallies, model, owner, first)):
        raise ValueError("sample_weight is zero in all rows; at least one weight must be positive.")
    weights, means, spreads, losses = map(np.array, zip(*tallies, strict=True))
    loss = losses.sum(axis=0)
    if model.classes is not None:
        if not means.any() and len(model.classes) > 1:
            raise ValueError(
                f"y has none of the fitted classes {model.classes[:20].tolist()}; check its type."
            )
        return (1 - loss / weights.sum()).tolist()
    spread = spreads.sum() + weights @ (means - np.average(means, weights=weights)) ** 2
    return (1 - loss / spread if spread else 1.0 * (loss == 0)).tolist()


def _answer(method: Callable[[Any, Any], Any], estimator: Any, empty: np.ndarray, block: Any) -> Any:
    return method(estimator, block) if block.shape[0] else empty


def _tallies(shard: Shard, model: Model, owner: str, first: int) -> list[tuple]:
    """Return each partition's weight, its targets' mean and sum of squares about it, and staged losses.

    For classes, the mean is that of whether a label is known.
    """
    tallies = []
    for part in shard.parts:
        weight = np.ones(part.n_rows) if (given := weights_of(part)) is None else given
        if not weight.any():
            continue
        table = model.read(part.X, owner)
        if model.classes is None:
            values = read_values(part.y, part.n_rows)
            losses = ((to_host(stage) - values) ** 2 for stage in model.staged_values(table, first))
        else:
            labels = match_labels(part.y, model.classes, part.n_rows)
            values = labels >= 0
            losses = (top_class(to_host(votes)) != labels for votes in model.staged_votes(table, first))
        mean = np.average(values, weights=weight)
        tallies.append(
            (weight.sum(), mean, weight @ (values - mean) ** 2, [weight @ loss for loss in losses])
        )
    return tallies
