"""Rules and weightings that users write."""

import pickle
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracle_cases import assert_identical, assert_same_model, booster, every_classifier, problem
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from sklearn.tree import DecisionTreeClassifier

import gpuboost
from gpuboost import AdaBoostClassifier, explain
from gpuboost.rules import Gentle, RealMH, RealRule, Samme, SammeR


class MySamme(Samme): ...


class MySammeR(SammeR): ...


class MyMH(RealMH): ...


class MyGentle(Gentle): ...


class Costly(Samme):
    """Exponents that are not linear in the votes, and an array of its own."""

    def __init__(self, costs):
        self.log_costs = np.log(costs)

    def exponents(self, xp, votes):
        return super().exponents(xp, votes) + self.log_costs


class Unguarded(RealRule):
    def outputs(self, xp, mass):
        shares = mass / xp.sum(mass, axis=1, keepdims=True)
        return shares - 1 / self.n_classes


def exponential(xp, margins):
    return xp.exp(-margins)


COPIES = {"SAMME": MySamme, "SAMME.R": MySammeR, "MH": MyMH, "GENTLE": MyGentle}
OWN = [{"algorithm": Costly([1.0, 1.1, 0.9])}, {"algorithm": Unguarded()}, {"weighting": exponential}]


@every_classifier
@pytest.mark.parametrize("n_classes", [2, 3])
def test_an_empty_subclass_is_its_parent(backend, algorithm, n_classes):
    X, y = problem(algorithm, n_classes=n_classes)
    mine, parent = (
        booster(a, n_estimators=4, max_depth=3).fit(X, y) for a in (COPIES[algorithm](), algorithm)
    )
    assert_identical(mine, parent, X)
    for method in ("decision_function", "predict_proba"):
        assert_array_equal(getattr(mine, method)(X), getattr(parent, method)(X))
    assert mine.algorithm_ == COPIES[algorithm].__name__


@every_classifier
def test_the_exponential_as_a_function_is_the_default(backend, algorithm):
    X, y = problem(algorithm)
    model = booster(algorithm, n_estimators=6, max_depth=2, min_samples_leaf=3)
    assert_same_model(clone(model).set_params(weighting=exponential).fit(X, y), model.fit(X, y), X)


@pytest.mark.parametrize("own", [*OWN, {"weighting": "logistic"}])
def test_a_warm_start_is_one_long_fit(backend, own):
    X, y = problem("MH")
    weight = np.arange(len(y)) % 3
    model = AdaBoostClassifier(n_estimators=3, max_depth=3, warm_start=True, **own).fit(X, y, weight)
    model.set_params(n_estimators=6).fit(X, y, weight)
    assert_same_model(model, clone(model).fit(X, y, weight), X)
    effective = [1 / np.square(weights).sum() for weights in model.staged_sample_weights(X, y, weight)]
    assert_allclose(effective, model.history_["effective_samples"], rtol=1e-7)


@pytest.mark.parametrize("own", OWN)
def test_stopping_pickles_and_explanations(own):
    X, y = problem("MH", n_rows=400)
    model = AdaBoostClassifier(n_estimators=20, early_stopping=True, random_state=0, **own).fit(X, y)
    twin = pickle.loads(pickle.dumps(model))
    assert_array_equal(twin.predict_proba(X), model.predict_proba(X))
    assert_array_equal(*(list(each.staged_sample_weights(X, y)) for each in (twin, model)))
    assert len(model.history_["validation_error"]) == len(model)
    assert len(explain.rules(model))
    assert_array_equal(explain.margins(model, X, y) > 0, model.predict(X) == y)


def test_another_estimator_is_boosted_by_the_rule():
    X, y = problem("MH")
    model = AdaBoostClassifier(
        LogisticRegression(C=100), n_estimators=3, algorithm=MyGentle(), weighting="mada"
    )
    assert model.fit(X, y).score(X, y) > 0.5
    assert_array_equal(model.votes(X), clone(model).set_params(algorithm="GENTLE").fit(X, y).votes(X))


@pytest.mark.parametrize("own", [*OWN, {"algorithm": MyMH()}, {"algorithm": Gentle()}])
def test_a_file_predicts_without_the_code(tmp_path, own):
    X, y = problem("MH")
    model = AdaBoostClassifier(n_estimators=5, warm_start=True, **own).fit(X, y)
    model.save(tmp_path / "model")
    assert b"test_own_rules" not in (tmp_path / "model").read_bytes()
    gpuboost.load(tmp_path / "model").save(tmp_path / "again")
    loaded = pickle.loads(pickle.dumps(gpuboost.load(tmp_path / "again")))
    for method in ("predict", "decision_function", "predict_proba"):
        assert_array_equal(getattr(loaded, method)(X), getattr(model, method)(X))
    if type(own.get("algorithm")) is not Gentle:
        with pytest.raises(ValueError, match="needs the code of"):
            clone(loaded).fit(X, y)
    longer = [each.set_params(n_estimators=8, **own).fit(X, y) for each in (loaded, model)]
    assert_identical(*longer, X)


def test_dask_takes_code_from_a_script():
    code = """
import dask.array as da, numpy as np, gpuboost, gpuboost.dask
from distributed import Client

class Timid(gpuboost.rules.Gentle):
    def outputs(self, xp, mass):
        return super().outputs(xp, mass) / 2

X = np.random.default_rng(0).integers(0, 9, (200, 3))
y = X.sum(axis=1) % 7 // 3
own = dict(algorithm=Timid(), weighting=lambda xp, m: 1 / (1 + xp.exp(m)), max_leaf_nodes=4, max_depth=None)
with Client(processes=False, dashboard_address=None):
    model = gpuboost.dask.AdaBoostClassifier(n_estimators=4, **own).fit(da.from_array(X, (70, -1)), y)
local = gpuboost.AdaBoostClassifier(n_estimators=4, **own).fit(X, y)
np.testing.assert_allclose(model.votes(X), local.votes(X))
"""
    subprocess.run([sys.executable, "-c", code], check=True)


FAULTS = [
    ("outputs", lambda result: result[:, :1]),
    ("outputs", lambda result: result * float("nan")),
    ("exponents", lambda result: result[:, :1]),
    ("exponents", lambda result: result * float("nan")),
    ("judge", lambda result: result[:2]),
    ("judge", lambda result: (result[0][None], *result[1:])),
    ("judge", lambda result: (result[0], result[1] * float("nan"), result[2])),
    ("judge", lambda result: (result[0], -result[1], result[2])),
]


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("parent", [Samme, RealMH])
@pytest.mark.parametrize(("method", "spoil"), FAULTS)
def test_a_faulty_method_is_named(backend, parent, method, spoil):
    faulty = type(
        "Faulty", (parent,), {method: lambda *arguments: spoil(getattr(parent, method)(*arguments))}
    )
    with pytest.raises(ValueError, match=f"Faulty.{method} "):
        AdaBoostClassifier(algorithm=faulty()).fit(*problem("MH"))


def test_real_votes_from_a_samme_subclass_are_refused():
    halved = type("Halved", (Samme,), {"outputs": lambda *arguments: Samme.outputs(*arguments) / 2})
    with pytest.raises(ValueError, match=r"Halved.outputs.*RealRule"):
        AdaBoostClassifier(algorithm=halved()).fit(*problem("MH"))


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(
    "weighting", [lambda xp, m: 1.0, lambda xp, m: m * xp.nan, lambda xp, m: 0 * m, lambda xp, m: 0.1 - m]
)
def test_a_faulty_weighting_is_named(backend, weighting):
    with pytest.raises(ValueError, match="weighting"):
        AdaBoostClassifier(weighting=weighting).fit(*problem("MH"))


def test_a_fit_ends_when_no_weight_is_left(backend):
    X = np.array([[0, 0], [0, 1], [1, 0], [1, 1]])
    y = X.all(axis=1)
    model = booster("GENTLE", n_estimators=99, learning_rate=0.3, weighting=lambda xp, m: m < 0.1).fit(X, y)
    assert model.estimator_errors_.min() > 0
    assert (model.stop_reason_, model.score(X, y)) == ("perfect_fit", 1)
    assert np.isfinite(model.predict_log_proba(X)).all()


def test_weights_per_label():
    X, y = problem("MH")
    model = AdaBoostClassifier(n_estimators=3).fit(X, y)
    *_, weights = model.staged_sample_weights(X, y, per_label=True)
    expected = np.exp(-np.where(y[:, None] == np.arange(3), 1, -1) * model.votes(X))
    assert_allclose(weights, expected / expected.sum())
    with pytest.raises(ValueError, match="one per row"):
        next(booster("SAMME").fit(X, y).staged_sample_weights(X, y, per_label=True))


@pytest.mark.parametrize("n_leaves", [3, 8, 20])
def test_best_first_trees_are_scikit_learns(n_leaves):
    X, y = problem("MH", n_rows=2000)
    X, weight = X.astype(np.float32), np.random.default_rng(0).uniform(0.5, 2, len(y))
    tree = DecisionTreeClassifier(max_leaf_nodes=n_leaves)
    model = AdaBoostClassifier(tree, n_estimators=1, max_bins=None).fit(X, y, weight)
    pairs = set(zip(model.apply(X)[:, 0], tree.fit(X, y, weight).apply(X), strict=True))
    assert len(pairs) == model[0].get_n_leaves() == n_leaves


def test_leaves_without_depth_warn():
    with pytest.warns(UserWarning, match="max_depth=None") as caught:
        AdaBoostClassifier(max_leaf_nodes=8).fit(*problem("MH"))
    assert caught[0].filename == __file__


@pytest.mark.gpu
@pytest.mark.parametrize("own", OWN)
@pytest.mark.usefixtures("no_pilot")
def test_own_code_is_replayed_on_a_gpu(own):
    with pytest.importorskip("softgpu").counting() as counts:
        model = AdaBoostClassifier(n_estimators=5, max_depth=2, device="cuda", **own).fit(*problem("MH"))
    assert counts["graph_launches"] == len(model) - 1 == 4


class Textbook(Samme):
    def judge(self, xp, mass, outputs):
        error = xp.sum(mass * (1 - outputs))
        return error, xp.log((1 - error) / error), error >= 0.5


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_an_infinite_weight_for_a_perfect_learner(backend):
    model = AdaBoostClassifier(algorithm=Textbook()).fit([[0], [1]], [0, 1])
    assert (model.stop_reason_, model.predict([[0], [1]]).tolist()) == ("perfect_fit", [0, 1])


@pytest.mark.parametrize("name", ["learning_rate", "criterion", "losses", "default_criterion"])
def test_attributes_that_would_clash_are_refused(name):
    rule = MySamme()
    setattr(rule, name, 0.5)
    with pytest.raises(ValueError, match=f"MySamme.*{name}"):
        AdaBoostClassifier(algorithm=rule).fit(*problem("MH"))


def test_a_model_keeps_its_own_copy_of_the_rule():
    X, y = problem("MH")
    model = AdaBoostClassifier(n_estimators=2, algorithm=Costly([1.0, 1.1, 0.9])).fit(X, y)
    before = list(model.staged_sample_weights(X, y))
    model.algorithm.log_costs *= 5
    assert_array_equal(list(model.staged_sample_weights(X, y)), before)


def test_a_weighting_cannot_spoil_the_margins(backend):
    def in_place(xp, margins):
        margins *= -1
        return xp.exp(margins)

    X, y = problem("MH")
    assert_same_model(
        AdaBoostClassifier(weighting=in_place, n_estimators=4).fit(X, y),
        booster("MH", n_estimators=4).fit(X, y),
        X,
    )


@pytest.mark.gpu
def test_auto_runs_code_that_needs_numpy_on_the_cpu():
    X, y = problem("MH")
    model = AdaBoostClassifier(n_estimators=3, weighting=lambda xp, margins: np.exp(-np.asarray(margins)))
    with pytest.warns(UserWarning, match="runs on the CPU"):
        model.fit(pytest.importorskip("cupy").asarray(X), y)
    assert_same_model(model, booster("MH", n_estimators=3).fit(X, y), X)
