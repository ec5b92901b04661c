"""Which windows of a picture are tried. The levels, steps and roundings are OpenCV's."""

from __future__ import annotations

import math

import numpy as np

from gpuboost._arrays import Array
from gpuboost._images.cascade import Cascade
from gpuboost._layout.runs import places_in_runs, starts_of
from gpuboost._layout.scan import Hits, Strips
from gpuboost.backends.portable import Backend
from gpuboost.backends.portable.scan import resample

_STRIP_PIXELS = 1 << 17  # so that the sums stay in the cache, and threads have tasks to share
_LEAST_STRIP_WINDOWS = 6  # in height, since strips overlap by one


def scale_factors(
    shape: tuple[int, int],
    window: tuple[int, int],
    ratio: float,
    least: tuple[float, float] = (0, 0),
    most: tuple[float, float] = (math.inf, math.inf),
    first: float = 1.0,
) -> np.ndarray:
    """Return the float32 factors by which to shrink a picture. All sizes are (height, width)."""
    fitting, factor = [], first
    while round(window[0] * factor) <= shape[0] and round(window[1] * factor) <= shape[1]:
        fitting.append(factor)
        factor *= ratio
    factors = np.array(fitting, np.float32)
    sizes = _times(np.array(window), factors[:, None])
    is_wanted: Array = ((sizes >= least) & (sizes <= most)).all(axis=1)
    if fitting and not is_wanted.any():
        is_wanted[np.square(sizes - least).sum(axis=1).argmin()] = True
    return factors[is_wanted]


class Pyramid:
    """The strips of a picture's levels, and the way back from their hits to the picture."""

    def __init__(self, shape: tuple[int, int], window: tuple[int, int], factors: np.ndarray) -> None:
        self.window = window
        sizes = np.rint(np.array(shape, np.float32) / factors[:, None]).astype(np.int64)
        tap_start, strips, owners = starts_of(sizes.ravel()).tolist(), [], []
        # OpenCV deals the rows out to tasks in a way that can lose the last one.
        n_tasks = max(1, math.ceil((sizes[:, 1].max(initial=0) - window[1] + 1) / 32))
        for level, (height, width) in enumerate(sizes.tolist()):
            step, n_tops = 2 if factors[level] < 2 else 1, height - window[0] + 1
            n_tops = min(n_tops, n_tasks * step * max(1, math.ceil(n_tops // step / n_tasks)))
            if n_tops < 1 or width < window[1]:
                continue
            n_strips = math.ceil(n_tops / max(_STRIP_PIXELS // width, _LEAST_STRIP_WINDOWS * window[0]))
            each = step * math.ceil(n_tops / n_strips / step)
            for top in range(0, n_tops, each):
                n_rows = min(each, n_tops - top) + window[0] - 1
                strips.append((tap_start[2 * level] + top, n_rows, tap_start[2 * level + 1], width, step))
                owners.append((level, top))
        self.strips = Strips(_taps(shape, sizes), np.array(strips, np.int64).reshape(-1, 5))
        level_of_strip, self._top = np.array(owners, np.int64).reshape(-1, 2).T
        self._factor = factors[level_of_strip]

    def scan(self, picture: Array, cascade: Cascade, backend: Backend) -> Hits:
        if not len(self.strips.spans):
            return Hits(np.empty((0, 3), np.int32), np.empty(0))
        with backend.activated():
            return backend.scan(backend.readable(picture), self.strips, cascade.stages)

    def boxes(self, places: np.ndarray) -> np.ndarray:
        """Return the x, y, width and height in the picture of the windows at `Hits.places`."""
        strip, top, left = places.T
        boxes = np.empty((len(places), 4), np.int64)
        boxes[:, 0], boxes[:, 1], boxes[:, 2:] = left, top + self._top[strip], self.window[::-1]
        return _times(boxes, self._factor[strip, None])

    def windows(self, picture: Array, places: np.ndarray) -> np.ndarray:
        """Return the (n_hits, height, width) pixels that the scan saw at `Hits.places`."""
        (strip, top, left), (taps, spans) = places.T, self.strips
        rows = taps[(spans[strip, 0] + top)[:, None, None] + np.arange(self.window[0])[:, None]]
        columns = taps[(spans[strip, 2] + left)[:, None, None] + np.arange(self.window[1])]
        return resample(picture, rows, columns).astype(np.uint8)


def _times(lengths: np.ndarray, factors: np.ndarray) -> np.ndarray:
    return np.rint(lengths.astype(np.float32) * factors).astype(np.int64)


def _taps(shape: tuple[int, int], sizes: np.ndarray) -> np.ndarray:
    """Return the taps of bilinear interpolation for each level's rows, and then its columns."""
    counts = sizes.ravel()
    position = (places_in_runs(counts) + 0.5) * np.repeat((1 / (sizes / shape)).ravel(), counts) - 0.5
    pixel = np.floor(position)
    taps = np.empty((len(pixel), 2), np.int32)
    taps[:, 0], taps[:, 1] = pixel, np.rint(256 * (position - pixel))
    return taps
