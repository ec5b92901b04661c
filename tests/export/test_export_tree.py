"""Single trees as scikit-learn's."""

import pickle

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracle_cases import booster, every_algorithm, problem
from sklearn.tree import DecisionTreeRegressor, export_text, plot_tree

from gpuboost import AdaBoostClassifier, DecisionStump
from gpuboost.export import to_sklearn_tree

plt.switch_backend("Agg")


@every_algorithm
@pytest.mark.parametrize("max_depth", [1, 4])
def test_every_row_reaches_the_same_leaf_and_answer(algorithm, max_depth):
    X, y = problem(algorithm, missing=0.1)
    X = pd.DataFrame(X.astype(np.float32), columns=list("abcd"))
    y = y if algorithm == "R2" else np.array(["low", "mid", "top"])[y]
    model = booster(algorithm, n_estimators=4, max_depth=max_depth, learning_rate=0.3).fit(X, y)
    for ours, leaves in zip(model, model.apply(X).T, strict=True):
        theirs = pickle.loads(pickle.dumps(to_sklearn_tree(ours)))
        assert_array_equal(theirs.apply(X), leaves)
        assert_array_equal(theirs.predict(X), ours.predict(X))
        sizes = np.bincount(leaves, minlength=theirs.tree_.node_count)  # 1.7's decision_path misroutes NaN
        for node in np.flatnonzero(theirs.tree_.children_left >= 0)[::-1]:
            sizes[node] = sizes[theirs.tree_.children_left[node]] + sizes[theirs.tree_.children_right[node]]
        assert_allclose(theirs.tree_.n_node_samples, sizes / len(X) * 1e4, atol=1)
        assert (theirs.get_depth(), theirs.get_n_leaves()) == (ours.get_depth(), ours.get_n_leaves())
        assert export_text(theirs).count("<=") == ours.get_n_leaves() - 1
    assert sum("samples" in box.get_text() for box in plot_tree(theirs, filled=True)) == len(
        theirs.tree_.value
    )
    plt.close("all")


def test_a_first_regression_tree_reads_as_the_one_that_scikit_learn_fits():
    X, y = problem("R2", levels=8)
    ours = to_sklearn_tree(booster("R2", n_estimators=1, max_depth=2).fit(X, y)[0])
    assert export_text(ours) == export_text(DecisionTreeRegressor(max_depth=2).fit(X, y))
    assert_allclose([ours.tree_.value[0, 0, 0], ours.tree_.impurity[0]], [y.mean(), ours.predict(X).var()])


def test_a_constant_and_a_split_on_being_missing():
    assert to_sklearn_tree(DecisionStump().fit([[0], [0]], [7, 7])).predict([[5]]).tolist() == [7]
    stump = DecisionStump().fit([[0], [1], [np.nan]], [0, 0, 1])
    assert to_sklearn_tree(stump).predict([[1e30], [np.nan]]).tolist() == [0, 1]


def test_refusals():
    with pytest.raises(ValueError, match="Column 'city' of X is split by category"):
        to_sklearn_tree(DecisionStump().fit(pd.DataFrame({"city": ["a", "b"]}), [0, 1]))
    with pytest.raises(ValueError, match=r"one tree, such as model\[0\], but this model has 3"):
        to_sklearn_tree(AdaBoostClassifier(n_estimators=3).fit(*problem("MH")))
    with pytest.raises(TypeError, match="gpuboost estimator"):
        to_sklearn_tree(DecisionTreeRegressor())
