"""Choosing where a job runs: the portable primitives, the numba ones or the CUDA ones."""

from __future__ import annotations

import re
from functools import cache

from gpuboost.backends.gpus import cuda_backend, gpu_works
from gpuboost.backends.portable import Backend
from gpuboost.backends.threads import count_threads

# Work is counted in table cells visited. The portable code does this much in about a second, and
# the compiler takes a few, once per install. Both give the same model.
_WORK_BEFORE_COMPILING = 3e8
# About three seconds of a core, in which the benchmarks do 1e10 to 4e10. Less would not repay starting CUDA.
_WORK_FOR_GPU = 1.5e10

_PORTABLE = Backend()
_work_done = _side_work_done = 0.0


def use_compiled_kernels() -> None:
    """Run every later CPU job on the numba kernels, however small.

    By default a process starts on plain NumPy, so that small jobs never wait for the compiler.
    """
    global _work_done, _side_work_done
    _work_done = _side_work_done = float("inf")


def cpu_backend(work: float, n_jobs: int | None) -> Backend:
    """Return the numba backend once the work of this process has grown to repay loading it."""
    global _work_done
    _work_done += work
    return _PORTABLE if _work_done < _WORK_BEFORE_COMPILING else _compiled_backend(n_jobs)


def side_backend(work: float, n_jobs: int | None) -> Backend:
    """Like `cpu_backend` for the few rows that a fit scores, so that it need not compile more."""
    global _side_work_done
    _side_work_done += work
    return _PORTABLE if _side_work_done < _WORK_BEFORE_COMPILING else cpu_backend(work, n_jobs)


def choose_backend(device: str, data_device: str, work: float, n_jobs: int | None) -> Backend:
    """Return the backend for the `device` parameter and data that lives on `data_device`."""
    if not re.fullmatch(r"auto|cpu|cuda(:\d+)?", device):
        raise ValueError(f"device must be 'auto', 'cpu', 'cuda' or 'cuda:<index>', got {device!r}.")
    if device in ("auto", "cuda") and data_device != "cpu":
        device = data_device
    if device == "auto" and work > _WORK_FOR_GPU * count_threads(n_jobs):
        device = "cuda" if gpu_works() else "cpu"
    return cuda_backend(device) if device.startswith("cuda") else cpu_backend(work, n_jobs)


@cache
def _compiled_backend(n_jobs: int | None) -> Backend:
    from gpuboost.backends.cpu import CpuBackend

    return CpuBackend(n_jobs)
