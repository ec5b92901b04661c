"""Bad arguments and fits that are too large get an error that names the cause."""

import numpy as np
import pytest
from oracle_cases import booster, every_algorithm, problem
from sklearn.exceptions import NotFittedError

from gpuboost import AdaBoostClassifier, AdaBoostRegressor
from gpuboost.backends.portable import Backend

X, y = problem("SAMME", n_rows=30)
both_estimators = pytest.mark.parametrize("estimator", [AdaBoostClassifier, AdaBoostRegressor])


@both_estimators
@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("estimator", "tree"),
        ("n_estimators", 0),
        ("learning_rate", 0),
        ("learning_rate", np.nan),
        ("learning_rate", np.inf),
        ("max_depth", 0),
        ("max_depth", 10_001),
        ("min_samples_leaf", 0),
        ("min_weight_fraction_leaf", 0.6),
        ("max_features", "all"),
        ("criterion", "best"),
        ("max_bins", 1),
        ("max_bins", 2**24 + 1),
        ("categorical_features", [4]),
        ("validation_fraction", 1.0),
        ("n_iter_no_change", 0),
        ("device", "gpu"),
        ("device", "cuda:x"),
        ("n_jobs", 0),
        ("verbose", "loud"),
    ],
)
def test_bad_parameters(estimator, name, value):
    with pytest.raises(ValueError, match=name):
        estimator(**{name: value}).fit(X, y)


@pytest.mark.parametrize(
    ("estimator", "message"),
    [
        (AdaBoostClassifier(algorithm="M1"), "algorithm"),
        (AdaBoostClassifier(class_weight={5: 1}), r"class_weight names \[5\]"),
        (AdaBoostClassifier(class_weight={0: -1}), "class_weight must be finite"),
        (AdaBoostClassifier(class_weight={0: 0, 1: 0, 2: 0}), "leave some row a weight"),
        (AdaBoostClassifier(early_stopping=True, validation_fraction=0.01), "leaves no validation rows"),
        (AdaBoostRegressor(early_stopping=True, validation_fraction=0.01), "leaves no validation rows"),
        (AdaBoostRegressor(loss="huber"), "loss"),
        (AdaBoostRegressor(aggregate="mode"), "aggregate"),
    ],
)
def test_bad_settings(estimator, message):
    with pytest.raises(ValueError, match=message):
        estimator.fit(X, y)


@both_estimators
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"X": X[:, 0]}, "2D array"),
        ({"X": X[:0], "y": y[:0]}, "0 sample"),
        ({"X": X[:, :0]}, "0 feature"),
        ({"y": y[:-1]}, "y has 29 entries but X has 30"),
        ({"y": np.eye(3)[y]}, "1d array"),
        ({"y": np.where(y, y, np.nan)}, "y contains NaN"),
        ({"sample_weight": np.ones(3)}, r"sample_weight.*\(3,\).*\(30,\)"),
        ({"X_val": X}, "X_val and y_val together"),
        ({"y_val": y}, "X_val and y_val together"),
        ({"sample_weight_val": y}, "X_val and y_val together"),
        ({"X_val": X[:, :2], "y_val": y}, "2 features"),
        ({"X_val": X, "y_val": y[:5]}, "y_val has 5 entries"),
        ({"X_val": X, "y_val": y, "sample_weight_val": -y}, "Negative.*sample_weight_val"),
    ],
)
def test_bad_data(estimator, arguments, message):
    model = estimator()
    with pytest.raises(ValueError, match=message):
        model.fit(**{"X": X, "y": y} | arguments)
    with pytest.raises(NotFittedError):
        model.predict(X)


def test_bad_labels():
    with pytest.raises(ValueError, match=r"continuous.*AdaBoostRegressor"):
        AdaBoostClassifier().fit(X, y + 0.5)
    with pytest.raises(ValueError, match=r"y_val has labels \[3, 4, 5\] that are not among"):
        AdaBoostClassifier().fit(X, y, X_val=X, y_val=y + 3)
    with pytest.raises(ValueError, match="10,001 classes, and the limit is 10,000"):
        AdaBoostClassifier().fit(np.zeros((10_001, 1)), np.arange(10_001))
    with pytest.raises(ValueError, match="y has labels such as '0', but the fitted"):
        AdaBoostClassifier(n_estimators=1).fit(X, y).score(X, y.astype(str))


def test_validation_rows_need_a_class_with_weight():
    with pytest.raises(ValueError, match="class_weight"):
        AdaBoostClassifier(class_weight={1: 0}).fit(X, y, X_val=X[y == 1], y_val=y[y == 1])


def test_too_many_values_for_every_midpoint(monkeypatch):
    monkeypatch.setattr("gpuboost._binning.plan.MAX_BINS", 20)
    with pytest.raises(ValueError, match="30 distinct values and the limit is 19; set max_bins"):
        AdaBoostClassifier(max_bins=None).fit(X, y)


def test_mh_too_large_for_memory_names_samme(monkeypatch):
    monkeypatch.setattr(Backend, "free_bytes", lambda self: 10**9)
    labels = np.arange(100_000) % 5000
    with pytest.raises(ValueError, match=r"4\.0 GB.*1\.0 GB is free.*algorithm='SAMME'"):
        AdaBoostClassifier(device="cpu").fit(labels[:, None], labels)


@every_algorithm
def test_histograms_too_large_for_memory(monkeypatch, algorithm):
    monkeypatch.setattr("gpuboost.backends.base._BYTES_ALWAYS_FREE", 0)
    monkeypatch.setattr(Backend, "free_bytes", lambda self: 2000)
    with pytest.raises(MemoryError, match=r"needs at least.*Use fewer rows"):
        booster(algorithm).fit(X, y)
    assert len(booster(algorithm, max_bins=2, n_estimators=1).fit(X, y)) == 1


@pytest.mark.parametrize("algorithm", ["SAMME", "MH"])
def test_a_deep_tree_on_many_classes_too_large_for_memory(monkeypatch, algorithm):
    monkeypatch.setattr("gpuboost.backends.base._BYTES_ALWAYS_FREE", 0)
    monkeypatch.setattr(Backend, "free_bytes", lambda self: 10**6)
    rows = np.random.default_rng(0).integers(0, 9, (400, 3))
    with pytest.raises(MemoryError, match=r"leaves on so many classes.*Lower max_depth"):
        booster(algorithm, max_depth=12).fit(rows, np.arange(400) % 100)
