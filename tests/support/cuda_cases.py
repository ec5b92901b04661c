"""The problems that the CUDA tests share."""

import numpy as np
import scipy.sparse

from gpuboost import AdaBoostClassifier, AdaBoostRegressor

ALGORITHMS = ["discrete", "SAMME", "SAMME.R", "MH", "GENTLE", "R2"]
# A kind of problem -> the estimator's parameters.
KINDS = {
    "stumps": {},
    "trees": {"max_depth": 3},
    "deep": {"max_depth": 7, "n_estimators": 2},
    "quantiles": {"max_bins": 8, "max_depth": 2},
    "exact": {"max_bins": None},
    "missing": {"max_depth": 2},
    "categories": {"max_depth": 2, "categorical_features": [2]},
    "many categories": {"max_depth": 2, "categorical_features": [1, 2]},
    "sparse": {"max_depth": 2},
    "weights": {"max_depth": 2},
    "min_samples_leaf": {"max_depth": 2, "min_samples_leaf": 7},
    "subsample": {"max_depth": 2, "subsample": 0.5, "min_samples_leaf": 2},
    "max_features": {"max_depth": 2, "max_features": 2},
}


def make_problem(algorithm, kind, n_rows=60, **parameters):
    """Return an estimator, and X, y and sample_weight on the host."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n_rows, 4))
    X[:, 1], X[:, 2], X[:, 3] = X[:, 1].round(1), rng.integers(0, 4, n_rows), X[:, 3].round()
    signal = X[:, 0] + X[:, 1] * X[:, 3] + 2 * (X[:, 2] == 1) + rng.normal(size=n_rows)
    if kind == "many categories":
        X[:, 1] = (30 * rng.normal(size=n_rows) + 9 * signal).round()
    if kind in ("missing", "categories"):
        X[rng.random(X.shape) < 0.15] = np.nan
    if kind == "sparse":
        X = scipy.sparse.csr_array(X * (rng.random(X.shape) < 0.6))
    weight = rng.integers(0, 4, n_rows) * 0.7 if kind == "weights" else None
    parameters = {"n_estimators": 4, "max_depth": 1, "random_state": 0} | KINDS[kind] | parameters
    if algorithm == "R2":
        return AdaBoostRegressor(**parameters), X, signal, weight
    y = np.digitize(signal, [0.5] if algorithm == "discrete" else [-0.3, 1.2])
    return AdaBoostClassifier(algorithm=algorithm.replace("discrete", "SAMME"), **parameters), X, y, weight


def assert_same_model(found, expected):
    """The same splits, and weights within 1e-9."""
    for name in (
        "tree_start",
        "feature",
        "threshold",
        "set_size",
        "members",
        "missing_left",
        "left",
        "column",
    ):
        np.testing.assert_array_equal(*(getattr(m._model.learners, name) for m in (found, expected)), name)
    for name in ("value", "cover"):
        np.testing.assert_allclose(*(getattr(m._model.learners, name) for m in (found, expected)), 1e-9, 1e-9)
    for name, values in expected.history_.items():
        np.testing.assert_allclose(found.history_[name], values, rtol=1e-9, atol=1e-12, err_msg=name)
    assert found.stop_reason_ == expected.stop_reason_


def scores(model, X):
    return model.votes(X) if isinstance(model, AdaBoostClassifier) else model.predict(X)
