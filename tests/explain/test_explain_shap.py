from itertools import combinations
from math import comb

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from sklearn.exceptions import NotFittedError
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline

from gpuboost import AdaBoostClassifier, AdaBoostRegressor, DecisionStump
from gpuboost.explain import shap_values


def make_data(n_classes, n_rows=200):
    """Column 3 holds categories, and columns 1 and 3 have missing values."""
    rng = np.random.default_rng(0)
    X = np.c_[rng.normal(size=(n_rows, 3)), rng.integers(0, 4, n_rows)]
    y = X[:, 0] * X[:, 1] + X[:, 0] + X[:, 2] + (X[:, 3] == 2) + rng.normal(size=n_rows)
    X[:, 1::2][rng.random((n_rows, 2)) < 0.15] = np.nan
    return X, y if n_classes is None else y.argsort().argsort() * n_classes // n_rows


def output(model, X):
    return model.predict(X) if isinstance(model, AdaBoostRegressor) else model.decision_function(X)


def expected_votes(tree, node, row, known, X, weight):
    """Follow `row` on the known features, and otherwise the training rows that reach the node."""
    feature, left = tree.feature[node], tree.left[node]
    if feature < 0:
        return tree.value[node], tree.column[node]
    values, cut = np.r_[row[feature], X[:, feature]], tree.threshold[node]
    passes = np.isin(values, tree.set_of(node)) if tree.is_category[node] else values <= cut
    goes_left = np.where(np.isnan(values), tree.missing_left[node], passes)
    total = np.zeros(3)
    for child, side in (left, goes_left), (left + 1, ~goes_left):
        share = side[0] if feature in known else weight[side[1:]].sum() / weight.sum()
        if share:
            total += share * padded(*expected_votes(tree, child, row, known, X[side[1:]], weight[side[1:]]))
    return total, 0


def padded(value, column):
    votes = np.zeros(3)
    votes[column : column + len(value)] = value
    return votes


def brute_force(model, row, X, weight):
    def worth(known):
        trees = [learner._model.learners for learner in model.estimators_]
        votes = [padded(*expected_votes(tree, 0, row, known, X, weight)) for tree in trees]
        mean = np.average(votes, axis=0, weights=model.estimator_weights_)
        if isinstance(model, AdaBoostRegressor):
            return mean[0]
        scores = mean - (1 - mean) / (model.n_classes_ - 1) if model.algorithm_ == "SAMME" else mean
        return scores[1] - scores[0] if model.n_classes_ == 2 else scores

    n = len(row)
    worths = {frozenset(s): worth(s) for size in range(n + 1) for s in combinations(range(n), size)}
    return [
        sum((worths[s | {f}] - worths[s]) / (n * comb(n - 1, len(s))) for s in worths if f not in s)
        for f in range(n)
    ], worths[frozenset()]


@pytest.mark.parametrize("depth", [1, 2, 6])
@pytest.mark.parametrize(
    ("algorithm", "n_classes"), [("SAMME", 2), ("SAMME", 3), ("SAMME.R", 2), ("MH", 3), ("R2", None)]
)
def test_values_equal_brute_force_shapley_values(algorithm, n_classes, depth):
    X, y = make_data(n_classes)
    weight = np.random.default_rng(1).integers(1, 4, len(y)).astype(float)
    shared = {"n_estimators": 4, "max_depth": depth, "categorical_features": [3], "learning_rate": 0.7}
    if algorithm == "R2":
        model = AdaBoostRegressor(aggregate="mean", keep_best=False, **shared)
    else:
        model = AdaBoostClassifier(algorithm=algorithm, **shared)
    values, base = shap_values(model.fit(X, y, weight), X)
    assert values.shape == ((200, 4, 3) if n_classes == 3 else (200, 4))
    np.testing.assert_allclose(base + values.sum(axis=1), output(model, X), rtol=0, atol=1e-9)
    for row in 0, np.isnan(X[:, 1]).argmax(), np.isnan(X[:, 3]).argmax():
        wanted, wanted_base = brute_force(model, X[row], X, weight)
        np.testing.assert_allclose(values[row], wanted, rtol=0, atol=1e-9)
        np.testing.assert_allclose(base, wanted_base, rtol=0, atol=1e-9)


@pytest.mark.parametrize("depth", [1, 3])
def test_values_add_up_over_many_blocks_on_every_backend(backend, depth, monkeypatch):
    monkeypatch.setattr("gpuboost.explain._shap._BLOCK_CELLS", 4000)
    model = AdaBoostClassifier(n_estimators=5, max_depth=depth).fit(*make_data(2))
    X = make_data(2, 2500)[0]
    values, base = shap_values(model, X)
    np.testing.assert_allclose(base + values.sum(axis=1), model.decision_function(X), rtol=0, atol=1e-9)


def test_a_chain_of_many_features_is_exact_and_quick():
    X, y = np.eye(40), 1.15 ** np.arange(40)
    model = AdaBoostRegressor(n_estimators=1, max_depth=None, aggregate="mean").fit(X, y)
    assert model[0].get_depth() > 20
    values, base = shap_values(model, X)
    np.testing.assert_allclose(base + values.sum(axis=1), model.predict(X), rtol=0, atol=1e-9)


@pytest.mark.parametrize("depth", [1, 3])
def test_sparse_input_and_chosen_features_give_the_dense_values(depth):
    X = scipy.sparse.random_array((150, 30), density=0.3, random_state=0).tocsr()
    dense = X.toarray()
    model = AdaBoostClassifier(n_estimators=6, max_depth=depth).fit(X, dense[:, 4] > dense[:, 20])
    values = shap_values(model, dense)[0]
    np.testing.assert_array_equal(shap_values(model, X)[0], values)
    np.testing.assert_array_equal(shap_values(model, X, features=[20, 0, 4])[0], values[:, [20, 0, 4]])
    np.testing.assert_array_equal(values.any(axis=0), model.feature_importances_ > 0)


def test_a_frame_is_matched_by_name_and_by_category():
    frame = pd.DataFrame({"size": np.arange(40.0), "kind": list("abcd") * 10})
    model = AdaBoostClassifier().fit(frame, (frame["size"] > 25) | (frame["kind"] == "b"))
    new = pd.DataFrame({"kind": ["b", "unseen", None], "size": [3.0, 30.0, np.nan]})
    values, base = shap_values(model, new)
    np.testing.assert_allclose(base + values.sum(axis=1), model.decision_function(new), atol=1e-9)
    assert values[0, 0] < 0 < values[0, 1]


@pytest.mark.parametrize("y", [[0, 0, 0, 1], [1, 1, 1, 1]])
def test_a_constant_model_credits_no_feature(y):
    model = AdaBoostClassifier(n_estimators=1).fit(np.ones((4, 2)), y)
    values, base = shap_values(model, [[1, 2]])
    np.testing.assert_allclose(values, 0, atol=1e-12)
    np.testing.assert_allclose(base, model.decision_function([[1, 2]])[0])


def test_a_lone_stump_has_values():
    values, base = shap_values(DecisionStump().fit([[0], [1], [2], [3]], [0, 0, 0, 1]), [[0], [3]])
    np.testing.assert_allclose([*values[:, 0], base], [-1, 3, -1])


def test_a_result_too_large_for_memory_names_the_way_out():
    X = scipy.sparse.eye_array(4, 100_000, format="csr")
    model = AdaBoostClassifier(n_estimators=1).fit(X, [1, 0, 0, 0])
    many = scipy.sparse.csr_array((2_000_000, 100_000))
    with pytest.raises(MemoryError, match=r"1,600\.0 GB.*features="):
        shap_values(model, many)
    assert shap_values(model, many, features=np.flatnonzero(model.feature_importances_))[0].shape[1] == 1


def test_what_has_no_values_says_why():
    X, y = np.arange(8.0)[:, None], np.arange(8) // 4
    with pytest.raises(ValueError, match=r"weighted median.*no SHAP values.*aggregate='mean'"):
        shap_values(AdaBoostRegressor().fit(X, y), X)
    with pytest.raises(ValueError, match=r"built-in trees.*GaussianNB"):
        shap_values(AdaBoostClassifier(GaussianNB()).fit(X, y), X)
    with pytest.raises(TypeError, match="Pipeline"):
        shap_values(make_pipeline(AdaBoostClassifier()).fit(X, y), X)
    with pytest.raises(NotFittedError):
        shap_values(AdaBoostClassifier(), X)
    with pytest.raises(ValueError, match="indices from 0 to 0"):
        shap_values(AdaBoostClassifier().fit(X, y), X, features=[1])
