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
    Bartlett and Lee, 1998). A row with a negative margin is misclassified; one of a class that had
    no weight has -1.

    Examples
    --------
    >>> from gpuboost import AdaBoostClassifier
    >>> model = AdaBoostClassifier().fit([[0], [1]], ["no", "yes"])
    >>> margins(model, [[0], [1]], ["no", "no"]).round(6).tolist()
    [1.0, -1.0]
    """
    return next(_staged_margins(model, X, y, "margins", -1))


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
    return _staged_margins(model, X, y, "staged_margins", 0)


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
    sample = read_sample(table, fitted, y)
    if fitted.classes is None:
        misses = sum(np.abs(to_host(values) - sample.target) for values in fitted.staged_values(table))
        return np.argsort(-misses, kind="stable")
    lead: Any = sum(fitted.staged(table, lambda votes, rows: _leads(votes, sample.target[rows])))
    judged = np.flatnonzero(sample.row_weights)  # the model knows nothing of a class that had no weight
    if len(judged) < len(lead):
        sample, lead = sample.take(judged), lead[judged]
    order = np.argsort(lead, kind="stable")
    if len(order) > 2 * _NEIGHBOURS:
        worst = order[: min(len(order) // 5, _MOST_COMPARED)]
        backing = _agreement(fitted, sample, worst) + _MARGIN_WORTH * lead[worst] / (np.std(lead) or 1.0)
        order[: len(worst)] = worst[np.argsort(backing, kind="stable")]
    return np.append(judged[order], np.delete(np.arange(table.shape[0]), judged))


def _staged_margins(model: Any, X: Any, y: Any, purpose: str, first: int) -> Iterator[np.ndarray]:
    fitted, table = read_rows(model, X)
    classes_of(fitted, purpose)
    sample, first = read_sample(table, fitted, y), first % len(fitted)
    leads = fitted.staged(table, lambda votes, rows: _leads(votes, sample.target[rows]), first)
    return (
        np.where(sample.row_weights > 0, np.clip(lead / (largest or 1.0), -1, 1), -1.0)
        for lead, largest in zip(
            leads, np.cumsum(fitted.weights * fitted.rounds["spread"])[first:], strict=True
        )
    )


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
