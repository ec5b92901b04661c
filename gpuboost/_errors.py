"""Raising errors and warnings, and telling those of a device from the others."""

from __future__ import annotations

import inspect
import re
import sys
import traceback
import warnings
from typing import Any

_PASSED_OVER = ("gpuboost", "sklearn")  # the second wraps `fit`


class DeviceError(RuntimeError):
    """A GPU was asked for and cannot be used, or has given a wrong result."""


class FitTooLargeError(MemoryError, ValueError):
    """A fit would need more memory than the device has free."""


class GpuTooSmallError(FitTooLargeError):
    """That device is a GPU."""


def warn_caller(message: str, category: type[Warning] = UserWarning) -> None:
    """Warn at the line that called the library, however deep the call has gone."""
    frame, level = inspect.currentframe(), 1
    while frame and frame.f_globals.get("__name__", "").partition(".")[0] in _PASSED_OVER:
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)


def require(condition: Any, expectation: str) -> None:
    if not condition:
        raise ValueError(f"expected {expectation}")


def is_out_of_memory(error: BaseException) -> bool:
    # Without a pool, CuPy passes on the status that the runtime or the driver gave.
    return isinstance(error, MemoryError) or (_is_from_cupy(error) and getattr(error, "status", 0) == 2)


def is_gpu_failure(error: BaseException) -> bool:
    is_from_other_pool = type(error) is MemoryError and "cupy" in sys.modules  # such as RMM's
    # CuPy raises built-in errors too: Thrust's, and a TypeError for a user's code that only NumPy can run.
    places = "".join([*traceback.format_tb(error.__traceback__), *getattr(error, "__notes__", ())])
    is_in_cupy = _is_from_cupy(error) or bool(re.search(r'File "(.*[/\\])?cupy[/\\]', places))
    return isinstance(error, DeviceError | GpuTooSmallError) or is_in_cupy or is_from_other_pool


def _is_from_cupy(error: BaseException) -> bool:
    return type(error).__module__.startswith("cupy")
