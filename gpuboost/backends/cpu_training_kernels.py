"""numba kernels that route rows and add them into histograms.

`runs` is (n_runs, 3): the label, start and stop of some rows. Dense codes come as `panels` and
sparse ones as `row_start` and `cells`; the other kind is empty. Indices are cast to unsigned in
inner loops, which spares numba's test for negative ones.
"""

from __future__ import annotations

import numpy as np
from numba import int32, int64, uint64

from gpuboost._arrays import Array
from gpuboost.backends.bins import MISSING_LEFT, MISSING_RIGHT, MISSING_UNSEEN
from gpuboost.backends.cpu_jit import helper, kernel, prefetch, reordering_helper
from gpuboost.backends.rows import LEAST_WEIGHT

_LOOK_AHEAD = 24
_MOST_LEAVES_BY_PASSES = 16  # up to here, a vectorised pass for each leaf beats one scalar pass


@helper
def _units(weight: float) -> int:
    return int64(np.floor(weight)) | 1


@helper
def _select(leaf: Array, is_chosen: Array, chosen: Array) -> int:
    """List the rows whose leaf is chosen, without branching."""
    count = uint64(0)
    for i in range(len(leaf)):
        chosen[count] = i
        count += uint64(is_chosen[uint64(leaf[i])])
    return int64(count)


@helper
def _add_dense(
    panels: Array,
    first: int,
    last: int,
    cell_start: Array,
    start: int,
    entries: Array,
    count: int,
    sums: Array,
) -> None:
    rows, places, units = entries[0], entries[1], entries[2]
    width = panels.shape[2]
    for panel in range(first, last):
        codes = panels[panel, start:]
        flat = codes[0]
        offsets = cell_start[panel * width : min(panel * width + width, len(cell_start) - 1)]
        for e in range(count):
            prefetch(flat, rows[uint64(e + _LOOK_AHEAD)] * width)
            row, plane, value = codes[uint64(rows[e])], sums[uint64(places[e]) :], units[e]
            for j in range(len(offsets)):
                plane[uint64(offsets[j] + row[j])] += value


@helper
def _add_sparse(row_start: Array, cells: Array, entries: Array, count: int, sums: Array) -> None:
    for e in range(count):
        row, plane, value = entries[0, e], sums[entries[1, e] :], entries[2, e]
        for j in range(row_start[row], row_start[row + 1]):
            plane[cells[uint64(j)]] += value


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
    first_panel: int,
    last_panel: int,
    commits: bool,
    panels: Array,
    row_start: Array,
    cells: Array,
    cell_start: Array,
    channel_of: Array,
    leaf: Array,
    weights: Array,
    plane_of: Array,
    factors: Array,
    scale: Array,
    sums: Array,
    squares: Array,
    entries: Array,
    is_chosen: Array,
    row_weights: Array,
) -> None:
    """Add weights to the flat histogram `sums`: whole by `plane_of`, or their change by `factors`.

    Exactly one call for each run `commits`: it stores new weights, adds the planes' totals and
    writes the run's `squares`. The last three arguments are scratch space.
    """
    n_cells, reweights = cell_start[-1], len(factors) > 0
    n_leaves = len(factors) if reweights else len(plane_of)
    rows, places, units = entries[0], entries[1], entries[2]
    for run in range(len(runs)):
        label, start, stop = runs[run, 0], runs[run, 1], runs[run, 2]
        run_leaf = leaf[start:stop]
        for lane in range(len(channel_of)):
            channel, run_weights, count = channel_of[lane, label], weights[lane, start:stop], 0
            for k in range(n_leaves):
                is_chosen[k] = factors[k, channel] != 1.0 if reweights else plane_of[k, channel] >= 0
                count += is_chosen[k]
            if count == 0:
                continue
            count = _select(run_leaf, is_chosen, rows)
            for e in range(count):
                i = uint64(rows[e])
                weight = run_weights[i]
                if reweights:
                    changed = max(weight * factors[uint64(run_leaf[i]), channel], LEAST_WEIGHT)
                    places[e], units[e] = channel * n_cells, _units(changed) - _units(weight)
                    if commits:
                        run_weights[i] = changed
                else:
                    places[e], units[e] = plane_of[uint64(run_leaf[i]), channel] * n_cells, _units(weight)
                if commits:
                    sums[uint64(places[e])] += units[e]
            if len(row_start):
                _add_sparse(row_start[start:], cells, entries, count, sums)
            else:
                _add_dense(panels, first_panel, last_panel, cell_start, start, entries, count, sums)
        if reweights and commits:
            squares[run] = _sum_of_squares(weights, start, stop, channel_of[:, label], scale, row_weights)


@kernel
def fill_zero_cells(histogram: Array, cell_start: Array, zero_cell: Array) -> None:
    """Give each feature's zero what its other cells leave of the plane's total."""
    for p in range(len(histogram)):
        plane = histogram[p]
        for feature in range(len(zero_cell)):
            rest = plane[0]
            for cell in range(cell_start[feature], cell_start[feature + 1]):
                rest -= plane[uint64(cell)]
            plane[zero_cell[feature]] += rest


@helper
def _sparse_code(
    row_start: Array, cells: Array, cell_start: Array, zero_cell: Array, row: int, feature: int
) -> int:
    first, at, stop = cell_start[feature], row_start[row], row_start[row + 1]
    size = stop - at
    while size > 0:
        half = size >> 1
        at += (size - half) * (cells[uint64(at + half)] < first)
        size = half
    is_stored = at < stop and cells[uint64(at)] < cell_start[feature + 1]
    return int64(cells[uint64(at)] if is_stored else zero_cell[feature]) - first


@kernel
def route(
    runs: Array,
    panels: Array,
    columns: Array,
    row_start: Array,
    cells: Array,
    zero_cell: Array,
    cell_start: Array,
    leaf: Array,
    multiplicity: Array,
    slot_of: Array,
    splits: Array,
    counts: Array,
) -> None:
    """Apply `splits[slot_of[leaf]]` and add the rows to `counts`. `columns` is a transposed copy, if any."""
    n_leaves, width = len(slot_of), panels.shape[2]
    by_passes = len(counts) <= _MOST_LEAVES_BY_PASSES
    for run in range(len(runs)):
        label, start, stop = runs[run, 0], runs[run, 1], runs[run, 2]
        run_leaf = leaf[start:stop]
        if n_leaves == 1:
            for i in range(stop - start):
                run_leaf[i] = 0
        if by_passes and len(columns):
            for parent in range(n_leaves):
                slot = slot_of[parent]
                if slot >= 0:
                    column, low, high = (
                        columns[splits[slot, 0], start:stop],
                        int32(splits[slot, 1]),
                        int32(splits[slot, 2]),
                    )
                    also = int32(0 if splits[slot, 3] == MISSING_LEFT else low)
                    old, new = int32(parent), int32(n_leaves + slot)
                    for i in range(stop - start):
                        code = int32(column[i])
                        moves = (run_leaf[i] == old) & ((code < low) | (code > high)) & (code != also)
                        run_leaf[i] = new if moves else run_leaf[i]
        else:
            for i in range(stop - start):
                slot = slot_of[uint64(run_leaf[i])]
                if slot >= 0:
                    split = splits[uint64(slot)]
                    if len(row_start):
                        value = _sparse_code(row_start, cells, cell_start, zero_cell, start + i, split[0])
                    elif len(columns):
                        value = int64(columns[uint64(split[0]), uint64(start + i)])
                    else:
                        panel, place = divmod(uint64(split[0]), uint64(width))
                        value = int64(panels[panel, uint64(start + i), place])
                    stays = ((split[1] <= value) & (value <= split[2])) | (
                        (value == 0) & (split[3] == MISSING_LEFT)
                    )
                    run_leaf[i] += (n_leaves + slot - run_leaf[i]) * (not stays)
        if by_passes and not len(multiplicity):
            for k in range(len(counts)):
                count, this = int32(0), int32(k)
                for i in range(stop - start):
                    count = int32(count + (run_leaf[i] == this))
                counts[k, label] += count
        else:
            for i in range(stop - start):
                counts[uint64(run_leaf[i]), label] += (
                    multiplicity[uint64(start + i)] if len(multiplicity) else 1
                )


@kernel
def left_sums(
    histogram: Array, planes: Array, scale: Array, layout: Array, first: int, last: int, out: Array
) -> None:
    """`layout` is (n_features + 1, 4): first cell, first candidate, has missing, is categorical."""
    for node in range(planes.shape[0]):
        for channel in range(planes.shape[1]):
            plane, unit, left = histogram[planes[node, channel]], scale[node, channel], out[node, channel]
            at = uint64(0)
            for feature in range(first, last):
                cell, count = uint64(layout[feature, 0]), layout[feature + 1, 1] - layout[feature, 1]
                has_missing, is_categorical, reached = layout[feature, 2], layout[feature, 3], 0
                if has_missing or is_categorical:
                    for k in range(count):
                        if k & has_missing == 0:
                            value = plane[cell + uint64((k >> has_missing) + has_missing)]
                            reached = value if is_categorical else reached + value
                        left[at + uint64(k)] = (reached + plane[cell] * (k & has_missing)) * unit
                else:
                    for k in range(count):
                        reached += plane[cell + uint64(k)]
                        left[at + uint64(k)] = reached * unit
                at += uint64(count)


@kernel
def cut(
    histogram: Array,
    planes: Array,
    candidates: Array,
    layout: Array,
    n_first_codes: int,
    splits: Array,
    left: Array,
) -> None:
    for node in range(len(planes)):
        feature, beyond = 0, len(layout) - 1
        if candidates[node] == layout[beyond, 1]:
            low, high, side = 0, n_first_codes - 1, MISSING_RIGHT
        else:
            while beyond - feature > 1:
                middle = (feature + beyond) >> 1
                if layout[middle, 1] <= candidates[node]:
                    feature = middle
                else:
                    beyond = middle
            place, has_missing = candidates[node] - layout[feature, 1], layout[feature, 2]
            high, side = (place >> has_missing) + has_missing, place & has_missing
            low = high if layout[feature, 3] else has_missing
        has_seen = False
        for channel in range(planes.shape[1]):
            own = histogram[planes[node, channel], layout[feature, 0] :]
            total = own[0] * side
            for code in range(low, high + 1):
                total += own[uint64(code)]
            left[node, channel] = total
            has_seen |= own[0] != 0
        splits[node, 0], splits[node, 1], splits[node, 2] = feature, low, high
        splits[node, 3] = side if has_seen and layout[feature, 2] else MISSING_UNSEEN
