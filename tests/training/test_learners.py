"""Learners other than the built-in trees, and single learners."""

import numpy as np
import oracle
import pytest
import sklearn.ensemble
from numpy.testing import assert_allclose, assert_array_equal
from oracle_cases import (
    assert_identical,
    assert_same_rounds,
    booster,
    every_algorithm,
    every_classifier,
    problem,
    scores,
)
from sklearn.base import clone
from sklearn.dummy import DummyClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.neural_network import MLPClassifier
from sklearn.svm import LinearSVC
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor, ExtraTreeClassifier

from gpuboost import AdaBoostClassifier, AdaBoostRegressor, DecisionStump

pytestmark = pytest.mark.filterwarnings("ignore::gpuboost.BoostingWarning")


def tree_for(algorithm, **settings):
    return (DecisionTreeRegressor if algorithm == "R2" else DecisionTreeClassifier)(**settings)


@pytest.mark.parametrize(
    "learner", [LinearSVC(), GaussianNB(), DecisionTreeClassifier(max_depth=2, ccp_alpha=1e-9)], ids=repr
)
def test_samme_on_any_learner_is_scikit_learns(learner):
    X, y = problem("SAMME", n_rows=200)
    y, weight = np.array(["a", "b", "c"])[y], 1 + np.arange(len(y)) % 3
    ours = AdaBoostClassifier(learner, n_estimators=6, random_state=0).fit(X, y, weight)
    if isinstance(learner, LinearSVC):  # scikit-learn's weights sum to 1, where ours have a mean of 1
        learner = LinearSVC(C=len(y))
    theirs = sklearn.ensemble.AdaBoostClassifier(learner, n_estimators=6, random_state=0).fit(X, y, weight)
    assert [type(fitted) for fitted in ours.estimators_] == [type(fitted) for fitted in theirs.estimators_]
    assert_allclose(ours.estimator_errors_, theirs.estimator_errors_[: len(theirs)])
    assert_allclose(ours.decision_function(X), theirs.decision_function(X), atol=1e-9)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_a_small_network_gets_its_own_seed_in_each_round():
    X, y = problem("SAMME", n_classes=2)
    network = MLPClassifier((2,), solver="lbfgs", max_iter=5)
    model, again = (AdaBoostClassifier(network, n_estimators=4, random_state=0).fit(X, y) for _ in "12")
    assert len({fitted.random_state for fitted in model}) == 4
    assert_array_equal(model.votes(X), again.votes(X))
    assert model.score(X, y) > 0.75


@pytest.mark.parametrize("algorithm", ["SAMME.R", "MH"])
def test_real_votes_follow_the_learners_probabilities(algorithm):
    X, y = problem(algorithm)
    model = booster(algorithm, estimator=LogisticRegression(C=100), n_estimators=3).fit(X, y)
    shares = np.array([fitted.predict_proba(X) for fitted in model])
    if algorithm == "MH":
        votes = np.log((shares + 1e-8) / (1 - shares + 1e-8)) / 2
    else:
        logs = np.log(shares + 1e-5)
        votes = 2 * (logs - logs.mean(axis=2, keepdims=True))
    assert_allclose(model.votes(X), votes.sum(axis=0), atol=1e-9)


def test_r2_on_a_learner_without_weights():
    X, y = problem("R2")
    model = booster("R2", estimator=KNeighborsRegressor(), n_estimators=5, random_state=0).fit(X, y)
    values = np.array([fitted.predict(X) for fitted in model])
    weights = np.ones(len(y))
    for residual, error in zip(np.abs(values - y), model.estimator_errors_, strict=True):
        losses = residual / residual.max()
        assert error == pytest.approx(np.average(losses, weights=weights))
        weights *= (error / (1 - error)) ** (1 - losses)
    medians = [oracle.weighted_median(row, model.estimator_weights_) for row in values.T]
    assert_array_equal(model.predict(X), medians)


@every_algorithm
def test_a_warm_start_with_another_learner(algorithm):
    X, y = problem(algorithm)
    settings = {"estimator": tree_for(algorithm, max_depth=3, splitter="random"), "random_state": 0}
    warm = booster(algorithm, n_estimators=2, warm_start=True, learning_rate=0.2, **settings).fit(X, y)
    whole = clone(warm).set_params(n_estimators=6).fit(X, y)
    assert_same_rounds(warm.set_params(n_estimators=6).fit(X, y), whole)
    assert_allclose(scores(warm, X), scores(whole, X), atol=1e-7)


@every_algorithm
def test_a_supported_tree_runs_on_the_built_in_learner(algorithm):
    X, y = problem(algorithm)
    shape = {
        "max_depth": 3,
        "min_samples_leaf": 0.05,
        "max_features": "sqrt",
        "min_weight_fraction_leaf": 0.1,
    }
    shape |= {} if algorithm == "R2" else {"criterion": "entropy"}
    given = booster(algorithm, estimator=tree_for(algorithm, **shape), n_estimators=4, random_state=0)
    assert_identical(
        given.fit(X, y), booster(algorithm, n_estimators=4, random_state=0, **shape).fit(X, y), X
    )


@pytest.mark.parametrize(
    "setting",
    [
        {"splitter": "random"},
        {"min_samples_split": 30},
        {"min_impurity_decrease": 0.01},
        {"class_weight": "balanced"},
        {"ccp_alpha": 0.01},
        {"monotonic_cst": np.array([1, 0, 0, 0])},
    ],
    ids=lambda setting: next(iter(setting)),
)
def test_a_tree_with_another_setting_is_fitted_itself(setting):
    tree = DecisionTreeClassifier(max_depth=2, **setting)
    fitted = AdaBoostClassifier(tree, n_estimators=2, random_state=0).fit(*problem("SAMME", n_classes=2))[0]
    assert type(fitted) is DecisionTreeClassifier
    for name, value in setting.items():
        assert_array_equal(getattr(fitted, name), value)


def test_other_criteria_and_subclasses_are_fitted_themselves():
    tree = DecisionTreeRegressor(max_depth=2, criterion="absolute_error")
    assert AdaBoostRegressor(tree, n_estimators=1).fit(*problem("R2"))[0].criterion == "absolute_error"
    model = AdaBoostClassifier(ExtraTreeClassifier(), n_estimators=1).fit(*problem("SAMME"))
    assert type(model[0]) is ExtraTreeClassifier


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"estimator": DecisionTreeClassifier(), "max_depth": 2}, "max_depth=2.*no effect"),
        ({"estimator": LinearSVC(), "max_bins": 16}, "max_bins=16.*no effect"),
        ({"estimator": LinearSVC(), "categorical_features": [0]}, "categorical_features.*no effect"),
        ({"estimator": LinearSVC(), "algorithm": "SAMME.R"}, "predict_proba.*algorithm='SAMME'"),
        ({"estimator": KNeighborsClassifier()}, "doesn't support sample_weight"),
        ({"estimator": DummyClassifier()}, "no better than chance.*stronger estimator"),
        ({"estimator": DecisionTreeClassifier(max_depth=0)}, "max_depth"),
        ({"estimator": DecisionTreeRegressor(max_depth=2)}, "is a regressor; pass a classifier"),
    ],
)
def test_unusable_learners(settings, message):
    with pytest.raises(ValueError, match=message):
        AdaBoostClassifier(**settings).fit(*problem("SAMME"))


@pytest.mark.parametrize("seed", range(4))
def test_a_stump_has_the_least_error_over_every_midpoint(backend, seed):
    X, y = problem("SAMME", seed, n_rows=300, n_features=2, n_classes=2)
    weight = np.random.default_rng(seed).random(len(y))
    expected = oracle.boost_classes(oracle.Trees(X), y, "SAMME", "error", 1, sample_weight=weight).trees[0]
    stump = DecisionStump().fit(X, y, weight)
    assert (stump.feature_index_, stump.threshold_) == (expected.feature, expected.threshold)
    assert_array_equal(stump.predict(X), expected.predict(X).argmax(axis=1))
    assert_array_equal(
        stump.predict(X), (X[:, stump.feature_index_] > stump.threshold_) == (stump.polarity_ > 0)
    )


@pytest.mark.parametrize(("y", "polarity"), [([1, 1, 0, 1, 1], 1), ([0, 0, 1, 0, 0], -1)])
def test_a_constant_stump(y, polarity):
    stump = DecisionStump().fit([[0], [1], [2], [3], [4]], y)
    assert (stump.threshold_, stump.polarity_, stump.feature_importances_.tolist()) == (
        -np.inf,
        polarity,
        [0],
    )


def test_a_stump_on_categories_and_missing_values():
    stump = DecisionStump().fit([["a"], ["b"], ["c"], [None], ["a"]], [0, 1, 0, 1, 0])
    assert (stump.category_, stump.missing_goes_left_, stump.polarity_) == ("b", True, -1)
    assert np.isnan(stump.threshold_)


def test_boosting_the_stump_equals_the_built_in_learner():
    X, y = problem("SAMME", n_classes=2)
    models = (AdaBoostClassifier(e, n_estimators=8).fit(X, y) for e in (None, DecisionStump()))
    assert_same_rounds(*models)


@every_classifier
@pytest.mark.parametrize("depth", [1, 3])
def test_estimators_have_the_recorded_errors(algorithm, depth):
    X, y = problem(algorithm, n_classes=2)
    y = np.array(["no", "yes"])[y]
    model = booster(algorithm, n_estimators=5, max_depth=depth).fit(X, y)
    weights = [np.ones(len(y)), *model.staged_sample_weights(X, y)]
    errors = [np.average(tree.predict(X) != y, weights=w) for tree, w in zip(model, weights, strict=False)]
    assert_allclose(errors, model.estimator_errors_)
    assert isinstance(model[-1], DecisionStump) == (algorithm == "SAMME" and depth == 1)
    assert len(model.estimators_[1:3]) == 2


def test_a_regressors_estimators_make_up_its_mean():
    X, y = problem("R2")
    model = booster("R2", n_estimators=5, aggregate="mean").fit(X, y)
    values = [tree.predict(X) for tree in model.estimators_]
    assert_allclose(np.average(values, axis=0, weights=model.estimator_weights_), model.predict(X))
    assert (model[0].get_depth(), model[0].get_n_leaves()) == (3, len(np.unique(values[0])))
