"""Taking arrays from other libraries, and handing results back, through DLPack."""

from __future__ import annotations

from typing import Any

import numpy as np
from array_api_compat import array_namespace, is_cupy_array, is_jax_array, is_torch_array

from gpuboost._arrays import Array, to_host

_DLPACK_GPU_TYPES = (2, 13)  # CUDA and CUDA managed memory


def as_array(data: Any) -> Array:
    """Return `data` as a CuPy array if it is on a GPU, else a NumPy array; arrays are not copied."""
    if isinstance(data, np.ndarray):
        return data if np.ma.is_masked(data) else np.asarray(data)
    if is_cupy_array(data):
        return data
    if is_torch_array(data) or is_jax_array(data):
        return _import_tensor(data)
    array = np.asarray(data)
    # NumPy turns every number and NaN in a list into text if one entry is text.
    return np.asarray(data, dtype=object) if array.dtype.kind in "US" else array


def return_like(result: Array, X: Any) -> Array:
    """Return `result` in the library and on the GPU of `X`, or in NumPy if `X` is on the host."""
    if isinstance(X, np.ndarray) or not _is_on_gpu(X):
        return result if isinstance(result, np.ndarray) else to_host(result)
    if result.dtype.kind not in "biuf":
        return result
    import cupy

    with cupy.cuda.Device(X.__dlpack_device__()[1]):
        result = cupy.asarray(result, order="C")  # JAX takes only compact arrays
        return result if is_cupy_array(X) else array_namespace(X).from_dlpack(result)


def _is_on_gpu(data: Any) -> bool:
    is_tensor = is_torch_array(data) or is_jax_array(data)
    return is_cupy_array(data) or (is_tensor and data.__dlpack_device__()[0] in _DLPACK_GPU_TYPES)


def _import_tensor(tensor: Any) -> Array:
    if is_torch_array(tensor):
        tensor = tensor.detach()
    if "bfloat16" in str(tensor.dtype) or "float8" in str(tensor.dtype):
        xp = array_namespace(tensor)
        tensor = xp.astype(tensor, xp.float32)
    if not _is_on_gpu(tensor):
        return np.from_dlpack(tensor)
    import cupy

    with cupy.cuda.Device(tensor.__dlpack_device__()[1]):
        return cupy.from_dlpack(tensor)
