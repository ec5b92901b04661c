"""Predicting lazily, a block at a time, and scoring from sums that are taken where the rows live."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import dask.array as da
import numpy as np

from gpuboost._ensemble.model import Model
from gpuboost._training.scores import Tally, tally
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


def _answer(method: Callable[[Any, Any], Any], estimator: Any, empty: np.ndarray, block: Any) -> Any:
    return method(estimator, block) if block.shape[0] else empty


def tally_parts(shard: Shard, model: Model, owner: str, staged: bool) -> list[Tally]:
    found = (
        tally(model, model.reader.read(part.X, owner), part.y, part.weight, staged) for part in shard.parts
    )
    return [each._replace(stages=list(each.stages)) for each in found]
