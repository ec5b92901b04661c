"""Scanning on the CPU: eight neighbouring windows at a time, for as long as one of them is left.

The windows of a row are taken 64 at a time, as the bits of an integer. Where the step is 2, the even
columns of a plane are stored before the odd ones, so that neighbours' corners are still side by side.
"""

from __future__ import annotations

from functools import lru_cache, partial
from typing import Any

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from gpuboost._arrays import Array
from gpuboost._layout import scan as layout
from gpuboost._layout.scan import LBP_TREES, PIXELS, SQUARES, TILTED, Hits, Stages, Strips
from gpuboost.backends.cpu.jit import helper, kernel
from gpuboost.backends.cpu.lanes import (
    N_LANES,
    bits_of,
    double,
    load,
    running_sum,
    single,
    sqrt,
    store,
    unsigned,
    where,
    whole,
)

_BITS = 64
_EVEN_BITS = 0x5555_5555_5555_5555
_ALL_LANES = (1 << N_LANES) - 1
_index: Any = np.uint64  # spares the test for a negative index

_inlined = partial(helper, forceinline=True)
_blend, _grey_of, _next_margin = map(_inlined, (layout.blend, layout.grey_of, layout.next_margin))
_, _scale_at, _has_contrast, _stage_sum = layout.window_formulas(
    _inlined, load, where, sqrt, whole, single, double
)
_offsets = lru_cache(maxsize=16)(Stages.offsets)


def scan(picture: np.ndarray, strips: Strips, stages: Stages, run: Any) -> Hits:
    """`run` maps a function over the strips."""
    picture = np.ascontiguousarray(picture).view()
    picture.flags.writeable = False  # one signature to compile
    # Few widths, so that their offsets are kept; and no power of two, which would alias in the cache.
    plane_width = (int(strips.spans[:, 3].max()) // 128 + 1) * 128 + 16
    offsets, n_planes = {step: _offsets(stages, plane_width, step) for step in (1, 2)}, stages.n_planes
    tables = (
        stages.reals,
        stages.links,
        stages.kind,
        stages.starts.astype(np.uint64),
        stages.bars,
        stages.area,
    )

    def scan_strip(span: list[int]) -> tuple[np.ndarray, np.ndarray]:
        row_tap, n_rows, column_tap, n_columns, step = span
        taps = strips.taps[row_tap : row_tap + n_rows], strips.taps[column_tap : column_tap + n_columns]
        sums = np.empty((n_rows + 2, n_planes, plane_width), np.uint32)  # the last lanes run over
        sums[0], lines = 0, np.zeros((6, picture.shape[1] + plane_width + n_rows), np.uint32)
        _integrate(picture, *taps, step, np.zeros(picture.shape[1] + 1, np.uint16), lines, sums)
        down, across = (n_rows - stages.height) // step + 1, (n_columns - stages.width) // step + 1
        found, margins = np.empty((down * across, 3), np.int32), np.empty(down * across + _BITS + N_LANES)
        shape, scales = (down, across, step, n_planes * plane_width), np.empty(_BITS + N_LANES, np.float32)
        n_hits = _run_stages(sums.ravel(), *shape, offsets[step], *tables, scales, found, margins)
        return found[:n_hits].copy(), margins[:n_hits].copy()

    found, margins = zip(*run(scan_strip, strips.spans.tolist()), strict=True)
    places = np.concatenate(found)
    places[:, 0] = np.repeat(np.arange(len(found)), [len(part) for part in found])
    return Hits(places, np.concatenate(margins))


@kernel
def _integrate(
    picture: Array, rows: Array, columns: Array, step: int, blended: Array, lines: Array, sums: Array
) -> None:
    """Shrink the picture straight into `sums`. Its first row, `blended` and `lines` start as zeros."""
    lefts, weights, neighbours, pairs = lines[0], lines[1], lines[2], lines[3]
    rising, falling = lines[4], lines[5]
    n_planes, plane_width = sums.shape[1:]
    pile, count, diagonals = plane_width // step, len(columns) // step + 1, len(rising) // step
    for corner in range(1, len(columns) + 1):  # each gets the tap of the pixel to its left
        place = corner % step * pile + corner // step
        lefts[place], weights[place] = columns[corner - 1, 0], columns[corner - 1, 1]
    for row in range(len(rows)):
        near, far = picture[rows[row, 0]], picture[min(rows[row, 0] + 1, len(picture) - 1)]
        weight = rows[row, 1]
        for column in range(len(near)):
            blended[column] = _blend(near[column], far[column], weight)
        for column in range(len(near)):  # so that one load fetches both
            neighbours[column] = blended[column] | blended[column + 1] << 16
        for start in range(0, step * pile, pile):
            for index in range(_index(start), _index(start + count)):
                pairs[index] = neighbours[lefts[index]]
        above, below = sums[row], sums[row + 1]
        total, squares = unsigned(0), unsigned(0)
        for place in range(0, count, N_LANES):
            pixel = _pixels(pairs, weights, place)
            odd = _pixels(pairs, weights, pile + place) if step == 2 else unsigned(0)
            total, squares = running_sum(pixel + odd, total), running_sum(pixel * pixel + odd * odd, squares)
            _add_row(above, below, place, total - odd, squares - odd * odd)
            if step == 2:
                _add_row(above, below, pile + place, total, squares)
        for parity in range(step if n_planes > TILTED else 0):
            start, up, down = parity * pile, row + parity, len(rows) - row + parity
            up, down = up % step * diagonals + up // step, down % step * diagonals + down // step
            for place in range(0, count, N_LANES):
                total = load(below[PIXELS], start, place) - load(above[PIXELS], start, place)
                risen = load(rising, up, place) + total
                fallen = load(falling, down, place) + total - _pixels(pairs, weights, start + place)
                store(rising, up + place, risen)
                store(falling, down + place, fallen)
                store(below[TILTED], start + place, risen - fallen)


@_inlined
def _pixels(pairs: Array, weights: Array, place: int) -> Any:
    pair = load(pairs, place, 0)
    return _grey_of(_blend(pair & 0xFFFF, pair >> 16, load(weights, place, 0)))


@_inlined
def _add_row(above: Array, below: Array, place: int, total: Any, squares: Any) -> None:
    store(below[PIXELS], place, load(above[PIXELS], place, 0) + total)
    store(below[SQUARES], place, load(above[SQUARES], place, 0) + squares)


@_inlined
def _every_other(bits: int) -> Any:
    """Return the first, third, ... bit of each run of set bits."""
    even_starts = bits & ~(bits << 1) & _EVEN_BITS
    from_odd = bits & np.int64(_index(bits) + _index(even_starts))  # the carry clears the other runs
    return bits & (from_odd ^ _EVEN_BITS)


@kernel
def _run_stages(
    sums: Array,
    down: int,
    across: int,
    step: int,
    row_cells: int,
    offsets: Array,
    reals: Array,
    links: Array,
    kind: int,
    starts: Array,
    bars: Array,
    area: float,
    scales: Array,
    found: Array,
    margins: Array,
) -> int:
    """Fill `margins` and the tops and lefts of `found`, and return the number of hits."""
    n_hits = 0
    for row in range(down):
        skips = 0
        for first in range(0, across, _BITS):
            place, count, alive = row * step * row_cells + first, min(_BITS, across - first), 0
            running = margins[n_hits:]
            for bit in range(0, count, N_LANES):
                scale = _scale_at(sums, place + bit, offsets, len(reals), area)
                store(scales, bit, scale)
                store(running, bit, double(0.0))
                alive |= (_ALL_LANES if kind == LBP_TREES else bits_of(_has_contrast(scale, area))) << bit
            alive &= ~(-2 << (count - 1))
            for stage in range(len(bars)):
                waiting, passed = alive, 0
                while waiting:
                    bit = trailing_zeros(waiting)
                    nodes, scale = (starts[stage], starts[stage + 1]), load(scales, bit, 0)
                    total = _stage_sum(sums, place + bit, scale, offsets, reals, links, kind, *nodes)
                    store(running, bit, _next_margin(load(running, bit, 0), total - bars[stage]))
                    passed |= bits_of(total >= bars[stage]) << bit
                    waiting &= ~(_ALL_LANES << bit)
                if stage == 0:  # a window that it rejects makes OpenCV skip the next
                    skippers = _every_other(alive & ~passed & ~skips)
                    passed, skips = passed & ~(skippers << 1 | skips), skippers >> (_BITS - 1) & 1
                alive &= passed
                if not alive:
                    break
            while alive:
                bit = trailing_zeros(alive)
                found[n_hits, 1], found[n_hits, 2] = row * step, (first + bit) * step
                margins[n_hits] = running[bit]
                n_hits, alive = n_hits + 1, alive & (alive - 1)
    return n_hits
