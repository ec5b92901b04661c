"""Taking arrays from other libraries, and handing results back, through DLPack."""

from __future__ import annotations

from typing import Any

import numpy as np
from array_api_compat import (
    array_namespace,
    is_array_api_obj,
    is_cupy_array,
    is_torch_array,
    is_writeable_array,
)
from sklearn import get_config

from gpuboost._arrays import Array, on_device_of, to_host

_DLPACK_GPU_TYPES = (2, 13)  # CUDA and CUDA managed memory


def as_array(data: Any) -> Array:
    """Return `data` as a CuPy array if it is on a GPU, else a NumPy array; arrays are not copied."""
    if isinstance(data, np.ndarray):
        array = data if np.ma.is_masked(data) else np.asarray(data)
    elif is_tensor(data):
        array = _import_tensor(data)
    elif (array := np.asarray(data)).dtype.kind in "US":
        # NumPy turns every number and NaN in a list into text if one entry is text.
        return np.asarray(data, dtype=object)
    if array.dtype.isbuiltin == 2 and _is_narrow_float(array):  # a dtype that a package added to NumPy
        with on_device_of(array):
            return array.astype(np.float32)
    return array


def is_tensor(data: Any) -> bool:
    """Return whether `data` offers its memory as an array."""
    return hasattr(type(data), "__dlpack__") or hasattr(data, "__cuda_array_interface__")


def is_on_gpu(data: Any) -> bool:
    return not isinstance(data, np.ndarray) and _gpu_of(data) is not None


def leave_gpu(data: Any) -> Any:
    """Return `data`, or its copy on the host if it is on a GPU."""
    return to_host(as_array(data)) if is_on_gpu(data) else data


def return_like(result: Array, X: Any, writable: bool = False) -> Array:
    """Return `result` in the library and on the GPU of `X`, or in NumPy if `X` is on the host."""
    if isinstance(X, np.ndarray) or not is_tensor(X):
        return result if isinstance(result, np.ndarray) else to_host(result)
    if isinstance(result, np.ndarray) and result.dtype.kind not in "biuf":
        return result
    if (gpu := _gpu_of(X)) is None:
        # scikit-learn's ROC then needs the data's library, but its metrics of `predict` fail on JAX's.
        is_wanted = _has_own_library(X) and get_config()["array_api_dispatch"]
        is_wanted = is_wanted and (not writable or is_writeable_array(X))
        return array_namespace(X).asarray(to_host(result)) if is_wanted else to_host(result)
    import cupy

    with cupy.cuda.Device(gpu):
        result = cupy.asarray(result, order="C")  # JAX takes only compact arrays
        return array_namespace(X).from_dlpack(result) if _has_own_library(X) else result


def _has_own_library(tensor: Any) -> bool:
    return is_array_api_obj(tensor) and not is_cupy_array(tensor)


def _is_narrow_float(tensor: Any) -> bool:
    return "bfloat16" in str(tensor.dtype) or "float8" in str(tensor.dtype)


def _gpu_of(data: Any) -> int | None:
    """Return the index of the one GPU that holds `data`, if there is one."""
    if hasattr(type(data), "__dlpack_device__"):
        try:
            kind, index = data.__dlpack_device__()
        except (BufferError, TypeError):  # a JAX array on several devices; Arrow's text or nulls
            return None
        return index if kind in _DLPACK_GPU_TYPES else None
    if not is_tensor(data):
        return None
    import cupy

    return cupy.cuda.runtime.pointerGetAttributes(data.__cuda_array_interface__["data"][0]).device


def _import_tensor(tensor: Any) -> Array:
    if is_cupy_array(tensor):
        return tensor
    if is_torch_array(tensor):
        tensor = tensor.detach()
    if _has_own_library(tensor) and _is_narrow_float(tensor):
        xp = array_namespace(tensor)
        tensor = xp.astype(tensor, xp.float32)
    if (gpu := _gpu_of(tensor)) is None:
        return np.asarray(tensor) if hasattr(tensor, "__array__") else np.from_dlpack(tensor)
    import cupy

    with cupy.cuda.Device(gpu):
        return cupy.from_dlpack(tensor) if hasattr(tensor, "__dlpack__") else cupy.asarray(tensor)
