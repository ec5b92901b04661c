"""numba kernels that add rows into histograms.

`runs` is (n_runs, 3): the label, start and stop of some rows. Codes come as dense `panels`, or as
lists: row i's `cells` in part p of the features begin at `list_start[p * n_rows + i]`. Indices
are cast to unsigned in inner loops, which spares numba's test for negative ones.
"""

from __future__ import annotations

import numpy as np
from numba import int64, uint64

from gpuboost._arrays import Array
from gpuboost.backends.cpu_jit import add_pair, helper, kernel, prefetch, reordering_helper
from gpuboost.backends.rows import LEAST_WEIGHT

LOOK_AHEAD = 24  # rows


@helper
def _units(weight: float) -> int:
    return int64(np.floor(weight)) | 1


@helper
def _add_panel(codes: Array, offsets: Array, entries: Array, count: int, in_pairs: bool, sums: Array) -> None:
    rows, flat, width = entries[0], codes[0], codes.shape[1]
    for e in range(count):
        ahead = rows[uint64(e + LOOK_AHEAD)] * width
        prefetch(flat, ahead)
        prefetch(flat, ahead + width - 1)
        row, plane, value = codes[uint64(rows[e])], sums[uint64(entries[1, e]) :], entries[2, e]
        if in_pairs:
            second = entries[3, e]
            for j in range(len(offsets)):
                add_pair(plane, offsets[j] + row[j], value, second)
        else:
            for j in range(len(offsets)):
                plane[uint64(offsets[j] + row[j])] += value


@helper
def _add_lists(
    list_start: Array, cells: Array, entries: Array, count: int, in_pairs: bool, sums: Array
) -> None:
    rows = entries[0]
    for e in range(count):
        prefetch(list_start, rows[uint64(e + LOOK_AHEAD)])
        ahead = list_start[uint64(rows[uint64(min(e + 6, count - 1))])]
        for line in range(4):
            prefetch(cells, ahead + 16 * line)
        row = cells[uint64(list_start[uint64(rows[e])]) : uint64(list_start[uint64(rows[e] + 1)])]
        plane, value = sums[uint64(entries[1, e]) :], entries[2, e]
        if in_pairs:
            second = entries[3, e]
            for j in range(len(row)):
                add_pair(plane, row[j], value, second)
        else:
            for j in range(len(row)):
                plane[row[j]] += value


@reordering_helper
def _sum_of_squares(
    weights: Array, start: int, stop: int, channels: Array, scale: Array, row_weights: Array
) -> float:
    for lane in range(len(channels)):
        lane_weights, factor = weights[lane, start:stop], scale[channels[lane]]
        for i in range(stop - start):
            row_weights[i] = lane_weights[i] * factor + (row_weights[i] if lane else 0.0)
    total = 0.0
    for i in range(stop - start):
        total += row_weights[i] * row_weights[i]
    return total


@kernel
def accumulate(
    runs: Array,
    first_part: int,
    last_part: int,
    commits: bool,
    panels: Array,
    list_start: Array,
    cells: Array,
    cell_start: Array,
    channel_of: Array,
    leaf: Array,
    weights: Array,
    plane_of: Array,
    factors: Array,
    scale: Array,
    pairs_first_lanes: bool,
    sums: Array,
    squares: Array,
    entries: Array,
    is_chosen: Array,
    row_weights: Array,
) -> None:
    """Add weights to the flat histogram `sums`: whole by `plane_of`, or their change by `factors`.

    Exactly one call for each run `commits`: it stores new weights, adds the planes' totals and
    writes the run's `squares`. With `pairs_first_lanes`, lanes 0 and 1 have neighbouring planes,
    whose cells are left interleaved. The last three arguments are scratch space.
    """
    n_cells, reweights, width = cell_start[-1], len(factors) > 0, panels.shape[2]
    n_leaves = len(factors) if reweights else len(plane_of)
    rows, places, units, second_units = entries[0], entries[1], entries[2], entries[3]
    for lane in range(len(channel_of)):
        if pairs_first_lanes and lane == 1:
            continue
        in_pairs, lane_weights, count = pairs_first_lanes and lane == 0, weights[lane], 0
        for run in range(len(runs)):
            label, start, stop = runs[run, 0], runs[run, 1], runs[run, 2]
            channel, first, n_chosen = channel_of[lane, label], count, 0
            for k in range(n_leaves):
                is_chosen[k] = factors[k, channel] != 1.0 if reweights else plane_of[k, channel] >= 0
                n_chosen += is_chosen[k]
            for i in range(start, stop if n_chosen else start):
                rows[uint64(count)] = i
                count += is_chosen[uint64(leaf[uint64(i)])]
            if reweights:
                place, total = channel * n_cells, 0
                for e in range(uint64(first), uint64(count)):
                    row = uint64(rows[e])
                    weight = lane_weights[row]
                    changed = max(weight * factors[uint64(leaf[row]), uint64(channel)], LEAST_WEIGHT)
                    places[e], units[e] = place, _units(changed) - _units(weight)
                    total += units[e]
                    if commits:
                        lane_weights[row] = changed
                if commits:
                    sums[place] += total
                    if lane == len(channel_of) - 1:
                        squares[run] = _sum_of_squares(
                            weights, start, stop, channel_of[:, label], scale, row_weights
                        )
            else:
                for e in range(uint64(first), uint64(count)):
                    row = uint64(rows[e])
                    places[e] = plane_of[uint64(leaf[row]), uint64(channel)] * n_cells
                    units[e] = _units(lane_weights[row])
                    if in_pairs:
                        second_units[e] = _units(weights[1, row])
                    if commits:
                        sums[uint64(places[e])] += units[e]
                        if in_pairs:
                            sums[uint64(places[e] + 1)] += second_units[e]
            if run + 1 < len(runs) and count + len(row_weights) + LOOK_AHEAD < len(rows):
                continue  # the more rows at a time, the more use of a part's cells while they are cached
            for part in range(first_part, last_part):
                offsets = cell_start[part * width : min(part * width + width, len(cell_start) - 1)]
                if len(list_start):
                    _add_lists(list_start[part * len(leaf) :], cells, entries, count, in_pairs, sums)
                else:
                    _add_panel(panels[part], offsets, entries, count, in_pairs, sums)
            count = 0


@kernel
def fill_unlisted(histogram: Array, cell_start: Array, unlisted_cell: Array) -> None:
    """Give each feature's unlisted cell what its other cells leave of the plane's total."""
    for p in range(len(histogram)):
        plane = histogram[p]
        for feature in range(len(unlisted_cell)):
            rest = plane[0]
            for cell in range(uint64(cell_start[feature]), uint64(cell_start[feature + 1])):
                rest -= plane[cell]
            plane[unlisted_cell[feature]] += rest


@kernel
def list_cells(
    panels: Array,
    usual: Array,
    cell_start: Array,
    panels_per_part: int,
    start: int,
    stop: int,
    list_start: Array,
    cells: Array,
    row_cells: Array,
) -> None:
    """List the cells of the codes that differ from `usual`. With no `cells`, write the lists' lengths."""
    n_panels, n_rows, width = panels.shape
    for part in range(-(-n_panels // panels_per_part)):
        for i in range(start, stop):
            count = 0
            for panel in range(part * panels_per_part, min((part + 1) * panels_per_part, n_panels)):
                row, own_usual = panels[panel, i], usual[panel * width : (panel + 1) * width]
                offsets = cell_start[panel * width :]
                if len(cells):
                    for j in range(len(own_usual)):
                        row_cells[uint64(count)] = offsets[j] + row[j]
                        count += row[j] != own_usual[j]
                else:
                    for j in range(len(own_usual)):
                        count += row[j] != own_usual[j]
            if len(cells):
                listed = cells[list_start[part * n_rows + i] :]
                for j in range(count):
                    listed[j] = row_cells[j]
            else:
                list_start[part * n_rows + i + 1] = count
