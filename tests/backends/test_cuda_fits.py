"""Whole fits and predictions through the CUDA backend."""

import numpy as np
import pytest
from cuda_cases import assert_same_model, make_problem
from sklearn.base import clone

from gpuboost import AdaBoostClassifier, DecisionStump, DeviceError, backends

pytestmark = pytest.mark.gpu
xp = pytest.importorskip("cupy")
Device = xp.cuda.Device
SECOND = pytest.param(1, marks=pytest.mark.two_gpus)


@pytest.fixture
def cuda():
    return backends.cuda_backend("cuda")


@pytest.mark.parametrize("index", [0, SECOND])
@pytest.mark.parametrize("algorithm", ["discrete", "MH", "R2"])
def test_device_arrays_in_give_arrays_on_that_device(algorithm, index):
    model, X, y, weight = make_problem(algorithm, "weights", categorical_features=[2])
    expected = clone(model).fit(X, y, weight)
    with Device(index):
        X_device, y_device, weight_device = map(xp.asarray, (X, y, weight))
    model.fit(X_device, y_device, weight_device)
    assert model.device_ == f"cuda:{index}"
    assert_same_model(model, expected)
    assert model.score(X_device, y_device) == pytest.approx(expected.score(X, y))
    assert list(model.staged_score(X_device, y_device)) == pytest.approx(list(expected.staged_score(X, y)))

    def results(fitted, X, y):
        for name in ("predict", "predict_proba", "predict_log_proba", "decision_function"):
            if hasattr(fitted, name):
                yield getattr(fitted, name)(X)
                yield from getattr(fitted, f"staged_{name}", lambda X: ())(X)
        yield from fitted.staged_sample_weights(X, y)

    for found, wanted in zip(results(model, X_device, y_device), results(expected, X, y), strict=True):
        assert found.device.id == index
        np.testing.assert_allclose(found.get(), wanted, rtol=1e-9, atol=1e-12)


@pytest.mark.parametrize("index", [0, SECOND])
@pytest.mark.parametrize("algorithm", ["SAMME", "R2"])
def test_early_stopping_and_warm_start_on_device_data(algorithm, index):
    options = {"early_stopping": True, "validation_fraction": 0.3, "warm_start": True, "random_state": 0}
    model, X, y, _ = make_problem(algorithm, "quantiles", **options)
    expected = clone(model)
    with Device(index):
        X_device = xp.asarray(X)
    for n_estimators in (2, 5):
        expected.set_params(n_estimators=n_estimators).fit(X, y)
        assert_same_model(model.set_params(n_estimators=n_estimators).fit(X_device, y), expected)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda:1", marks=pytest.mark.two_gpus)])
def test_data_moves_to_the_device_that_is_named(device):
    model, X, y, _ = make_problem("SAMME", "stumps")
    expected = clone(model).fit(X, y)
    assert_same_model(model.set_params(device=device).fit(xp.asarray(X), y), expected)
    assert model.device_ == device


@pytest.mark.parametrize("aggregate", ["median", "mean"])
def test_prediction_in_several_blocks(cuda, monkeypatch, aggregate):
    monkeypatch.setattr(type(cuda), "predict_cells", 1)
    model, X, y, _ = make_problem("R2", "trees", aggregate=aggregate, keep_best=False)
    model.fit(X, y)
    found = [model.predict(xp.asarray(X)), *model.staged_predict(xp.asarray(X))]
    np.testing.assert_array_equal(
        [part.get() for part in found], [model.predict(X), *model.staged_predict(X)]
    )


def test_search_in_several_blocks(cuda, monkeypatch):
    monkeypatch.setattr(cuda, "search_cells", 100)
    model, X, y, _ = make_problem("SAMME", "missing")
    assert_same_model(clone(model).set_params(device="cuda").fit(X, y), model.fit(X, y))


@pytest.mark.parametrize(
    ("labels", "dtype"),
    [((-128, 127), "int64"), ((3, 128), "uint8"), ((-129, 0), "int16"), ((5, 261), "uint64")],
)
def test_whole_labels_on_the_device_keep_their_values_and_dtype(labels, dtype):
    X, y = xp.arange(8.0)[:, None], np.repeat(np.array(labels, dtype), 4)
    model = AdaBoostClassifier().fit(X, xp.asarray(y))
    np.testing.assert_array_equal(model.predict(X).get(), y, strict=True)


def test_long_rows_of_scores_are_searched_one_by_one(monkeypatch):
    monkeypatch.setattr("gpuboost._arrays._LONG_ROW", 1)
    model, X, y, _ = make_problem("SAMME", "max_features", max_depth=3)
    assert_same_model(clone(model).set_params(device="cuda").fit(X, y), model.fit(X, y))


@pytest.mark.parametrize("algorithm", ["SAMME", "R2"])
def test_levels_below_the_whole_ones(monkeypatch, algorithm):
    monkeypatch.setattr("gpuboost._boosting.grow._GPU_WHOLE_LEVELS", 2)
    model, X, y, weight = make_problem(algorithm, "weights", 300, max_depth=5)
    assert_same_model(clone(model).set_params(device="cuda").fit(X, y, weight), model.fit(X, y, weight))


def test_text_labels_come_back_on_the_host():
    X, y = np.arange(8.0)[:, None], np.repeat(["no", "yes"], 4)
    for model in (AdaBoostClassifier(), DecisionStump()):
        assert model.fit(xp.asarray(X), y).predict(xp.asarray(X)).tolist() == y.tolist()


@pytest.mark.two_gpus
def test_opening_devices(cuda):
    assert backends.cuda_backend("cuda") is cuda
    with Device(1):
        assert backends.cuda_backend("cuda").device == "cuda:1"
    with pytest.raises(DeviceError, match="invalid device ordinal"):
        backends.cuda_backend("cuda:99")
