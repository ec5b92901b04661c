"""The errors that say a device cannot do a job, and telling them from the others."""

from __future__ import annotations

import re
import sys
import traceback


class DeviceError(RuntimeError):
    """A GPU was asked for and cannot be used, or has given a wrong result."""


class FitTooLargeError(MemoryError, ValueError):
    """A fit would need more memory than the device has free."""


class GpuTooSmallError(FitTooLargeError):
    """That device is a GPU."""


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
