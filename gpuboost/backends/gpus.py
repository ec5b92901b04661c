"""Finding out whether a GPU can be used, and if not, what would help."""

from __future__ import annotations

import ctypes
import os
import sys
from contextlib import suppress
from functools import cache
from importlib.util import find_spec

from gpuboost._errors import DeviceError, is_out_of_memory, warn_caller
from gpuboost.backends.portable import Backend

_CUDA_12 = 'replace CuPy: `pip uninstall cupy-cuda13x`, then `pip install "cupy-cuda12x[ctk]"`'
_NOT_INITIALISED = 3  # what the driver answers in a child that was forked after CUDA had started

_opened_in: int | None = None  # the process in which a GPU was first opened


def cuda_backend(device: str) -> Backend:
    """Return the backend of "cuda" (the current device) or "cuda:<index>"."""
    global _opened_in
    try:
        from gpuboost.backends.cuda import open_device
    except ImportError as error:
        raise DeviceError(
            f'device={device!r} needs CuPy: install it with `pip install "cupy-cuda13x[ctk]"` '
            "(cupy-cuda12x for a CUDA 12 driver, a V100 or an older card), or pass device='cpu'."
        ) from error
    index = int(device[5:]) if ":" in device else None
    try:
        if _is_forked():
            raise RuntimeError("CUDA was started before a fork")
        backend = open_device(index)
    except Exception as error:  # CuPy has no common base class for driver, compiler and library errors
        if is_out_of_memory(error):
            raise
        raise DeviceError(
            f"device={device!r} cannot be used ({error}). {_advice(index)}, or pass device='cpu'."
        ) from error
    _opened_in = os.getpid()
    return backend


def gpu_works() -> bool:
    return not _is_forked() and _probe()


@cache
def _probe() -> bool:
    if find_spec("cupy") is None or not _ask_driver()[1]:
        return False
    try:
        cuda_backend("cuda")
    except DeviceError as error:
        warn_caller(f"A GPU is present but unusable, so gpuboost runs on the CPU: {error}")
        return False
    return True


def _is_forked() -> bool:
    return _opened_in not in (None, os.getpid())


def _ask_driver() -> tuple[int, int]:
    """Return the driver's status and its count of GPUs; to CuPy, an old driver has none."""
    try:
        driver = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return 0, 0
    count, status = ctypes.c_int(0), driver.cuInit(0)
    driver.cuDeviceGetCount(ctypes.byref(count))
    return status, count.value


def _advice(index: int | None) -> str:
    status, n_gpus = _ask_driver()
    if _is_forked() or status == _NOT_INITIALISED:
        return "A forked process cannot use its parent's CUDA: start it by 'spawn', as joblib's default does"
    if not n_gpus:
        return "No NVIDIA GPU was found: check the driver and CUDA_VISIBLE_DEVICES"
    if (index or 0) >= n_gpus:
        return f"Name a GPU from cuda:0 to cuda:{n_gpus - 1}"
    import cupy

    if cupy.cuda.driver.get_build_version() >= 13_000:
        if cupy.cuda.runtime.driverGetVersion() < 13_000:
            return f"The driver is older than CUDA 13, so {_CUDA_12}"
        with suppress(RuntimeError):
            if int(cupy.cuda.Device(index).compute_capability) < 75:
                return f"CUDA 13 has dropped this card, so {_CUDA_12}"
    return "Check that CUDA's compiler and headers are installed, as CuPy's [ctk] extra does"
