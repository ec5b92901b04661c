"""Whole fits and predictions through the CUDA backend, on the CPU stand-in."""

import gc
import pickle

import numpy as np
import pytest
from cuda_arrays import Device, DeviceArray, state, xp
from cuda_stand_in import ALGORITHMS, KINDS, assert_same_model, make_problem, scores, stand_in
from sklearn.base import clone

from gpuboost import AdaBoostClassifier, DecisionStump, backends
from gpuboost.vision import HaarClassifier


@pytest.fixture(autouse=True)
def cuda():
    with stand_in() as backend:
        yield backend


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_fit_and_scores_are_those_of_the_cpu(algorithm, kind):
    model, X, y, weight = make_problem(algorithm, kind)
    expected = clone(model).set_params(device="cpu").fit(X, y, weight)
    model.set_params(device="cuda").fit(X, y, weight)
    assert model.device_ == "cuda:0"
    assert_same_model(model, expected)
    dense = X.toarray() if kind == "sparse" else X
    np.testing.assert_array_equal(scores(model, xp.asarray(dense)).get(), scores(model, X))


def test_the_real_launch_sizes():
    model, X, y, _ = make_problem("discrete", "trees", n_rows=600, n_estimators=2)
    expected = clone(model).fit(X, y)
    with stand_in(small=False):
        assert_same_model(model.fit(xp.asarray(X), y), expected)
        np.testing.assert_array_equal(model.votes(xp.asarray(X)).get(), model.votes(X))


@pytest.mark.parametrize("index", [0, 1])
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


@pytest.mark.parametrize("index", [0, 1])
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


@pytest.mark.parametrize("device", ["cpu", "cuda:1"])
def test_data_moves_to_the_device_that_is_named(device):
    model, X, y, _ = make_problem("SAMME", "stumps")
    expected = clone(model).fit(X, y)
    assert_same_model(model.set_params(device=device).fit(xp.asarray(X), y), expected)
    assert model.device_ == device


@pytest.mark.parametrize("aggregate", ["median", "mean"])
def test_prediction_in_several_blocks(cuda, monkeypatch, aggregate):
    monkeypatch.setattr(cuda, "predict_cells", 1)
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


def test_text_labels_come_back_on_the_host():
    X, y = np.arange(8.0)[:, None], np.repeat(["no", "yes"], 4)
    for model in (AdaBoostClassifier(), DecisionStump()):
        assert model.fit(xp.asarray(X), y).predict(xp.asarray(X)).tolist() == y.tolist()


def test_a_pickle_holds_nothing_of_the_device():
    model, X, y, _ = make_problem("MH", "trees")
    on_device = model.fit(xp.asarray(X), y).votes(xp.asarray(X))
    saved = pickle.dumps(model)
    assert b"backends.cuda" not in saved
    np.testing.assert_array_equal(pickle.loads(saved).votes(X), on_device.get())


@pytest.mark.parametrize("algorithm", ["discrete", "MH", "R2"])
def test_scoring_again_uploads_nothing(algorithm):
    model, X, y, _ = make_problem(algorithm, "stumps")
    X_device = xp.asarray(X)
    scores(model.fit(X, y), X_device)
    uploads = state.uploads
    assert isinstance(scores(model, X_device), DeviceArray)
    assert state.uploads == uploads


@pytest.mark.parametrize("algorithm", ["MH", "R2"])
def test_a_fit_frees_its_device_arrays_without_the_collector(algorithm):
    model, X, y, _ = make_problem(algorithm, "trees", device="cuda")
    gc.collect()
    gc.disable()
    try:
        n_arrays = len(state.arrays)
        model.fit(X, y)
        assert len(state.arrays) == n_arrays
    finally:
        gc.enable()


def test_opening_devices(cuda):
    assert backends.cuda_backend("cuda") is cuda
    with Device(1):
        assert backends.cuda_backend("cuda").device == "cuda:1"
    with pytest.raises(backends.DeviceError, match="invalid device ordinal"):
        backends.cuda_backend("cuda:7")


def test_free_memory_counts_the_pool(cuda):
    assert cuda.free_bytes() == (1 << 30) + (1 << 20)


@pytest.mark.parametrize("normalize", [False, True])
def test_haar_features_of_device_images(normalize):
    rng = np.random.default_rng(0)
    images, y = rng.integers(0, 256, (20, 3, 3), dtype=np.uint8), rng.integers(0, 2, 20)
    expected = HaarClassifier(n_estimators=3, normalize=normalize).fit(images, y)
    model = clone(expected).fit(xp.asarray(images), y)
    assert model.device_ == "cuda:0"
    assert_same_model(model, expected)
    np.testing.assert_array_equal(model.predict(xp.asarray(images)).get(), expected.predict(images))
