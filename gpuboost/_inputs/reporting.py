"""Telling the user what is wrong with their data or their file."""

from __future__ import annotations

import inspect
import warnings
from typing import Any

_PASSED_OVER = ("gpuboost", "sklearn")  # the second wraps `fit`


def warn_caller(message: str, category: type[Warning] = UserWarning) -> None:
    """Warn at the line that called the library, however deep the call has gone."""
    frame, level = inspect.currentframe(), 1
    while frame and frame.f_globals.get("__name__", "").partition(".")[0] in _PASSED_OVER:
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)


def require(condition: Any, expectation: str) -> None:
    if not condition:
        raise ValueError(f"expected {expectation}")
