"""Fits on a GPU that has little memory."""

import warnings
from contextlib import contextmanager

import numpy as np
import pytest
from cuda_cases import assert_same_model, make_problem
from sklearn.base import clone

from gpuboost import AdaBoostClassifier, AdaBoostRegressor, DecisionStump, backends
from gpuboost.vision import HaarClassifier

pytestmark = pytest.mark.gpu
cupy = pytest.importorskip("cupy")


@contextmanager
def limited(n_bytes):
    pool = cupy.cuda.MemoryPool()
    pool.set_limit(size=int(n_bytes))
    with cupy.cuda.using_allocator(pool.malloc):
        yield pool


def test_a_memory_map_of_twice_the_device(tmp_path):
    X = np.lib.format.open_memmap(tmp_path / "X.npy", "w+", np.float64, (30_000, 28))
    X[:] = np.random.default_rng(0).normal(size=X.shape).round(1)
    X[:, 0] += np.linspace(0, 1, len(X))
    X[-1, 1], y = np.nan, X[:, 0] + X[:, 2] > 0
    with limited(X.nbytes / 2):
        model = AdaBoostClassifier(n_estimators=3, device="cuda").fit(X, y)
    assert_same_model(model, clone(model).set_params(device="cpu").fit(X, y))


def sweep_case(name):
    if name == "haar":
        rng = np.random.default_rng(0)
        return HaarClassifier(n_estimators=3), rng.random((100, 4, 4)), rng.integers(0, 2, 100)
    if name == "regressor":
        return AdaBoostRegressor(n_estimators=3), *make_problem("R2", "stumps", 1000)[1:3]
    return make_problem("MH", "categories", 1000, early_stopping=True, random_state=0)[:3]


@pytest.mark.parametrize("from_device", [False, True])
@pytest.mark.parametrize("name", ["classifier", "regressor", "haar"])
def test_auto_loses_no_fit_at_any_limit(monkeypatch, name, from_device):
    model, X, y = sweep_case(name)
    expected, devices = clone(model).set_params(device="cpu").fit(X, y), []
    monkeypatch.setattr(backends, "_WORK_FOR_GPU", 0)
    given = cupy.asarray(np.asfortranarray(np.repeat(X, 2, axis=0)))[::2] if from_device else X
    for limit in np.geomspace(512, 1 << 23, 30):
        with limited(limit) as pool, warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            assert_same_model(model.fit(given, y), expected)
        assert pool.used_bytes() == 0
        assert model.device_ != "cpu" or "ran out of memory" in str(caught[0].message)
        devices.append(model.device_)
    assert (devices[0], devices[-1]) == ("cpu", "cuda:0")


def test_a_stump_falls_back_too():
    _, X, y, _ = make_problem("discrete", "stumps")
    on_device = cupy.asarray(X)
    with limited(512), pytest.warns(UserWarning, match="ran out of memory"):
        assert DecisionStump().fit(on_device, y).threshold_ == DecisionStump().fit(X, y).threshold_


def test_dask_workers_fall_back():
    import dask.array as da
    from distributed import Client

    from gpuboost import dask

    _, X, y, _ = make_problem("R2", "stumps", 200)
    X = X.round()
    blocks, pool = (
        da.from_array(cupy.asarray(X), chunks=(100, -1), asarray=False),
        cupy.get_default_memory_pool(),
    )
    allocator = cupy.cuda.get_allocator()
    with Client(processes=False, n_workers=1, dashboard_address=None):
        blocks = blocks.persist()
        blocks.sum().compute()
        pool.free_all_blocks()
        try:
            cupy.cuda.set_allocator(pool.malloc)
            pool.set_limit(size=pool.total_bytes() + 8192)
            with pytest.warns(UserWarning, match="ran out of memory"):
                model = dask.AdaBoostRegressor(n_estimators=3).fit(blocks, y)
        finally:
            pool.set_limit(size=0)
            cupy.cuda.set_allocator(allocator)
    assert_same_model(model, AdaBoostRegressor(n_estimators=3).fit(X, y))


def test_free_memory_follows_the_allocator():
    backend, total = backends.cuda_backend("cuda"), cupy.cuda.runtime.memGetInfo()[1]
    with limited(1 << 20) as pool:
        kept = cupy.empty(1 << 10, np.uint8)
        cupy.empty(1 << 19, np.uint8)
        assert backend.free_bytes() == (1 << 20) - kept.nbytes
    with cupy.cuda.using_allocator(lambda size: pool.malloc(size)):  # as RMM's is, a plain function
        assert backend.free_bytes() == total


@pytest.mark.parametrize("max_bins", [8, None])
@pytest.mark.parametrize("from_device", [False, True])
def test_float32_subnormals_are_kept(max_bins, from_device):
    X = (np.random.default_rng(0).normal(size=(1200, 2)) * 1e-40).astype(np.float32)
    y = (X[:, 1] > 2e-41) ^ (X[:, 0] < -1e-40)
    expected = AdaBoostClassifier(n_estimators=3, max_depth=2, max_bins=max_bins).fit(X, y)
    model = clone(expected).set_params(device="cuda").fit(cupy.asarray(X) if from_device else X, y)
    assert_same_model(model, expected)
    np.testing.assert_array_equal(model.predict(cupy.asarray(X)).get(), expected.predict(X))


@pytest.mark.two_gpus
@pytest.mark.parametrize("algorithm", ["SAMME", "R2"])
def test_a_strided_table_on_another_gpu(algorithm):
    model, X, y, _ = make_problem(algorithm, "quantiles", 400)
    model.set_params(device="cuda:1").fit(cupy.asarray(X)[:, :-1], y)
    assert model.device_ == "cuda:1"
    assert_same_model(model, clone(model).set_params(device="cpu").fit(X[:, :-1], y))


def test_staged_medians_of_many_trees():
    model, X, y, _ = make_problem("R2", "trees", 200, n_estimators=150, learning_rate=0.02, keep_best=False)
    assert len(model.fit(X, y)) == 150
    found = [stage.get() for stage in model.staged_predict(cupy.asarray(X))]
    np.testing.assert_array_equal(found, list(model.staged_predict(X)))


def test_a_strided_table_leaves_a_full_gpu_that_has_no_pool():
    def refuse(size):
        raise cupy.cuda.runtime.CUDARuntimeError(2)

    model, X, y, _ = make_problem("R2", "stumps")
    on_device = cupy.asarray(X)[::-1, :-1]
    with cupy.cuda.using_allocator(refuse), pytest.warns(UserWarning, match="ran out of memory"):
        model.fit(on_device, y)
    assert_same_model(model, clone(model).fit(X[::-1, :-1], y))
