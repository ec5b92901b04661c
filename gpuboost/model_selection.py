"""Choosing the number of rounds."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from sklearn.base import clone, is_classifier
from sklearn.model_selection import check_cv
from sklearn.utils import _safe_indexing, indexable
from sklearn.utils.parallel import Parallel, delayed

from gpuboost._arrays import on_device_of, to_host
from gpuboost._base import BaseAdaBoost
from gpuboost._inputs.targets import read_labels
from gpuboost._inputs.tensors import as_array, is_tensor


class RoundScores(NamedTuple):
    """The result of `cross_validate_rounds`."""

    best_n_estimators: int  # the fewest rounds with the best mean score
    scores: np.ndarray  # (n_folds, n_estimators): accuracy or R^2 after each round


def cross_validate_rounds(
    estimator: BaseAdaBoost,
    X: Any,
    y: Any,
    *,
    sample_weight: Any = None,
    cv: Any = 5,
    groups: Any = None,
    n_jobs: int | None = None,
) -> RoundScores:
    """Score every number of rounds up to `estimator.n_estimators`, with one fit per fold.

    `early_stopping` and `keep_best` are off in those fits, since this choice takes their place.
    A fold whose fit ends early keeps its last score for the remaining rounds.

    Parameters
    ----------
    estimator : AdaBoostClassifier or AdaBoostRegressor
    X, y, sample_weight
        As for `fit`. The weights count in the scores too.
    cv, groups, n_jobs
        As for scikit-learn's `cross_validate`.

    Examples
    --------
    >>> from gpuboost import AdaBoostClassifier
    >>> from sklearn.datasets import load_wine
    >>> result = cross_validate_rounds(AdaBoostClassifier(n_estimators=20), *load_wine(return_X_y=True))
    >>> result.scores.shape
    (5, 20)
    """
    if not isinstance(estimator, BaseAdaBoost):
        raise TypeError(f"estimator must be one of gpuboost's AdaBoost estimators, got {estimator!r}.")
    given = (as_array(data) if is_tensor(data) else data for data in (X, y, sample_weight, groups))
    X, y, sample_weight, groups = indexable(*given)
    groups = None if groups is None else to_host(groups)
    # scikit-learn stratifies only some types of label, so it gets their positions.
    target = read_labels(y, len(y))[1] if is_classifier(estimator) else to_host(as_array(y))
    folds = check_cv(cv, target, classifier=is_classifier(estimator)).split(target, target, groups)
    fold_scores = delayed(_staged_scores)
    scores = np.array(
        Parallel(n_jobs)(fold_scores(estimator, (X, y, sample_weight), *fold) for fold in folds)
    )
    return RoundScores(int(scores.mean(axis=0).argmax()) + 1, scores)


def _take(data: Any, rows: np.ndarray) -> Any:
    with on_device_of(data):
        return _safe_indexing(data, rows)


def _staged_scores(estimator: Any, data: tuple, train: np.ndarray, test: np.ndarray) -> np.ndarray:
    def rows(chosen: np.ndarray) -> list[Any]:
        return [None if part is None else _take(part, chosen) for part in data]

    choosers = {"early_stopping", "keep_best"} & estimator.get_params().keys()
    model = clone(estimator).set_params(**dict.fromkeys(choosers, False)).fit(*rows(train))
    scores = list(model.staged_score(*rows(test)))
    return np.pad(scores, (0, model.n_estimators - len(scores)), mode="edge")
