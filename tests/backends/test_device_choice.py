"""Choosing a device, with stand-ins for CuPy and the GPU."""

import sys
from functools import cache
from types import SimpleNamespace

import pytest
from oracle_cases import assert_same_model, booster, every_algorithm, problem

from gpuboost import AdaBoostClassifier, DeviceError, backends
from gpuboost.backends.portable import Backend
from gpuboost.backends.portable.rows import PortableRows

pytestmark = pytest.mark.filterwarnings("error")


class FakeGpu(Backend):
    """Runs ahead of the host as a GPU does, and out of memory at a chosen split."""

    device, is_resident = "cuda:0", True

    def __init__(self, n_splits=sys.maxsize):
        super().__init__()
        self.n_splits = n_splits

    def rows(self, bins, data):
        rows = PortableRows(self.xp, bins, data)

        def split(*arguments):
            self.n_splits -= 1
            if self.n_splits < 0:
                raise MemoryError("out of memory")
            return PortableRows.split(rows, *arguments)

        rows.split = split
        return rows


@pytest.fixture
def machine(monkeypatch):
    """A function that sets what opening the GPU gives, with None for no CuPy. Every fit counts as large."""

    def set_up(opened, n_gpus=1):
        def open_device(index):
            if isinstance(opened, Exception):
                raise opened
            return opened

        module = opened and SimpleNamespace(open_device=open_device)
        monkeypatch.setitem(sys.modules, "gpuboost.backends.cuda", module)
        monkeypatch.setattr(backends, "find_spec", lambda name: module)
        monkeypatch.setattr(backends, "_count_gpus", lambda: n_gpus)
        monkeypatch.setattr(backends, "_gpu_works", cache(backends._gpu_works.__wrapped__))
        monkeypatch.setattr(backends, "_WORK_FOR_GPU", 0)

    return set_up


def fitted_device(**settings):
    return AdaBoostClassifier(n_estimators=2, **settings).fit(*problem("MH")).device_


@pytest.mark.parametrize(("opened", "n_gpus"), [(None, 0), (None, 1), (RuntimeError("no device"), 0)])
def test_no_cupy_or_no_gpu(machine, opened, n_gpus):
    machine(opened, n_gpus)
    assert fitted_device() == "cpu"
    with pytest.raises(DeviceError, match=r"device='cuda'.*pip install .cupy-cuda13x.*device='cpu'"):
        fitted_device(device="cuda")


def test_an_unusable_gpu_warns_once(machine):
    machine(RuntimeError("driver too old"))
    with pytest.warns(UserWarning, match="present but unusable.*driver too old") as caught:
        devices = [fitted_device(), fitted_device()]
    assert (devices, len(caught)) == (["cpu", "cpu"], 1)


def test_auto_takes_the_gpu_only_where_it_pays(machine, monkeypatch):
    machine(FakeGpu())
    assert (fitted_device(), fitted_device(device="cpu")) == ("cuda:0", "cpu")
    monkeypatch.setattr(backends, "_WORK_FOR_GPU", 1e9)
    assert (fitted_device(), fitted_device(device="cuda")) == ("cpu", "cuda:0")


@every_algorithm
@pytest.mark.parametrize("n_splits", [0, 7])
def test_out_of_gpu_memory_continues_on_the_cpu(machine, algorithm, n_splits):
    machine(FakeGpu(n_splits))
    X, y = problem(algorithm)
    settings = {"n_estimators": 8, "max_depth": 2}
    with pytest.warns(UserWarning, match="ran out of memory.*continues on the CPU") as caught:
        model = booster(algorithm, **settings).fit(X, y)
    assert (model.device_, caught[0].filename) == ("cpu", __file__)
    assert_same_model(model, booster(algorithm, device="cpu", **settings).fit(X, y), X)


def test_out_of_memory_on_a_chosen_gpu_raises(machine):
    machine(FakeGpu(1))
    with pytest.raises(MemoryError):
        fitted_device(device="cuda")


@every_algorithm
@pytest.mark.parametrize("y", [[0, 0, 0, 1, 1, 1], [0, 0, 1, 1, 1, 0]], ids=["perfect", "chance"])
def test_rounds_that_a_gpu_runs_past_the_stop_are_dropped(machine, algorithm, y):
    machine(FakeGpu())
    X = [[0]] * 3 + [[1]] * 3
    ahead, plain = (booster(algorithm, device=device).fit(X, y) for device in ("cuda", "cpu"))
    assert ahead.stop_reason_ == plain.stop_reason_ != "n_estimators"
    assert_same_model(ahead, plain, X)


def test_n_jobs_set_after_the_fit_applies_to_prediction(monkeypatch):
    model, asked = AdaBoostClassifier(n_jobs=2).fit([[0], [1]], [0, 1]), []
    monkeypatch.setattr(
        "gpuboost._ensemble.model.cpu_backend", lambda work, n_jobs: asked.append(n_jobs) or Backend()
    )
    model.set_params(n_jobs=1).predict([[0]])
    assert asked == [1]
