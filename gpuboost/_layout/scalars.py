"""What a code, a split and a stored weight mean, one value at a time.

NumPy and CuPy call these functions on arrays; numba and cupyx.jit compile them into kernels.
numba's cache does not notice an edit to this file, so clear it after one.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

LEAST_WEIGHT = 1e-150  # a master weight never reaches zero, so every row can come back


def goes_left(code: Any, low: Any, high: Any, also: Any) -> Any:
    return ((low <= code) & (code <= high)) | (code == also)


def in_set(code: Any, word: Any, also: Any) -> Any:
    """`goes_left` for a set, of which `word` is number `code >> 6`."""
    return (((word >> (code & 63)) & 1) > 0) | (code == also)


def split_of(place: Any, has_missing: Any) -> tuple[Any, Any, Any]:
    """Return `low`, `high` and `also` for the candidate at `place` among those of its feature."""
    return has_missing, has_missing + (place >> has_missing), (place & has_missing) - 1


def weight_formulas(whole: Callable[[Any], Any], larger: Callable[[Any, Any], Any]) -> tuple[Any, Any]:
    """Return `units_of` and `multiplied`, given a backend's floor to int64 and its maximum."""

    def units_of(weight: Any) -> Any:
        return whole(weight) | 1

    def multiplied(weight: Any, factor: Any) -> Any:
        return larger(weight * factor, LEAST_WEIGHT)

    return units_of, multiplied
