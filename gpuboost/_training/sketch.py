"""A few labelled rows that stand for many, with their votes on the host."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from gpuboost._arrays import to_host
from gpuboost._ensemble.forest import Forest
from gpuboost._ensemble.model import Model, leaning
from gpuboost._layout.runs import places_in_runs
from gpuboost._training.sample import LARGEST_LEAST_COUNT, Dataset, Sample
from gpuboost.backends.portable import Backend

_FEW_ROWS, _SKETCHED_ROWS, _MOST_RANKED_ROWS = 1000, 512, 20_000
_MOST_SKETCHED_VOTES, _MOST_RANKED_VOTES = 1 << 15, 1 << 17


class Census(NamedTuple):
    counts: np.ndarray  # the rows of each class
    totals: np.ndarray  # their weight
    n_counted: float  # how many rows of equal weight they are worth

    def strides(self, most_rows: int) -> np.ndarray:
        """Return the step through each class's rows that leaves it an equal part of `most_rows`."""
        return np.maximum(-(-self.counts // max(most_rows // len(self.counts), 1)), 1)


class Sketch(NamedTuple):
    votes: np.ndarray  # (n_classes, n_stages, n_rows)
    target: np.ndarray
    share: np.ndarray  # of the weight of all rows

    def behind(self) -> np.ndarray:
        return self.votes.max(axis=0) - self.votes

    def mean_behind(self, behind: np.ndarray, prior: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return each stage's mean for the rows' own classes, and for classes drawn from the prior."""
        return self.share @ behind[self.target, :, np.arange(len(self.target))], prior @ (behind @ self.share)

    def sharpness(self, behind: np.ndarray, wanted: np.ndarray, offsets: Any = None) -> np.ndarray:
        """Return the inverse temperatures at which the probabilities expect to be `wanted` behind.

        That is where the log-loss is least, for labels that are so far behind on average.
        """
        unit = behind.max(axis=0) @ self.share
        unit[unit < 1e-100] = 1.0
        gaps, sharpness = (behind / unit[:, None]).astype(np.float32), np.ones(len(unit))
        for step in 2.0 ** (5 * 0.5 ** np.arange(10)):  # bisects 2**-10 to 2**10, to within 1%
            odds = odds_at(gaps, sharpness, offsets)
            expected = np.einsum("ksn,ksn->sn", odds, gaps) / odds.sum(axis=0) @ self.share
            sharpness *= np.where(expected * unit > wanted, step, 1 / step)
        return sharpness / unit


def odds_at(behind: np.ndarray, sharpness: np.ndarray, offsets: Any = None) -> np.ndarray:
    """Return each class's probability over the winner's."""
    logits = behind * -sharpness[:, None].astype(behind.dtype)
    logits = logits if offsets is None else leaning(np, logits, offsets)
    return np.exp(np.maximum(logits, -60, out=logits), out=logits)  # subnormal numbers are slow


def census_of(data: Dataset, n_classes: int, weight_unit: float) -> Census:
    """Whole weights, the least under 10, count rows. Any others are worth Kish's effective number."""
    counts, totals, squares, least, are_whole = zip(*data.map(_count, n_classes, weight_unit), strict=True)
    total = float(np.sum(totals))
    are_counts = all(are_whole) and min(least) * weight_unit <= LARGEST_LEAST_COUNT
    n_counted = total * weight_unit if are_counts else total**2 / (sum(squares) or 1.0)
    return Census(np.sum(counts, axis=0), np.sum(totals, axis=0), max(n_counted, 1.0))


def sketch_of(data: Dataset, model: Model, census: Census, stages: Sequence[int] | np.ndarray) -> Sketch:
    """Return all of a few rows, or else quantiles of the last margins that are dense at the hard end."""
    n_classes, n_rows = len(census.counts), int(census.counts.sum())
    if max(census.n_counted, n_rows) < min(_FEW_ROWS, _MOST_SKETCHED_VOTES / n_classes) - 0.5:
        return thinned_sketch(data, model, np.ones(n_classes, np.int64), stages)
    most = int(np.clip(_MOST_RANKED_VOTES // n_classes, 4 * _FEW_ROWS, _MOST_RANKED_ROWS))
    if not isinstance(model.learners, Forest):  # which may predict no faster than it learns
        most = max(2 * _FEW_ROWS - 1, n_rows // 4)
    strides = census.strides(most // 2 if n_rows > most else n_rows * n_classes)
    numbers, rows, weight, margins = zip(*data.map(_rank, model, strides), strict=True)
    owner, order = np.repeat(numbers, [len(own) for own in rows]), np.argsort(np.concatenate(margins))
    reached = np.cumsum(np.concatenate(weight)[order])
    n_chosen = min(_SKETCHED_ROWS, max(_MOST_SKETCHED_VOTES // n_classes, 64))
    marks = np.linspace(0, 1, 2 * n_chosen + 1) ** 3
    chosen, place = np.unique(order[np.searchsorted(reached, marks[1::2] * reached[-1])], return_inverse=True)
    picks = owner[chosen], np.concatenate(rows)[chosen], np.bincount(place, np.diff(marks[::2]))
    return _joined(data.map(_picked, model, *picks, stages))


def thinned_sketch(
    data: Dataset, model: Model, strides: np.ndarray, stages: Sequence[int] | np.ndarray
) -> Sketch:
    """Return every `strides[k]`th row of class k."""
    return _joined(data.map(_thinned, model, strides, stages))


def _joined(parts: list[Sketch | None]) -> Sketch:
    votes, target, share = (np.concatenate(own, axis=-1) for own in zip(*filter(None, parts), strict=True))
    return Sketch(votes, target, share / share.sum())


def _count(sample: Sample, n_classes: int, weight_unit: float) -> tuple:
    target = sample.target if sample.kept is None else sample.target[sample.kept]
    if n_classes == 2:  # many times faster
        counts = np.array([len(target) - (ones := np.count_nonzero(target)), ones])
    else:
        counts = np.bincount(target, minlength=n_classes)
    if sample.weight is None:
        return counts, counts.astype(np.float64), len(target), 1.0, True
    weight = sample.weight if sample.kept is None else sample.weight[sample.kept]
    given = weight * min(weight_unit, 2.0**32)
    are_whole = weight_unit < 2**32 and (np.abs(given - np.rint(given)) <= 1e-12 * given).all()
    return counts, np.bincount(target, weight, n_classes), (weight * weight).sum(), weight.min(), are_whole


def _thin(sample: Sample, model: Model, strides: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return evenly spaced rows of each class, and weights with which they make up for its others."""
    if strides.max() == 1:
        rows = np.arange(len(sample.target)) if sample.kept is None else np.flatnonzero(sample.kept)
        return rows, sample.row_weights[rows]
    counts, totals, *_ = _count(sample, len(strides), np.inf)
    labels = sample.target
    if sample.kept is not None:
        labels = np.where(sample.kept, labels, np.min_scalar_type(len(strides)).type(len(strides)))
    sizes = -(-counts // strides)
    places = np.repeat(np.cumsum(counts) - counts, sizes) + places_in_runs(sizes) * np.repeat(strides, sizes)
    backend = model.gpu_for(sample.table) or Backend()
    with backend.activated():
        xp = backend.xp
        rows = np.sort(to_host(xp.take(xp.argsort(xp.asarray(labels), stable=True), xp.asarray(places))))
    target, weight = sample.target[rows], sample.row_weights[rows]
    return rows, weight / np.bincount(target, weight)[target] * totals[target]


def _rank(sample: Sample, model: Model, strides: np.ndarray) -> tuple:
    rows, weight = _thin(sample, model, strides)
    if 2 * len(rows) > len(sample.target):  # cheaper than copying them
        votes = to_host(model.votes(sample.table)).T.take(rows, axis=1)
    else:
        votes = np.array(to_host(model.votes(sample.table.take(rows))).T, order="C")
    own = sample.target[rows], np.arange(len(rows))
    # Rows with one margin are ordered by their votes and label, not by where they stand in the table.
    tie_breaker = np.einsum("k,kn", np.sqrt(np.arange(len(votes)) + 2.0), votes) + np.pi * own[0]
    margins = votes[own] + 1e-7 * tie_breaker
    votes[own] = -np.inf if len(votes) > 1 else 0.0
    return sample.first_row, rows, weight, margins - votes.max(axis=0)


def _picked(
    sample: Sample, model: Model, owner: np.ndarray, rows: np.ndarray, share: np.ndarray, stages: Any
) -> Sketch | None:
    is_own = owner == sample.first_row
    return _scored(sample, model, rows[is_own], share[is_own], stages) if is_own.any() else None


def _thinned(sample: Sample, model: Model, strides: np.ndarray, stages: Any) -> Sketch:
    return _scored(sample, model, *_thin(sample, model, strides), stages)


def _scored(sample: Sample, model: Model, rows: np.ndarray, weight: np.ndarray, stages: Any) -> Sketch:
    table = sample.table if len(rows) == len(sample.target) else sample.table.take(rows)
    votes = np.empty((len(model.classes), len(stages), len(rows)))
    for place, sums in enumerate(model.scorer(table).staged_sums(table, stages)):
        votes[:, place, :] = to_host(sums)
    return Sketch(votes, sample.target[rows], weight)
