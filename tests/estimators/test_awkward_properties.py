"""Seeded searches over small, awkward data: inside scikit-learn's meta-estimators, and through saving."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import calibration, ensemble, feature_selection, multiclass

import gpuboost

pytestmark = pytest.mark.filterwarnings("ignore")
N_SEEDS = 6
METHODS = ("predict", "predict_proba", "decision_function", "transform")


def awkward(rng):
    """Few rows, with ties, a constant and a copied column, and classes as rare as two rows."""
    n_rows, n_classes = rng.integers(12, 40), rng.integers(2, 5)
    X = rng.normal(size=(n_rows, 4)).round(rng.integers(0, 3))
    X[:, 2], X[:, 3] = 1.0, X[:, 0]
    values = X[:, 0] + rng.choice([0, 1]) * rng.normal(size=n_rows)
    y = (
        np.digitize(values, np.quantile(values, rng.random(n_classes - 2)))
        if n_classes > 2
        else 0 * (values > 0)
    )
    y[np.argsort(values)[-2:]] = n_classes - 1
    return X, y, values


CLASSIFYING = {
    "bagging": lambda new: ensemble.BaggingClassifier(new(), 4, max_samples=0.6, random_state=0),
    "voting": lambda new: ensemble.VotingClassifier([("a", new()), ("b", new())], voting="soft"),
    "stacking": lambda new: ensemble.StackingClassifier([("a", new())], new(), cv=2),
    "calibration": lambda new: calibration.CalibratedClassifierCV(new(), cv=2),
    "one-vs-rest": lambda new: multiclass.OneVsRestClassifier(new()),
    "elimination": lambda new: feature_selection.RFE(new(), n_features_to_select=2),
    "selection": lambda new: feature_selection.SelectFromModel(new()),
}
REGRESSING = {
    "bagging values": lambda new: ensemble.BaggingRegressor(new(), 3, max_samples=0.3, random_state=0),
    "voting values": lambda new: ensemble.VotingRegressor([("a", new()), ("b", new())]),
    "stacking values": lambda new: ensemble.StackingRegressor([("a", new())], new(), cv=2),
    "eliminating values": CLASSIFYING["elimination"],
}


def answers(model, X):
    return {name: getattr(model, name)(X) for name in METHODS if hasattr(model, name)}


@pytest.mark.parametrize("name", CLASSIFYING | REGRESSING)
def test_we_work_in_a_meta_estimator_wherever_scikit_learn_does(name):
    wrap, n_compared = (CLASSIFYING | REGRESSING)[name], 0
    kind = "AdaBoostClassifier" if name in CLASSIFYING else "AdaBoostRegressor"
    for seed in range(N_SEEDS):
        X, labels, values = awkward(np.random.default_rng(seed))
        y = np.array(list("abcd"))[labels] if name in CLASSIFYING else values
        theirs, ours = (
            wrap(lambda library=library: getattr(library, kind)(n_estimators=3, random_state=0))
            for library in (ensemble, gpuboost)
        )
        try:
            expected = answers(theirs.fit(X, y), X)
        except ValueError:
            continue
        n_compared += 1
        for method, found in answers(ours.fit(X, y), X).items():
            assert method == "transform" or found.shape == expected[method].shape, (seed, method)
            assert set(found) <= set(y) if found.dtype.kind == "U" else np.isfinite(found).all(), (
                seed,
                method,
            )
            if method == "predict_proba":
                assert_allclose(found.sum(axis=1), 1, err_msg=str(seed))
    assert n_compared >= 2


SETTINGS = {
    "max_depth": [1, 2, None],
    "learning_rate": [1e-6, 0.5, 1.0, 3.0, 1e4],
    "early_stopping": [False, False, True],
    "max_features": [None, 2],
    "max_bins": [2, 256, None],
}


def batch(rng, has_classes):
    X, labels, values = awkward(rng)
    frame = pd.DataFrame(X, columns=list("abcd"))
    frame["town"] = rng.choice(rng.choice(["Oslo", "Bern", "Rome", "Riga", None], 3), len(X))
    frame.loc[rng.random(len(X)) < rng.choice([0, 0.3, 1]), "b"] = np.nan
    weight = [None, rng.integers(0, 3, len(X)), np.exp(30 * rng.normal(size=len(X)))][rng.integers(3)]
    return frame, labels if has_classes else values, weight


@pytest.mark.parametrize("algorithm", ["SAMME", "SAMME.R", "MH", "GENTLE", "R2"])
def test_every_fitted_model_survives_saving(algorithm, tmp_path):
    n_warm = 0
    for seed in range(N_SEEDS):
        rng = np.random.default_rng([seed, *algorithm.encode()])
        if algorithm == "R2":
            model = gpuboost.AdaBoostRegressor(aggregate=str(rng.choice(["median", "mean"])))
        else:
            weighting = str(rng.choice(["exponential", "exponential", "mada"]))
            model = gpuboost.AdaBoostClassifier(algorithm=algorithm, weighting=weighting)
        for n_estimators in (2, 4, 4, 6):
            X, y, weight = batch(rng, algorithm != "R2")
            model.set_params(**{name: own[rng.integers(len(own))] for name, own in SETTINGS.items()})
            is_warm = model.__sklearn_is_fitted__()
            try:
                model.set_params(n_estimators=n_estimators, warm_start=True, random_state=seed).fit(
                    X, y, weight
                )
            except ValueError as error:
                if not any(
                    own in str(error) for own in ("same classes", "than chance", "no validation rows")
                ):
                    raise
                continue
            n_warm += is_warm
            model.save(tmp_path / "model")
            for twin in (gpuboost.load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
                for method, expected in answers(model, X).items():
                    assert np.isfinite(expected).all(), (seed, method)
                    assert_array_equal(getattr(twin, method)(X), expected)
            model = twin
    assert n_warm >= 5
