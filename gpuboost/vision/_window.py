"""What the estimators of windows share. Pickles of `HaarFeatures` may look for `Window` here."""

from __future__ import annotations

from numbers import Integral
from typing import Any

import numpy as np

from gpuboost._images.window import Window
from gpuboost._training.sample import FitTooLargeError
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
    if n_features * bytes_each > (free := backend.free_bytes()):
        raise FitTooLargeError(
            f"{n_features:,} features of {window} images need {n_features * bytes_each / 1e9:,.1f} GB of "
            f"memory on {backend.device}, and {free / 1e9:,.1f} GB is free. Shrink the images (24 x 24 is "
            f"usual), choose fewer feature_types, or {remedy}."
        )
