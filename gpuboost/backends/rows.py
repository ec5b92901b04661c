"""The training rows as the round loop sees them, wherever they are stored."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from gpuboost._arrays import Array, Namespace
from gpuboost.backends.bins import Bins
from gpuboost.backends.codes import RowData, SparseCodes

LEAST_WEIGHT = 1e-150  # a master weight never reaches zero, so every row can come back


class Block(NamedTuple):
    """Writable views of a run of rows with one label."""

    label: int
    leaf: Array  # (n_rows,) int32
    weights: Array  # (n_lanes, n_rows) float64
    target: Array  # (n_rows,) float64; None except in regression
    scratch: Array  # like `target`, for a rule's own use


class Rows(ABC):
    """Each row has a label, a leaf and master weights. A weight w counts as `floor(w) | 1` units."""

    n_channels: int
    n_additions: int  # what adding every row to a histogram takes

    @abstractmethod
    def split(self, parents: Array | None, splits: Array, n_leaves: int) -> Array:
        """Move the rows of leaf `parents[i]` that go right at `splits[i]` to leaf `n_leaves + i`.

        `parents=None` splits every leaf, and with `n_leaves=1` starts a new tree. Returns the
        rows' multiplicities summed by (leaf, label).
        """

    @abstractmethod
    def histogram(self, plane_of: Array | None, n_planes: int) -> Array:
        """Return (n_planes, n_cells) int64: each weight added to plane `plane_of[leaf, channel]`.

        -1 leaves a weight out. `plane_of=None` adds every weight to the plane of its channel.
        """

    @abstractmethod
    def reweight(self, factors: Array, scale: Array, histogram: Array) -> Array:
        """Multiply each weight by `factors[leaf, channel]`, and add its change in units to `histogram`.

        Returns the sum over rows of the square of the sum over lanes of `weight * scale[channel]`.
        """

    @abstractmethod
    def map(self, function: Callable[..., Any], *arguments: Any) -> list[Any]:
        """Return `function(xp, block, *arguments)` for blocks that do not depend on the thread count."""


class LocalRows(Rows):
    """Rows in the memory of one device."""

    block_rows = 1 << 16

    def __init__(self, xp: Namespace, bins: Bins, data: RowData) -> None:
        self.xp, self.bins, self.codes, self.label_start = xp, bins, data.codes, data.label_start
        n_lanes, self.n_rows = data.weights.shape
        self.n_labels = data.channel_of.shape[1]
        self.n_channels = int(data.channel_of.max()) + 1
        codes = data.codes
        n_entries = len(codes.cells) if isinstance(codes, SparseCodes) else self.n_rows * bins.n_features
        self.n_additions = n_lanes * n_entries
        self.channel_of, self.weights = xp.asarray(data.channel_of), xp.asarray(data.weights)
        self.multiplicity = None if data.multiplicity is None else xp.asarray(data.multiplicity)
        self.target = None if data.target is None else xp.asarray(data.target)
        self.scratch = None if data.target is None else xp.empty_like(self.target)
        self.leaf = xp.zeros(self.n_rows, dtype=xp.int32)
        self.blocks = [
            Block(label, self.leaf[rows], self.weights[:, rows], *self._regression_views(rows))
            for label, start, stop in self.runs(self.block_rows).tolist()
            for rows in [slice(start, stop)]
        ]

    def runs(self, most_rows: int) -> np.ndarray:
        """Return (n_runs, 3): the label, start and stop of runs of rows with one label."""
        runs = [
            (label, first, min(first + most_rows, stop))
            for label, (start, stop) in enumerate(pairwise(self.label_start.tolist()))
            for first in range(start, stop, most_rows)
        ]
        return np.array(runs, np.int64).reshape(-1, 3)

    def map(self, function: Callable[..., Any], *arguments: Any) -> list[Any]:
        return [function(self.xp, block, *arguments) for block in self.blocks]

    def _regression_views(self, rows: slice) -> tuple[Array, Array]:
        return (
            (None, None)
            if self.scratch is None or self.target is None
            else (self.target[rows], self.scratch[rows])
        )
