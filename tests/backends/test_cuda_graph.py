"""Rounds replayed as a CUDA graph. The counts of work need a device that reports them."""

import gc
import subprocess
import sys

import numpy as np
import pytest
from cuda_cases import ALGORITHMS, assert_same_model, make_problem
from sklearn.base import clone

from gpuboost import AdaBoostClassifier, AdaBoostRegressor, DeviceError

pytestmark = pytest.mark.gpu
cupy = pytest.importorskip("cupy")
HOST_CALLS = ("launches", "graph_launches", "library_calls", "syncs")


def fit_on_both(model, X, y, weight=None, **validation):
    expected = clone(model).set_params(device="cpu").fit(X, y, weight, **validation)
    assert_same_model(model.set_params(device="cuda").fit(X, y, weight, **validation), expected)
    return model


def work_per_round(model, X, y, **validation):
    counting, counts = pytest.importorskip("softgpu").counting, []
    for n_estimators in (3, 17, 32):  # the first opens the device; the others score as many stages
        with counting() as found:
            model.set_params(n_estimators=n_estimators, device="cuda").fit(X, y, **validation)
        counts.append(found)
    assert model.stop_reason_ == "n_estimators"
    return {name: (counts[2][name] - counts[1][name]) / 15 for name in counts[2]}


@pytest.mark.parametrize(
    ("algorithm", "settings"),
    [
        ("discrete", {}),
        ("SAMME", {"max_depth": 4}),
        ("SAMME.R", {"max_depth": 2, "min_samples_leaf": 3}),
        ("SAMME", {"max_depth": 7, "max_bins": 8}),
        ("MH", {}),
        ("MH", {"max_depth": 5, "max_features": 2, "max_bins": 16}),
        ("GENTLE", {"weighting": "logistic"}),
        ("R2", {"max_depth": 3}),
        ("GENTLE", {"max_depth": 2, "subsample": 200}),
    ],
)
@pytest.mark.parametrize("validates", [False, True])
@pytest.mark.usefixtures("no_pilot")
def test_a_further_round_is_one_graph_launch(algorithm, settings, validates):
    model, X, y, _ = make_problem(algorithm, "stumps", 600, learning_rate=0.1, **settings)
    work = work_per_round(model, X, y, **({"X_val": X[::3], "y_val": y[::3]} if validates else {}))
    assert work["graph_launches"] == 1
    assert sum(work.get(name, 0) for name in HOST_CALLS) < 1.2


@pytest.mark.parametrize(("algorithm", "max_depth"), [("discrete", 1), ("MH", 2), ("R2", 3)])
@pytest.mark.usefixtures("no_pilot")
def test_a_round_with_sets_of_categories_is_one_graph_launch(algorithm, max_depth):
    model, X, y, _ = make_problem(algorithm, "many categories", 600, learning_rate=0.1, max_depth=max_depth)
    work = work_per_round(model, X, y)
    assert work["graph_launches"] == 1
    assert sum(work.get(name, 0) for name in HOST_CALLS) < 1.2
    assert_same_model(model, clone(model).set_params(device="cpu").fit(X, y))


def test_a_stump_round_has_few_kernels():
    work = work_per_round(*make_problem("discrete", "stumps", 600)[:3])
    kernels = {name: count for name, count in work.items() if name.startswith("kernel:")}
    assert sum(count for name, count in kernels.items() if "cub_" not in name) <= 30
    assert "kernel:route" not in kernels


def test_a_first_stump_fit_compiles_few_kernels(tmp_path, monkeypatch):
    monkeypatch.setenv("CUPY_CACHE_DIR", str(tmp_path))
    code = """
import numpy as np, gpuboost
X = np.random.default_rng(0).normal(size=(3000, 28)).astype(np.float32)
gpuboost.AdaBoostClassifier(n_estimators=3, device="cuda").fit(X, X[:, 0] + X[:, 1] > 0)
"""
    subprocess.run([sys.executable, "-c", code], check=True)
    assert 20 < len(list(tmp_path.iterdir())) <= 55


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_the_ring_goes_round(algorithm):
    assert len(fit_on_both(*make_problem(algorithm, "stumps", 300, n_estimators=140, learning_rate=0.05))) > 1


def test_rounds_run_on_the_callers_stream():
    with cupy.cuda.Stream(non_blocking=True):
        fit_on_both(*make_problem("MH", "trees"))


@pytest.mark.parametrize("depth", [1, 2])
@pytest.mark.parametrize("learning_rate", [1.0, 50.0])
@pytest.mark.parametrize("algorithm", ["SAMME", "SAMME.R", "MH", "R2"])
def test_rounds_after_a_perfect_learner_are_harmless(algorithm, learning_rate, depth):
    X, y = np.arange(8.0)[:, None], np.repeat([0, 1], [3, 5])
    model = AdaBoostRegressor() if algorithm == "R2" else AdaBoostClassifier(algorithm=algorithm)
    fit_on_both(model.set_params(max_depth=depth, learning_rate=learning_rate), X, y)
    assert (model.stop_reason_, len(model)) == ("perfect_fit", 1)


@pytest.mark.filterwarnings("ignore::gpuboost.BoostingWarning")
@pytest.mark.parametrize("algorithm", ["SAMME", "SAMME.R", "MH", "R2"])
def test_rounds_after_a_learner_no_better_than_chance_are_harmless(algorithm):
    X, y = np.repeat([[0.0], [1.0]], 4, axis=0), np.array([0, 0, 0, 1, 0, 1, 1, 1])
    model = AdaBoostRegressor() if algorithm == "R2" else AdaBoostClassifier(algorithm=algorithm)
    assert fit_on_both(model.set_params(max_depth=2), X, y).stop_reason_ == "no_better_than_chance"


def test_a_table_with_nothing_to_split_on():
    fit_on_both(AdaBoostClassifier(n_estimators=4), np.ones((4, 2)), [0, 1, 1, 1])


def test_a_round_that_cannot_be_captured_runs_as_it_is(monkeypatch):
    from gpuboost.backends.cuda.rows import CudaRows

    reweight = CudaRows.reweight
    monkeypatch.setattr(CudaRows, "reweight", lambda *arguments: cupy.asarray(float(reweight(*arguments))))
    with pytest.warns(UserWarning, match="could not be recorded"):
        fit_on_both(*make_problem("MH", "trees"))


def test_an_interrupt_keeps_the_rounds_that_were_launched(monkeypatch):
    from gpuboost.backends.cuda.graph import GraphSteps

    start = GraphSteps.start

    def interrupted(steps, most):
        start(steps, min(most, 6))
        if most < 20:
            raise KeyboardInterrupt

    model, X, y, _ = make_problem("MH", "stumps", n_estimators=20, device="cuda")
    with monkeypatch.context() as patch:
        patch.setattr(GraphSteps, "start", interrupted)
        with pytest.raises(KeyboardInterrupt):
            model.fit(X, y)
    np.testing.assert_allclose(model.votes(X), clone(model).set_params(n_estimators=7).fit(X, y).votes(X))


@pytest.mark.parametrize("algorithm", ["discrete", "MH", "R2"])
def test_a_lost_addition_fails_the_check(monkeypatch, algorithm):
    from gpuboost.backends.cuda.rows import CudaRows

    add = CudaRows._add

    def faulty(*arguments):
        add(*arguments)
        arguments[-1][0, 2:3] += 2

    monkeypatch.setattr(CudaRows, "_add", faulty)
    model, X, y, _ = make_problem(algorithm, "stumps")
    with pytest.raises(DeviceError, match="failed their check"):
        clone(model).set_params(device="cuda").fit(X, y)
    with pytest.warns(UserWarning, match=r"runs on the CPU.*failed their check"):
        model.fit(cupy.asarray(X), y)
    assert model.device_ == "cpu"
    assert_same_model(model, clone(model).fit(X, y))


@pytest.mark.parametrize("algorithm", ["MH", "R2"])
def test_a_fit_frees_its_memory_without_the_collector(algorithm):
    model, X, y, _ = make_problem(algorithm, "trees", device="cuda")
    model.fit(X, y)
    gc.collect()
    pool = cupy.cuda.MemoryPool()
    gc.disable()
    try:
        with cupy.cuda.using_allocator(pool.malloc):
            model.fit(X, y)
        assert pool.total_bytes() > pool.used_bytes() == 0
    finally:
        gc.enable()
