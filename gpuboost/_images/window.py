"""The Haar-like features of a window, found from their numbers without listing them.

A feature is a chequerboard of equal *cells*, the first of which is subtracted. Features are numbered
as scikit-image does: by type, then top, left, cell height and cell width.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from gpuboost._layout.runs import starts_of

# The cells down and across.
_GRIDS = {"type-2-x": (1, 2), "type-2-y": (2, 1), "type-3-x": (1, 3), "type-3-y": (3, 1), "type-4": (2, 2)}
FEATURE_TYPES = tuple(_GRIDS)
_MOST_CORNERS = 9


class Corners(NamedTuple):
    """Features as weighted sums of entries of the flattened (height + 1, width + 1) integral image."""

    place: np.ndarray  # (n_corners, n_features) int64
    weight: np.ndarray  # (n_corners, n_features) int8; 0 pads a feature with fewer corners
    net_area: np.ndarray  # (n_features,): the pixels added less the pixels subtracted


@dataclass(frozen=True)
class Window:
    """The size of the images, and which features are computed on them."""

    height: int
    width: int
    normalize: bool
    feature_types: Sequence[str]

    @classmethod
    def of(cls, shape: Sequence[int], normalize: bool, feature_types: Any) -> Window:
        """Return the window of (height, width) images for an estimator's parameters."""
        given = FEATURE_TYPES if feature_types is None else feature_types
        names = [given] if isinstance(given, str) else [str(name) for name in given]
        if not names or len(set(names) & set(FEATURE_TYPES)) < len(names):
            raise ValueError(
                f"feature_types must name some of {FEATURE_TYPES}, each once; got {feature_types!r}."
            )
        window = cls(shape[0], shape[1], bool(normalize), names)
        if not window.n_features:
            raise ValueError(f"No feature of {names} fits in {window} images; pass larger ones.")
        return window

    def __str__(self) -> str:
        return f"{self.height} x {self.width}"

    @property
    def n_features(self) -> int:
        return self._type_start[-1]

    @staticmethod
    def cell_weights(name: str) -> np.ndarray:
        return np.indices(_GRIDS[name]).sum(axis=0) % 2 * 2 - 1

    def corners(self, features: np.ndarray) -> Corners:
        kind, top, left, height, width = self._locate(features)
        cells = [self.cell_weights(name) for name in self.feature_types]
        stencils = np.stack([_stencil(weights) for weights in cells], axis=2)  # (3, n_corners, type)
        down, across, weight = stencils[:, stencils[2][:, np.unique(kind)].any(axis=1)].take(kind, axis=2)
        place = (top + down * height) * (self.width + 1) + left + across * width
        net_cells = np.array([weights.sum() for weights in cells])
        return Corners(place, weight, net_cells[kind] * height * width)

    def rectangles(self, feature: int) -> list[tuple[int, int, int, int, int]]:
        kind, top, left, height, width = self._locate(np.array([feature]))[:, 0].tolist()
        return [
            (top + down * height, left + across * width, height, width, int(sign))
            for (down, across), sign in np.ndenumerate(self.cell_weights(self.feature_types[kind]))
        ]

    def describe(self, features: np.ndarray) -> list[str]:
        grids = [(name, *_GRIDS[name]) for name in self.feature_types]
        return [
            f"{name} rows {top}:{top + down * height} columns {left}:{left + across * width}"
            for kind, top, left, height, width in self._locate(features).T.tolist()
            for name, down, across in [grids[kind]]
        ]

    @cached_property
    def _sizes(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """For each type, how many cell heights fit below each top, and widths right of each left."""
        return [
            (np.arange(self.height, 0, -1) // down, np.arange(self.width, 0, -1) // across)
            for down, across in map(_GRIDS.__getitem__, self.feature_types)
        ]

    @cached_property
    def _type_start(self) -> list[int]:
        counts = [
            _count_spans(self.height, down) * _count_spans(self.width, across)
            for down, across in map(_GRIDS.__getitem__, self.feature_types)
        ]
        return [sum(counts[:kind]) for kind in range(len(counts) + 1)]

    def _locate(self, features: np.ndarray) -> np.ndarray:
        """Return (5, n_features): the type's position, top, left, cell height and cell width."""
        found = np.empty((5, len(features)), np.int64)
        found[0] = np.searchsorted(self._type_start, features, side="right") - 1
        for kind in np.unique(found[0]):
            n_heights, n_widths = self._sizes[kind]
            is_of_kind = found[0] == kind
            top, rest = _find_run(features[is_of_kind] - self._type_start[kind], n_heights, n_widths.sum())
            left, rest = _find_run(rest, n_widths, n_heights[top])
            found[1:, is_of_kind] = top, left, rest // n_widths[left] + 1, rest % n_widths[left] + 1
        return found


def _count_spans(length: int, n_cells: int) -> int:
    """Return in how many places and sizes a line of equal cells fits in `length` pixels."""
    largest = length // n_cells
    return largest * (length + 1) - n_cells * largest * (largest + 1) // 2


def _stencil(cell_weights: np.ndarray) -> np.ndarray:
    """Return (3, _MOST_CORNERS): how many cells down and across each corner is, and its weight."""
    weight = np.diff(np.diff(np.pad(cell_weights, 1), axis=0), axis=1)
    stencil = np.zeros((3, _MOST_CORNERS), np.int8)
    stencil[:, : weight.size] = *np.indices(weight.shape).reshape(2, -1), weight.ravel()
    return stencil


def _find_run(numbers: np.ndarray, lengths: np.ndarray, factor: Any) -> tuple[np.ndarray, np.ndarray]:
    """Return the run that each number is in and its place there, for runs of `lengths * factor`."""
    starts = starts_of(lengths)
    run = np.searchsorted(starts, numbers // factor, side="right") - 1
    return run, numbers - starts[run] * factor
