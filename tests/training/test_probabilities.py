"""Probabilities and importances, against the base rate, the best temperature and planted signal."""

import copy
import inspect
import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracle_cases import booster, every_algorithm, every_classifier, problem
from scipy.optimize import minimize_scalar
from scipy.special import expit, log_softmax
from sklearn import datasets, ensemble
from sklearn.base import clone
from sklearn.feature_selection import RFE
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import NearestNeighbors
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier
from test_control import StopAfter, raise_in_round

from gpuboost import AdaBoostClassifier, rules
from gpuboost._errors import warn_caller
from gpuboost._training import fit
from gpuboost.export import from_sklearn

pytestmark = pytest.mark.filterwarnings("ignore::gpuboost.BoostingWarning")


@pytest.fixture
def pilot_rounds(monkeypatch):
    """How many rounds each pilot fit is asked to add."""
    asked, fit_pilot = [], fit._fit_pilot

    def counted(job, rows, earlier, n_rounds):
        asked.append(n_rounds - len(earlier or ()))
        return fit_pilot(job, rows, earlier, n_rounds)

    monkeypatch.setattr(fit, "_fit_pilot", counted)
    return asked


def rare(n_rows, intercept):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(2 * n_rows, 5))
    y = (rng.random(len(X)) < expit(intercept + X[:, 0] + X[:, 1] / 2)).astype(int)
    return X[:n_rows], y[:n_rows], X[n_rows:], y[n_rows:]


def noisy(n_rows, n_classes, **settings):
    shape = {"n_informative": 8, "n_clusters_per_class": 1, "class_sep": 0.5, "flip_y": 0.1} | settings
    X, y = datasets.make_classification(n_rows + 2000, 12, n_classes=n_classes, random_state=0, **shape)
    return X[:n_rows], y[:n_rows], X[n_rows:], y[n_rows:]


def mean_loss(logs, y):
    return -logs[np.arange(len(y)), y].mean()


def assert_good_probabilities(model, y_train, X, y):
    logs, votes = model.predict_log_proba(X), model.votes(X)
    best = minimize_scalar(lambda t: mean_loss(log_softmax(votes / np.exp(t), axis=1), y), bounds=(-6, 10))
    assert mean_loss(logs, y) < -np.log(np.bincount(y_train) / len(y_train))[y].mean()
    assert mean_loss(logs, y) < 1.4 * best.fun
    assert_array_equal(logs.argmax(axis=1), model.predict(X))


@pytest.mark.parametrize(
    ("algorithm", "n_rows", "intercept"), [("SAMME", 300_000, -7.5), ("GENTLE", 30_000, -5), ("MH", 5000, -3)]
)
def test_a_rare_class_gets_its_rate(use_backend, algorithm, n_rows, intercept):
    use_backend("numba")
    X, y, X_test, y_test = rare(n_rows, intercept)
    model = booster(algorithm).fit(X, y)
    assert model.predict_proba(X_test)[:, 1].mean() == pytest.approx(y.mean(), rel=0.2)
    assert_good_probabilities(model, y, X_test[:100_000], y_test[:100_000])


def test_a_converted_model_knows_the_prior_and_can_be_given_its_rows():
    X, y, X_test, y_test = rare(20_000, -6)
    converted = from_sklearn(ensemble.AdaBoostClassifier(n_estimators=15).fit(X, y))
    assert converted.predict_proba(X_test)[:, 1].mean() == pytest.approx(y.mean(), rel=0.2)
    X, y, X_test, y_test = noisy(300, 10)
    theirs = ensemble.AdaBoostClassifier(DecisionTreeClassifier(max_depth=3), random_state=0).fit(X, y)
    assert_good_probabilities(from_sklearn(theirs, X, y), y, X_test, y_test)


@pytest.mark.parametrize(
    ("n_rows", "n_classes", "depth"), [(300, 10, 3), (300, 10, 6), (200, 2, 3), (500, 3, 1)]
)
def test_a_converted_model_knows_its_overfitting_without_its_rows(n_rows, n_classes, depth):
    X, y, X_test, y_test = noisy(n_rows, n_classes)
    tree = DecisionTreeClassifier(max_depth=depth)
    converted = from_sklearn(ensemble.AdaBoostClassifier(tree, n_estimators=30, random_state=0).fit(X, y))
    assert_good_probabilities(converted, y, X_test, y_test)
    assert_good_probabilities(converted.truncate(20), y, X_test, y_test)


@pytest.mark.parametrize("n_classes", [1, 2, 3])
def test_a_converted_model_may_have_one_class_with_weight(n_classes):
    X, y, *_ = noisy(60, 3)
    theirs = ensemble.AdaBoostClassifier(n_estimators=3).fit(X, y % n_classes, y % n_classes == 0)
    assert (from_sklearn(theirs).predict_proba(X)[:, 0] > 0.5).all()


class OwnRule(rules.RealRule):
    def outputs(self, xp, mass):
        return 5 * (mass / xp.sum(mass + 1e-12, axis=1, keepdims=True) - 1 / self.n_classes)


@pytest.mark.parametrize(
    ("settings", "n_rows", "n_classes"),
    [
        ({}, 300, 10),
        ({"algorithm": "SAMME.R"}, 300, 10),
        ({"n_estimators": 300}, 150, 2),
        ({"algorithm": "SAMME.R", "n_estimators": 200}, 3000, 8),
        ({"algorithm": "SAMME", "max_depth": 4}, 400, 4),
        ({"algorithm": "GENTLE", "weighting": "logistic", "max_depth": 2}, 300, 3),
        ({"algorithm": OwnRule(), "max_depth": 2}, 300, 3),
        ({"estimator": LogisticRegression(), "n_estimators": 5}, 2500, 3),
        ({"estimator": DecisionTreeClassifier(max_depth=3, min_samples_split=4), "random_state": 0}, 200, 2),
    ],
    ids=str,
)
def test_probabilities_beat_the_prior_and_near_the_best_temperature(use_backend, settings, n_rows, n_classes):
    use_backend("numba")
    X, y, X_test, y_test = noisy(n_rows, n_classes)
    model = AdaBoostClassifier(**settings).fit(X, y)
    assert_good_probabilities(model, y, X_test, y_test)
    assert_good_probabilities(model.truncate(len(model) * 3 // 5), y, X_test, y_test)


@pytest.mark.parametrize("algorithm", ["GENTLE", "MH", "SAMME.R"])
def test_deep_trees_on_few_clean_rows_are_sure_enough(use_backend, algorithm):
    use_backend("numba")
    X, y = datasets.load_digits(return_X_y=True)
    seen = np.arange(len(y)) % 9 < 2
    model = booster(algorithm, n_estimators=30, max_depth=6, random_state=0).fit(X[seen], y[seen])
    assert_good_probabilities(model, y[seen], X[~seen], y[~seen])


@pytest.mark.parametrize(("n_rows", "n_categories"), [(1500, 300), (4000, 600)])
def test_sets_of_many_categories_count_as_overfitting(use_backend, n_rows, n_categories):
    use_backend("numba")
    rng = np.random.default_rng(0)
    X, group = rng.normal(size=(n_rows + 3000, 4)), rng.integers(n_categories, size=n_rows + 3000)
    y = (X[:, 0] + rng.normal(size=n_categories)[group] + rng.logistic(size=len(X)) > 0).astype(int)
    X = pd.DataFrame(X).rename(columns=str).assign(group=pd.Categorical(group))
    model = AdaBoostClassifier(algorithm="MH").fit(X[:n_rows], y[:n_rows])
    assert_good_probabilities(model, y[:n_rows], X[n_rows:], y[n_rows:])


@pytest.mark.parametrize("algorithm", ["SAMME", "SAMME.R"])
def test_a_rare_class_that_is_easy_to_tell_is_not_doubted(use_backend, algorithm):
    use_backend("numba")
    X, y = datasets.make_classification(
        40_000,
        12,
        n_informative=8,
        n_clusters_per_class=1,
        weights=[0.99],
        flip_y=0,
        class_sep=1.5,
        random_state=12,
    )
    model = booster(algorithm, n_estimators=30, max_depth=6, random_state=0).fit(X[::2], y[::2])
    assert_good_probabilities(model, y[::2], X[1::2], y[1::2])


def test_rows_that_recur_are_not_taken_for_unseen_ones():
    rng = np.random.default_rng(0)
    group = rng.integers(60, size=3000)
    X, y = group[:, None], (rng.random(60)[group] > rng.uniform(0.4, 0.6, 3000)).astype(int)
    model = AdaBoostClassifier(max_depth=4, n_estimators=20).fit(X[:1000], y[:1000])
    assert_good_probabilities(model, y[:1000], X[1000:], y[1000:])
    rows, counts = np.unique(np.column_stack([X, y])[:1000], axis=0, return_counts=True)
    assert_allclose(
        clone(model).fit(rows[:, :1], rows[:, 1], counts).predict_proba(X), model.predict_proba(X)
    )


def test_the_pilot_fit_is_not_random():
    X, y, *_ = noisy(300, 2)
    first, second = (AdaBoostClassifier(max_depth=6, n_estimators=8, random_state=seed) for seed in (0, 1))
    assert_array_equal(first.fit(X, y).votes(X), second.fit(X, y).votes(X))
    assert_array_equal(first.predict_proba(X), second.predict_proba(X))


@pytest.mark.parametrize(("n_copies", "noise"), [(3, 0.01), (5, 0.3)])
def test_near_copies_are_not_taken_for_unseen_rows(use_backend, n_copies, noise):
    use_backend("numba")
    X, y = datasets.make_classification(2300, 20, n_informative=8, flip_y=0.2, random_state=0)
    copies = np.random.default_rng(0).normal(X[:300].repeat(n_copies, axis=0), noise)
    model = AdaBoostClassifier(max_depth=3).fit(copies, y[:300].repeat(n_copies))
    assert_good_probabilities(model, y[:300], X[300:], y[300:])


def test_rows_made_between_neighbours_get_no_pilot(pilot_rounds):
    X, y, *_ = noisy(300, 2, weights=[0.9])
    rng, few = np.random.default_rng(0), X[y == 1]
    ends = NearestNeighbors(n_neighbors=5).fit(few).kneighbors()[1]
    rows = rng.integers(len(few), size=240)
    made = few[rows] + rng.random((240, 1)) * (few[ends[rows, rng.integers(5, size=240)]] - few[rows])
    AdaBoostClassifier(max_depth=2, n_estimators=3).fit(np.vstack([X, made]), np.append(y, [1] * 240))
    assert not pilot_rounds


@pytest.mark.parametrize("weighting", ["exponential", "logistic", "mada"])
@every_classifier
def test_a_warm_start_on_the_same_rows_goes_on_with_the_pilot(pilot_rounds, algorithm, weighting):
    X, y, *_ = noisy(200, 3)
    model = booster(algorithm, max_depth=2, weighting=weighting, warm_start=True)
    for n_rounds in (1, 4, 6, 7):
        model.set_params(n_estimators=n_rounds).fit(X, y)
    assert pilot_rounds[2:] == [2, 1]
    whole = clone(model).fit(X, y).predict_proba(X)
    assert_allclose(model.predict_proba(X), whole, atol=1e-7)
    loaded = pickle.loads(pickle.dumps(model.truncate(3))).set_params(n_estimators=7)
    assert_allclose(loaded.fit(X[::-1], y[::-1]).predict_proba(X), whole, atol=1e-7)


def test_a_callback_on_wide_rows_needs_few_pilot_rounds(pilot_rounds):
    kind = pytest.importorskip("sklearn.callback").ScoringMonitor
    monitor = kind(**{next(iter(inspect.signature(kind).parameters)): "accuracy"})  # renamed in 1.10
    X, y = datasets.make_classification(100, 200, n_informative=40, random_state=0)
    AdaBoostClassifier(algorithm="SAMME.R", n_estimators=30).set_callbacks(monitor).fit(X, y)
    assert 30 <= sum(pilot_rounds) < 2 * 30


@pytest.mark.parametrize("validates", [False, True])
def test_a_warm_start_on_other_rows_keeps_the_earlier_probabilities(use_backend, pilot_rounds, validates):
    use_backend("numba")
    X, y, X_test, y_test = noisy(4000, 3, class_sep=1.5, weights=[0.6, 0.3])
    model = AdaBoostClassifier(max_depth=3, n_estimators=40, warm_start=True).fit(X[:3000], y[:3000])
    before, held = model.predict_proba(X_test), {"X_val": X[3500:], "y_val": y[3500:]} if validates else {}
    for first, n_rounds in ((3000, 41), (3100, 46), (3200, 51)):
        model.set_params(n_estimators=n_rounds).fit(X[first:][:100], y[first:][:100], **held)
        assert_array_equal(model.truncate(40).predict_proba(X_test), before)
        assert_good_probabilities(model, y, X_test, y_test)
    assert not pilot_rounds


def test_the_pilot_repeats_no_warning():
    def weighting(xp, margins):
        warn_caller(f"{len(margins)} margins")
        return xp.exp(-margins)

    X, y, *_ = noisy(200, 2)
    heard = []
    for algorithm in ("MH", "GENTLE"):  # only the second has a pilot
        with pytest.warns(UserWarning, match="margins") as caught:
            AdaBoostClassifier(algorithm=algorithm, weighting=weighting, n_estimators=3).fit(X, y)
        heard.append(len(caught))
    assert heard[0] == heard[1]


@pytest.mark.parametrize("depth", [1, 2])
@pytest.mark.parametrize("n_rows", [200, 800, 1500])
def test_probabilities_take_weights_as_repeats_in_any_order(backend, n_rows, depth):
    X, y, X_test, _ = noisy(n_rows, 3, weights=[0.7, 0.2])
    counts = np.arange(n_rows) % (5 - depth)
    rows = np.random.default_rng(0).permutation(np.repeat(np.arange(n_rows), counts))
    weighted = (
        AdaBoostClassifier(n_estimators=5, max_depth=depth).fit(X, y, counts).predict_proba(X_test[:50])
    )
    repeated = (
        AdaBoostClassifier(n_estimators=5, max_depth=depth).fit(X[rows], y[rows]).predict_proba(X_test[:50])
    )
    assert_allclose(weighted, repeated, atol=1e-7)


@every_classifier
def test_a_warm_start_that_adds_no_round_keeps_the_probabilities(algorithm):
    X, y, X_val, y_val = noisy(200, 3)
    model = booster(algorithm, n_estimators=8, warm_start=True).fit(X, y, X_val=X_val, y_val=y_val)
    before = model.predict_proba(X)
    assert_array_equal(model.fit(X, y, X_val=X_val, y_val=y_val).predict_proba(X), before)
    assert_array_equal(model.fit(X[:99], y[:99]).predict_proba(X), before)


def test_an_interrupted_or_resumed_fit_has_the_probabilities_of_a_whole_one(monkeypatch):
    X, y, *_ = noisy(200, 3, weights=[0.7, 0.2])
    model = AdaBoostClassifier(n_estimators=9, warm_start=True)
    raise_in_round(monkeypatch, 6, KeyboardInterrupt)
    with pytest.raises(KeyboardInterrupt):
        model.fit(X, y)
    for n_rounds, fitted in ((6, copy.copy(model)), (9, model.fit(X, y))):
        whole = AdaBoostClassifier(n_estimators=n_rounds).fit(X, y)
        assert_allclose(fitted.predict_proba(X), whole.predict_proba(X), atol=1e-7)


@pytest.mark.parametrize("depth", [1, 2])
def test_a_callback_sees_the_probabilities_of_a_whole_fit(depth):
    X, y, *_ = noisy(200, 3)
    seen = []

    class Callback(StopAfter, pytest.importorskip("sklearn.callback").FitCallback):
        def on_fit_task_end(self, estimator, context, *, fitted_estimator=None):
            seen.append(fitted_estimator.predict_proba(X))

    AdaBoostClassifier(n_estimators=5, max_depth=depth).set_callbacks(Callback(0)).fit(X, y)
    assert_allclose(seen[2], AdaBoostClassifier(n_estimators=3, max_depth=depth).fit(X, y).predict_proba(X))


@pytest.mark.parametrize("make", [datasets.make_blobs, datasets.make_moons])
def test_a_boosted_svc_is_as_good_as_one_alone(make):
    X, y = make(400, random_state=0)
    alone = SVC().fit(X[::2], y[::2] == 1).score(X[1::2], y[1::2] == 1)
    model = AdaBoostClassifier(SVC(), n_estimators=5).fit(X[::2], y[::2] == 1)
    assert model.score(X[1::2], y[1::2] == 1) >= alone - 0.02


def planted(n_classes):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(3000, 6)), rng.integers(0, n_classes, 3000)
    X[:, 0] = np.where(rng.random(3000) < 0.8, y, rng.integers(0, n_classes, 3000))
    return X, y


@every_algorithm
@pytest.mark.parametrize("n_classes", [2, 3])
def test_importances_go_to_the_signal(use_backend, algorithm, n_classes):
    use_backend("numba")
    model = booster(algorithm, n_estimators=200, max_depth=1).fit(*planted(n_classes))
    assert model.feature_importances_[0] > 0.8
    assert model.truncate(min(50, len(model))).feature_importances_[0] > 0.8


@pytest.mark.parametrize(
    ("algorithm", "shares"),
    [("MH", [1] * 20), ("GENTLE", [1] * 20), ("SAMME.R", [19, 1]), ("GENTLE", [19, 1]), ("MH", [30, 2, 1])],
)
def test_no_feature_gets_credit_for_the_prior(algorithm, shares):
    rng = np.random.default_rng(0)
    y = rng.choice(len(shares), 6000, p=np.divide(shares, sum(shares)))
    X = rng.normal(size=(len(y), 5)) + y[:, None] / y.max() * 1.5  # five features of equal use
    importances = AdaBoostClassifier(algorithm=algorithm, n_estimators=30).fit(X, y).feature_importances_
    assert importances.max() < 0.45


@pytest.mark.parametrize("algorithm", ["SAMME", "GENTLE"])
def test_importances_outlast_a_pickle_and_a_new_learning_rate(algorithm):
    X, y, _, _ = noisy(2500, 2, weights=[0.9])
    model = AdaBoostClassifier(algorithm=algorithm, learning_rate=0.2, warm_start=True).fit(X, y)
    before = model.feature_importances_
    np.testing.assert_allclose(pickle.loads(pickle.dumps(model)).feature_importances_, before)
    model.set_params(learning_rate=1.0, n_estimators=51).fit(X, y)
    np.testing.assert_allclose(model.truncate(50).feature_importances_, before)


@pytest.mark.parametrize("estimator", [None, DecisionTreeClassifier(max_depth=1, min_samples_split=4)])
def test_feature_elimination_keeps_the_signal(estimator):
    model = AdaBoostClassifier(estimator, algorithm="MH", n_estimators=12)
    assert RFE(model, n_features_to_select=1, step=5).fit(*planted(3)).support_[0]


@every_algorithm
def test_every_used_feature_has_some_importance(algorithm):
    model = booster(algorithm, n_estimators=30, learning_rate=2.5).fit(*problem(algorithm, n_features=30))
    used = {feature for tree in model for feature in np.flatnonzero(tree.feature_importances_)}
    assert len(used) > 1
    assert set(np.flatnonzero(model.feature_importances_)) == used
