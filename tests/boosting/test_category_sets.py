"""Categories split as sets: what that learns, what it must not, and what it does not depend on."""

import pickle
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from oracle_cases import assert_same_model, booster, every_algorithm, scores

from gpuboost import AdaBoostClassifier, AdaBoostRegressor, DecisionStump
from gpuboost.explain import rules, shap_values

LISTED = {"categorical_features": [0]}


def held_out_score(model, X, y, n_rows):
    return model.fit(X[:n_rows], y[:n_rows]).score(X[n_rows:], y[n_rows:])


def mixed_problem(algorithm, n_categories=70, n_rows=500):
    """Common and rare categories that matter, beside a number."""
    rng = np.random.default_rng(0)
    category, number = (n_categories * rng.random(n_rows) ** 2).astype(int), rng.normal(size=n_rows)
    y = rng.normal(size=n_categories)[category] + 0.5 * number + 0.5 * rng.normal(size=n_rows)
    return np.c_[category, number], y if algorithm == "R2" else np.digitize(y, [-0.5, 0.5])


@pytest.mark.parametrize(
    ("n_categories", "n_classes", "n_rows"),
    [(200, 2, 6000), (200, 10, 6000), (1000, 5, 6000), (2000, 2, 12_000)],
)
def test_categories_that_are_each_of_one_class(n_categories, n_classes, n_rows):
    rng = np.random.default_rng(0)
    category = rng.integers(n_categories, size=n_rows + 3000)
    y = rng.integers(n_classes, size=n_categories)[category]
    y = (y + (rng.random(len(y)) < 0.05) * rng.integers(1, n_classes, len(y))) % n_classes
    frame = pd.DataFrame({"shop": [f"shop {c}" for c in category]})
    assert held_out_score(AdaBoostClassifier(), frame, y, n_rows) > 0.9


def test_a_value_for_each_category():
    rng = np.random.default_rng(0)
    category = rng.integers(200, size=8000)
    y = rng.normal(size=200)[category] + 0.3 * rng.normal(size=len(category))
    assert held_out_score(AdaBoostRegressor(**LISTED), category[:, None], y, 6000) > 0.85


@pytest.mark.parametrize("n_categories", [100, 500, 2000])
@pytest.mark.parametrize("algorithm", ["SAMME", "MH", "R2"])
def test_a_column_of_noise_costs_little(algorithm, n_categories):
    rng = np.random.default_rng(0)
    X = np.c_[rng.integers(n_categories, size=9000), rng.normal(size=(9000, 2))]
    y = X[:, 1] + 0.7 * X[:, 2] + 0.8 * rng.normal(size=len(X))
    y = y if algorithm == "R2" else np.digitize(y, [0] if algorithm == "SAMME" else [-0.6, 0.6])
    without = held_out_score(booster(algorithm, n_estimators=20), X[:, 1:], y, 4000)
    assert held_out_score(booster(algorithm, n_estimators=20, **LISTED), X, y, 4000) > without - 0.01


def test_one_category_that_matters_is_found_among_many_that_do_not():
    rng = np.random.default_rng(0)
    category = rng.integers(300, size=6000)
    y = (rng.random(6000) < 0.3) | (category == 123)
    assert DecisionStump().fit(pd.DataFrame({"c": pd.Categorical(category)}), y).categories_ == (123,)


@pytest.mark.parametrize("seed", range(5))
def test_a_stump_finds_the_best_of_all_sets(seed):
    rng = np.random.default_rng(seed)
    letter, y, weight = rng.choice(list("abcdefg"), 60), rng.integers(2, size=60), rng.random(60)
    sets = [members for size in range(8) for members in combinations("abcdefg", size)]
    best = max(np.average(np.isin(letter, members) == y, weights=weight) for members in sets)
    stump = DecisionStump().fit(frame := pd.DataFrame({"letter": letter}), y, weight)
    assert stump.score(frame, y, weight) == pytest.approx(best)
    assert_array_equal(stump.predict(frame), np.isin(letter, stump.categories_) == (stump.polarity_ < 0))


def test_the_exclusive_or_of_two_categories():
    frame = pd.DataFrame({"a": list("xxyy"), "b": list("uvuv")})
    assert AdaBoostClassifier(max_depth=2).fit(frame, [0, 1, 1, 0]).predict(frame).tolist() == [0, 1, 1, 0]


@pytest.mark.parametrize("common", [0, 1])
def test_unseen_categories_join_the_heavier_side_and_missing_values_their_own(common):
    frame = pd.DataFrame({"c": [*"aabbccde", None]})
    y = np.array([common] * 6 + [1 - common] * 3)
    stump = DecisionStump().fit(frame, y)
    assert stump.categories_ == stump.category_ == ("d", "e")
    assert stump.predict(pd.DataFrame({"c": ["new", None]})).tolist() == [common, 1 - common]
    assert rules(AdaBoostClassifier().fit(frame, y))[0].condition == "(c is one of 'd', 'e' or missing)"


@pytest.mark.parametrize("rare", [0, 1])
def test_unseen_categories_join_the_rare_ones(rare):
    category = np.r_[np.repeat(np.arange(40), 20), 40 + np.arange(60)]
    y = np.where((category < 5) | (category >= 40), rare, 1 - rare)
    y[: 40 * 20 : 3] ^= 1
    model = AdaBoostClassifier(n_estimators=1, **LISTED).fit(category[:, None], y)
    assert model.predict([[0], [20], [50], [999]]).tolist() == [rare, 1 - rare, rare, rare]


@every_algorithm
def test_the_names_of_categories_do_not_matter(algorithm):
    X, y = mixed_problem(algorithm)
    names = np.random.default_rng(0).permutation([f"shop {c}" for c in range(70)])
    frame = pd.DataFrame({"shop": names[X[:, 0].astype(int)], "number": X[:, 1]})
    settings = {"n_estimators": 8, "max_depth": 2}
    expected = scores(booster(algorithm, **settings, **LISTED).fit(X, y), X)
    assert_allclose(scores(booster(algorithm, **settings).fit(frame, y), frame), expected, atol=1e-8)


@every_algorithm
def test_a_whole_weight_is_so_many_repeats_and_others_have_no_scale(algorithm):
    X, y = mixed_problem(algorithm)
    weight = np.random.default_rng(0).integers(0, 4, len(y))

    def fit(*data):
        return booster(algorithm, n_estimators=8, max_depth=2, max_bins=None, **LISTED).fit(*data)

    assert_same_model(fit(X, y, weight), fit(X.repeat(weight, axis=0), y.repeat(weight)), X)
    assert_same_model(fit(X, y, weight * 1e-7), fit(X, y, weight * 1234.567), X)


@every_algorithm
def test_deep_trees_agree_on_every_backend_dense_or_sparse(use_backend, algorithm):
    X, y = mixed_problem(algorithm, n_categories=400, n_rows=1200)
    models = []
    for name, table in [("numpy", X), ("numba", X), ("numba", scipy.sparse.csr_array(X))]:
        use_backend(name)
        models.append(booster(algorithm, n_estimators=3, max_depth=6, random_state=0, **LISTED).fit(table, y))
        assert_same_model(models[-1], models[0], X)


@pytest.mark.parametrize("max_depth", [1, 3])
def test_a_warm_start_puts_new_categories_in_sets(max_depth):
    X, y = mixed_problem("MH")
    old = X[:, 0] >= 10
    model = AdaBoostClassifier(n_estimators=5, max_depth=max_depth, warm_start=True, **LISTED)
    before = model.fit(X[old], y[old]).votes(X)
    model = pickle.loads(pickle.dumps(model.set_params(n_estimators=25).fit(X, y)))
    assert_allclose(model.truncate(5).votes(X), before, atol=1e-12)
    assert model.score(X[~old], y[~old]) > model.truncate(5).score(X[~old], y[~old]) + 0.1
    values, base = shap_values(model, X)
    assert_allclose(base + values.sum(axis=1), model.decision_function(X), atol=1e-9)


@every_algorithm
def test_drawn_rows_pool_the_same_categories_after_a_warm_start(backend, algorithm):
    X, y = mixed_problem(algorithm, n_categories=150)
    settings = {"max_depth": 2, "subsample": 0.5, "random_state": 0, **LISTED}
    model = booster(algorithm, n_estimators=4, warm_start=True, **settings).fit(X, y)
    model.set_params(n_estimators=10).fit(X, y)
    assert_same_model(model, booster(algorithm, n_estimators=10, **settings).fit(X, y), X)


def test_whole_survey_weights_are_no_evidence_for_a_category():
    rng = np.random.default_rng(0)
    X = np.column_stack([rng.normal(size=3000), rng.integers(500, size=3000)])
    y, weight = X[:, 0] + rng.logistic(size=3000) > 0, rng.integers(500, 1500, size=3000)
    whole, scaled = (
        AdaBoostClassifier(categorical_features=[1]).fit(X, y, each) for each in (weight, weight / 1024)
    )
    assert whole.feature_importances_[1] < 0.1
    np.testing.assert_allclose(whole.decision_function(X), scaled.decision_function(X))
