"""Labels of any type, and what other libraries' tools do to an estimator."""

import copy
import datetime as dt
import os
import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_array_equal
from sklearn.model_selection import LeaveOneOut, cross_val_score
from sklearn.naive_bayes import GaussianNB

import gpuboost
from gpuboost import AdaBoostClassifier, AdaBoostRegressor
from gpuboost.model_selection import cross_validate_rounds

X, CODES = np.arange(40.0)[:, None], (np.arange(40) >= 20).astype(int)
BYTES = [[b"no", b"\xffyes"][code] for code in CODES]
LABELS = {
    "list of bytes": BYTES,
    "array of bytes": np.array(BYTES),
    "objects": np.array(BYTES, object),
    "pandas": pd.Series(BYTES),
    "polars": pl.Series(BYTES),
    "dates": [dt.date(2020, 1, 2 - code) for code in CODES],
    "intervals": pd.Series(pd.cut(X[:, 0], [-1, 19, 99])),
}


@pytest.mark.parametrize("learner", [None, GaussianNB()])
@pytest.mark.parametrize("kind", LABELS)
def test_labels_come_back_as_they_went_in(kind, learner):
    y = LABELS[kind]
    model = AdaBoostClassifier(learner, n_estimators=2).fit(X, y, X_val=X, y_val=y)
    assert pickle.loads(pickle.dumps(model)).predict(X).tolist() == list(y)
    assert model.score(X, y) == 1


@pytest.mark.parametrize("kind", ["list of bytes", "dates"])
def test_such_labels_are_saved(kind, tmp_path):
    AdaBoostClassifier().fit(X, LABELS[kind]).save(tmp_path / "model")
    assert gpuboost.load(tmp_path / "model").predict(X).tolist() == LABELS[kind]


@pytest.mark.parametrize("kind", LABELS)
def test_all_labels_are_stratified(kind):
    """Unstratified, each half would hold one class."""
    scores = cross_validate_rounds(
        AdaBoostClassifier(n_estimators=1), X % 20 + 50 * CODES[:, None], LABELS[kind], cv=2
    )
    assert scores.scores.tolist() == [[1], [1]]


@pytest.mark.parametrize("names", [[0, 1, 2], ["a", "b", "c"]])
def test_a_class_that_training_lacks_scores_zero(names):
    X, y = np.array([[0], [0], [0], [5], [5], [5], [9]]), np.array(names)[[0, 0, 0, 1, 1, 1, 2]]
    scores = cross_val_score(AdaBoostClassifier(n_estimators=3), X, y, cv=LeaveOneOut(), error_score="raise")
    assert scores.tolist() == [1] * 6 + [0]
    assert list(AdaBoostClassifier().fit(X[:6], y[:6]).staged_score(X[6:], y[6:])) == [0]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("kind", [AdaBoostClassifier, AdaBoostRegressor])
def test_feature_names_can_be_set(kind):
    named = pd.DataFrame({"a": X[:, 0], "b": 0.0})
    model = kind().fit(named, CODES)
    twin = copy.copy(model)
    twin.feature_names_in_ = None
    assert_array_equal(twin.predict(named.to_numpy()), model.predict(named))
    twin.feature_names_in_ = ["b", "a"]
    assert_array_equal(
        twin.predict(named.rename(columns={"a": "b", "b": "a"})[["a", "b"]]), model.predict(named)
    )
    with pytest.raises(ValueError, match="one distinct name for each column"):
        twin.feature_names_in_ = ["a", "a"]
    del twin.feature_names_in_
    assert not hasattr(twin, "feature_names_in_")
    assert model.feature_names_in_.tolist() == ["a", "b"]


def run(script, **environment):
    prelude = """
import numpy as np, sklearn
from gpuboost import AdaBoostClassifier, AdaBoostRegressor
X = np.random.default_rng(0).normal(size=(60, 3)).astype(np.float32)
y = (X[:, 0] + X[:, 1] > 0).astype(np.int32)
"""
    subprocess.run([sys.executable, "-c", prelude + script], env=os.environ | environment, check=True)


@pytest.mark.parametrize("library", ["array_api_strict", "torch", "jax.numpy"])
def test_scorers_work_with_array_api_dispatch(library):
    pytest.importorskip(library)
    if library == "array_api_strict":
        pytest.importorskip("sklearn", "1.8", reason="its ranking metrics index with NumPy arrays")
    ranking = "average_precision" if library == "array_api_strict" else "roc_auc"  # whose code is not strict
    script = f"""
import {library} as xp
from sklearn.model_selection import cross_val_score

classifier, regressor = AdaBoostClassifier(n_estimators=5), AdaBoostRegressor(n_estimators=5)
cases = [(classifier, y, name) for name in ("{ranking}", "neg_log_loss", "f1", "accuracy", None)]
for model, target, scoring in [*cases, (regressor, X[:, 0], "r2")]:
    expected = cross_val_score(model, X, target, scoring=scoring, cv=2)
    with sklearn.config_context(array_api_dispatch=True):
        data = xp.asarray(X), xp.asarray(target)
        found = cross_val_score(model, *data, scoring=scoring, cv=2, error_score="raise")
    np.testing.assert_allclose(found, expected, rtol=1e-4)
assert type(classifier.fit(X, y).predict_proba(data[0])) is np.ndarray
with sklearn.config_context(array_api_dispatch=True):
    assert type(classifier.predict_proba(data[0])) is type(data[0])
"""
    run(script, SCIPY_ARRAY_API="1")


def test_a_jax_array_on_several_devices_is_gathered():
    pytest.importorskip("jax")
    script = """
import jax
mesh = jax.sharding.Mesh(jax.devices("cpu"), "rows")
sharded = jax.device_put((X, y), jax.NamedSharding(mesh, jax.sharding.PartitionSpec("rows")))
assert len(sharded[0].devices()) == 2
model = AdaBoostClassifier(device="cpu").fit(*sharded)
assert (model.votes(sharded[0]) == AdaBoostClassifier().fit(X, y).votes(X)).all()
"""
    run(script, XLA_FLAGS="--xla_force_host_platform_device_count=2")
