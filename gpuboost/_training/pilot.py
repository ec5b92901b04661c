"""A second fit on two thirds of a small table. Its votes on the rest show how far to trust the first."""

from __future__ import annotations

import zlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.spatial.distance import cdist

from gpuboost._arrays import on_device_of, to_host
from gpuboost._ensemble.forest import LEAF
from gpuboost._ensemble.model import Model
from gpuboost._inputs.table import ArrayTable, Table
from gpuboost._layout.runs import places_in_runs
from gpuboost._training.sample import Dataset, Sample
from gpuboost._training.sketch import Census

_LEAST_ROWS, _MOST_ROWS = 30, 2000
# Equal rows are held out together, unless they are common and their labels show them to be separate cases.
_LEAST_DISTINCT, _LEAST_CONFLICTS = 0.6, 0.05
_COPY_BY_CHANCE, _MOST_NEAR_COPIES = 0.05, 0.28  # shares of the rows
_COMPARED_FEATURES, _PROBED_ROWS = 64, 256
_MOST_GATHERED_VALUES = 1 << 22


class Trial(NamedTuple):
    model: Model
    seen: Sample
    unseen: Sample


class _Fitted(NamedTuple):
    key: tuple  # the settings, and a checksum of the rows
    n_rounds: int  # that were asked for
    model: Model


@dataclass
class Pilot:
    train: Dataset
    fit: Callable[[Sample, Model | None, int], Model]  # boosts some rows on to a number of rounds
    settings: tuple
    most_rounds: int
    fitted: _Fitted | None = None

    def trial(self, model: Model, census: Census) -> Trial | None:
        """Return a fit that is as long as the model's, unless it ends early; None for unsuitable rows."""
        n_rows = max(round(census.n_counted), census.counts.sum())
        if not _LEAST_ROWS <= n_rows < _MOST_ROWS:
            return None
        if isinstance(self.train, Sample):
            rows = _kept(self.train)
        elif n_rows * model.schema.n_features <= _MOST_GATHERED_VALUES:
            rows = _gathered(self.train)
        else:
            return None
        values = np.nan_to_num(_values(rows.table, _compared_features(model)), nan=np.inf)
        order = np.lexsort((rows.target, *values.T[::-1]))  # the same in whatever order the rows came
        is_new = np.append(True, (values[order[1:]] != values[order[:-1]]).any(axis=1))
        if is_new.sum() < _LEAST_DISTINCT * n_rows:
            n_conflicts = np.count_nonzero(np.diff(rows.target[order])[~is_new[1:]])
            if n_conflicts < _LEAST_CONFLICTS * is_new.sum():
                return None  # they may be copies
            if rows.repeats is not None and (repeats := rows.repeats).sum() <= n_rows:
                order = np.repeat(order, repeats[order].astype(np.int64))
                rows = replace(rows, weight=rows.row_weights / repeats, repeats=np.ones(len(repeats)))
            is_new = np.ones(len(order), dtype=bool)
        elif _has_near_copies(values[order[is_new]]):
            return None  # no row would be unseen
        is_held = _every_third(rows.target[order][is_new])[np.cumsum(is_new) - 1]
        if not is_held.any():
            return None
        seen = rows.take(order[~is_held])
        contents = np.append(np.sort(values[order[~is_held]]), [seen.target, seen.row_weights])
        fitted = self._fit_once(seen, len(model), (*self.settings, zlib.crc32(contents.data)))
        return Trial(fitted, seen, rows.take(order[is_held])) if len(fitted) else None

    def _fit_once(self, seen: Sample, n_rounds: int, key: tuple) -> Model:
        earlier = None
        if self.fitted is not None and self.fitted.key == key:
            if n_rounds <= self.fitted.n_rounds:
                return self.fitted.model
            # Callbacks may ask after every round, so fit ahead to where the compared features may change.
            earlier, n_rounds = self.fitted.model, min(2 ** n_rounds.bit_length() - 1, self.most_rounds)
        self.fitted = _Fitted(key, n_rounds, self.fit(seen, earlier, n_rounds))
        return self.fitted.model


def _compared_features(model: Model) -> np.ndarray:
    """Return the first features that the trees use. A change costs a pilot, so look as the rounds double."""
    used = model.slice(0, 2 ** (len(model).bit_length() - 1)).forest("A trial").feature
    candidates = np.append(used[used != LEAF], np.arange(model.schema.n_features))
    return candidates[np.sort(np.unique(candidates, return_index=True)[1])[:_COMPARED_FEATURES]]


def _has_near_copies(distinct: np.ndarray) -> bool:
    """Return whether many rows have a neighbour nearer than the density around them explains."""
    k = max(len(distinct) // 32, 6)
    if len(distinct) <= 2 * k:
        return False
    points = np.where(np.abs(distinct) < 1e100, distinct, 0.0)
    points /= np.maximum(points.std(axis=0), 1e-100)
    distances = np.sort(cdist(points[:: -(-len(points) // _PROBED_ROWS)], points))
    nearest, near, far = np.log2(distances[:, [1, k, 2 * k]].T + 1e-100)
    # Among independent rows, the number within reach halves each time the log of the reach falls so far.
    halving = np.median(far - near)
    return np.mean(near - nearest > halving * np.log2(k / _COPY_BY_CHANCE)) > _MOST_NEAR_COPIES


def _every_third(labels: np.ndarray) -> np.ndarray:
    is_chosen = np.empty(len(labels), dtype=bool)
    is_chosen[np.argsort(labels, kind="stable")] = places_in_runs(np.bincount(labels)) % 3 == 1
    return is_chosen


def _values(table: Table, features: np.ndarray) -> np.ndarray:
    rising = np.sort(features)
    with on_device_of(table):
        block, columns = table.read(slice(None), rising)
        return to_host(block[:, columns[np.searchsorted(rising, features)]]).astype(np.float64)


def _kept(sample: Sample) -> Sample:
    return sample if sample.kept is None else sample.take(np.flatnonzero(sample.kept))


def _gathered(data: Dataset) -> Sample:
    values, target, weight, repeats = zip(*data.map(_arrays), strict=True)
    others = (
        None if any(each is None for each in parts) else np.concatenate(parts) for parts in (weight, repeats)
    )
    return Sample(
        ArrayTable(np.concatenate(values)), np.concatenate(target), next(others), repeats=next(others)
    )


def _arrays(sample: Sample) -> tuple:
    rows = _kept(sample)
    return _values(rows.table, np.arange(rows.table.shape[1])), rows.target, rows.weight, rows.repeats
