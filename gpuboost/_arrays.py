"""Moving arrays between array libraries and the host."""

from __future__ import annotations

from typing import Any, TypeAlias

import array_api_compat
import numpy as np

Array: TypeAlias = Any  # of any library that follows the array API standard
Namespace: TypeAlias = Any  # that library's functions, by convention `xp`


def namespace_of(array: Array) -> Namespace:
    """Return the array API namespace of `array`."""
    # NumPy follows the standard itself, and the wrappers cost more than a small operation.
    return np if isinstance(array, np.ndarray | np.generic) else array_api_compat.array_namespace(array)


def to_host(array: Array) -> np.ndarray:
    """Return `array` as a NumPy array, waiting for its device if it has one."""
    return array.get() if array_api_compat.is_cupy_array(array) else np.asarray(array)


def to_namespace(array: Array, xp: Namespace) -> Array:
    """Return `array` as an array of `xp`, copied only if it has to change device."""
    return array if namespace_of(array) is xp else xp.asarray(to_host(array))
