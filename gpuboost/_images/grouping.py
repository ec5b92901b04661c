"""Many overlapping hits -> one box for each object, by OpenCV's rule."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import pairwise

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from gpuboost._layout.runs import places_in_runs, starts_of

_TOLERANCE = 0.2  # of a box's size
_SHARPNESS = 3  # one sure hit counts for more than many doubtful ones
_PAIRS_AT_ONCE = 1 << 18


def group(boxes: np.ndarray, scores: np.ndarray, min_neighbors: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean box and the soft maximum score of each group of over `min_neighbors` boxes."""
    if not min_neighbors or not len(boxes):
        return boxes, scores
    labels = _link(boxes)
    counts = np.bincount(labels)
    totals = np.stack([np.bincount(labels, values) for values in boxes.T], axis=1).astype(np.float32)
    means = np.rint(totals * (1 / counts.astype(np.float32))[:, None]).astype(np.int64)
    kept = np.flatnonzero(counts > min_neighbors)
    kept = kept[np.argsort(means[kept, 0], kind="stable")]
    kept = kept[~_is_swallowed(means[kept], counts[kept])]
    pooled = np.full(len(counts), -np.inf)
    np.logaddexp.at(pooled, labels, _SHARPNESS * scores)
    return means[kept], pooled[kept] / _SHARPNESS


def _link(boxes: np.ndarray) -> np.ndarray:
    """Return the connected components of boxes whose edges are all close."""
    x, y, width, height = np.ascontiguousarray(boxes.T)
    # Widths and heights grow together, so the smaller of both belong to one box.
    reach = (_TOLERANCE * (width + height) * 0.5).astype(np.int64)
    labels = np.arange(len(boxes))
    # Boxes are sorted by band of rows and then by x, and each looks right in the bands that it reaches.
    band_height, span = int(np.median(reach)) + 1, (x + reach).max() + 1
    order = np.argsort(keys := y // band_height * span + x)
    top = (y - reach) // band_height
    owner = np.repeat(labels, n_bands := (y + reach) // band_height - top + 1)
    start = (top[owner] + places_in_runs(n_bands)) * span + x[owner]
    for look, place in _pairs(*np.searchsorted(keys[order], [start, start + reach[owner] + 1])):
        one, other = owner[look], order[place]
        near = np.flatnonzero(np.abs(y[one] - y[other]) <= reach[one])
        one, other = one[near], other[near]
        gap = np.max([np.abs(edge[one] - edge[other]) for edge in (x, y, x + width, y + height)], axis=0)
        near = np.flatnonzero(gap <= np.minimum(reach[one], reach[other]))
        links = np.ones(len(near)), (labels[one[near]], labels[other[near]])
        labels = connected_components(coo_array(links, (labels.max() + 1,) * 2), directed=False)[1][labels]
    return labels


def _is_swallowed(boxes: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Return which groups lie within another, and are small or outnumbered. They are sorted by x."""
    start, end = boxes[:, :2], boxes[:, :2] + boxes[:, 2:]
    slack = np.rint(boxes[:, 2:] * _TOLERANCE)
    low, high, is_swallowed = start - slack, end + slack, np.zeros(len(boxes), bool)
    for outer, inner in _pairs(*np.searchsorted(start[:, 0], [low[:, 0], high[:, 0]])):
        is_within = ((start[inner] >= low[outer]) & (end[inner] <= high[outer])).all(axis=1)
        is_weaker = (counts[inner] < 3) | (counts[outer] > np.maximum(3, counts[inner]))
        is_swallowed[inner[is_within & is_weaker & (inner != outer)]] = True
    return is_swallowed


def _pairs(first: np.ndarray, last: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield each i with every j from `first[i]` to `last[i]`, in batches that bound the memory."""
    counts = last - first
    batch = starts_of(counts)[:-1] // _PAIRS_AT_ONCE
    for start, stop in pairwise([*np.flatnonzero(np.diff(batch, prepend=-1)), len(counts)]):
        one = np.repeat(np.arange(start, stop), counts[start:stop])
        yield one, first[one] + places_in_runs(counts[start:stop])
