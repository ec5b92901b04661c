"""What the array API standard leaves out: moving arrays to the host, and fusing operations."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import lru_cache, wraps
from itertools import takewhile
from typing import Any, TypeAlias

import array_api_compat
import numpy as np

from gpuboost._errors import is_out_of_memory

Array: TypeAlias = Any  # of any library that follows the array API standard
Namespace: TypeAlias = Any  # that library's functions, by convention `xp`

_NUMPY_TYPES = np.ndarray, np.generic
_ON_HOST = nullcontext()
_LONG_ROW = 1 << 14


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
    if not array_api_compat.is_cupy_array(array):
        return np.asarray(array)
    try:
        return array.get()
    except Exception as error:  # CuPy first makes a compact copy on the device
        if not is_out_of_memory(error):
            raise
        return _download_in_place(array)


def _download_in_place(array: Array) -> np.ndarray:
    reaches = np.multiply(array.strides, np.subtract(array.shape, 1))
    lowest = int(reaches[reaches < 0].sum())
    span = np.empty(np.abs(reaches).sum() + array.itemsize, np.uint8)
    with array.device:
        (array.data + lowest).copy_to_host(span.ctypes.data, len(span))
    return np.ndarray(array.shape, array.dtype, span, -lowest, array.strides)


def to_namespace(array: Array, xp: Namespace) -> Array:
    """Return `array` as an array of `xp`, copied only if it has to change device."""
    return array if namespace_of(array) is xp else xp.asarray(to_host(array))


def map_arrays(function: Callable[[Array], Any], value: Any) -> Any:
    """Return `value` with `function` applied to each array in it, through tuples and lists."""
    if isinstance(value, tuple | list):
        items = [map_arrays(function, item) for item in value]
        return getattr(value, "_make", type(value))(items)
    return function(value) if hasattr(value, "dtype") else value


def elementwise(formula: Callable[..., Any]) -> Callable[..., Any]:
    """Mark `formula(xp, ...)` as elementwise, so that a GPU runs it as one kernel.

    It takes any functions first, and then arrays and numbers. All its results have one shape.
    """

    @wraps(formula)
    def call(xp: Namespace, *arguments: Any) -> Any:
        if xp is np or not hasattr(xp, "fuse"):
            return formula(xp, *arguments)
        functions = tuple(takewhile(callable, arguments))
        return _fused(formula, xp, *functions)(*arguments[len(functions) :])

    return call


@lru_cache(maxsize=256)
def _fused(formula: Callable[..., Any], xp: Namespace, *functions: Any) -> Callable[..., Any]:
    return xp.fuse(kernel_name=formula.__name__.strip("_"))(lambda *values: formula(xp, *functions, *values))


def as_float64(array: Array) -> Array:
    """Return `array` as float64, with the float32 subnormals that CuPy's own cast reads as zero."""
    xp = namespace_of(array)
    if xp is np or array.dtype != xp.float32 or not hasattr(xp, "fuse"):
        return xp.astype(array, xp.float64)
    return _widen(xp, array, array.view(xp.int32))


@elementwise
def _widen(xp: Namespace, values: Array, bits: Array) -> Array:
    wide = xp.astype(values, xp.float64)
    return xp.where(wide == 0, subnormal_value(xp.astype(bits, xp.int64)), wide)


def subnormal_value(bits: Any) -> Any:
    return (bits & 0x7FFFFF) * (1 + 2 * (bits >> 31)) * 2.0**-149


def first_true(xp: Namespace, mask: Array) -> Array:
    """Return the index of the first True in each row; the standard's argmax takes only numbers."""
    if xp is np:
        return mask.argmax(1)
    return of_each_row(
        xp, xp.argmax, mask.view(xp.int8) if hasattr(mask, "view") else xp.astype(mask, xp.int8)
    )


def of_each_row(xp: Namespace, reduction: Callable[..., Array], matrix: Array) -> Array:
    """Given an axis, CuPy reduces each row with one block of threads; so a few long rows go one by one."""
    n_rows, length = matrix.shape
    if not hasattr(xp, "fuse") or (n_rows != 1 and length < _LONG_ROW * n_rows) or not n_rows:
        return reduction(matrix, axis=1)
    results = [reduction(row)[None] for row in matrix]
    return results[0] if n_rows == 1 else xp.concat(results)


def running_sum(values: Array) -> Array:
    """Return the cumulative sum of a vector. The standard's function names an axis, which slows CuPy."""
    xp = namespace_of(values)
    return values.cumsum() if hasattr(xp, "fuse") else xp.cumulative_sum(values)
