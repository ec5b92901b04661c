"""Scanning in array API code: many strips at once, stacked into one tall picture."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from gpuboost._arrays import Array, Namespace, namespace_of, to_host
from gpuboost._layout.runs import places_in_runs, starts_of
from gpuboost._layout.scan import (
    LBP_TREES,
    REJECTED,
    TILTED,
    TOO_FLAT,
    Hits,
    Stages,
    Strips,
    blend,
    grey_of,
    next_margin,
    window_formulas,
)
from gpuboost.backends.base import Processor


class Scanning(Processor):
    def scan(self, picture: Array, strips: Strips, stages: Stages) -> Hits:
        """Return, on the host, the windows of a uint8 picture that pass every stage."""
        spans = strips.spans
        stack = starts_of(spans[:, 1])[:-1] * spans[:, 3].max() // self.predict_cells
        parts = [
            self._scan_stack(picture, strips, np.flatnonzero(stack == each), stages)
            for each in np.unique(stack)
        ]
        return Hits(*map(np.concatenate, zip(*parts, strict=True)))

    def stage_margins(self, sums: Array, places: Array, offsets: Array, stages: Stages, count: int) -> Array:
        """Return the windows' margins after the first `count` stages, or REJECTED or TOO_FLAT."""
        xp, margins = self.xp, self.xp.zeros(places.shape, dtype=self.xp.float64)
        _, scale_at, has_contrast, stage_sum = array_formulas(xp)
        tables = offsets, xp.asarray(stages.reals), xp.asarray(stages.links), stages.kind
        with np.errstate(divide="ignore"):
            scales = scale_at(sums, places, offsets, len(stages.reals), stages.area)
        if stages.kind != LBP_TREES:
            margins[~has_contrast(scales, stages.area)] = TOO_FLAT
        for stage in range(count):
            if not xp.any(alive := margins >= 0):
                break
            nodes = stages.starts[stage : stage + 2].tolist()
            lead = stage_sum(sums, places[alive], scales[alive], *tables, *nodes) - float(stages.bars[stage])
            margins[alive] = xp.where(lead >= 0, next_margin(margins[alive], lead), REJECTED)
        return margins

    def _scan_stack(self, picture: Array, strips: Strips, chosen: np.ndarray, stages: Stages) -> Hits:
        xp, (row_tap, n_rows, column_tap, n_columns, step) = self.xp, strips.spans[chosen].T
        width, strip_of_row = int(n_columns.max()), np.repeat(np.arange(len(chosen)), n_rows)
        rows = xp.asarray(strips.taps[row_tap[strip_of_row] + places_in_runs(n_rows)])
        columns = xp.asarray(strips.taps[column_tap[:, None] + np.arange(width) % n_columns[:, None]])
        pixels = resample(picture, rows[:, None, :], xp.take(columns, xp.asarray(strip_of_row), axis=0))
        sums, offsets = planes(pixels, stages.n_planes), xp.asarray(stages.offsets(width + 1, 1))

        down, across = (n_rows - stages.height) // step + 1, (n_columns - stages.width) // step + 1
        strip = np.repeat(np.arange(len(chosen)), down)  # of each line of windows, like the next three
        top, line_start = places_in_runs(down) * step[strip], xp.asarray(starts_of(across[strip]))
        line_place = (starts_of(n_rows)[strip] + top) * stages.n_planes * (width + 1)
        window = xp.arange(int(down @ across))
        line = xp.searchsorted(line_start, window, side="right") - 1
        column = window - xp.take(line_start, line)
        left = column * xp.take(xp.asarray(step[strip]), line)
        places = xp.take(xp.asarray(line_place), line) + left

        # A window that the first stage rejects makes OpenCV skip the next: count the rejections in a row.
        early = self.stage_margins(sums, places, offsets, stages, min(1, len(stages.bars)))
        (kept,) = xp.nonzero(early != REJECTED)
        n_rejected = xp.minimum(xp.diff(kept, prepend=xp.asarray([-1])) - 1, xp.take(column, kept))
        tried = kept[(n_rejected % 2 == 0) & (xp.take(early, kept) >= 0)]
        margins = self.stage_margins(sums, xp.take(places, tried), offsets, stages, len(stages.bars))
        line, left = (to_host(xp.take(values, tried[margins >= 0])) for values in (line, left))
        found = np.stack([chosen[strip[line]], top[line], left], axis=1)
        return Hits(found.astype(np.int32), to_host(margins[margins >= 0]))


def array_formulas(xp: Namespace) -> tuple[Any, ...]:
    def load(sums: Array, places: Array, offset: Array) -> Array:
        return xp.take(sums, places + offset)

    def cast(dtype: Any, values: Any) -> Array:
        return xp.astype(xp.asarray(values), dtype)

    casts = (partial(cast, dtype) for dtype in (xp.int32, xp.float32, xp.float64))
    return window_formulas(lambda function: function, load, xp.where, xp.sqrt, *casts)


def resample(picture: Array, rows: Array, columns: Array) -> Array:
    """Return the int32 pixels at some taps, (..., 2) for each axis, which broadcast together."""
    xp, (height, width) = namespace_of(picture), picture.shape
    flat, top, left = xp.reshape(picture, (-1,)), rows[..., 0], columns[..., 0]
    right = xp.minimum(left + 1, width - 1)

    def pixels(places: Array) -> Array:
        return xp.reshape(xp.astype(xp.take(flat, xp.reshape(places, (-1,))), xp.int32), places.shape)

    near, far = (
        blend(pixels(row * width + left), pixels(row * width + right), columns[..., 1])
        for row in (top, xp.minimum(top + 1, height - 1))
    )
    return grey_of(blend(near, far, rows[..., 1]))


def integral(pixels: Array, dtype: Any) -> Array:
    """Return the sums above and to the left of each corner, over the first two axes."""
    xp = namespace_of(pixels)
    for axis in (0, 1):
        pixels = xp.cumulative_sum(pixels, axis=axis, dtype=dtype, include_initial=True)
    return pixels


def planes(pixels: Array, n_planes: int) -> Array:
    """Return the flat `sums` of a picture."""
    xp = namespace_of(pixels)
    pixels = xp.astype(pixels, xp.uint32)
    parts = [integral(pixels, xp.uint32), integral(pixels * pixels, xp.uint32)]
    if n_planes > TILTED:
        prefix = xp.diff(parts[0], axis=0, prepend=parts[0][:1, :])
        parts.append(_diagonal_sums(prefix, -1) - _diagonal_sums(xp.roll(prefix, 1, axis=1), 1))
    return xp.reshape(xp.concat(parts, axis=1), (-1,))


def _diagonal_sums(values: Array, slope: int) -> Array:
    """Return running sums down the diagonals, which are the columns once rows are `slope` longer."""
    xp, size, width = namespace_of(values), values.shape[0] * values.shape[1], values.shape[1] + slope
    padded = xp.concat([xp.reshape(values, (-1,)), xp.zeros(-size % width, dtype=values.dtype)])
    sums = xp.cumulative_sum(xp.reshape(padded, (-1, width)), axis=0, dtype=values.dtype)
    return xp.reshape(xp.reshape(sums, (-1,))[:size], values.shape)
