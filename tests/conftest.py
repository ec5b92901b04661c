import os
from pathlib import Path

# Check every index in the kernels. numba's cache ignores this setting, so these get one of their own.
os.environ["NUMBA_BOUNDSCHECK"] = "1"
os.environ["NUMBA_CACHE_DIR"] = str(Path(__file__).parent.parent / ".pytest_cache" / "numba")

import array_api_strict
import pytest

import gpuboost._ensemble.model
import gpuboost._training.fit
from gpuboost import backends
from gpuboost.backends.cpu import CpuBackend
from gpuboost.backends.portable import Backend


def pytest_addoption(parser):
    parser.addoption(
        "--gpu", action="store_true", help="fail, rather than skip, where there is no CUDA device"
    )


def cuda_problem(device="cuda"):
    """Return why no CUDA device can be used, or None."""
    try:
        backends.cuda_backend(device)
    except gpuboost.DeviceError as error:
        return str(error)
    return None


def pytest_configure(config):
    if config.getoption("--gpu") and (problem := cuda_problem()):
        raise pytest.UsageError(f"--gpu was given, but {problem}")


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and cuda_problem():
        pytest.skip("needs a CUDA device")
    if item.get_closest_marker("two_gpus") and cuda_problem("cuda:1"):
        pytest.skip("needs two CUDA devices")


MAKERS = {
    "numpy": Backend,
    "strict": lambda: Backend(array_api_strict),
    "numba": CpuBackend,
    "cuda": lambda: backends.cuda_backend("cuda"),
}


@pytest.fixture
def use_backend(monkeypatch):
    """A function that makes later fits and predictions run on a backend, given by name or itself."""

    def use(backend):
        chosen = MAKERS[backend]() if isinstance(backend, str) else backend
        monkeypatch.setattr(gpuboost._training.fit, "choose_backend", lambda *arguments: chosen)
        for chooser in ("cpu_backend", "side_backend", "cuda_backend"):
            monkeypatch.setattr(gpuboost._ensemble.model, chooser, lambda *arguments: chosen)
        return chosen

    return use


@pytest.fixture(params=["numpy", "strict", "numba", pytest.param("cuda", marks=pytest.mark.gpu)])
def backend(request, use_backend):
    """Runs the test on every backend."""
    return use_backend(request.param)


@pytest.fixture
def no_pilot(monkeypatch):
    """For tests that count a fit's work, since a small table's pilot fit has rounds of its own."""
    monkeypatch.setattr("gpuboost._training.pilot._MOST_ROWS", 0)
