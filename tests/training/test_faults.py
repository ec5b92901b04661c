"""Small inputs that AdaBoost libraries get wrong, and their relatives."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracle_cases import assert_finite, booster, every_algorithm, every_classifier, problem, splits_of

from gpuboost import AdaBoostClassifier, AdaBoostRegressor, BoostingWarning, DecisionStump

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning", "ignore::gpuboost.BoostingWarning")

LARGEST = np.finfo(np.float64).max
XOR = np.array([[0, 0], [0, 1], [1, 0], [1, 1]]), np.array([0, 1, 1, 0])
SEPARABLE = {
    "tiny": np.arange(20) * 1e-9,
    "subnormal": np.arange(4) * 5e-324,
    "neighbouring floats": 1 + np.arange(4) * 2.0**-52,
    "beyond float32": 2.0**40 + np.arange(4),
    "huge": LARGEST * np.array([0.6, 0.7, 0.9, 1]),
    "both ends": np.array([-LARGEST, LARGEST]),
    "infinities": np.array([-np.inf, np.inf]),
    "below infinity": np.array([0, LARGEST, np.inf, np.inf]),
    "above infinity": np.array([-np.inf, -np.inf, -LARGEST, 0]),
    "missing": np.array([0, 1, np.nan, np.nan]),
    "missing or one value": np.array([1, 1, np.nan, np.nan]),
    "missing or infinite": np.array([0, np.inf, np.nan, np.nan]),
    "missing with the low": np.array([np.nan, 0, 1, 2]),
}


def column(values):
    return np.array(values, dtype=float)[:, None]


@every_algorithm
@pytest.mark.parametrize("x", SEPARABLE.values(), ids=SEPARABLE)
@pytest.mark.parametrize("name", ["numpy", "numba"])
def test_one_split_separates_the_halves(use_backend, name, algorithm, x):
    use_backend(name)
    y = (np.arange(len(x)) >= len(x) / 2).astype(int)
    model = booster(algorithm, max_depth=1).fit(column(x), y)
    assert_allclose(model.predict(column(x)), y, atol=1e-15)
    assert (len(model), model.stop_reason_) == (1, "perfect_fit")
    assert_finite(model, column(x), y)


@every_algorithm
def test_a_value_on_the_threshold_goes_left(backend, algorithm):
    model = booster(algorithm).fit([[0.1], [0.2]], [0, 1])
    threshold = splits_of(model)[0][1]
    X = column([threshold, np.nextafter(threshold, 1)])
    for labels in (model.predict(X), *model.staged_predict(X), model.estimators_[0].predict(X)):
        assert labels.tolist() == [0, 1]


@every_algorithm
def test_signed_zeros_are_one_value(backend, algorithm):
    model = booster(algorithm, n_estimators=1).fit(column([-0.0, -0.0, 0.0, 1]), [0, 0, 1, 1])
    assert splits_of(model)[0][1] == 0.5


@every_classifier
@pytest.mark.parametrize("copies", [1, 3, 7])
def test_xor_needs_depth(backend, algorithm, copies):
    X, y = np.tile(XOR[0], (copies, 1)), np.tile(XOR[1], copies)
    with pytest.raises(ValueError, match=r"no better than chance.*max_depth=2"):
        booster(algorithm).fit(X, y)
    assert booster(algorithm, max_depth=2).fit(X, y).score(X, y) == 1


@every_algorithm
@pytest.mark.parametrize("learning_rate", [1.0, 0.1])
def test_a_perfect_tree_is_not_outvoted(algorithm, learning_rate):
    n_late = 0
    for seed in range(21):
        X = np.random.default_rng(seed).normal(size=(30, 2))
        y = np.sign(X.prod(axis=1))
        model = booster(algorithm, max_depth=3, learning_rate=learning_rate).fit(X, y)
        if model.stop_reason_ == "perfect_fit":
            n_late += len(model) > 1
            assert_allclose(model.predict(X), y)
            assert model.estimator_weights_.min() > 0
            assert_finite(model, X, y)
    assert n_late


def test_a_perfect_tree_decides_a_mean():
    n_late = 0
    for seed in range(10):
        X = np.random.default_rng(seed).normal(size=(30, 2))
        y = np.sign(X.prod(axis=1))
        model = AdaBoostRegressor(aggregate="mean").fit(X, y)
        if model.stop_reason_ == "perfect_fit":
            n_late += len(model) > 1
            assert_allclose(model.predict(X), y, atol=1e-6)
    assert n_late


@every_algorithm
@pytest.mark.parametrize("learning_rate", [30, 1e6])
def test_a_huge_learning_rate_warns_and_stays_finite(backend, algorithm, learning_rate):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(200, 3))
    y = X[:, 0] + X[:, 1] + rng.normal(size=200)
    y = y if algorithm == "R2" else y > 0
    with pytest.warns(BoostingWarning, match="diverges.*learning_rate"):
        model = booster(algorithm, learning_rate=learning_rate, n_estimators=20).fit(X, y)
    assert_finite(model, X, y)


@pytest.mark.parametrize(("algorithm", "n_rounds"), [("SAMME", 20_000), ("SAMME.R", 3000), ("MH", 3000)])
def test_very_many_rounds_stay_finite(use_backend, algorithm, n_rounds):
    use_backend("numba")
    X = np.random.default_rng(0).normal(size=(40, 2))
    y = X.sum(axis=1) > 0
    model = booster(algorithm, n_estimators=n_rounds).fit(X, y)
    assert (len(model), model.score(X, y)) == (n_rounds, 1)
    assert_finite(model, X, y)


@every_algorithm
@pytest.mark.parametrize("n_rows", [1, 10])
def test_one_class(backend, algorithm, n_rows):
    X, y = column(range(n_rows)), np.full(n_rows, 7)
    model = booster(algorithm).fit(X, y)
    assert_array_equal(model.predict(X), y)
    assert not model.feature_importances_.any()
    assert_finite(model, X, y)
    if algorithm != "R2":
        assert_array_equal(model.predict_proba(X), np.ones((n_rows, 1)))


@every_algorithm
@pytest.mark.parametrize("value", [3.0, np.nan])
def test_constant_features(backend, algorithm, value):
    X, y = np.full((4, 2), value), [0, 1, 1, 1]
    model = booster(algorithm, max_depth=2).fit(X, y)
    assert_allclose(model.predict([[0, 9]]), 0.75 if algorithm == "R2" else 1)
    assert not model.feature_importances_.any()
    assert_finite(model, X, y)


@pytest.mark.parametrize("algorithm", ["SAMME.R", "MH"])
def test_a_pure_leaf_has_finite_votes(backend, algorithm):
    X, y = column(range(6)), [0, 0, 0, 1, 0, 1]
    model = booster(algorithm, n_estimators=1).fit(X, y)
    pure, mixed = model.decision_function([[0], [5]])
    assert -np.inf < pure < 0 < mixed < -pure
    assert_finite(booster(algorithm).fit(X, y), X, y)


def test_samme_keeps_a_learner_that_is_mostly_wrong():
    y = np.repeat(np.arange(5), 20)
    X = column(y + 0.1 * np.random.default_rng(0).normal(size=100))
    model = booster("SAMME", n_estimators=200).fit(X, y)
    assert model.estimator_errors_[0] == pytest.approx(0.6)
    assert_allclose(model.decision_function(X).sum(axis=1), 0, atol=1e-12)
    assert_array_equal(model.predict(X), model.predict_proba(X).argmax(axis=1))
    assert model.predict_proba(X).max(axis=1).mean() > 0.3


def test_a_regressor_keeps_a_first_learner_that_fails(backend):
    X = column(np.repeat([0, 1], 50))
    model = AdaBoostRegressor().fit(X, 10 * X[:, 0] + np.tile([0, 1], 50))
    assert model.feature_importances_.tolist() == [1.0]
    assert_allclose(model.estimator_errors_, [1.0])
    assert_allclose(model.predict([[0], [1]]), [0.5, 10.5])
    assert model.stop_reason_ == "no_better_than_chance"


@pytest.mark.parametrize("aggregate", ["median", "mean"])
def test_a_perfect_tree_is_recognised_on_many_rows(aggregate):
    X = column(np.arange(300_000) % 3)
    y = np.array([0.1, 0.7, 0.3])[np.arange(300_000) % 3]
    model = AdaBoostRegressor(aggregate=aggregate, keep_best=False, warm_start=True).fit(X, y)
    assert (len(model.fit(X, y)), model.stop_reason_) == (1, "perfect_fit")


@pytest.mark.parametrize(("factor", "offset"), [(1e-200, 0), (1e200, 0), (1, 1e6), (-1, 0)])
@pytest.mark.parametrize("aggregate", ["median", "mean"])
@pytest.mark.parametrize("early_stopping", [False, True])
def test_the_units_of_the_target_do_not_matter(factor, offset, aggregate, early_stopping):
    X, y = problem("R2", n_rows=400)
    settings = {"aggregate": aggregate, "early_stopping": early_stopping, "random_state": 0}
    model, moved = (
        AdaBoostRegressor(n_estimators=15, **settings).fit(X, t) for t in (y, y * factor + offset)
    )
    assert len(model) > 1
    assert splits_of(moved) == splits_of(model)
    assert_allclose((moved.predict(X) - offset) / factor, model.predict(X), atol=1e-6)


@every_algorithm
def test_categories_are_matched_by_value(backend, algorithm):
    model = booster(algorithm).fit(pd.DataFrame({"x": list("aabbcc")}), [0, 0, 0, 0, 1, 1])
    for dtype in ("category", object):
        assert_allclose(model.predict(pd.DataFrame({"x": ["c"]}, dtype=dtype)), [1])
    assert_allclose(model.predict(pd.DataFrame({"x": ["new"]})), [0], atol=1e-15)


@every_algorithm
@pytest.mark.parametrize("name", ["numpy", "numba"])
def test_more_categories_than_bins(use_backend, name, algorithm):
    use_backend(name)
    X = column(np.arange(3000) % 1500)
    y = X[:, 0] == 1234
    assert_allclose(booster(algorithm, categorical_features=[0]).fit(X, y).predict(X) * 1.0, y, atol=1e-12)


@pytest.mark.parametrize("estimator", [AdaBoostClassifier, AdaBoostRegressor, DecisionStump])
def test_errors_name_the_argument_and_the_counts(estimator):
    X, y = problem("SAMME", n_rows=9)
    for bad in (-1, np.nan, np.inf):
        with pytest.raises(ValueError, match=r"sample_weight.*1 of 9 rows"):
            estimator().fit(X, y, [1] * 8 + [bad])
    with pytest.raises(ValueError, match="sample_weight is zero in all 9 rows"):
        estimator().fit(X, y, np.zeros(9))
    with pytest.raises(ValueError, match=r"X has 3 features.*expecting 4"):
        estimator().fit(X, y).predict(X[:, :3])


@every_classifier
@pytest.mark.parametrize("sign", [1, -1])
def test_default_bins_find_a_rare_class(use_backend, algorithm, sign):
    use_backend("numba")
    X = np.random.default_rng(0).normal(size=(200_000, 2))
    y = sign * X[:, 1] > np.quantile(sign * X[:, 1], 1 - 0.0007)
    predicted = booster(algorithm, n_estimators=10).fit(X, y).predict(X)
    assert predicted[y].mean() > 0.95
    assert y[predicted].mean() > 0.9
