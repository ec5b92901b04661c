"""Histograms of live nodes: the larger half of a split is its parent's less the smaller half's."""

from __future__ import annotations

import numpy as np

from gpuboost._arrays import Array, Namespace
from gpuboost.backends.base import Rows

_ADDITIONS_PER_PLANE = 2000  # what subtracting a plane costs, besides about one for each cell


class Siblings:
    """Keeps one batch of the last level. With `n_additions=0` it keeps none, and adds up every node."""

    def __init__(self, xp: Namespace, rows: Rows, n_additions: float) -> None:
        self.xp, self.rows, self.n_additions = xp, rows, n_additions
        self._batch: tuple[np.ndarray, np.ndarray, Array] | None = None
        self._parent_histogram: Array = None

    def keep(self, leaves: np.ndarray, planes: np.ndarray, histogram: Array) -> None:
        self._batch = (leaves, planes, histogram) if self.n_additions else None

    def after_split(self, parents: np.ndarray, sizes: np.ndarray) -> None:
        """Begin a level, given the leaves that were split and the rows that each leaf now has."""
        batch, self._batch = self._batch, None
        self._parent_histogram, self._is_derived = None, np.zeros(len(sizes), dtype=bool)
        if batch is None:
            return
        leaves, planes, self._parent_histogram = batch
        new = np.arange(len(sizes) - len(parents), len(sizes))
        self._parent_planes = np.full((len(sizes), planes.shape[1]), -1)
        self._parent_planes[leaves] = planes
        self._parent_planes[new] = self._parent_planes[parents]
        self._sibling = np.arange(len(sizes))
        self._sibling[parents], self._sibling[new] = new, parents
        cost = self._cost((self._parent_planes >= 0).sum(axis=1))
        spared = sizes * (self.n_additions / sizes.sum())
        self._is_derived = (sizes > sizes[self._sibling]) & (spared > cost) & (cost > 0)

    def histogram(self, leaves: np.ndarray, planes: np.ndarray) -> Array:
        """Return a histogram with `leaves[i]` in `planes[i]`, where not -1. Plane 0 is left empty."""
        plane_of = np.full((len(self._is_derived), planes.shape[1]), -1)
        plane_of[leaves] = planes
        subtractions = []
        if len(large := leaves[self._is_derived[leaves]]):
            small, wanted = self._sibling[large], plane_of[large]
            # A sibling that is not searched here borrows the planes.
            source = np.where((plane_of[small] >= 0).any(axis=1, keepdims=True), plane_of[small], wanted)
            plane_of[small], plane_of[large] = source, -1
            triples = np.stack([wanted, self._parent_planes[large], np.maximum(source, 0)], axis=2)
            subtractions = triples[wanted >= 0].tolist()
        histogram = self.rows.histogram(self.xp.asarray(plane_of), max(int(planes.max()), 0) + 1)
        for own, parent, sibling in subtractions:
            histogram[own, :] = self._parent_histogram[parent, :] - histogram[sibling, :]
        self.keep(leaves, planes, histogram)
        return histogram

    def _cost(self, n_planes: np.ndarray) -> np.ndarray:
        return n_planes * (self._parent_histogram.shape[1] + _ADDITIONS_PER_PLANE)
