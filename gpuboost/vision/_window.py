"""What the estimators of windows share. Pickles of `HaarFeatures` may look for `Window` here."""

from __future__ import annotations

from numbers import Integral
from typing import Any

import numpy as np

from gpuboost._images.window import Window
from gpuboost.backends.portable import Backend


class DescribesFeatures:
    """What a fitted estimator of windows can say about its features."""

    @property
    def window_shape_(self) -> tuple[int, int]:
        """The height and width of the fitted images."""
        window = self._fitted_features()[0]
        return window.height, window.width

    def rectangles(self, feature: int) -> list[tuple[int, int, int, int, int]]:
        """Return the (top, left, height, width, sign) of each rectangle that a feature sums."""
        window, number = self._find(feature)
        return window.rectangles(number)

    def describe_feature(self, feature: int) -> str:
        """Return a feature's type and the slices that it covers, such as "type-4 rows 0:2 columns 3:9"."""
        window, number = self._find(feature)
        return window.describe(np.array([number]))[0]

    def _fitted_features(self) -> tuple[Window, Any]:
        """Return the window, and the sequence of its features' numbers that the estimator uses."""
        raise NotImplementedError

    def _find(self, feature: int) -> tuple[Window, int]:
        window, numbers = self._fitted_features()
        if not isinstance(feature, Integral) or not 0 <= feature < len(numbers):
            raise ValueError(f"feature must be an integer from 0 to {len(numbers) - 1:,}, got {feature!r}.")
        return window, int(numbers[feature])


def check_memory(backend: Backend, window: Window, n_features: int, bytes_each: int, remedy: str) -> None:
    advice = f"Shrink the images (24 x 24 is usual), choose fewer feature_types, or {remedy}."
    backend.require_memory(
        n_features * bytes_each, f"{n_features:,} features of {window} images need", advice
    )
