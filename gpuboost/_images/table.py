"""Images -> a table of Haar-like features that are computed only when they are read."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Any

import numpy as np

from gpuboost._arrays import Array, device_of, namespace_of, on_device_of
from gpuboost._images.integral import LARGEST_PIXEL, IntegralImages, sum_dtype
from gpuboost._images.window import Window
from gpuboost._inputs.read import Reader
from gpuboost._inputs.tensors import as_array
from gpuboost.backends import cuda_backend
from gpuboost.backends.portable import Backend

_BLOCK_CELLS = 1 << 24
_MOST_BLOCK_FEATURES = 1 << 13  # the binner's working space grows with a block's width


@dataclass(frozen=True, eq=False)
class HaarTable:
    """A `Table` with a row per image. `backend` computes it, wherever the images are."""

    images: Array  # (n_windows, height, width), NumPy or CuPy
    window: Window
    backend: Backend

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.images), self.window.n_features

    @property
    def device(self) -> str:
        return device_of(self.images)

    @property
    def itemsize(self) -> int:
        return 4 if self._dtype == self.backend.xp.int32 else 8

    def blocks(self) -> Iterator[Array]:
        (n_windows, n_features), integrals = self.shape, cache(self._integrals)
        width = min(max(1, _BLOCK_CELLS // n_windows), _MOST_BLOCK_FEATURES)
        for first in range(0, n_features, width):
            yield self._values(np.arange(first, min(first + width, n_features)), integrals, self.backend.map)

    def read(self, rows: slice, features: np.ndarray) -> tuple[Array, np.ndarray]:
        part = self.take(rows)  # on one thread, because prediction runs a block of rows on each
        return part._values(features, part._integrals, map), np.arange(len(features))

    def take(self, rows: np.ndarray | slice) -> HaarTable:
        with on_device_of(self.images):
            return replace(self, images=self.images[rows])

    def matrix(self, features: np.ndarray) -> Array:
        """Return (n_windows, len(features))."""
        return self._values(features, self._integrals, self.backend.map)

    @cached_property
    def _tile_windows(self) -> int:
        """How many windows are worked on together: their integral images stay in the cache."""
        n_corners = (self.window.height + 1) * (self.window.width + 1)
        n_tiles = -(-len(self.images) * n_corners // self.backend.sort_cells)
        return -(-len(self.images) // n_tiles)

    @cached_property
    def _sum_dtype(self) -> Any:
        return sum_dtype(self.backend.xp, self.images.dtype, self.window)

    @property
    def _dtype(self) -> Any:
        return self.backend.xp.float64 if self.window.normalize else self._sum_dtype

    def _integrals(self, top: int) -> IntegralImages:
        with on_device_of(self.images):
            tile = self.images[top : top + self._tile_windows]
            pixels = tile.reshape(len(tile), -1)
        return IntegralImages(self.backend.readable(pixels), self.window, self._sum_dtype)

    def _values(self, features: np.ndarray, integrals: Callable[[int], IntegralImages], run: Any) -> Array:
        xp, n_windows, n_features = self.backend.xp, len(self.images), len(features)
        width = max(1, self.backend.sort_cells // self._tile_windows)
        parts = [slice(first, min(first + width, n_features)) for first in range(0, n_features, width)]

        def fill(top: int) -> None:
            tile, rows = integrals(top), slice(top, min(top + self._tile_windows, n_windows))
            for part in parts:
                values[part, rows] = tile.features(*(array[..., part] for array in corners))

        with self.backend.activated():
            corners = [xp.asarray(array) for array in self.window.corners(features)]
            values = xp.empty((n_features, n_windows), dtype=self._dtype)
            list(run(fill, range(0, n_windows, self._tile_windows)))
        return values.T


@dataclass(frozen=True)
class HaarReader(Reader):
    """Reads images, where they are."""

    window: Window
    takes_columns = False

    def read(self, X: Any, owner: str, name: str = "X") -> HaarTable:
        device = device_of(images := read_images(X, self.window, name))
        return HaarTable(images, self.window, Backend() if device == "cpu" else cuda_backend(device))

    def feature_name(self, feature: int) -> str:
        return self.window.describe(np.array([feature]))[0]


def read_images(X: Any, fitted: Window | None = None, name: str = "X") -> Array:
    """Return `X` as a checked (n_windows, height, width) array on the device where it is."""
    if isinstance(X, list | tuple) and len(shapes := {np.shape(image) for image in X}) > 1:
        raise ValueError(f"{name} has images of different shapes, {sorted(shapes)[:3]}; resize them to one.")
    images = as_array(X)
    if images.ndim != 3 or 0 in images.shape:
        remedy = {
            2: f" Use {name}[None] for one image, or {name}.reshape(-1, height, width) for flattened ones.",
            4: " Convert colour images to grey, or pick one channel.",
        }.get(images.ndim, "")
        raise ValueError(
            f"{name} must be one or more images, of shape (n, height, width); got {images.shape}.{remedy}"
        )
    if fitted is not None and images.shape[1:] != (fitted.height, fitted.width):
        raise ValueError(
            f"{name} has {images.shape[1]} x {images.shape[2]} images, but the estimator was fitted on "
            f"{fitted}; crop or resize them."
        )
    if images.dtype.kind not in "biuf" or isinstance(images, np.ma.MaskedArray):
        raise ValueError(f"{name} must have real, unmasked pixels; got an array of {images.dtype}.")
    if images.dtype.kind == "f":
        with on_device_of(images):
            _check_finite(images, name)
    return images


def _check_finite(images: Array, name: str) -> None:
    if not -LARGEST_PIXEL < float(images.min()) <= float(images.max()) < LARGEST_PIXEL:
        xp = namespace_of(images)
        is_bad = ~(xp.astype(xp.abs(images).max(axis=(1, 2)), xp.float64) < LARGEST_PIXEL)
        raise ValueError(
            f"{name} has NaN, infinite or huge (over {LARGEST_PIXEL}) pixels in {int(is_bad.sum()):,} "
            f"images, first in image {int(is_bad.argmax())}; fill them in or drop those images."
        )
