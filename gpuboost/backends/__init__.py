"""Choosing where a job runs: the portable primitives, the numba ones or the CUDA ones."""

from __future__ import annotations

import ctypes
import re
import sys
import warnings
from functools import cache
from importlib.util import find_spec

from gpuboost.backends.portable import Backend

# Work is counted in table cells visited. The portable code does this much in about a second, and
# the compiler takes a few, once per install. Both give the same model.
_WORK_BEFORE_COMPILING = 3e8
# An estimate: starting CUDA and compiling its kernels may take as long as several cores need for this.
_WORK_FOR_GPU = 5e11

_INSTALL_CUPY = 'install CuPy with `pip install "cupy-cuda13x[ctk]"` (cupy-cuda12x for a CUDA 12 driver)'

_PORTABLE = Backend()
_work_done = 0.0


class DeviceError(RuntimeError):
    """A GPU was asked for and cannot be used."""


def use_compiled_kernels() -> None:
    """Run every later CPU job on the numba kernels, however small.

    By default a process starts on plain NumPy, so that small jobs never wait for the compiler.
    """
    global _work_done
    _work_done = float("inf")


def cpu_backend(work: float, n_jobs: int | None) -> Backend:
    """Return the numba backend once the work of this process has grown to repay loading it."""
    global _work_done
    _work_done += work
    return _PORTABLE if _work_done < _WORK_BEFORE_COMPILING else _compiled_backend(n_jobs)


def choose_backend(device: str, data_device: str, work: float, n_jobs: int | None) -> Backend:
    """Return the backend for the `device` parameter and data that lives on `data_device`."""
    if not re.fullmatch(r"auto|cpu|cuda(:\d+)?", device):
        raise ValueError(f"device must be 'auto', 'cpu', 'cuda' or 'cuda:<index>', got {device!r}.")
    if device in ("auto", "cuda") and data_device != "cpu":
        device = data_device
    if device == "auto" and work >= _WORK_FOR_GPU:
        return _usable_gpu() or cpu_backend(work, n_jobs)
    return cuda_backend(device) if device.startswith("cuda") else cpu_backend(work, n_jobs)


def cuda_backend(device: str) -> Backend:
    """Return the backend of "cuda" (the current device) or "cuda:<index>"."""
    try:
        from gpuboost.backends.cuda import open_device
    except ImportError as error:
        raise DeviceError(f"device={device!r} needs CuPy: {_INSTALL_CUPY}, or pass device='cpu'.") from error
    try:
        return open_device(int(device[5:]) if ":" in device else None)
    except Exception as error:  # CuPy has no common base class for driver, compiler and library errors
        raise DeviceError(
            f"device={device!r} cannot be used ({error}). It needs an NVIDIA GPU with its driver; "
            f"{_INSTALL_CUPY}, or pass device='cpu'."
        ) from error


@cache
def _compiled_backend(n_jobs: int | None) -> Backend:
    from gpuboost.backends.cpu import CpuBackend

    return CpuBackend(n_jobs)


def _usable_gpu() -> Backend | None:
    return cuda_backend("cuda") if _gpu_works() else None


@cache
def _gpu_works() -> bool:
    if find_spec("cupy") is None or not _count_gpus():
        return False
    try:
        cuda_backend("cuda")
    except DeviceError as error:
        warnings.warn(f"A GPU is present but unusable, so gpuboost runs on the CPU: {error}", stacklevel=2)
        return False
    return True


def _count_gpus() -> int:
    """Ask the driver itself: CuPy reports a driver that is too old for it as no GPU at all."""
    try:
        driver = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return 0
    count = ctypes.c_int(0)
    driver.cuInit(0)
    driver.cuDeviceGetCount(ctypes.byref(count))
    return count.value
