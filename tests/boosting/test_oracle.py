"""Round for round against the naive oracle, on every backend."""

from functools import cache

import numpy as np
import oracle
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracle_cases import ALGORITHMS, CLASSIFIERS, booster, problem, splits_of
from sklearn.datasets import load_breast_cancer, load_diabetes, load_iris, load_wine

pytestmark = pytest.mark.filterwarnings("ignore::gpuboost.BoostingWarning")


def run_oracle(X, y, weight, algorithm, settings):
    shape = (settings.get(name, 1) for name in ("max_depth", "min_samples_leaf"))
    categorical = settings.get("categorical_features") or ()
    trees = oracle.Trees(
        X, *shape, categorical, settings.get("min_weight_fraction_leaf", 0), settings.get("max_leaf_nodes")
    )
    if weight is not None and (weight % 1 == 0).all():
        trees.repeats = weight
    common = settings["n_estimators"], settings.get("learning_rate", 1.0), weight
    if algorithm == "R2":
        return oracle.boost_values(trees, y, settings["loss"], *common)
    criterion = settings.get("criterion", "auto")
    if criterion == "auto":
        is_textbook = algorithm == "SAMME" and y.max() == 1 and trees.max_depth == 1
        criterion = "Z" if algorithm == "MH" else "error" if is_textbook else "gini"
    return oracle.boost_classes(
        trees, y, algorithm, criterion, *common, settings.get("weighting", "exponential")
    )


def check(X, y, weight, algorithm, settings, expected):
    model = booster(algorithm, max_bins=None, **settings).fit(X, y, weight)
    n_rounds = len(expected.trees)
    assert model.stop_reason_ == expected.stop_reason
    if not n_rounds:
        assert len(model) == 1
        return
    assert len(model) == n_rounds + (expected.stop_reason == "perfect_fit")
    model = model.truncate(n_rounds)
    assert splits_of(model) == [tree.splits() for tree in expected.trees]
    assert_allclose(model.estimator_errors_, expected.errors, rtol=1e-9)
    assert_allclose(model.estimator_weights_, expected.weights, rtol=1e-9)
    assert_allclose(list(model.staged_sample_weights(X, y, weight)), expected.row_weights, rtol=1e-7)
    assert_allclose(model.history_["effective_samples"], 1 / np.square(expected.row_weights).sum(axis=1))

    # New rows: the cells shuffled, with missing values, values between the old ones and new categories.
    rng = np.random.default_rng(0)
    new = rng.permuted(X, axis=0) + rng.choice([0, 0, 0, 0.5, np.nan], size=X.shape)
    rows = np.vstack([X, new])
    if algorithm == "R2":
        staged = expected.staged_values(rows, settings["aggregate"])
        assert_allclose(list(model.staged_predict(rows)), staged, rtol=1e-8, atol=1e-9)
        assert_allclose(model.predict(rows), staged[-1], rtol=1e-8, atol=1e-9)
        return
    staged = expected.staged_votes(rows)
    assert_allclose(model.votes(rows), staged[-1], atol=1e-7)
    for labels, votes in zip(model.staged_predict(rows), staged, strict=True):
        is_clear = np.diff(np.sort(votes)[:, -2:])[:, 0] > 1e-6
        assert_array_equal(labels[is_clear], votes.argmax(axis=1)[is_clear])


@cache
def random_case(seed, algorithm, **fixed):
    rng = np.random.default_rng(seed)

    def pick(*options):
        return options[rng.integers(len(options))]

    levels = pick(None, 3, 6)
    X, y = problem(algorithm, seed, pick(24, 45), pick(1, 2, 3), pick(2, 3, 4), levels, pick(0, 0.15))
    settings = {
        "n_estimators": 5,
        "max_depth": pick(1, 1, 2, 3, 5),
        "min_samples_leaf": pick(1, 1, 4),
        "min_weight_fraction_leaf": pick(0, 0, 0, 0.125),
        "learning_rate": pick(1.0, 0.3),
        "categorical_features": pick(None, [0]) if levels else None,
    }
    if algorithm == "R2":
        settings |= {"loss": pick("linear", "square", "exponential"), "aggregate": pick("median", "mean")}
    else:
        settings["criterion"] = pick("auto", "auto", "error", "gini", "entropy")
    case = X, y, pick(None, rng.uniform(0.1, 2, len(y))), algorithm, settings | fixed
    return *case, run_oracle(*case)


@pytest.mark.parametrize("seed", range(40))
def test_random_problems(backend, seed):
    check(*random_case(seed, ALGORITHMS[seed % len(ALGORITHMS)]))


@pytest.mark.parametrize("weighting", ["logistic", "mada"])
@pytest.mark.parametrize("seed", range(40, 48))
def test_weightings(backend, seed, weighting):
    check(*random_case(seed, CLASSIFIERS[seed % len(CLASSIFIERS)], weighting=weighting))


@pytest.mark.parametrize("seed", range(50, 70))
def test_best_first_growth(backend, seed):
    limits = {"max_depth": 5 - seed % 3 // 2 * 2, "max_leaf_nodes": 2 + seed % 7}
    check(*random_case(seed, ALGORITHMS[seed % len(ALGORITHMS)], **limits))


@cache
def case_of_many_categories(seed):
    """Common and rare categories that matter, noise in more than one word of a set, and few categories."""
    rng, algorithm = np.random.default_rng(seed), ALGORITHMS[seed % len(ALGORITHMS)]
    X = np.floor(rng.random((200, 3)) ** [2, 1, 1] * [45, 90, 5])
    y = rng.normal(size=45)[X[:, 0].astype(int)] + 0.3 * X[:, 2] + 0.5 * rng.normal(size=len(X))
    X[rng.random(X.shape) < 0.05 * (seed % 2)] = np.nan
    settings = {"n_estimators": 3, "max_depth": 1 + seed % 3, "categorical_features": [0, 1, 2]}
    settings["min_samples_leaf"] = 1 + 3 * (seed % 4 == 0)
    if algorithm == "R2":
        settings |= {"loss": "linear", "aggregate": "mean"}
    else:
        y = np.digitize(y, [0, 1, 2][: 1 + seed % 4 % 3])
    weight = [None, rng.integers(1, 4, len(y)) * 1.0, rng.uniform(0.1, 2, len(y))][seed // 5]
    if seed in (5, 7):  # enough rows for each category of the first feature
        weight[1:] *= 160  # one rare row makes them counts
    return X, y, weight, algorithm, settings, run_oracle(X, y, weight, algorithm, settings)


@pytest.mark.parametrize("seed", range(15))
def test_many_categories(backend, seed):
    check(*case_of_many_categories(seed))


REAL_CASES = [
    (load_breast_cancer, "SAMME", {"n_estimators": 12}),
    (load_iris, "SAMME", {"n_estimators": 15}),
    (load_iris, "SAMME.R", {"n_estimators": 8, "learning_rate": 0.5}),
    (load_wine, "GENTLE", {"n_estimators": 6, "weighting": "logistic"}),
    (load_breast_cancer, "GENTLE", {"n_estimators": 4, "max_depth": 4, "max_leaf_nodes": 6}),
    (load_wine, "MH", {"n_estimators": 8}),
    (load_wine, "SAMME", {"n_estimators": 4, "max_depth": 3, "criterion": "entropy"}),
    (load_diabetes, "R2", {"n_estimators": 4, "max_depth": 2, "loss": "linear", "aggregate": "median"}),
    (load_diabetes, "R2", {"n_estimators": 4, "max_depth": 2, "loss": "square", "aggregate": "mean"}),
    (load_diabetes, "R2", {"n_estimators": 4, "max_depth": 1, "loss": "exponential", "aggregate": "median"}),
]


@cache
def real_case(index):
    load, algorithm, settings = REAL_CASES[index]
    X, y = load(return_X_y=True)
    case = X[:200, :5], y[:200], None, algorithm, settings
    return *case, run_oracle(*case)


@pytest.mark.parametrize("index", range(len(REAL_CASES)))
def test_real_data(backend, index):
    *_, settings, expected = real_case(index)
    assert len(expected.trees) == settings["n_estimators"]
    check(*real_case(index))
