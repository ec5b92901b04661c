"""Moving arrays between array libraries and the host."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, TypeAlias

import array_api_compat
import numpy as np

Array: TypeAlias = Any  # of any library that follows the array API standard
Namespace: TypeAlias = Any  # that library's functions, by convention `xp`

_NUMPY_TYPES = np.ndarray, np.generic
_ON_HOST = nullcontext()


def namespace_of(array: Array) -> Namespace:
    """Return the array API namespace of `array`."""
    # NumPy follows the standard itself, and the wrappers cost more than a small operation.
    return np if isinstance(array, _NUMPY_TYPES) else array_api_compat.array_namespace(array)


def device_of(data: Any) -> str:
    """Return "cpu" or "cuda:<index>": where an array or a table lives."""
    if isinstance(device := getattr(data, "device", "cpu"), str):
        return device
    return f"cuda:{device.id}" if array_api_compat.is_cupy_array(data) else "cpu"


def on_device_of(data: Any) -> AbstractContextManager:
    """Return the context in which to compute on an array or a table: CuPy works on the current GPU only."""
    if (device := device_of(data)) == "cpu":
        return _ON_HOST
    import cupy

    return cupy.cuda.Device(int(device.removeprefix("cuda:")))


def to_host(array: Array) -> np.ndarray:
    """Return `array` as a NumPy array, waiting for its device if it has one."""
    if type(array) is np.ndarray:
        return array
    return array.get() if array_api_compat.is_cupy_array(array) else np.asarray(array)


def to_namespace(array: Array, xp: Namespace) -> Array:
    """Return `array` as an array of `xp`, copied only if it has to change device."""
    return array if namespace_of(array) is xp else xp.asarray(to_host(array))


def concat_on_host(arrays: Sequence[Array]) -> np.ndarray:
    """Join arrays on their first axis, or stack 0-d ones, with one transfer from their device."""
    xp = namespace_of(arrays[0])
    with on_device_of(arrays[0]):  # after Ctrl-C, the fit has left it
        if arrays[0].ndim:
            return to_host(xp.concat(list(arrays)))
        return np.array(arrays) if xp is np else to_host(xp.stack(list(arrays)))


def first_true(xp: Namespace, mask: Array, axis: int) -> Array:
    """Return the index of the first True along `axis`; the standard's argmax takes only numbers."""
    return mask.argmax(axis) if xp is np else xp.argmax(xp.astype(mask, xp.int8), axis=axis)
