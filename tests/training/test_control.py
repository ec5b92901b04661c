"""Early stopping, warm starts, truncation, class weights, callbacks, interrupts and warnings."""

import io
import sys
import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracle_cases import (
    assert_identical,
    assert_same_model,
    assert_same_rounds,
    booster,
    every_algorithm,
    every_classifier,
    problem,
    splits_of,
)
from sklearn import config_context, datasets
from sklearn.exceptions import NotFittedError
from sklearn.metrics import log_loss

from gpuboost import AdaBoostClassifier, AdaBoostRegressor, BoostingWarning
from gpuboost._boosting.grow import TreeGrower
from gpuboost._training import watchers
from gpuboost._training.read import hold_out
from gpuboost._training.sample import Sample

pytestmark = pytest.mark.filterwarnings("error")


def halves(algorithm, **settings):
    X, y = problem(algorithm, n_rows=400, **settings)
    return X[:200], y[:200], {"X_val": X[200:], "y_val": y[200:]}


def staged_errors(model, X_val, y_val, sample_weight_val=None):
    misses = np.array(list(model.staged_predict(X_val))) - y_val
    return np.average(misses**2 if model.algorithm_ == "R2" else misses != 0, 1, sample_weight_val)


@every_algorithm
def test_validation_rows_alone_stop_nothing(algorithm):
    X, y, validation = halves(algorithm)
    validation["sample_weight_val"] = np.arange(200) % 3
    model = booster(algorithm, n_estimators=15).fit(X, y, **validation)
    assert_same_model(model, booster(algorithm, n_estimators=15).fit(X, y), X)
    assert_allclose(model.history_["validation_error"], staged_errors(model, **validation))


def test_early_stopping_keeps_a_regressors_best_round(backend):
    algorithm = "R2"
    X, y, validation = halves(algorithm)
    model = booster(algorithm, n_estimators=500, early_stopping=True, n_iter_no_change=4)
    model.fit(X, y, **validation)
    longer = booster(algorithm, n_estimators=len(model) + 4).fit(X, y)
    errors = staged_errors(longer, **validation)
    assert model.stop_reason_ == "early_stopping"
    assert errors[len(model) - 1] == errors.min()
    assert_allclose(model.history_["validation_error"], errors[: len(model)])
    assert_same_model(model, longer.truncate(len(model)), X)


def test_early_stopping_outlasts_a_noisy_curve():
    X, y = datasets.make_hastie_10_2(n_samples=2300, random_state=1)
    validation = {"X_val": X[2000:], "y_val": y[2000:]}
    model = AdaBoostClassifier(n_estimators=150, early_stopping=True, n_iter_no_change=5)
    errors = model.fit(X[:2000], y[:2000], **validation).history_["validation_error"]
    lows = np.minimum.accumulate(errors)
    first_stall = np.flatnonzero(lows[5:] == lows[:-5])[0]
    assert errors[-1] < lows[first_stall] - 0.05


@every_algorithm
def test_split_off_rows_are_not_trained_on(algorithm):
    X, y = problem(algorithm, n_rows=300)
    settings = {"early_stopping": True, "validation_fraction": 0.2, "max_bins": 16, "random_state": 0}
    model = booster(algorithm, **settings).fit(X, y)
    rows = np.arange(len(y))
    is_kept = hold_out(Sample(rows, y), 0.2, model._model.seed)[0].kept
    assert np.count_nonzero(~is_kept) == 60
    if algorithm != "R2":
        assert np.bincount(y[~is_kept]).tolist() == [20, 20, 20]
    given = booster(algorithm, **settings).fit(X[is_kept], y[is_kept], X_val=X[~is_kept], y_val=y[~is_kept])
    assert_identical(model, given, X)
    assert_identical(model, booster(algorithm, **settings).fit(X, y), X)


@every_classifier
def test_validation_rows_set_the_temperature(algorithm):
    X, y, validation = halves(algorithm)
    X_val, y_val = validation.values()
    model = booster(algorithm, max_depth=3, n_estimators=15).fit(X, y, **validation)
    logs = model.predict_log_proba(X_val)
    shares = [np.exp(logs * factor) for factor in (1, 0.5, 2)]
    losses = [log_loss(y_val, share / share.sum(axis=1, keepdims=True)) for share in shares]
    assert np.argmin(losses) == 0


@pytest.mark.parametrize("aggregate", ["median", "mean"])
def test_keep_best_keeps_the_least_training_error(aggregate):
    X, y = datasets.load_diabetes(return_X_y=True)
    weight = np.arange(len(y)) % 3
    settings = {"max_depth": 3, "aggregate": aggregate}
    errors = staged_errors(booster("R2", **settings).fit(X, y, weight), X, y, weight)
    assert len(AdaBoostRegressor(**settings).fit(X, y, weight)) == errors.argmin() + 1 < len(errors)


@every_algorithm
@pytest.mark.parametrize("max_features", [None, 2])
def test_a_warm_start_equals_one_long_fit(algorithm, max_features):
    X, y = problem(algorithm, n_rows=300, missing=0.05)
    weight = np.arange(len(y)) % 3
    settings = {"max_depth": 2, "learning_rate": 0.2, "max_features": max_features, "random_state": 0}
    warm = booster(algorithm, n_estimators=20, warm_start=True, **settings).fit(X, y, weight)
    warm.set_params(n_estimators=60).fit(X, y, weight)
    assert len(warm) == 60
    assert_same_model(warm, booster(algorithm, n_estimators=60, **settings).fit(X, y, weight), X)


@every_algorithm
def test_a_warm_start_adds_nothing_to_a_perfect_fit(algorithm):
    model = booster(algorithm, warm_start=True).fit([[0], [1], [2]], [0, 1, 1])
    assert len(model.fit([[0], [1], [2]], [0, 1, 1])) == 1
    assert model.stop_reason_ == "perfect_fit"


@pytest.mark.parametrize(
    ("change", "message"), [({"n_estimators": 2}, "truncate"), ({"algorithm": "MH"}, "same algorithm")]
)
def test_a_warm_start_refuses_what_it_cannot_continue(change, message):
    X, y = problem("SAMME")
    model = booster("SAMME", n_estimators=3, warm_start=True).fit(X, y)
    with pytest.raises(ValueError, match="same classes"):
        model.fit(X, y + 1)
    with pytest.raises(ValueError, match=message):
        model.set_params(**change).fit(X, y)


@every_algorithm
def test_truncate(algorithm):
    X, y = problem(algorithm)
    model = booster(algorithm, n_estimators=9).fit(X, y)
    assert_identical(model.truncate(4), booster(algorithm, n_estimators=4).fit(X, y), X)
    assert (len(model), model.n_estimators, model.truncate(4).n_estimators) == (9, 9, 4)
    for bad in (0, 10, 2.5):
        with pytest.raises(ValueError, match="from 1 to 9"):
            model.truncate(bad)


@every_classifier
@pytest.mark.parametrize("class_weight", ["balanced", {0: 3, 2: 0.5}, {1: 0}])
def test_class_weights_are_sample_weights(algorithm, class_weight):
    X, y = problem(algorithm)
    weight = 1.0 + y * (np.arange(len(y)) % 3)
    is_balanced = class_weight == "balanced"
    factors = (
        1 / np.bincount(y, weight) if is_balanced else np.array([class_weight.get(k, 1) for k in range(3)])
    )
    model = booster(algorithm, n_estimators=6, class_weight=class_weight).fit(X, y, weight)
    plain = booster(algorithm, n_estimators=6).fit(X, y, weight * factors[y])
    assert_same_model(model, plain, X)
    assert_allclose(
        list(model.staged_sample_weights(X, y, weight)),
        list(plain.staged_sample_weights(X, y, weight * factors[y])),
    )


def test_max_features_draws_by_seed():
    X, y = problem("SAMME", n_features=8, n_classes=2)
    first, again, other = (AdaBoostClassifier(max_features=1, random_state=s).fit(X, y) for s in (0, 0, 1))
    assert splits_of(first) == splits_of(again) != splits_of(other)
    assert first.feature_importances_.all()


@pytest.mark.parametrize(
    ("verbose", "is_terminal", "delay", "is_shown"),
    [
        (True, False, 3, True),
        (False, True, 0, False),
        ("auto", True, 0, True),
        ("auto", True, 60, False),
        ("auto", False, 0, False),
    ],
)
def test_progress_bar(monkeypatch, verbose, is_terminal, delay, is_shown):
    screen = io.StringIO()
    screen.isatty = lambda: is_terminal
    monkeypatch.setattr(sys, "stderr", screen)
    monkeypatch.setattr(watchers, "_SECONDS_BEFORE_PROGRESS", delay)
    AdaBoostClassifier(n_estimators=5, verbose=verbose).fit(*problem("MH"))
    assert "5/5" in screen.getvalue() if is_shown else not screen.getvalue()


class StopAfter:
    def __init__(self, n_rounds):
        self.n_rounds, self.events = n_rounds, []

    def setup(self, estimator, context):
        self.events.append("setup")

    def on_fit_task_begin(self, estimator, context):
        self.events.append(f"begin {context.task_name}")

    def on_fit_task_end(self, estimator, context, *, fitted_estimator=None):
        self.events.append(f"end {context.task_name} {len(fitted_estimator)}")
        return len(fitted_estimator) == self.n_rounds

    def teardown(self, estimator, context):
        self.events.append("teardown")


@every_algorithm
def test_a_callback_sees_each_round_and_can_stop(algorithm):
    class Callback(StopAfter, pytest.importorskip("sklearn.callback").FitCallback):
        pass

    X, y = problem(algorithm)
    callback, model = Callback(2), booster(algorithm)
    model.set_callbacks(callback)
    assert model.fit(X, y).stop_reason_ == "callback"
    rounds = ["begin round", "end round 1", "begin round", "end round 2"]
    assert callback.events == ["setup", "begin fit", *rounds, "end fit 2", "teardown"]
    assert_identical(model, booster(algorithm, n_estimators=2).fit(X, y), X)


def test_routing_gives_a_callback_no_weights_that_it_did_not_request():
    callback = pytest.importorskip("sklearn.callback").ProgressBar()
    X, y = problem("SAMME")
    weight = 1 + np.arange(len(y)) % 3
    with config_context(enable_metadata_routing=True):
        model = booster("SAMME").set_callbacks(callback).fit(X, y, weight)
    assert_identical(model, booster("SAMME").fit(X, y, weight), X)


def raise_in_round(monkeypatch, index, error):
    """A replayed round calls no Python, so this also turns replaying off."""
    fit, rounds = TreeGrower.fit, iter(range(index + 1))
    monkeypatch.setattr(
        TreeGrower, "has_fixed_shapes", property(lambda _: False, lambda *_: None), raising=False
    )

    def failing_fit(self):
        grown = fit(self)
        if next(rounds) == index:
            monkeypatch.setattr(TreeGrower, "fit", fit)
            raise error
        return grown

    monkeypatch.setattr(TreeGrower, "fit", failing_fit)


@every_algorithm
def test_an_interrupt_raises_and_leaves_the_finished_rounds(backend, monkeypatch, algorithm):
    X, y = problem(algorithm)
    model = booster(algorithm, n_estimators=5, warm_start=True)
    raise_in_round(monkeypatch, 3, KeyboardInterrupt)
    with pytest.raises(KeyboardInterrupt):
        model.fit(X, y)
    whole = booster(algorithm, n_estimators=5).fit(X, y)
    assert model.stop_reason_ == "interrupted"
    assert_identical(model, whole.truncate(3), X)
    assert_same_rounds(model.fit(X, y), whole)
    assert model.stop_reason_ == "n_estimators"


def test_an_interrupt_in_the_first_round_leaves_no_model(monkeypatch):
    model = AdaBoostClassifier()
    raise_in_round(monkeypatch, 0, KeyboardInterrupt)
    with pytest.raises(KeyboardInterrupt):
        model.fit(*problem("MH"))
    with pytest.raises(NotFittedError):
        model.predict([[0, 0, 0, 0]])


def test_a_failed_refit_leaves_the_old_model_whole(monkeypatch):
    X, y = problem("MH")
    model = AdaBoostClassifier(n_estimators=5).fit(X, y)
    votes = model.votes(X)
    with pytest.raises(ValueError, match="no better than chance"):
        model.fit([[0], [0]], ["a", "b"])
    raise_in_round(monkeypatch, 2, OSError("lost"))
    with pytest.raises(OSError, match="lost"):
        model.fit(X[:, :2], y + 5)
    assert (model.classes_.tolist(), model.n_features_in_) == ([0, 1, 2], 4)
    assert_array_equal(model.votes(X), votes)


@every_classifier
def test_a_fit_stops_when_nothing_is_left_to_learn(backend, algorithm):
    model = booster(algorithm).fit([[0]] * 3 + [[1]] * 3, [0, 0, 1, 1, 1, 0])
    n_rounds = 2 if algorithm in ("SAMME.R", "GENTLE") else 1  # the second takes what a short step left
    assert (len(model), model.stop_reason_) == (n_rounds, "no_better_than_chance")


@every_classifier
def test_a_wrong_label_that_takes_the_weight_is_reported(algorithm):
    X = np.random.default_rng(0).normal(size=(500, 3))
    y = (X[:, 0] > 0).astype(int)
    X[1], y[1] = X[0], 1 - y[0]
    with pytest.warns(BoostingWarning, match="collapsed.*suspect_labels") as caught:
        booster(algorithm, max_depth=3).fit(X, y)
    assert caught[0].filename == __file__


def test_an_outlier_that_takes_the_weight_is_reported():
    X, y = datasets.make_friedman1(1000, random_state=0)
    y[0] = 1000
    with pytest.warns(BoostingWarning, match="collapsed"):
        AdaBoostRegressor(max_depth=1).fit(X, y)


@pytest.mark.parametrize("depth", [1, 3])
@pytest.mark.parametrize("name", ["iris", "wine", "breast_cancer", "diabetes"])
def test_ordinary_fits_are_silent(name, depth):
    X, y = getattr(datasets, f"load_{name}")(return_X_y=True)
    for algorithm in ["R2"] if name == "diabetes" else ["SAMME", "SAMME.R", "MH"]:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            booster(algorithm, max_depth=depth).fit(X, y)
        assert [f"{algorithm}: {warning.message}" for warning in caught] == []
