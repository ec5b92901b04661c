"""`apply` and `staged_votes`, against a plain walk of the trees."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracle_cases import booster, every_algorithm, every_classifier, problem
from sklearn.ensemble import RandomForestClassifier
from sklearn.naive_bayes import GaussianNB
from sklearn.tree import ExtraTreeClassifier

from gpuboost import AdaBoostClassifier
from gpuboost.vision import HaarClassifier, HaarFeatures


def walk(tree, row):
    forest, node = tree._model.learners, 0
    while (feature := forest.feature[node]) >= 0:
        goes_left = (
            forest.missing_left[node] if np.isnan(row[feature]) else row[feature] <= forest.threshold[node]
        )
        node = forest.left[node] + (not goes_left)
    return node


@pytest.mark.parametrize(("algorithm", "max_depth"), [("SAMME", 1), ("MH", 3), ("R2", 9)])
def test_leaves_are_those_of_a_walk(backend, monkeypatch, algorithm, max_depth):
    X, y = problem(algorithm, n_rows=700, missing=0.1)
    model = booster(algorithm, n_estimators=3, max_depth=max_depth).fit(X, y)
    expected = np.array([[walk(tree, row) for tree in model] for row in X], np.int32)
    assert_array_equal(model.apply(X), expected, strict=True)
    assert_array_equal(model.apply(X[:1]), expected[:1])
    monkeypatch.setattr(type(backend), "predict_cells", 1)  # many blocks
    assert_array_equal(model.truncate(2).apply(X), expected[:, :2])


@every_algorithm
def test_rows_in_one_leaf_get_one_answer_also_with_categories(algorithm):
    X, y = problem(algorithm, levels=5)
    model = booster(algorithm, n_estimators=4, max_depth=2, categorical_features=[0, 1]).fit(X, y)
    for tree, leaves in zip(model, model.apply(X).T, strict=True):
        assert len(set(zip(leaves, tree.predict(X), strict=True))) == len(set(leaves)) == tree.get_n_leaves()


def test_images_reach_the_leaves_of_their_features():
    images = np.random.default_rng(0).random((50, 4, 4))
    model = HaarClassifier(n_estimators=3, max_depth=2).fit(images, np.arange(50) % 2)
    features = HaarFeatures().fit_transform(images)
    assert_array_equal(model.apply(images), [[walk(tree, row) for tree in model] for row in features])


def test_other_learners_must_be_single_trees():
    X, y = problem("SAMME")
    model = AdaBoostClassifier(ExtraTreeClassifier(max_depth=2), n_estimators=3, random_state=0).fit(X, y)
    assert_array_equal(model.apply(X).T, [tree.apply(X) for tree in model])
    for learner in (GaussianNB(), RandomForestClassifier(2, max_depth=2, random_state=0)):
        with pytest.raises(ValueError, match=f"one tree in each round.*{type(learner).__name__}"):
            AdaBoostClassifier(learner, n_estimators=2).fit(X, y).apply(X)


@every_classifier
def test_staged_votes_are_those_of_shorter_models(backend, algorithm):
    X, y = problem(algorithm)
    model = booster(algorithm, n_estimators=4).fit(X, y)
    expected = [booster(algorithm, n_estimators=n).fit(X, y).votes(X) for n in range(1, 5)]
    assert_allclose(list(model.staged_votes(X)), expected, atol=1e-12)
