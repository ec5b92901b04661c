"""What early stopping follows and keeps, by default and with `scoring`."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_allclose
from oracle_cases import assert_same_model, booster, every_algorithm, every_classifier, problem
from scipy.optimize import minimize_scalar
from scipy.special import expit, log_softmax
from sklearn import datasets, metrics
from test_control import halves, staged_errors

import gpuboost
from gpuboost import AdaBoostClassifier, AdaBoostRegressor
from gpuboost._ensemble.scoring import ForestScorer
from gpuboost.vision import HaarClassifier

pytestmark = pytest.mark.filterwarnings("error")


def least_log_loss(votes, y):
    doubt = 1 / (len(y) + 2)
    labels = (1 - doubt) * (y[:, None] == np.arange(votes.shape[1])) + doubt * np.bincount(y) / len(y)
    return minimize_scalar(lambda t: -np.sum(labels * log_softmax(votes / np.exp(t), 1)), bounds=(-5, 9)).fun


@every_classifier
def test_a_classifier_keeps_the_last_round_that_the_log_loss_allows(backend, algorithm):
    X, y, validation = halves(algorithm)
    model = booster(algorithm, n_estimators=500, early_stopping=True, n_iter_no_change=4)
    model.fit(X, y, **validation)
    longer = booster(algorithm, n_estimators=len(model)).fit(X, y)
    losses = [
        least_log_loss(votes, validation["y_val"]) for votes in longer.staged_votes(validation["X_val"])
    ]
    assert model.stop_reason_ == "early_stopping"
    assert len(model) > np.argmin(losses)
    assert losses[-1] <= min(losses) + 3.05
    assert_allclose(model.history_["validation_error"], staged_errors(longer, **validation))
    assert_same_model(model, longer, X)


def test_rounds_that_overfit_are_dropped(use_backend):
    use_backend("numba")
    X, y = datasets.make_classification(8000, flip_y=0.4, random_state=0)
    settings = {"algorithm": "SAMME.R", "max_depth": 4, "n_estimators": 100}
    model = AdaBoostClassifier(early_stopping=True, random_state=0, **settings).fit(X[::2], y[::2])
    assert len(model) < 10
    whole = AdaBoostClassifier(**settings).fit(X[::2], y[::2])
    assert model.score(X[1::2], y[1::2]) > whole.score(X[1::2], y[1::2]) + 0.03


def two_percent(seed):
    shape = {"n_informative": 8, "weights": [0.98], "class_sep": 0.7}
    return 3, *datasets.make_classification(20_000, 20, random_state=seed, **shape)


def one_percent(seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(8000, 8))
    return 1, X, rng.random(8000) < expit(-5.3 + X[:, 0] + 0.7 * X[:, 1])


@pytest.mark.filterwarnings("ignore::gpuboost.BoostingWarning")
@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("make", [two_percent, one_percent])
def test_a_rare_class_is_not_stopped_too_soon(use_backend, make, seed):
    use_backend("numba")
    depth, X, y = make(seed)
    stopped, whole = (
        AdaBoostClassifier(max_depth=depth, early_stopping=stops, random_state=seed).fit(X[::2], y[::2])
        for stops in (True, False)
    )
    area, whole_area = (
        metrics.roc_auc_score(y[1::2], m.decision_function(X[1::2])) for m in (stopped, whole)
    )
    assert area > max(whole_area - 0.03, 0.6)


@pytest.mark.filterwarnings("ignore::gpuboost.BoostingWarning")
@pytest.mark.parametrize(("algorithm", "seed"), [("SAMME.R", 1), ("SAMME.R", 8), ("GENTLE", 11), ("MH", 2)])
def test_confident_misses_of_a_rare_class_do_not_drop_the_rounds_that_rank_it(use_backend, algorithm, seed):
    use_backend("numba")
    depth, X, y = two_percent(seed)
    rows = {"X_val": X[9000:10_000], "y_val": y[9000:10_000]}
    stopped, whole = (
        booster(algorithm, n_estimators=50, max_depth=depth, early_stopping=stops).fit(
            X[:9000], y[:9000], **rows
        )
        for stops in (True, False)
    )
    area, whole_area = (
        metrics.roc_auc_score(y[10_000:], m.decision_function(X[10_000:])) for m in (stopped, whole)
    )
    assert len(stopped) > 10
    assert area > whole_area - 0.03


@pytest.mark.parametrize(
    ("algorithm", "scoring"),
    [("SAMME", "balanced_accuracy"), ("MH", "roc_auc_ovr"), ("R2", "neg_median_absolute_error")],
)
def test_scoring_chooses_the_round(algorithm, scoring):
    X, y, validation = halves(algorithm)
    weight = np.arange(200) % 3
    model = booster(algorithm, n_estimators=200, early_stopping=True, n_iter_no_change=3, scoring=scoring)
    model.fit(X, y, **validation, sample_weight_val=weight)
    longer, scorer = booster(algorithm, n_estimators=len(model) + 3).fit(X, y), metrics.get_scorer(scoring)
    rows = [part[weight > 0] for part in validation.values()]
    scores = [
        scorer(longer.truncate(n + 1), *rows, sample_weight=weight[weight > 0]) for n in range(len(longer))
    ]
    assert model.stop_reason_ == "early_stopping"
    # The probabilities of a stage depend a little on how many rounds follow it.
    tolerance = 5e-3 if scoring == "roc_auc_ovr" else 1e-9
    assert_allclose(model.history_["validation_score"], scores[: len(model)], atol=tolerance)
    assert scores[len(model) - 1] >= max(scores) - tolerance


@pytest.mark.parametrize("form", [pd.DataFrame, scipy.sparse.coo_matrix, np.ndarray.tolist, None])
def test_a_scorer_gets_the_held_out_rows_as_they_came(form, tmp_path):
    X = np.random.default_rng(0).normal(size=(100, 4))
    y = np.where(X[:, 0] * X[:, 1] + X[:, 2] > 0, "yes", "no")

    def agreement(estimator, rows, labels):
        assert len(labels) == 10
        copied = list(rows) if isinstance(rows, list) else rows.copy()
        assert_allclose(estimator.predict_proba(rows), estimator.predict_proba(copied))
        return np.mean(estimator.predict(rows) == labels)

    kind, given = (HaarClassifier, X.reshape(-1, 2, 2)) if form is None else (AdaBoostClassifier, form(X))
    model = kind(n_estimators=6, early_stopping=True, scoring=agreement, random_state=0).fit(given, y)
    assert_allclose(model.history_["validation_score"], 1 - model.history_["validation_error"])
    model.save(tmp_path / "model")
    assert "agreement" in repr(gpuboost.load(tmp_path / "model").scoring)


@pytest.mark.gpu
def test_a_scorer_and_the_probabilities_take_rows_on_a_gpu():
    cupy = pytest.importorskip("cupy")
    X, y = problem("MH", n_rows=1200)
    settings = {"n_estimators": 3, "early_stopping": True, "scoring": "neg_log_loss", "random_state": 0}
    settings |= {"class_weight": {1: 0.1}, "max_depth": 2}
    on_host, on_gpu = (AdaBoostClassifier(**settings).fit(rows, y) for rows in (X, cupy.asarray(X)))
    assert_allclose(on_gpu.history_["validation_score"], on_host.history_["validation_score"], rtol=1e-6)
    assert_allclose(on_gpu.predict_proba(cupy.asarray(X)).get(), on_host.predict_proba(X), atol=1e-6)


def test_a_scorer_does_not_score_every_stage_afresh(monkeypatch):
    calls, sums = [], ForestScorer.sums
    monkeypatch.setattr(ForestScorer, "sums", lambda *arguments: calls.append(1) or sums(*arguments))
    X, y, validation = halves("SAMME")
    model = AdaBoostClassifier(n_estimators=30, scoring="neg_log_loss").fit(X, y, **validation)
    assert len(model.history_["validation_score"]) == 30
    assert len(calls) < 3


@pytest.mark.parametrize("scoring", ["neg_log_loss", "roc_auc_ovr"])
def test_a_scorer_does_not_see_a_class_without_weight(scoring):
    X, y = problem("MH", n_rows=300, n_classes=4)
    settings = {"n_estimators": 4, "scoring": scoring}
    model = AdaBoostClassifier(class_weight={0: 0}, **settings).fit(X, y, X_val=X, y_val=y)
    X, y = X[y > 0], y[y > 0]
    without = AdaBoostClassifier(**settings).fit(X, y, X_val=X, y_val=y)
    assert_allclose(model.history_["validation_score"], without.history_["validation_score"])


@pytest.mark.parametrize("scoring", ["neg_log_loss", "roc_auc_ovr", "accuracy"])
@pytest.mark.parametrize(("n_classes", "n_rare"), [(1, 3), (2, 1), (3, 3)])
def test_a_scorer_takes_a_class_too_rare_to_hold_out(scoring, n_classes, n_rare):
    X, y = problem("MH", n_rows=300, n_classes=max(n_classes, 2))
    y = np.append([-1] * n_rare, y[n_rare:] % n_classes)
    model = AdaBoostClassifier(n_estimators=4, early_stopping=True, scoring=scoring, random_state=0).fit(X, y)
    assert np.isfinite(model.history_["validation_score"]).all()
    assert model.predict_proba(X).shape == (300, n_classes + 1)


def test_a_scorer_gets_the_probabilities_of_the_classes_that_it_has_rows_of():
    X, y = problem("MH", n_rows=300, n_classes=4)
    rows = {"X_val": X[y != 1], "y_val": y[y != 1]}
    model = AdaBoostClassifier(n_estimators=4, scoring="neg_log_loss").fit(X, y, **rows)
    shares = AdaBoostClassifier(n_estimators=4).fit(X, y).predict_proba(X[y != 1])[:, [0, 2, 3]]
    expected = metrics.log_loss(y[y != 1], shares / shares.sum(axis=1, keepdims=True))
    assert model.history_["validation_score"][-1] == pytest.approx(-expected)


@pytest.mark.parametrize("scoring", ["accuracy", "neg_log_loss", "roc_auc_ovr", "f1_macro"])
@pytest.mark.parametrize(
    "labels", [[b"a", b"b", b"c"], pd.interval_range(0, 3), np.arange(3).astype("M8[D]")]
)
def test_a_scorer_takes_labels_of_any_type(scoring, labels):
    X, y = problem("MH", n_rows=300)
    settings = {"n_estimators": 3, "early_stopping": True, "scoring": scoring, "random_state": 0}
    plain, other = (AdaBoostClassifier(**settings).fit(X, given) for given in (y, np.asarray(labels)[y]))
    assert_allclose(other.history_["validation_score"], plain.history_["validation_score"])


def test_a_wrong_scorer_is_refused_at_once():
    with pytest.raises(ValueError, match="scoring"):
        AdaBoostRegressor(scoring="best").fit(*problem("R2"))


@every_algorithm
def test_staged_sample_weights_leave_out_the_held_out_rows(algorithm, tmp_path):
    X, y = problem(algorithm, n_rows=300)
    weight = np.arange(300) % 4
    booster(algorithm, n_estimators=8, early_stopping=True).fit(X, y, weight).save(tmp_path / "model")
    model = gpuboost.load(tmp_path / "model")
    weights = np.array(list(model.staged_sample_weights(X, y, weight)))
    assert_allclose(1 / np.sum(weights**2, axis=1), model.history_["effective_samples"])
    assert next(model.staged_sample_weights(X[1:], y[1:])).all()  # other rows all count


@pytest.mark.parametrize("class_weight", [None, {0: 2}])
def test_a_validation_row_of_an_unknown_class_is_an_error(class_weight):
    X, y, validation = halves("MH")
    validation["y_val"] = np.append(7, validation["y_val"][1:])
    model = AdaBoostClassifier(n_estimators=9, early_stopping=True, class_weight=class_weight)
    model.fit(X, y, **validation)
    weight = np.where(validation["y_val"] == 0, 2 if class_weight else 1, 1)
    assert_allclose(model.history_["validation_error"], staged_errors(model, *validation.values(), weight))
