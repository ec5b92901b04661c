"""Worked examples, and agreement with scikit-learn."""

import numpy as np
import pytest
import sklearn.ensemble
from numpy.testing import assert_allclose, assert_array_equal
from oracle_cases import booster, every_classifier, problem
from sklearn.datasets import load_digits
from sklearn.metrics import log_loss
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

from gpuboost import AdaBoostClassifier, AdaBoostRegressor


def test_two_of_five_rows_wrong(backend):
    X, y = [[0], [1], [2], [3], [4]], [1, 0, 1, 0, 1]
    model = AdaBoostClassifier(n_estimators=1).fit(X, y)
    assert_allclose([model.estimator_errors_, model.alphas_], [[0.4], [0.2027]], atol=5e-5)
    assert_allclose(next(model.staged_sample_weights(X, y)), [1 / 6, 1 / 6, 1 / 4, 1 / 6, 1 / 4])


def test_three_of_ten_rows_wrong(backend):
    model = AdaBoostClassifier(n_estimators=1).fit(np.arange(10)[:, None], [1, 1, 1, 0, 0, 0, 1, 1, 1, 0])
    assert_allclose([model.estimator_errors_, model.alphas_], [[0.3], [0.4236]], atol=5e-5)


def test_a_round_makes_its_learner_useless_and_lowers_the_bound(backend):
    X, y = problem("SAMME", n_classes=2)
    model = AdaBoostClassifier(n_estimators=25).fit(X, y)
    for stump, weights in zip(model.estimators_, model.staged_sample_weights(X, y), strict=True):
        assert weights @ (stump.predict(X) != y) == pytest.approx(0.5)
    bound = model.history_["error_bound"]
    assert bound[-1] == pytest.approx(np.exp(np.diff(model.votes(X))[:, 0] * (0.5 - y)).mean())
    assert (1 - np.array(list(model.staged_score(X, y))) <= bound).all()


def test_the_default_separates_ten_clusters_on_a_line():
    y = np.repeat(np.arange(10), 20)
    X = (y + 0.05 * np.random.default_rng(0).normal(size=200))[:, None]
    model = AdaBoostClassifier(n_estimators=200).fit(X, y)
    assert (model.algorithm_, model.score(X, y)) == ("MH", 1)


@pytest.mark.parametrize(
    ("n_classes", "depth", "criterion", "learning_rate"),
    [(2, 1, "gini", 1.0), (4, 1, "gini", 0.5), (2, 2, "entropy", 0.5), (3, 2, "gini", 1.0)],
)
def test_scikit_learns_classifier(backend, n_classes, depth, criterion, learning_rate):
    X, y = problem("SAMME", n_rows=500, n_classes=n_classes)
    X, weight = X.astype(np.float32).astype(np.float64), np.random.default_rng(1).uniform(0.5, 2, len(y))
    weight /= np.bincount(y, weight)[y]  # no round learns a prior, so its whole gain is the features'
    settings = {"n_estimators": 12, "learning_rate": learning_rate, "random_state": 0}
    tree = DecisionTreeClassifier(max_depth=depth, criterion=criterion)
    theirs = sklearn.ensemble.AdaBoostClassifier(tree, **settings).fit(X, y, weight)
    ours = booster("SAMME", max_depth=depth, criterion=criterion, max_bins=None, **settings).fit(X, y, weight)
    assert_allclose(ours.estimator_errors_, theirs.estimator_errors_, rtol=1e-9)
    assert_allclose(ours.estimator_weights_, theirs.estimator_weights_, rtol=1e-9)
    assert_allclose(ours.decision_function(X), theirs.decision_function(X), atol=1e-9)
    assert_allclose(
        list(ours.staged_decision_function(X)), list(theirs.staged_decision_function(X)), atol=1e-9
    )
    assert_array_equal(ours.predict(X), theirs.predict(X))
    n_classes, errors = theirs.n_classes_, theirs.estimator_errors_
    factors = np.exp(-theirs.estimator_weights_ * (1 - 1 / n_classes))
    losses = np.cumprod(factors * (1 - errors + errors * np.exp(theirs.estimator_weights_)))
    # A tree that votes for one class everywhere gives no feature importance here.
    shares = sum(
        fall * tree.feature_importances_ * (np.ptp(tree.predict(X)) > 0)
        for fall, tree in zip(-np.diff(losses, prepend=1), theirs.estimators_, strict=True)
    )
    assert_allclose(ours.feature_importances_, shares / shares.sum(), atol=1e-9)


def test_scikit_learns_regression_tree(backend):
    X, y = problem("R2", n_rows=400)
    X, weight = X.astype(np.float32).astype(np.float64), np.random.default_rng(1).uniform(0.5, 2, len(y))
    shape = {"max_depth": 12, "min_samples_leaf": 8}
    theirs = DecisionTreeRegressor(**shape, random_state=0).fit(X, y, weight)
    ours = AdaBoostRegressor(n_estimators=1, max_bins=None, **shape).fit(X, y, weight)
    assert_allclose(ours.predict(X), theirs.predict(X), atol=1e-12)
    assert_allclose(ours.feature_importances_, theirs.feature_importances_, atol=1e-9)


@every_classifier
def test_probabilities_mean_something(use_backend, algorithm):
    use_backend("numba")
    X, y = load_digits(return_X_y=True)
    model = booster(algorithm, max_depth=4, n_estimators=30).fit(X[::2], y[::2])
    X, y = X[1::2], y[1::2]
    shares = model.predict_proba(X)
    assert log_loss(y, shares) < np.log(10) / 2  # half that of uniform probabilities
    assert_allclose(shares.sum(axis=1), 1)
    assert_allclose(np.exp(model.predict_log_proba(X)), shares)
    assert_array_equal(shares.argmax(axis=1), model.predict(X))
    assert_allclose(list(model.staged_predict_proba(X))[9], model.truncate(10).predict_proba(X), atol=1e-9)
