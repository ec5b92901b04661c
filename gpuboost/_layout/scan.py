"""What a scan reads, and what it computes for a window, in OpenCV's arithmetic to the last bit.

A *level* is the picture shrunk by some factor, and a *strip* is a run of its rows. A row of a strip's
`sums` holds three *planes* side by side: the integral image, that of the squares and the tilted one.
They are uint32 and may wrap, and they may start anywhere, since only differences are read.

numba's cache does not notice an edit to this file, so clear it after one.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from gpuboost._arrays import Array

PIXELS, SQUARES, TILTED = range(3)  # the planes
HAAR_STUMPS, HAAR_TREES, LBP_TREES = range(3)  # the kinds of cascade
REJECTED, TOO_FLAT = -1.0, -2.0  # the margins of windows that are not hits
LEAST_DEVIATION = 10  # in grey levels; a flatter window is rejected before any Haar stage


class Strips(NamedTuple):
    """A tap is a pixel of the picture and the weight of the next one, out of 256."""

    taps: np.ndarray  # (n_taps, 2) int32: those of each level's rows and columns
    spans: np.ndarray  # (n_strips, 5) int64: first row tap, rows, first column tap, columns, step


class Hits(NamedTuple):
    """The windows that pass every stage, in the order of their strips, rows and columns."""

    places: np.ndarray  # (n_hits, 3) int32: strip, top, left
    margins: np.ndarray  # (n_hits,) float64: by how much; see `next_margin`


@dataclass(frozen=True, eq=False)
class Stages:
    """A cascade as one chain of nodes: where a tree ends in a leaf, it links to the next tree's root."""

    height: int
    width: int
    kind: int
    corners: np.ndarray  # (3, n_nodes + 1, n_boxes * 4) planes, rows and columns; last, the window's own
    reals: np.ndarray  # (n_nodes, 6) float32: three weights, the threshold, the left and the right vote
    links: np.ndarray  # (n_nodes, 10) int32: the left and the right node, and the LBP codes that go left
    starts: np.ndarray  # (n_stages + 1,) int64: each stage's first node
    bars: np.ndarray  # (n_stages,) float64: the least sum of votes that passes

    @property
    def area(self) -> float:
        return float((self.height - 2) * (self.width - 2))

    @property
    def n_planes(self) -> int:
        return int(self.corners[0].max()) + 1

    def offsets(self, plane_width: int, step: int) -> np.ndarray:
        """Return the corners' distances from a window's top left, if columns are dealt into `step` piles."""
        plane, row, column = self.corners
        across = column % step * (plane_width // step) + column // step
        return ((row * self.n_planes + plane) * plane_width + across).astype(np.uint32)


def blend(near: Any, far: Any, weight: Any) -> Any:
    return near * (256 - weight) + far * weight


def grey_of(blended_twice: Any) -> Any:
    return (blended_twice + 32768) >> 16


def next_margin(margin: Any, lead: Any) -> Any:
    """Return a window's margin after a stage that it passes by `lead`. Late stages know best."""
    return margin * 0.75 + lead * 0.25


def window_formulas(
    vectorized: Callable[..., Any], load: Any, where: Any, sqrt: Any, whole: Any, single: Any, double: Any
) -> tuple[Any, ...]:
    """Return `scale_from`, `scale_at`, `has_contrast` and `stage_sum`, for one window, a few or an array.

    `vectorized` compiles a function; cupyx.jit warns of a decorator by any other name.
    `load(sums, place, offset)` reads a corner, and the last three cast to int32, float32 and float64.
    """

    @vectorized
    def box(sums: Array, place: Any, offsets: Array, node: Any, first: Any) -> Any:
        top = load(sums, place, offsets[node, first]) - load(sums, place, offsets[node, first + 1])
        return top - load(sums, place, offsets[node, first + 2]) + load(sums, place, offsets[node, first + 3])

    @vectorized
    def scale_from(total: Any, squares: Any, area: Any) -> Any:
        """Return 1 / (area * standard deviation), given the sums of a window less its outermost pixels."""
        return single(1.0 / sqrt(double(squares) * area - double(total) * double(total)))

    @vectorized
    def scale_at(sums: Array, place: Any, offsets: Array, node: Any, area: Any) -> Any:
        return scale_from(box(sums, place, offsets, node, 0), box(sums, place, offsets, node, 4), area)

    @vectorized
    def has_contrast(scale: Any, area: Any) -> Any:
        return double(scale) * area < 1 / LEAST_DEVIATION

    @vectorized
    def haar_goes_left(sums: Array, place: Any, scale: Any, offsets: Array, reals: Array, node: Any) -> Any:
        value = single(whole(box(sums, place, offsets, node, 0))) * reals[node, 0]
        value = value + single(whole(box(sums, place, offsets, node, 4))) * reals[node, 1]
        if reals[node, 2] != 0:
            value = value + single(whole(box(sums, place, offsets, node, 8))) * reals[node, 2]
        return value * scale < reals[node, 3]

    @vectorized
    def lbp_goes_left(sums: Array, place: Any, offsets: Array, links: Array, node: Any) -> Any:
        centre, code, word = box(sums, place, offsets, node, 32), whole(0), whole(0)
        for block in range(8):
            code = code + code + whole(box(sums, place, offsets, node, 4 * block) >= centre)
        for index in range(8):
            word = where(code >> 5 == index, links[node, 2 + index], word)
        return (word >> (code & 31)) & 1 == 1

    @vectorized
    def stage_sum(
        sums: Array,
        place: Any,
        scale: Any,
        offsets: Array,
        reals: Array,
        links: Array,
        kind: int,
        first: Any,
        last: Any,
    ) -> Any:
        total, reached = double(0.0), whole(first)
        if kind == HAAR_STUMPS:
            for node in range(first, last):
                goes_left = haar_goes_left(sums, place, scale, offsets, reals, node)
                total = total + double(where(goes_left, reals[node, 4], reals[node, 5]))
            return total
        for node in range(first, last):
            if kind == LBP_TREES:
                goes_left = lbp_goes_left(sums, place, offsets, links, node)
            else:
                goes_left = haar_goes_left(sums, place, scale, offsets, reals, node)
            is_here = reached == node
            vote = where(is_here, where(goes_left, reals[node, 4], reals[node, 5]), single(0.0))
            total = total + double(vote)
            reached = where(is_here, where(goes_left, links[node, 0], links[node, 1]), reached)
        return total

    return scale_from, scale_at, has_contrast, stage_sum
