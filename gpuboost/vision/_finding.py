"""One picture -> the boxes that a cascade finds in it."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from gpuboost._arrays import Array, device_of
from gpuboost._images.cascade import Cascade
from gpuboost._images.grouping import group
from gpuboost._images.pyramid import Pyramid, scale_factors
from gpuboost.backends import choose_backend

WORK_PER_PIXEL = 3000  # of a scan, in `choose_backend`'s units

_Size = tuple[float, float]  # (height, width)


def find(
    cascade: Cascade,
    picture: Array,
    scale_factor: float,
    min_neighbors: int,
    sizes: tuple[_Size, _Size],
    device: str,
    n_jobs: int | None,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the boxes in a grey picture and their scores, the surest first."""
    backend = choose_backend(device, device_of(picture), WORK_PER_PIXEL * picture.size, n_jobs)
    window = cascade.height, cascade.width
    pyramid = Pyramid(picture.shape, window, scale_factors(picture.shape, window, scale_factor, *sizes))
    hits = pyramid.scan(picture, cascade, backend)
    boxes, scores = group(pyramid.boxes(hits.places), hits.margins, min_neighbors)
    boxes[:, 2:] = np.minimum(boxes[:, 2:], picture.shape[::-1] - boxes[:, :2])
    order = np.argsort(-scores, kind="stable")
    return boxes[order], scores[order]


def read_sizes(min_size: Any, max_size: Any) -> tuple[_Size, _Size]:
    least, most = _read_size(min_size, "min_size"), _read_size(max_size, "max_size")
    if 0 in most:  # as in OpenCV
        most = math.inf, math.inf
    if least[0] > most[0] or least[1] > most[1]:
        raise ValueError(f"min_size={min_size!r} is larger than max_size={max_size!r}.")
    return least, most


def _read_size(size: Any, name: str) -> _Size:
    sides = np.asarray(0 if size is None else size)
    if sides.shape not in ((), (2,)) or sides.dtype.kind not in "iuf" or not (sides >= 0).all():
        raise ValueError(f"{name} must be a number or (width, height), and not negative; got {size!r}.")
    width, height = np.broadcast_to(sides, 2).tolist()
    return height, width
