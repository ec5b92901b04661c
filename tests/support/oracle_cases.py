"""Seeded problems for the core's tests, and ways to compare the models that are fitted on them."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from gpuboost import AdaBoostClassifier, AdaBoostRegressor

CLASSIFIERS = ["SAMME", "SAMME.R", "MH", "GENTLE"]
ALGORITHMS = [*CLASSIFIERS, "R2"]

every_classifier = pytest.mark.parametrize("algorithm", CLASSIFIERS)
every_algorithm = pytest.mark.parametrize("algorithm", ALGORITHMS)


def booster(algorithm, **parameters):
    if algorithm == "R2":
        return AdaBoostRegressor(**{"keep_best": False} | parameters)
    return AdaBoostClassifier(algorithm=algorithm, **parameters)


def problem(algorithm, seed=0, n_rows=120, n_features=4, n_classes=3, levels=None, missing=0.0):
    """Return noisy rows. With `levels`, features are that many whole numbers around zero."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, n_features))
    y = X @ rng.normal(size=n_features) / n_features**0.5 + np.abs(X[:, 0]) + 0.4 * rng.normal(size=n_rows)
    if levels:
        X = np.clip(np.floor((X / 4 + 0.5) * levels), 0, levels - 1) - levels // 2
    X[rng.random(X.shape) < missing] = np.nan
    if algorithm != "R2":
        y = np.searchsorted(np.quantile(y, np.arange(1, n_classes) / n_classes), y)
    return X, y


def scores(model, X):
    return model.predict(X) if isinstance(model, AdaBoostRegressor) else model.votes(X)


def splits_of(model):
    """Return each tree as the nested tuples of `oracle.Node.splits`."""
    forest, categories = model._model.learners, model._model.schema.categories

    def describe(root, node):
        if (feature := int(forest.feature[node])) < 0:
            return None
        threshold, is_category = float(forest.threshold[node]), bool(forest.is_category[node])
        test = tuple(categories[feature][at] for at in forest.set_of(node)) if is_category else threshold
        children = (describe(root, root + forest.left[node] + side) for side in (0, 1))
        return feature, test, is_category, bool(forest.missing_left[node]), *children

    return [describe(root, root) for root in forest.tree_start[:-1]]


def assert_same_rounds(model, other):
    assert_allclose(model.estimator_errors_, other.estimator_errors_, rtol=1e-9, atol=1e-12)
    assert_allclose(model.estimator_weights_, other.estimator_weights_, rtol=1e-9, atol=1e-12)


def assert_same_model(model, other, X):
    assert splits_of(model) == splits_of(other)
    assert_same_rounds(model, other)
    assert_allclose(scores(model, X), scores(other, X), rtol=1e-8, atol=1e-8)


def assert_identical(model, other, X):
    assert splits_of(model) == splits_of(other)
    for name, values in model.history_.items():
        assert_array_equal(values, other.history_[name], err_msg=name)
    assert_array_equal(scores(model, X), scores(other, X))


def assert_finite(model, X, y):
    results = [scores(model, X), model.feature_importances_, *model.history_.values()]
    results += list(model.staged_sample_weights(X, y))[-1:]
    if isinstance(model, AdaBoostClassifier):
        results += [model.predict_proba(X), model.predict_log_proba(X), model.decision_function(X)]
    for result in results:
        assert np.isfinite(result).all()
