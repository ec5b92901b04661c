"""Exact SHAP values: a table look-up for stumps, path-dependent TreeSHAP for deeper trees."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from gpuboost._arrays import to_host
from gpuboost._ensemble.model import Model
from gpuboost._ensemble.scoring import ForestScorer
from gpuboost.backends.portable import Backend
from gpuboost.explain._access import leaf_scores, read_rows

_BLOCK_CELLS = 1 << 19
_TREE_BLOCK_ROWS = 1024


def shap_values(model: Any, X: Any, *, features: Any = None) -> tuple[np.ndarray, Any]:
    """Return the exact SHAP values of `decision_function`, or of `predict` with `aggregate="mean"`.

    A feature that is left out follows both sides of each of its splits, in proportion to the
    training rows that went there (Lundberg et al., 2020), so no background data is needed.

    Parameters
    ----------
    model : fitted estimator with the built-in trees
    X : anything that `model.predict` takes
    features : array-like of int, optional
        The columns to return, for input that is too wide to return them all.

    Returns
    -------
    values : ndarray of shape (n_rows, n_features), or (n_rows, n_features, n_classes) beyond two classes
    base : float, or ndarray of shape (n_classes,)
        The mean over the training rows; `base + values.sum(axis=1)` is the model's output.

    Examples
    --------
    >>> from gpuboost import AdaBoostClassifier
    >>> model = AdaBoostClassifier().fit([[0, 7], [1, 7], [2, 7], [3, 7]], [0, 0, 0, 1])
    >>> values, base = shap_values(model, [[3, 7]])
    >>> values.round(6).tolist(), round(base, 6)
    ([[3.0, 0.0]], -1.0)
    """
    fitted, table = read_rows(model, X)
    backend, n_rows = fitted.backend(table), table.shape[0]
    wanted = _wanted_features(features, fitted.schema.n_features)
    with backend.activated():
        scorer, base = centred_scorer(fitted, backend, "shap_values")
        if scorer.forest.depth.max() <= 1:
            start, steps = map(to_host, scorer.steps)
            write = partial(_write_steps, start, steps)
            block_rows = max(16, _BLOCK_CELLS // len(scorer.features))
        else:
            from gpuboost.explain._tree_shap import write_tree_shap  # numba is slow to import

            write, block_rows = partial(write_tree_shap, scorer), _TREE_BLOCK_ROWS
        values = _zeros(len(wanted), n_rows, len(base))  # (n_wanted, n_rows, n_scores)
        places = np.flatnonzero(np.isin(wanted, scorer.features))
        used = np.searchsorted(scorer.features, wanted[places])

        def explain_block(top: int) -> None:
            rows = slice(top, min(top + block_rows, n_rows))
            write(to_host(scorer.codes(table, rows)), used, [values[place, rows] for place in places])

        backend.map(explain_block, range(0, n_rows, block_rows))
    if fitted.classes is None or len(fitted.listed_classes) == 2:
        return values[:, :, 0].T, float(base[0])
    return values.transpose(1, 0, 2), base


def centred_scorer(model: Model, backend: Backend, purpose: str) -> tuple[ForestScorer, np.ndarray]:
    """Return a scorer of the model's output less its mean over the training rows, and that mean.

    For stumps, its step functions are the SHAP values.
    """
    forest, scores = model.forest(purpose), leaf_scores(model, purpose)
    if scores.shape[1] > 2:  # the score of a class without weight is no sum of trees
        scores = scores * (model.listed_columns < len(model.classes))
    means = np.add.reduceat(scores * forest.cover[:, None], forest.tree_start[:-1])  # (n_trees, n_scores)
    centred = replace(forest, column=np.zeros_like(forest.column), value=scores - means[forest.tree_of_node])
    return ForestScorer(centred, np.ones(len(forest)), scores.shape[1], backend), means.sum(axis=0)


def _write_steps(
    start: np.ndarray, steps: np.ndarray, codes: np.ndarray, used: np.ndarray, outs: list[np.ndarray]
) -> None:
    for feature, out in zip(used, outs, strict=True):
        # Any mode but "raise" writes straight into `out`.
        steps[start[feature] : start[feature + 1]].take(codes[feature], axis=0, out=out, mode="clip")


def _wanted_features(features: Any, n_features: int) -> np.ndarray:
    wanted = np.arange(n_features) if features is None else np.asarray(features)
    if wanted.ndim != 1 or wanted.dtype.kind not in "iu" or ((wanted < 0) | (wanted >= n_features)).any():
        raise ValueError(f"features must list column indices from 0 to {n_features - 1}, got {features!r}.")
    return wanted


def _zeros(n_features: int, n_rows: int, n_scores: int) -> np.ndarray:
    needed, free = 8 * n_features * n_rows * n_scores, Backend().free_bytes()
    if needed > free / 2:
        raise MemoryError(
            f"The SHAP values of {n_rows:,} rows and {n_features:,} features take {needed / 1e9:,.1f} GB, "
            f"over half of the {free / 1e9:,.1f} GB that is free. Pass fewer rows, or "
            "features=np.flatnonzero(model.feature_importances_): the other columns are all zero."
        )
    return np.zeros((n_features, n_rows, n_scores))
