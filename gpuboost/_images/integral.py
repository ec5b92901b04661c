"""Integral images and the feature arithmetic, against the array API.

Every sum here is exact. So a feature does not depend on the device or on the other windows of a
batch, and equal rectangles cancel to 0, not to rounding noise that a stump could split on.
"""

from __future__ import annotations

from typing import Any

from gpuboost._arrays import Array, Namespace, as_float64, namespace_of
from gpuboost._images.window import Window
from gpuboost.backends.portable.scan import integral

# No partial sum of weighted corners counts a pixel more often than this.
_HEADROOM = 8
LARGEST_PIXEL = 1e280


def sum_dtype(xp: Namespace, pixel_dtype: Any, window: Window) -> Any:
    """Return int32 if no sum of pixels of this NumPy dtype can overflow it, else float64."""
    largest = 256**pixel_dtype.itemsize * window.height * window.width * _HEADROOM
    return xp.int32 if pixel_dtype.kind in "biu" and largest < 2**31 else xp.float64


class IntegralImages:
    """The integral images of some windows, as (corner, window), so that a corner is one row."""

    def __init__(self, pixels: Array, window: Window, dtype: Any) -> None:
        """`pixels` is (n_windows, height * width), and `dtype` is from `sum_dtype`."""
        self.xp = xp = namespace_of(pixels)
        n_windows, self.normalize = pixels.shape[0], window.normalize
        pixels = as_float64(pixels.T) if dtype == xp.float64 else xp.astype(pixels.T, dtype)
        if dtype == xp.float64:
            step = _exact_step(pixels)
            pixels = xp.round(pixels / step) * step
        sums = integral(xp.reshape(pixels, (window.height, window.width, n_windows)), dtype)
        self.sums = xp.reshape(sums, (-1, n_windows))
        if self.normalize:
            self.mean, self.deviation = _moments(xp.astype(pixels, xp.float64))

    def features(self, place: Array, weight: Array, net_area: Array) -> Array:
        """Return the (n_features, n_windows) values of `Corners`."""
        xp = self.xp
        values = xp.zeros((place.shape[1], self.sums.shape[1]), dtype=self.sums.dtype)
        for corner in range(place.shape[0]):
            term = xp.take(self.sums, place[corner, :], axis=0)
            term *= xp.astype(weight[corner, :, None], term.dtype)
            values += term
        if self.normalize:
            values = xp.astype(values, xp.float64, copy=False)
            values -= xp.astype(net_area[:, None], xp.float64) * self.mean
            values /= self.deviation
        return values


def _exact_step(values: Array) -> Array:
    """Return a power of two for each column; its values add up exactly if rounded to multiples of it."""
    xp = namespace_of(values)
    largest = xp.clip(xp.max(xp.abs(values), axis=0), min=1 / LARGEST_PIXEL) * (values.shape[0] * _HEADROOM)
    return xp.nextafter(largest, 2 * largest) - largest


def _moments(pixels: Array) -> tuple[Array, Array]:
    """Return each column's mean and standard deviation; inf for a flat one, whose features are then 0."""
    xp, n_pixels = namespace_of(pixels), pixels.shape[0]
    mean, unit = xp.sum(pixels, axis=0) / n_pixels, _exact_step(pixels)
    squares = xp.square((pixels - mean) / unit)  # in a unit that can neither overflow nor underflow
    step = _exact_step(squares)
    deviation = xp.sqrt(xp.sum(xp.round(squares / step), axis=0) * step / n_pixels) * unit
    return mean, xp.where(deviation > 0, deviation, xp.inf)
