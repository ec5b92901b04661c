"""A numba kernel that adds small nodes' rows into cells for only the codes that each node has."""

from __future__ import annotations

from numba import int64, uint64
from numba.cpython.unsafe.numbers import trailing_zeros

from gpuboost._arrays import Array
from gpuboost._layout.bins import FIRST_CELL, HAS_MISSING, N_CODES
from gpuboost.backends.cpu.jit import helper, kernel, units_of


@helper
def _mark(code: int, words: Array, used_words: Array) -> None:
    words[uint64(code >> 6)] |= 1 << (code & 63)
    used_words[uint64(code >> 12)] |= 1 << ((code >> 6) & 63)


@helper
def _take_marked(words: Array, used_words: Array, codes: Array, rank_of: Array) -> None:
    """List the marked codes in order, note their ranks, and clear the marks."""
    rank = 0
    for top in range(len(used_words)):
        used, used_words[top] = used_words[top], 0
        while used:
            place = (top << 6) + int64(trailing_zeros(used))
            word, words[uint64(place)] = words[uint64(place)], 0
            used &= used - 1
            while word:
                code = (place << 6) + int64(trailing_zeros(word))
                word &= word - 1
                codes[uint64(rank)], rank_of[uint64(code)] = code, rank
                rank += 1


@kernel
def add_ranked(
    panels: Array, layout: Array, narrow: Array, features: Array, node_start: Array, rows: Array,
    planes: Array, weights: Array, histogram: Array, codes: Array,
    words: Array, used_words: Array, rank_of: Array, column: Array, units: Array,
) -> None:  # fmt: skip
    """`planes` and `weights` are (n_lanes, len(rows)). The last five arguments are scratch space."""
    width = panels.shape[2]
    for node in range(len(node_start) - 1):
        start, count = node_start[node], node_start[node + 1] - node_start[node]
        own_rows = rows[start : start + count]
        for lane in range(len(planes)):
            for i in range(count):
                units[lane, i] = units_of(weights[lane, start + i])
                histogram[planes[lane, start + i], 0] += units[lane, i]
        for slot in range(features.shape[1]):
            feature = features[node, slot]
            panel, place = panels[feature // width], uint64(feature % width)
            n_codes = layout[feature, N_CODES]
            cell = narrow[slot, FIRST_CELL] + narrow[slot, HAS_MISSING] - layout[feature, HAS_MISSING]
            for i in range(count):
                column[i] = panel[uint64(own_rows[i]), place]
            if cell + n_codes > narrow[slot, FIRST_CELL] + narrow[slot, N_CODES]:
                _mark(0, words, used_words)
                _mark(layout[feature, HAS_MISSING], words, used_words)
                for i in range(count):
                    _mark(column[i], words, used_words)
                _take_marked(words, used_words[: (n_codes >> 12) + 1], codes[node, cell:], rank_of)
                for i in range(count):
                    column[i] = rank_of[uint64(column[i])]
            else:
                for code in range(n_codes):
                    codes[node, uint64(cell + code)] = code
            for lane in range(len(planes)):
                own_planes = planes[lane, start : start + count]
                for i in range(count):
                    histogram[uint64(own_planes[i]), uint64(cell + column[i])] += units[lane, i]
