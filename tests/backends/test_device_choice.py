"""Choosing a device, with stand-ins for CuPy and the GPU."""

import sys
from functools import cache
from types import SimpleNamespace

import pytest
from oracle_cases import assert_same_model, booster, every_algorithm, problem

from gpuboost import AdaBoostClassifier, DeviceError, backends
from gpuboost.backends import gpus
from gpuboost.backends.portable import Backend
from gpuboost.backends.portable.rows import PortableRows

pytestmark = pytest.mark.filterwarnings("error")


class FakeGpu(Backend):
    """Runs ahead of the host as a GPU does, and out of memory at a chosen split."""

    device, runs_ahead = "cuda:0", True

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

        rows.split, rows.device = split, self.device
        return rows


def fake_cupy(driver=13_000, capability="90"):
    cuda = SimpleNamespace(
        driver=SimpleNamespace(get_build_version=lambda: 13_000),
        runtime=SimpleNamespace(driverGetVersion=lambda: driver),
        Device=lambda index: SimpleNamespace(compute_capability=capability),
    )
    return SimpleNamespace(cuda=cuda, ndarray=type("ndarray", (), {}))


@pytest.fixture
def machine(monkeypatch):
    """A function that sets what opening the GPU gives, with None for no CuPy. Every fit counts as large."""

    def set_up(opened, n_gpus=1, **card):
        def open_device(index):
            if isinstance(opened, Exception):
                raise opened
            return opened

        module = opened and SimpleNamespace(open_device=open_device)
        monkeypatch.setitem(sys.modules, "gpuboost.backends.cuda", module)
        monkeypatch.setattr(gpus, "find_spec", lambda name: module)
        monkeypatch.setattr(gpus, "_ask_driver", lambda: (0, n_gpus))
        monkeypatch.setattr(gpus, "_probe", cache(gpus._probe.__wrapped__))
        monkeypatch.setattr(gpus, "_opened_in", None)
        monkeypatch.setitem(sys.modules, "cupy", fake_cupy(**card))
        monkeypatch.setattr(backends, "_WORK_FOR_GPU", 0)

    return set_up


def fitted_device(**settings):
    return AdaBoostClassifier(n_estimators=2, **settings).fit(*problem("MH")).device_


@pytest.mark.parametrize(("opened", "n_gpus"), [(None, 0), (None, 1), (RuntimeError("no device"), 0)])
def test_no_cupy_or_no_gpu(machine, opened, n_gpus):
    machine(opened, n_gpus)
    assert fitted_device() == "cpu"
    with pytest.raises(
        DeviceError, match=r"device='cuda'.*(pip install .cupy-cuda13x|No NVIDIA GPU).*device='cpu'"
    ):
        fitted_device(device="cuda")


@pytest.mark.parametrize("card", [{"capability": "70"}, {"capability": "60"}, {"driver": 12_040}])
def test_an_old_card_or_driver_is_sent_to_cuda_12(machine, card):
    machine(RuntimeError("invalid value for --gpu-architecture"), **card)
    with pytest.raises(DeviceError, match=r"uninstall cupy-cuda13x.*install .cupy-cuda12x"):
        fitted_device(device="cuda")


def test_a_forked_child_stays_on_the_cpu(machine, monkeypatch):
    machine(FakeGpu())
    assert fitted_device() == "cuda:0"
    monkeypatch.setattr(gpus.os, "getpid", lambda: -1)
    assert fitted_device() == "cpu"
    with pytest.raises(DeviceError, match=r"forked.*spawn"):
        fitted_device(device="cuda")


def test_an_unusable_gpu_warns_once(machine):
    machine(RuntimeError("driver too old"))
    with pytest.warns(UserWarning, match="present but unusable.*driver too old") as caught:
        devices = [fitted_device(), fitted_device()]
    assert (devices, len(caught)) == (["cpu", "cpu"], 1)


@pytest.mark.parametrize(("n_jobs", "device"), [(2, "cuda:0"), (64, "cpu")])
def test_auto_weighs_a_fit_against_the_cores(machine, monkeypatch, n_jobs, device):
    threshold = backends._WORK_FOR_GPU
    machine(FakeGpu())
    monkeypatch.setattr(backends, "_WORK_FOR_GPU", threshold)
    monkeypatch.setattr(backends, "_work_done", 0.0)
    assert backends.choose_backend("auto", "cpu", 10_000_000 * 28 * 230, n_jobs).device == device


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
