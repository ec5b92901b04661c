import json
import sys
from dataclasses import replace

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
from sklearn.exceptions import NotFittedError
from sklearn.naive_bayes import GaussianNB

from gpuboost import AdaBoostClassifier, AdaBoostRegressor, DecisionStump
from gpuboost.export import to_onnx
from gpuboost.vision import HaarClassifier

pytestmark = pytest.mark.filterwarnings("ignore::gpuboost.BoostingWarning")
both_dtypes = pytest.mark.parametrize("dtype", [np.float32, np.float64])


def run(exported, X):
    onnx.checker.check_model(exported, full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(exported.SerializeToString(), options).run(None, {"X": X})


def assert_same(model, X, dtype=np.float64):
    X = np.asarray(X, dtype)
    outputs = run(to_onnx(model, dtype), X)
    if isinstance(model, AdaBoostRegressor):
        np.testing.assert_array_equal(outputs[0], model.predict(X).astype(dtype), strict=True)
        return
    np.testing.assert_array_equal(outputs[0], model.predict(X))
    if hasattr(model, "predict_proba"):
        expected, tolerance = model.predict_proba(X).astype(dtype), 1e-6 if dtype == np.float32 else 1e-12
        np.testing.assert_allclose(outputs[1], expected, rtol=0, atol=tolerance, strict=True)


def table(seed=0, n_rows=300):
    """Return three numeric columns and one of categories 0 to 7, with missing values, and a target."""
    rng = np.random.default_rng(seed)
    X = np.column_stack([rng.normal(size=(n_rows, 3)), rng.integers(0, 8, n_rows)])
    score = X[:, 0] + X[:, 1] * X[:, 2] + np.sin(2 * X[:, 3])
    X[rng.random(X.shape) < 0.1] = np.nan
    X[:3, 0] = np.inf, -np.inf, np.inf
    return X, score + np.isnan(X[:, 1]) + 0.3 * rng.normal(size=n_rows)


def awkward_rows(model, dtype):
    """Return rows drawn from the thresholds, their neighbours, NaN, infinities and unseen categories."""
    forest, columns, rng = model._model.learners, [], np.random.default_rng(0)
    for feature in range(model.n_features_in_):
        cuts = forest.threshold[forest.feature == feature].clip(-1e38, 1e38).astype(dtype)
        pool = [cuts, np.nextafter(cuts, np.inf), np.nextafter(cuts, -np.inf)]
        if feature in model._model.schema.categories:
            pool = [np.arange(-1, 9)]
        special = np.resize([np.nan, np.inf, np.nan, -np.inf], 4 + len(cuts) // 3)
        columns.append(rng.choice(np.concatenate([*pool, special]), 1000))
    return np.column_stack(columns)


@both_dtypes
@pytest.mark.parametrize("max_depth", [1, 4])
@pytest.mark.parametrize("n_classes", [2, 4])
@pytest.mark.parametrize("algorithm", ["SAMME", "SAMME.R", "MH"])
def test_classifier_matches(algorithm, n_classes, max_depth, dtype):
    X, score = table()
    y = np.digitize(score, [0] if n_classes == 2 else [-1, 0, 1])
    model = AdaBoostClassifier(
        algorithm=algorithm, max_depth=max_depth, n_estimators=12, categorical_features=[3]
    )
    model.fit(X[:250], y[:250], X_val=X[250:], y_val=y[250:])
    assert_same(model, awkward_rows(model, dtype), dtype)


@both_dtypes
@pytest.mark.parametrize("aggregate", ["median", "mean"])
def test_regressor_matches(aggregate, dtype):
    model = AdaBoostRegressor(aggregate=aggregate, keep_best=False, n_estimators=12, categorical_features=[3])
    model.fit(*table())
    assert len(model) > 5
    assert_same(model, awkward_rows(model, dtype), dtype)
    assert_same(model.truncate(1), awkward_rows(model, dtype), dtype)


@pytest.mark.parametrize("seed", range(8))
def test_runs_of_category_tests_keep_their_missing_sides(seed):
    rng = np.random.default_rng(seed)
    X = rng.choice([np.nan, *range(8)], (200, 1))
    y = np.isin(X[:, 0], rng.choice(8, 3)) ^ np.isnan(X[:, 0]) ^ (rng.random(200) < 0.1)
    model = AdaBoostClassifier(max_depth=6, n_estimators=5, categorical_features=[0]).fit(X, y)
    assert_same(model, awkward_rows(model, np.float64))


@both_dtypes
def test_large_sets_of_categories_in_several_columns(dtype):
    rng = np.random.default_rng(0)
    X = rng.integers(0, [150, 9, 4], (1500, 3)).astype(float)
    y = (rng.integers(3, size=150)[X[:, 0].astype(int)] + (X[:, 2] == 1) * (X[:, 1] > 4)) % 3
    X[rng.random(X.shape) < 0.05] = np.nan
    model = AdaBoostClassifier(max_depth=3, n_estimators=5, categorical_features=[0, 2]).fit(X, y)
    assert_same(model, np.vstack([X, X - 1, X + 0.5, X + 100, np.full((1, 3), np.inf)]), dtype)


@both_dtypes
@pytest.mark.parametrize(
    "x", [[0.1, 0.2], [1e-60, 2e-60], [1e300, 2e300], [-np.inf, 0], [0, np.inf], [0, np.nan]]
)
def test_extreme_thresholds(x, dtype):
    stump = DecisionStump().fit(np.c_[x], [0, 1])
    with np.errstate(over="ignore"):
        assert_same(stump, np.c_[[*x, stump.threshold_, 0, 3e38, np.inf, -np.inf, np.nan]], dtype)


def with_weights(model, weights):
    return model._holding(replace(model._model, rounds=model._model.rounds | {"weight": np.array(weights)}))


@both_dtypes
def test_ties_and_near_ties_of_votes(dtype):
    X, score = table()
    X, model = np.nan_to_num(X.clip(-9, 9)), AdaBoostClassifier(n_estimators=6).fit(X, score > 0)
    assert_same(with_weights(model, [0.1, 0.2, 0.3, 0.3, 0.2, 0.1]), X, dtype)
    assert (model.decision_function(X) == 0).any()
    assert_same(with_weights(model, 1 + 1e-12 * np.arange(6)), X, dtype)
    assert 0 < np.abs(model.decision_function(X)).min() < 1e-11


def test_median_at_exactly_half_the_weight():
    X, score = table()
    model = AdaBoostRegressor(n_estimators=4, keep_best=False).fit(X, score)
    (values,) = run(to_onnx(with_weights(model, [0.3] * 4), np.float64), X)
    np.testing.assert_array_equal(values, np.sort([tree.predict(X) for tree in model], axis=0)[1])


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        (np.array(["größer", "小"]), np.array(["größer", "小"], object)),
        (np.array(["", "1"], object), np.array(["", "1"], object)),
        (np.array([b"a", b"b"]), np.array(["a", "b"], object)),
        (np.array(["2020-01-01", "2021-01-01"], "M8[D]"), np.array(["2020-01-01", "2021-01-01"], object)),
        (np.array([1, 2**70], object), np.array(["1", str(2**70)], object)),
        *((np.array([0, 1], dtype),) * 2 for dtype in (bool, np.int8, np.uint64, np.float32)),
    ],
)
def test_labels(labels, expected):
    exported = to_onnx(AdaBoostClassifier().fit([[0], [1]], labels))
    np.testing.assert_array_equal(run(exported, np.float32([[0], [1]]))[0], expected, strict=True)


def test_one_class_and_constant_trees():
    X = np.array([[0.0], [1], [2], [np.nan]])
    assert_same(AdaBoostClassifier(algorithm="MH").fit(X, ["a"] * 4), X)
    assert_same(AdaBoostRegressor().fit(X, [2.5] * 4), X)
    assert_same(AdaBoostClassifier().fit(np.zeros((4, 1)), [0, 1, 2, 2]), X)
    band = AdaBoostClassifier(n_estimators=12).fit(np.arange(9.0)[:, None], [0, 0, 0, 1, 1, 1, 0, 0, 0])
    assert 2 <= sum(stump.threshold_ == -np.inf for stump in band) < len(band)
    assert_same(band, np.arange(9.0)[:, None])


def test_metadata_is_enough_to_encode_a_frame():
    frame = pd.DataFrame(
        {"city": ["Oslo", "Łódź", None, "Bern"] * 2, "day": pd.date_range("2024", periods=8)}
    )
    model = AdaBoostClassifier(max_depth=2).fit(frame, [0, 1, 1, 0, 0, 1, 1, 1])
    exported = to_onnx(model, np.float64)
    metadata = {entry.key: json.loads(entry.value) for entry in exported.metadata_props}
    assert metadata == {
        "feature_names": ["city", "day"],
        "categories": {"0": ["Bern", "Oslo", "Łódź"]},
        "time_features": {"1": "datetime"},
        "classes": [0, 1],
    }
    positions = frame.city.map({city: i for i, city in enumerate(metadata["categories"]["0"])})
    X = np.column_stack([positions, frame.day.to_numpy("M8[us]").astype(np.int64)])
    np.testing.assert_allclose(run(exported, X)[1], model.predict_proba(frame))


def test_refusals():
    X, y = [[0], [1], [2], [3]], [0, 0, 1, 1]
    with pytest.raises(NotFittedError):
        to_onnx(AdaBoostClassifier())
    with pytest.raises(TypeError, match="gpuboost estimator"):
        to_onnx(GaussianNB().fit(X, y))
    with pytest.raises(ValueError, match="boosts GaussianNB"):
        to_onnx(AdaBoostClassifier(GaussianNB()).fit(X, y))
    with pytest.raises(ValueError, match="not of images"):
        to_onnx(HaarClassifier().fit([[[0, 1]], [[1, 0]]], [0, 1]))
    with pytest.raises(ValueError, match="float32 or float64"):
        to_onnx(DecisionStump().fit(X, y), np.int32)


def test_missing_onnx_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "onnx", None)
    monkeypatch.delitem(sys.modules, "gpuboost._export.onnx_graph", raising=False)
    with pytest.raises(ImportError, match="pip install onnx"):
        to_onnx(DecisionStump().fit([[0], [1]], [0, 1]))


@pytest.mark.parametrize("kind", [AdaBoostClassifier, AdaBoostRegressor])
def test_a_model_too_large_for_onnx_is_refused(kind, monkeypatch):
    rng = np.random.default_rng(0)
    model = kind(n_estimators=4, max_depth=7).fit(rng.normal(size=(2000, 3)), rng.integers(9, size=2000))
    size = to_onnx(model).ByteSize()
    monkeypatch.setattr("gpuboost._export.onnx_graph._MOST_BYTES", 1.2 * size)
    assert to_onnx(model).ByteSize() == size
    monkeypatch.setattr("gpuboost._export.onnx_graph._MOST_BYTES", size - 2000)  # the graph around the trees
    with pytest.raises(ValueError, match=r"limit is 2 GiB.*truncate"):
        to_onnx(model)
