"""Classes without weight or without rows, and very many classes."""

import tracemalloc

import numpy as np
import onnxruntime
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal
from oracle_cases import assert_finite, assert_same_rounds, booster, every_classifier, problem
from sklearn.ensemble import BaggingClassifier
from sklearn.linear_model import LogisticRegression

import gpuboost._ensemble.model
from gpuboost import AdaBoostClassifier, DecisionStump, explain, plot, rules
from gpuboost.explain import shap_values
from gpuboost.export import to_onnx

pytestmark = pytest.mark.filterwarnings("error", "ignore::gpuboost.BoostingWarning")


@pytest.mark.parametrize(("n_classes", "shape"), [(2, (200,)), (3, (200, 3))])
def test_bagging_with_a_rare_class(n_classes, shape):
    X = np.random.default_rng(0).normal(size=(200, 4))
    y = np.append([0, 0], 1 + (X[2:, 0] > 0) * (n_classes - 2))
    model = BaggingClassifier(AdaBoostClassifier(n_estimators=5), n_estimators=30, random_state=0).fit(X, y)
    assert any(0 not in rows and 1 not in rows for rows in model.estimators_samples_)
    assert model.decision_function(X).shape == shape
    assert model.score(X, y) > 0.95


@every_classifier
@pytest.mark.parametrize(("n_classes", "absent"), [(2, 0), (2, 1), (3, 1), (4, 0)])
def test_a_class_without_weight_is_listed_and_never_predicted(algorithm, n_classes, absent):
    X, y = problem(algorithm, n_classes=n_classes)
    model = booster(algorithm, n_estimators=4).fit(X, y, y != absent)
    without = booster(algorithm, n_estimators=4).fit(X[y != absent], y[y != absent])
    assert model.classes_.tolist() == list(range(n_classes))
    assert_same_rounds(model, without)
    assert_array_equal(predicted := model.predict(X), without.predict(X))
    assert_allclose(model.predict_proba(X), np.insert(without.predict_proba(X), absent, 0, axis=1))
    for scores in (model.decision_function(X), model.votes(X), [*model.staged_votes(X)][-1]):
        assert_array_equal(scores > 0 if scores.ndim == 1 else scores.argmax(axis=1), predicted)
    session = onnxruntime.InferenceSession(to_onnx(model, np.float64).SerializeToString())
    assert_allclose(session.run(["probabilities"], {"X": X})[0], model.predict_proba(X), atol=1e-9)


@every_classifier
@pytest.mark.parametrize("n_classes", [3, 4])
def test_shap_values_have_a_column_for_each_listed_class(algorithm, n_classes):
    X, y = problem(algorithm, n_classes=n_classes)
    model = booster(algorithm, n_estimators=4).fit(X, y, y > 0)
    values, base = shap_values(model, X)
    assert_allclose((base + values.sum(axis=1))[:, 1:], model.decision_function(X)[:, 1:], atol=1e-9)
    assert not values[:, :, 0].any()


@pytest.mark.parametrize(("n_classes", "absent"), [(2, 0), (3, 1), (4, 3)])
def test_explanations_take_the_rows_of_a_class_without_weight(n_classes, absent):
    X, y = problem("MH", n_classes=n_classes)
    model, kept = AdaBoostClassifier(n_estimators=4).fit(X, y, y != absent), y != absent
    margins, suspects = explain.margins(model, X, y), explain.suspect_labels(model, X, y)
    assert_array_equal(margins[kept], explain.margins(model, X[kept], y[kept]))
    assert (explain.margins(model, X[~kept], y[~kept]) == -1).all()
    ranked = np.flatnonzero(kept)[explain.suspect_labels(model, X[kept], y[kept])]
    assert_array_equal(suspects, np.append(ranked, np.flatnonzero(~kept)))
    assert_array_equal(next(model.staged_sample_weights(X, y)) > 0, kept)
    errors = plot.learning_curve(model, X, y, ax=Figure().subplots()).lines[0].get_ydata()
    assert_allclose(errors, 1 - np.array([*model.staged_score(X, y)]))


def test_a_stump_lists_a_class_without_weight():
    stump = DecisionStump().fit([[0], [1]], ["a", "b"], [0, 1])
    assert (stump.classes_.tolist(), stump.polarity_, stump.predict([[0]])[0]) == (["a", "b"], 1, "b")


@every_classifier
@pytest.mark.parametrize("weighting", ["exponential", "logistic"])
def test_a_warm_start_goes_on_without_a_class(backend, algorithm, weighting):
    X, y = problem(algorithm, n_rows=400)
    model = booster(algorithm, n_estimators=4, weighting=weighting, max_bins=16, warm_start=True)
    model.fit(X[:200], y[:200])
    batch = X[200:][y[200:] != 1], y[200:][y[200:] != 1]
    before = model.score(*batch)
    model.set_params(n_estimators=9).fit(*batch)
    assert (len(model), model.classes_.tolist()) == (9, [0, 1, 2])
    assert model.score(*batch) > before
    assert_finite(model, X, y)


@pytest.mark.parametrize("algorithm", ["SAMME", "SAMME.R", "MH"])
def test_another_estimator_goes_on_without_a_class(algorithm):
    X, y = problem(algorithm)
    model = AdaBoostClassifier(LogisticRegression(), n_estimators=1, algorithm=algorithm, warm_start=True)
    batch = X[y != 1], y[y != 1]
    before = model.fit(X, y).score(*batch)
    assert model.set_params(n_estimators=3).fit(*batch).score(*batch) >= before
    assert len(model) > 1
    assert_allclose(model.predict_proba(X).sum(axis=1), 1)


@every_classifier
def test_a_batch_of_one_class_does_not_erase_the_model(algorithm):
    X, y = problem(algorithm, n_classes=2)
    model = booster(algorithm, n_estimators=4, warm_start=True).fit(X, y)
    before = model.predict_proba(X)
    assert_array_equal(model.set_params(n_estimators=9).fit(X[y == 0], y[y == 0]).predict_proba(X), before)


def test_a_warm_start_ends_where_the_weighting_leaves_no_weight():
    X, y = problem("SAMME", n_classes=2)
    model = AdaBoostClassifier(n_estimators=1, learning_rate=1e4, weighting="mada", warm_start=True).fit(X, y)
    is_right = model.predict(X) == y
    assert len(model.set_params(n_estimators=3).fit(X[is_right], y[is_right])) == 1


def test_many_classes_are_scored_in_blocks(use_backend):
    use_backend("numba")
    X, y = np.arange(10_000.0)[:, None] // 1000, np.arange(10_000)
    model = AdaBoostClassifier(algorithm="SAMME", n_estimators=1, n_jobs=1).fit(X, y)
    tracemalloc.start()
    try:
        assert model.predict_proba(X[:1]).shape == (1, 10_000)
        right = np.mean(model.predict(X[::2]) == y[::2])
        assert model.score(X[::2], y[::2]) == next(model.staged_score(X[::2], y[::2])) == right > 0
        assert next(model.staged_sample_weights(X[::2], y[::2])).sum() == pytest.approx(1)
        assert next(explain.staged_margins(model, X[::2], y[::2])).shape == (5000,)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 8 * 5000 * 10_000 / 2  # half of these rows' votes


class OwnSamme(rules.Samme):
    pass


@pytest.mark.parametrize("algorithm", ["SAMME", "MH", OwnSamme()], ids=str)
def test_staged_results_in_blocks_are_the_same(backend, monkeypatch, algorithm):
    X, y = problem("MH", n_rows=600, n_classes=20)
    model = AdaBoostClassifier(n_estimators=20, algorithm=algorithm).fit(X, y)

    def results():
        stages = (
            model.staged_predict(X),
            model.staged_sample_weights(X, y),
            explain.staged_margins(model, X, y),
        )
        return [list(each) for each in stages]

    expected = results()
    monkeypatch.setattr(gpuboost._ensemble.model, "_STAGED_VALUES", 10)
    assert_allclose(results(), expected)
