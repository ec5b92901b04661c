"""How firmly a model backs each row's label, and which labels to doubt."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import islice
from typing import Any

import numpy as np

from gpuboost._arrays import to_host
from gpuboost._ensemble.model import Model
from gpuboost._training.read import read_sample
from gpuboost._training.sample import Sample
from gpuboost.explain._access import classes_of, read_rows

_NEIGHBOURS = 10
_MOST_COMPARED = 20_000  # rows on either side of the neighbour search
_MOST_COORDINATES = 512
_MARGIN_WORTH = 1 / 3  # a standard deviation of margin counts as this share of the neighbours


def margins(model: Any, X: Any, y: Any) -> np.ndarray:
    """Return each row's lead in votes of its label over the best other class, from -1 to 1.

    The lead is divided by the largest that the learners could give together (Schapire, Freund,
    Bartlett and Lee, 1998). A row with a negative margin is misclassified.

    Examples
    --------
    >>> from gpuboost import AdaBoostClassifier
    >>> model = AdaBoostClassifier().fit([[0], [1]], ["no", "yes"])
    >>> margins(model, [[0], [1]], ["no", "no"]).round(6).tolist()
    [1.0, -1.0]
    """
    fitted, table = read_rows(model, X)
    sample = read_sample(table, classes_of(fitted, "margins"), y, None)
    largest = fitted.weights @ fitted.rounds["spread"]

    def of_block(xp: Any, rows: slice, runs: Iterator[Any]) -> np.ndarray:
        return _margins(next(runs)[:, 0, :].T, sample.target[rows], largest)

    return np.concatenate(fitted.map_stages(table, len(fitted) - 1, of_block))


def staged_margins(model: Any, X: Any, y: Any) -> Iterator[np.ndarray]:
    """Yield `margins` after each round.

    Examples
    --------
    >>> from gpuboost import AdaBoostClassifier
    >>> X, y = [[0], [1], [2]], [0, 1, 0]
    >>> model = AdaBoostClassifier(n_estimators=3).fit(X, y)
    >>> [int((stage < 0).sum()) for stage in staged_margins(model, X, y)]
    [1, 1, 0]
    """
    fitted, table = read_rows(model, X)
    labels = read_sample(table, classes_of(fitted, "staged_margins"), y, None).target
    stages = zip(fitted.staged_votes(table), np.cumsum(fitted.weights * fitted.rounds["spread"]), strict=True)
    return (_margins(votes, labels, largest) for votes, largest in stages)


def suspect_labels(model: Any, X: Any, y: Any) -> np.ndarray:
    """Return the indices of all rows, those whose labels are most likely wrong first.

    A classifier's rows are ranked by their mean margin over the rounds, which stays low for a label
    that late rounds learn by heart. A hard row has a low margin too, so the worst fifth are ranked again
    by how many of their neighbours, the rows on which the learners vote most alike, have another label.
    A regressor's rows are ranked by their mean absolute residual over the rounds.

    Examples
    --------
    >>> from gpuboost import AdaBoostClassifier
    >>> X, y = np.arange(40).reshape(-1, 1), np.arange(40) >= 20
    >>> y[7] = True
    >>> int(suspect_labels(AdaBoostClassifier(n_estimators=5).fit(X, y), X, y)[0])
    7
    """
    fitted, table = read_rows(model, X)
    sample = read_sample(table, fitted.classes, y, None)
    if fitted.classes is None:
        misses = sum(np.abs(to_host(values) - sample.target) for values in fitted.staged_values(table))
        return np.argsort(-misses, kind="stable")
    lead: Any = sum(_leads(votes, sample.target) for votes in fitted.staged_votes(table))
    order = np.argsort(lead, kind="stable")
    if len(order) > 2 * _NEIGHBOURS:
        worst = order[: min(len(order) // 5, _MOST_COMPARED)]
        backing = _agreement(fitted, sample, worst) + _MARGIN_WORTH * lead[worst] / (np.std(lead) or 1.0)
        order[: len(worst)] = worst[np.argsort(backing, kind="stable")]
    return order


def _margins(votes: Any, labels: np.ndarray, largest_lead: float) -> np.ndarray:
    return np.clip(_leads(votes, labels) / (largest_lead or 1.0), -1, 1)


def _leads(votes: Any, labels: np.ndarray) -> np.ndarray:
    others, rows = to_host(votes).copy(order="F"), np.arange(len(labels))
    own = others[rows, labels]
    others[rows, labels] = -np.inf if others.shape[1] > 1 else 0.0
    return own - others.max(axis=1)


def _agreement(model: Model, sample: Sample, rows: np.ndarray) -> np.ndarray:
    """Return the share of each row's neighbours that have its label."""
    from sklearn.neighbors import NearestNeighbors  # slow to import

    known = np.random.default_rng(0).permutation(len(sample.target))[:_MOST_COMPARED]
    compared = np.union1d(known, rows)
    # With two classes, one learner's votes for either say the same.
    columns = slice(1, None) if len(model.classes) == 2 else slice(None)
    n_rounds = max(1, _MOST_COORDINATES // len(model.classes[columns]))
    stages = islice(model.staged_votes(sample.table.take(compared)), n_rounds)
    places, before = [], np.zeros(1)
    for votes in stages:
        now = to_host(votes)[:, columns].copy()
        step, before = now - before, now
        # The floor keeps the rounding in a constant learner's votes from being scaled up.
        places.append(((step - step.mean(axis=0)) / (step.std(axis=0) + 1e-9)).astype(np.float32))
    place = np.hstack(places)  # (n_compared, n_coordinates)
    search = NearestNeighbors(n_neighbors=_NEIGHBOURS + 1, algorithm="brute")
    search.fit(place[np.searchsorted(compared, known)])
    near = known[search.kneighbors(place[np.searchsorted(compared, rows)], return_distance=False)]
    return np.mean(sample.target[near] == sample.target[rows, None], axis=1, where=near != rows[:, None])
