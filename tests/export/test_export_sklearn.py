import numpy as np
import pandas as pd
import pytest
from sklearn import ensemble
from sklearn.exceptions import NotFittedError
from sklearn.naive_bayes import GaussianNB
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor, ExtraTreeClassifier

import gpuboost
from gpuboost.export import from_sklearn

rng = np.random.default_rng(0)
X = rng.normal(size=(200, 3)).astype(np.float32) * np.array([1, 1e6, 1e-3], np.float32)
SCORE = X[:, 0] + np.sin(X[:, 1] / 1e6) + 1e3 * X[:, 2] + 0.5 * rng.normal(size=200)


def near_thresholds(theirs):
    """Return float64 rows at and beside the thresholds, and where rounding to float32 flips."""
    columns = []
    for feature in range(theirs.n_features_in_):
        cuts = np.concatenate([t.tree_.threshold[t.tree_.feature == feature] for t in theirs] + [[0.0]])
        narrow = cuts.astype(np.float32)
        halfway = [(narrow.astype(float) + np.nextafter(narrow, end)) / 2 for end in (-np.inf, np.inf)]
        pool = np.concatenate([cuts, narrow, *halfway])
        pool = np.concatenate([pool, np.nextafter(pool, np.inf), np.nextafter(pool, -np.inf)])
        columns.append(np.random.default_rng(feature).choice(pool, 3000))
    return np.column_stack(columns)


@pytest.mark.parametrize("cuts", [[0], [-1, 0, 1]])
@pytest.mark.parametrize(
    "tree", [None, DecisionTreeClassifier(max_leaf_nodes=7), ExtraTreeClassifier(max_depth=4)], ids=repr
)
def test_classifier(tree, cuts, tmp_path):
    y = np.array(list("abcd"))[np.digitize(SCORE, cuts)]
    theirs = ensemble.AdaBoostClassifier(tree, n_estimators=12, random_state=0).fit(X, y)
    from_sklearn(theirs).save(tmp_path / "model")
    ours, rows = gpuboost.load(tmp_path / "model"), near_thresholds(theirs)
    np.testing.assert_array_equal(ours.predict(rows), theirs.predict(rows), strict=True)
    np.testing.assert_allclose(ours.decision_function(rows), theirs.decision_function(rows), atol=1e-12)
    for mine, own in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(mine.feature_importances_, own.feature_importances_)
    np.testing.assert_array_equal(ours.truncate(5).predict(rows), list(theirs.staged_predict(rows))[4])
    assert ours.stop_reason_ == "n_estimators"


@pytest.mark.parametrize("tree", [None, DecisionTreeRegressor(max_depth=8, min_samples_split=5)], ids=repr)
def test_regressor(tree, backend):
    theirs = ensemble.AdaBoostRegressor(tree, n_estimators=8, loss="square", random_state=0).fit(X, SCORE)
    ours, rows = from_sklearn(theirs), near_thresholds(theirs)
    np.testing.assert_array_equal(ours.predict(rows), theirs.predict(rows))
    assert (ours.loss, ours.keep_best) == ("square", False)


def test_names_and_padded_weights():
    frame, y = pd.DataFrame(X, columns=["a", "b", "c"]), X[:, 0] > 0
    ours = from_sklearn(ensemble.AdaBoostClassifier().fit(frame, y))
    assert (ours.estimator_weights_.tolist(), ours.stop_reason_) == ([1.0], "perfect_fit")
    assert ours.history_.keys() == {"error", "weight", "error_bound"}
    np.testing.assert_array_equal(ours.predict(frame[["c", "a", "b"]]), y)


def test_only_learner_has_no_weight():
    rows = np.zeros((100, 1))
    theirs = ensemble.AdaBoostRegressor(random_state=0).fit(rows, np.arange(100) % 2)
    assert not theirs.estimator_weights_.any()
    ours = from_sklearn(theirs)
    np.testing.assert_array_equal(ours.predict(rows), theirs.predict(rows))
    assert ours.stop_reason_ == "no_better_than_chance"


def test_one_class():
    ours = from_sklearn(ensemble.AdaBoostClassifier().fit(X, ["a"] * len(X)))
    assert (ours.predict(X[:1]).tolist(), ours.predict_proba(X[:1]).tolist()) == (["a"], [[1.0]])


def test_parameters_refit_the_same_model():
    tree, y = DecisionTreeClassifier(max_depth=2, criterion="entropy"), SCORE > 0
    theirs = ensemble.AdaBoostClassifier(tree, n_estimators=8, learning_rate=0.5, random_state=0).fit(X, y)
    converted, refitted = from_sklearn(theirs), from_sklearn(theirs).fit(X, y)
    np.testing.assert_allclose(refitted.estimator_weights_, theirs.estimator_weights_)
    np.testing.assert_allclose(converted.decision_function(X), refitted.decision_function(X))


def test_warm_start_goes_on_as_scikit_learn_would():
    short, long = (ensemble.AdaBoostClassifier(n_estimators=n).fit(X, SCORE > 0) for n in (4, 8))
    ours = from_sklearn(short).set_params(warm_start=True, n_estimators=8).fit(X, SCORE > 0)
    np.testing.assert_allclose(ours.estimator_weights_, long.estimator_weights_)
    assert {len(values) for values in ours.history_.values()} == {8}


def test_refusals():
    with pytest.raises(TypeError, match=r"not .*RandomForestClassifier"):
        from_sklearn(ensemble.RandomForestClassifier())
    with pytest.raises(NotFittedError):
        from_sklearn(ensemble.AdaBoostRegressor())
    with pytest.raises(ValueError, match="not of GaussianNB"):
        from_sklearn(ensemble.AdaBoostClassifier(GaussianNB(), n_estimators=2).fit(X, SCORE > 0))
    old = ensemble.AdaBoostClassifier(n_estimators=2).fit(X, SCORE > 0)
    old.algorithm = "SAMME.R"
    with pytest.raises(ValueError, match=r"not SAMME\.R"):
        from_sklearn(old)


@pytest.mark.skipif("categorical_features" not in DecisionTreeClassifier().get_params(), reason="from 1.10")
def test_splits_on_categories_are_refused():
    tree = DecisionTreeClassifier(max_depth=1, categorical_features=[0])
    theirs = ensemble.AdaBoostClassifier(tree, n_estimators=2).fit(np.abs(X).round(), SCORE > 0)
    with pytest.raises(ValueError, match="categories"):
        from_sklearn(theirs)
