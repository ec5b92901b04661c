"""Trees that are searched on rows drawn by weight."""

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose
from oracle_cases import assert_identical, assert_same_model, booster, every_algorithm, problem
from sklearn import ensemble
from sklearn.base import clone
from sklearn.datasets import load_digits, make_friedman1
from sklearn.tree import DecisionTreeRegressor

from gpuboost import AdaBoostClassifier, AdaBoostRegressor
from gpuboost._boosting.draws import RowDraws
from gpuboost.backends.cpu import CpuBackend

pytestmark = pytest.mark.filterwarnings("ignore::gpuboost.BoostingWarning")


@every_algorithm
@pytest.mark.parametrize(
    "settings",
    [{"max_depth": 1}, {"max_depth": 3, "min_samples_leaf": 3}, {"max_depth": 7, "max_leaf_nodes": 9}],
    ids=["stumps", "trees", "best first"],
)
def test_every_backend_draws_the_same_rows(backend, use_backend, algorithm, settings):
    X, y = problem(algorithm, n_rows=200, missing=0.05)
    weight = np.arange(len(y)) % 4
    model = booster(algorithm, n_estimators=4, subsample=60, random_state=0, **settings).fit(X, y, weight)
    # The errors and weights are those of all the rows, under the trees as they were stored.
    effective = [1 / np.square(weights).sum() for weights in model.staged_sample_weights(X, y, weight)]
    assert_allclose(model.history_["effective_samples"], effective, rtol=1e-6)
    use_backend("numpy")
    assert_same_model(model, clone(model).fit(X, y, weight), X)
    assert not np.allclose(
        model.estimator_errors_[1],
        clone(model).set_params(random_state=1).fit(X, y, weight).estimator_errors_[1],
    )


@every_algorithm
@pytest.mark.parametrize("wrap", [np.asarray, scipy.sparse.csr_array])
def test_threads_and_warm_starts_give_one_model(use_backend, monkeypatch, algorithm, wrap):
    monkeypatch.setattr("gpuboost.backends.cpu.rows.ADDITIONS_PER_THREAD", 1)
    monkeypatch.setattr("gpuboost.backends.cpu.histograms.ADDITIONS_PER_THREAD", 1)
    monkeypatch.setattr("gpuboost.backends.cpu.layouts._LEAST_CELLS_TO_LIST", 1)
    X, y = problem(algorithm, n_rows=3000, n_features=70, n_classes=5, levels=9)
    X = wrap(np.where(np.abs(X) < 3, 0, X))
    model = booster(algorithm, n_estimators=4, max_depth=2, subsample=0.5, random_state=0, warm_start=True)
    models = []
    for backend in ("numpy", CpuBackend(1), CpuBackend(3)):
        use_backend(backend)
        models.append(clone(model).fit(X, y))
    assert_identical(models[1], models[2], X)
    assert_same_model(models[0], models[1], X)
    model.set_params(n_estimators=2).fit(X, y)
    assert_same_model(model.set_params(n_estimators=4).fit(X, y), models[0], X)


def test_the_draw_is_by_weight_and_unbiased(use_backend, monkeypatch):
    use_backend("numpy")
    histogram, seen = RowDraws.histogram, []

    def draw_often(draws):
        for _ in range(3000):
            draws._key += 1
            found = histogram(draws)
            is_drawn, weights = draws.weights.rows.drawn
            seen.append(is_drawn * weights[0] * draws.scale[0])
        return found

    monkeypatch.setattr(RowDraws, "histogram", draw_often)
    X, weight = np.arange(20.0)[:, None], np.geomspace(1, 100, 20)
    AdaBoostClassifier(n_estimators=1, subsample=8, random_state=0).fit(X, X[:, 0] > 9, weight)
    chance, is_drawn = np.minimum(8 * weight / weight.sum(), 1), np.array(seen) > 0
    assert_allclose(is_drawn.mean(axis=0), chance, atol=0.03)
    assert_allclose(np.max(seen, axis=0), weight / weight.sum() / chance)
    assert np.abs(np.corrcoef(is_drawn[:, chance < 0.9].T) - np.eye((chance < 0.9).sum())).max() < 0.08


@every_algorithm
@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_a_draw_may_be_empty(backend, algorithm):
    X, y = problem(algorithm, n_classes=2)
    y = y > np.quantile(y, 0.3) if algorithm == "R2" else y * (np.arange(len(y)) % 3 > 0)
    lengths = [
        len(booster(algorithm, subsample=1, n_estimators=2, random_state=seed).fit(X, y)) for seed in range(4)
    ]
    assert min(lengths) >= 1


@pytest.mark.parametrize("depth", [8, 12, None])
def test_deep_regression_trees_match_scikit_learn(depth):
    X, y = make_friedman1(1500, noise=1, random_state=0)
    ours, theirs = (
        kind(DecisionTreeRegressor(max_depth=depth), n_estimators=20, random_state=0).fit(X[:500], y[:500])
        for kind in (AdaBoostRegressor, ensemble.AdaBoostRegressor)
    )
    assert ours.score(X[500:], y[500:]) > theirs.score(X[500:], y[500:]) - 0.02


@pytest.mark.parametrize(("algorithm", "depth"), [("MH", None), ("SAMME", 12), ("GENTLE", 20)])
def test_deep_classification_trees_go_on(algorithm, depth):
    X, y = load_digits(return_X_y=True)
    model = booster(algorithm, max_depth=depth, n_estimators=15, random_state=0, warm_start=True)
    one = clone(model).set_params(subsample=1.0).fit(X[::2], y[::2])
    assert one.stop_reason_ == "perfect_fit"
    assert clone(model).fit(X[::2], y[::2]).score(X[1::2], y[1::2]) > one.score(X[1::2], y[1::2]) + 0.05
    for n_estimators in (1, 4, 15):
        model.set_params(n_estimators=n_estimators).fit(X[::2], y[::2])
    assert_same_model(model, clone(model).fit(X[::2], y[::2]), X)


@every_algorithm
@pytest.mark.parametrize("depth", [7, 12, None])
def test_a_warm_start_from_one_deep_tree_gives_the_longer_fit(algorithm, depth):
    X, y = problem(algorithm)
    X[1::2] = X[::2]  # so that no tree is perfect
    model = booster(algorithm, max_depth=depth, n_estimators=1, random_state=0, warm_start=True).fit(X, y)
    assert_same_model(model.set_params(n_estimators=3).fit(X, y), clone(model).fit(X, y), X)


def test_another_estimator_takes_no_subsample():
    with pytest.raises(ValueError, match="subsample=9 is a setting of the built-in learner"):
        AdaBoostClassifier(ensemble.RandomForestClassifier(), subsample=9).fit(*problem("MH"))
