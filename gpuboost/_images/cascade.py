"""An attentional cascade, as OpenCV's files describe one."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from gpuboost._errors import require
from gpuboost._layout.runs import places_in_runs, starts_of
from gpuboost._layout.scan import HAAR_STUMPS, HAAR_TREES, LBP_TREES, PIXELS, SQUARES, TILTED, Stages

SIDES = range(3, 257)  # the squares of a larger window could add up past 32 bits
STAGE_SLACK = np.float32(1e-5)  # OpenCV lets a stage pass this far below its threshold
# The blocks of an LBP feature, (across, down): clockwise from the top left, and then the centre.
_LBP_BLOCKS = np.array([(0, 0), (1, 0), (2, 0), (2, 1), (2, 2), (1, 2), (0, 2), (0, 1), (1, 1)])

# Each array's dtype, what it has a row for, and the shape of a row.
ARRAYS: dict[str, tuple[Any, str, tuple[int, ...]]] = {
    "n_trees": (np.int64, "stage", ()),
    "stage_threshold": (np.float32, "stage", ()),
    "n_nodes": (np.int64, "tree", ()),
    "boxes": (np.int32, "node", (12,)),
    "weights": (np.float32, "node", (3,)),
    "is_tilted": (np.bool_, "node", ()),
    "threshold": (np.float32, "node", ()),
    "codes": (np.int32, "node", (8,)),
    "children": (np.int32, "node", (2,)),
    "votes": (np.float32, "node", (2,)),
}


@dataclass(frozen=True, eq=False)
class Cascade:
    """Stages of trees of nodes, end to end. Making one checks all that the kernels take for granted."""

    height: int
    width: int
    is_lbp: bool
    n_trees: np.ndarray
    stage_threshold: np.ndarray
    n_nodes: np.ndarray
    boxes: np.ndarray  # three of x, y, width, height; for LBP, the first is the top left block
    weights: np.ndarray
    is_tilted: np.ndarray
    threshold: np.ndarray  # a lower value goes left
    codes: np.ndarray  # for LBP, a bit for each code that goes left
    children: np.ndarray  # the left and the right node, counted from the tree's root; 0 is a leaf
    votes: np.ndarray  # of the children that are leaves, else 0

    def __post_init__(self) -> None:
        sides = self.height, self.width
        require(
            all(type(side) is int and side in SIDES for side in sides), "a window of 3 to 256 pixels a side"
        )
        counts = {"stage": len(self.n_trees), "tree": len(self.n_nodes), "node": len(self.threshold)}
        for name, (dtype, owner, shape) in ARRAYS.items():
            array = getattr(self, name)
            is_right = isinstance(array, np.ndarray) and array.dtype == dtype
            require(is_right and array.shape == (counts[owner], *shape), f"{name} for each {owner}")
            require(np.isfinite(array).all(), f"finite numbers as {name}")
        for sizes, part in (self.n_trees, "tree"), (self.n_nodes, "node"):
            require((sizes > 0).all() and sum(sizes.tolist()) == counts[part], f"no empty list of {part}s")
        own, size = places_in_runs(self.n_nodes)[:, None], np.repeat(self.n_nodes, self.n_nodes)[:, None]
        is_later = (own < self.children) & (self.children < size)
        require(((self.children == 0) | is_later).all(), "children to follow their parent within its tree")
        linked = (self.children + np.arange(len(own))[:, None] - own)[self.children > 0]
        require(np.array_equal(np.sort(linked), np.flatnonzero(own)), "one parent for each node but a root")
        _, rows, columns = self._corners()
        is_inside = (rows >= 0) & (rows <= self.height) & (columns >= 0) & (columns <= self.width)
        require(is_inside.all() and (self.boxes >= 0).all(), "every rectangle to lie within the window")

    def __len__(self) -> int:
        return len(self.n_trees)

    @classmethod
    def of(
        cls, height: int, width: int, is_lbp: bool = False, **arrays: Sequence[Any] | np.ndarray
    ) -> Cascade:
        """Return the cascade of some arrays or lists. Those left out are zeros."""
        given = {ARRAYS[name][1]: len(values) for name, values in arrays.items()}
        for name, (dtype, owner, shape) in ARRAYS.items():
            values = arrays.get(name, np.zeros((given.get(owner, 0), *shape)))
            arrays[name] = np.array(values, dtype).reshape(len(values), *shape)
        return cls(height, width, is_lbp, **arrays)  # type: ignore[arg-type]

    def followed_by(self, other: Cascade) -> Cascade:
        arrays = {name: np.concatenate([getattr(self, name), getattr(other, name)]) for name in ARRAYS}
        return Cascade(self.height, self.width, self.is_lbp, **arrays)

    @cached_property
    def stages(self) -> Stages:
        """The form that the backends scan with."""
        tree_start = starts_of(self.n_nodes)
        root, next_root = (
            np.repeat(ends, self.n_nodes)[:, None] for ends in (tree_start[:-1], tree_start[1:])
        )
        corners = self._corners()
        own = np.zeros((3, 1, corners.shape[2]), np.int64)
        for first, plane in (0, PIXELS), (4, SQUARES):
            rows, columns = [1, 1, self.height - 1, self.height - 1], [1, self.width - 1] * 2
            own[:, 0, first : first + 4] = [plane] * 4, rows, columns
        return Stages(
            self.height,
            self.width,
            LBP_TREES if self.is_lbp else HAAR_TREES if self.children.any() else HAAR_STUMPS,
            np.concatenate([corners, own], axis=1),
            np.column_stack([self.weights, self.threshold, self.votes]),
            np.hstack([np.where(self.children, root + self.children, next_root), self.codes], dtype=np.int32),
            tree_start[starts_of(self.n_trees)],
            (self.stage_threshold - STAGE_SLACK).astype(np.float64),
        )

    def _corners(self) -> np.ndarray:
        """Return (3, n_nodes, n_boxes * 4) planes, rows and columns. A box is its corners + - - +."""
        x, y, w, h = self.boxes.reshape(-1, 3, 4).astype(np.int64).transpose(2, 0, 1)
        if self.is_lbp:
            w, h = w[:, :1], h[:, :1]
            x, y = x[:, :1] + w * _LBP_BLOCKS[:, 0], y[:, :1] + h * _LBP_BLOCKS[:, 1]
        corners = np.where(
            self.is_tilted[:, None],
            [[np.full_like(x, TILTED)] * 4, [y, y + h, y + w, y + w + h], [x, x - h, x + w, x + w - h]],
            [[np.full_like(x, PIXELS)] * 4, [y, y, y + h, y + h], [x, x + w, x, x + w]],
        )
        return corners.transpose(0, 2, 3, 1).reshape(3, len(x), 4 * x.shape[1])
