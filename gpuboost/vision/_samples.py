"""The windows that a stage learns from: jittered positives, and negatives that fool the stages so far."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import count, product
from os import PathLike
from typing import Any

import numpy as np

from gpuboost._arrays import to_host
from gpuboost._images.cascade import SIDES, Cascade
from gpuboost._images.pictures import read_grey, read_windows
from gpuboost._images.pyramid import Pyramid, scale_factors
from gpuboost.backends.portable import Backend
from gpuboost.backends.portable.scan import resample

_LEAST_SIDE = 5  # anything narrower cannot be told from the rows of one colour picture

# The most that a copy differs from its original, either way.
_SHIFT = 0.8  # pixels; the scan's step is up to 2
_ZOOM = 0.07  # the scan's levels are 10% apart
_CROP = 0.05  # the mean zoom; zooming out would have to invent the surroundings, and loosens the boxes
_TURN = 0.1  # radians
_GAMMA = 0.3  # in its logarithm
_LIGHT = 0.3  # the change in the logarithm of the brightness from one side to the other
_NOISE = 0.45  # of the window's deviation; a scan does not smooth, so it sees noisier windows than crops are
_WINDOWS_AT_ONCE = 256

# Backgrounds get noise and contrast too, or those would pass for signs of the object.
_BACKGROUND_NOISE = 18  # the most, in grey levels
_BACKGROUND_GAIN = 2.0
_LEVEL_RATIO = 1.25
_TILE = 384  # backgrounds are cut to about this side, so that each yields little and costs little
_MOST_PER_VIEW = 32  # so that negatives come from many places
_VIEWS_AT_ONCE = 8


def read_positives(positives: Any) -> np.ndarray:
    windows = read_windows(positives, "positives")
    if not len(windows) or not all(_LEAST_SIDE <= side <= SIDES[-1] for side in windows.shape[1:]):
        raise ValueError(
            f"positives must be one or more windows of {_LEAST_SIDE} to {SIDES[-1]} pixels a side "
            f"(24 is usual); got shape {windows.shape}."
        )
    return windows


def read_backgrounds(backgrounds: Any) -> list[np.ndarray]:
    shape = getattr(backgrounds, "shape", None)
    is_one_picture = shape is not None and (len(shape) < 3 or shape[2] < _LEAST_SIDE)
    if is_one_picture or isinstance(backgrounds, str | PathLike):
        raise ValueError("backgrounds must be a list of pictures; for one, pass [picture].")
    return [to_host(read_grey(each, f"backgrounds[{i}]")) for i, each in enumerate(backgrounds)]


def jittered(windows: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return a copy of each window that is a little shifted, zoomed, turned, relit and noisy."""
    n_windows, height, width = windows.shape
    down, across = np.ogrid[:height, :width]
    down, across = (down - (height - 1) / 2).astype(np.float32), (across - (width - 1) / 2).astype(np.float32)
    copies = np.empty_like(windows)
    for first in range(0, n_windows, _WINDOWS_AT_ONCE):
        part = windows[first : first + _WINDOWS_AT_ONCE]
        dy, dx, zoom, turn, gamma, noise, above, aside = 2 * rng.random((8, len(part), 1, 1), np.float32) - 1
        # A long window turns less, since its ends move further.
        zoom, turn = np.exp(_ZOOM * zoom - _CROP), _TURN * turn * min(height, width) / max(height, width)
        y = zoom * (down + turn * across) + (_SHIFT * dy + (height - 1) / 2)
        x = zoom * (across - turn * down) + (_SHIFT * dx + (width - 1) / 2)
        rows, columns = _taps(y, height), _taps(x, width)
        rows[..., 0] += height * np.arange(len(part), dtype=np.int32)[:, None, None]
        pixels = resample(part.reshape(-1, width), rows, columns).astype(np.float32)
        pixels = 255 * (pixels / 255) ** np.exp(_GAMMA * gamma)
        shade = above * down / height + aside * across / width - (np.abs(above) + np.abs(aside)) / 2
        pixels *= np.exp(_LIGHT * shade)
        deviation = _NOISE * np.abs(noise) * pixels.std(axis=(1, 2), keepdims=True)
        pixels += deviation * rng.standard_normal(pixels.shape, np.float32)
        copies[first : first + len(part)] = np.rint(pixels).clip(0, 255)
    return copies


def _taps(positions: np.ndarray, length: int) -> np.ndarray:
    fine = np.rint(256 * positions.clip(0, length - 1)).astype(np.int32)
    return np.moveaxis(np.stack([fine >> 8, fine & 255]), 0, -1)


class Miner:
    """Goes round the *views* of the backgrounds: their tiles, flipped and transposed in all eight ways."""

    def __init__(
        self, backgrounds: Sequence[np.ndarray], window: tuple[int, int], rng: np.random.Generator
    ) -> None:
        tiles = [tile for picture in backgrounds for tile in _tiles(picture, max(_TILE, 8 * max(window)))]
        views = [
            view[::down, ::across]
            for tile, down, across in product(tiles, (1, -1), (1, -1))
            for view in (tile, tile.T)
            if view.shape[0] >= window[0] and view.shape[1] >= window[1]
        ]
        self.views = [views[index] for index in rng.permutation(len(views))]
        self._noise = rng.standard_normal(2 * max((view.size for view in views), default=0), np.float32)
        self._window, self._seed, self._visits = window, int(rng.integers(2**63)), count()

    def mine(self, cascade: Cascade, n_wanted: int, backend: Backend) -> np.ndarray:
        """Return at least `n_wanted` windows that pass the cascade, or those of one round of the views."""
        most = max(_MOST_PER_VIEW, 4 * -(-n_wanted // len(self.views)))
        found = [np.empty((0, *self._window), np.uint8)]
        for first in range(0, len(self.views), _VIEWS_AT_ONCE):
            if sum(map(len, found)) >= n_wanted:
                break
            visits = [next(self._visits) for _ in self.views[first : first + _VIEWS_AT_ONCE]]
            found += backend.map(lambda visit: self._visit(visit, cascade, most, backend), visits)
        return np.concatenate(found)

    def _visit(self, visit: int, cascade: Cascade, most: int, backend: Backend) -> np.ndarray:
        view, rng = self.views[visit % len(self.views)], np.random.default_rng([self._seed, visit])
        # Each visit sees other levels, and so other windows.
        first = min(_LEVEL_RATIO ** rng.random(), *np.divide(view.shape, self._window))
        factors = scale_factors(view.shape, self._window, _LEVEL_RATIO, first=first)
        pyramid, view = Pyramid(view.shape, self._window, factors), self._roughened(view, rng)
        places = pyramid.scan(view, cascade, backend).places
        return pyramid.windows(view, places[rng.choice(len(places), min(most, len(places)), replace=False)])

    def _roughened(self, view: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        start = rng.integers(len(self._noise) - view.size)
        noise = _BACKGROUND_NOISE * max(0, rng.uniform(-1, 1))
        pixels, pivot = view.astype(np.float32, order="C"), float(view[tuple(rng.integers(view.shape))])
        pixels = pivot + (pixels - pivot) * _BACKGROUND_GAIN ** rng.random()
        pixels += noise * self._noise[start : start + view.size].reshape(view.shape)
        return pixels.clip(0, 255).astype(np.uint8)


def _tiles(picture: np.ndarray, side: int) -> list[np.ndarray]:
    """Return the pieces of a picture, and those of its halvings, which show what is larger than a piece."""
    down, across = (max(1, round(length / side)) for length in picture.shape)
    tiles = [tile for band in np.array_split(picture, down) for tile in np.array_split(band, across, axis=1)]
    return tiles + (_tiles(picture[::2, ::2], side) if min(down, across) > 1 else [])
