"""numba kernels that add rows into histograms.

`runs` is (n_runs, 3): the label, start and stop of some rows. Codes come as dense `panels`, or as
lists: row i's `cells` in part p of the features begin at `list_start[p * n_rows + i]`. Weights are
added whole by `plane_of`, or if there are `factors`, by their change. Of the calls that cover a
run, exactly one `is_writer`, which stores the new weights and adds to the planes' totals.

Indices are cast to unsigned in inner loops, which spares numba's test for negative ones.
"""

from __future__ import annotations

from numba import int64, uint64

from gpuboost._arrays import Array
from gpuboost.backends.cpu.jit import (
    add_vector,
    helper,
    inlined_helper,
    kernel,
    multiplied,
    prefetch,
    reordering_helper,
    units_of,
)

LOOK_AHEAD = 24  # rows


@helper
def _select(leaf: Array, start: int, stop: int, is_chosen: Array, rows: Array, count: int) -> int:
    """Append the rows whose leaf is chosen, without a branch."""
    for i in range(start, stop):
        rows[uint64(count)] = i
        count += is_chosen[uint64(leaf[uint64(i)])]
    return count


@helper
def _to_source(source: Array, rows: Array, count: int) -> None:
    """Where `leaf` and `weights` hold only the `source` rows, find those rows' codes."""
    for e in range(count if len(source) else 0):
        rows[e] = source[uint64(rows[e])]


@helper
def _change(weights: Array, row: int, factor: float, is_writer: bool) -> int:
    weight = weights[uint64(row)]
    changed = multiplied(weight, factor)
    if is_writer:
        weights[uint64(row)] = changed
    return units_of(changed) - units_of(weight)


@inlined_helper
def _row_of_panel(codes: Array, rows: Array, e: int) -> Array:
    ahead = rows[uint64(e + LOOK_AHEAD)] * codes.shape[1]
    prefetch(codes[0], ahead)
    prefetch(codes[0], ahead + codes.shape[1] - 1)
    return codes[uint64(rows[e])]


@inlined_helper
def _row_of_lists(list_start: Array, cells: Array, rows: Array, e: int) -> Array:
    prefetch(list_start, rows[uint64(e + LOOK_AHEAD)])
    ahead = list_start[uint64(rows[uint64(e + 6)])]
    for line in range(4):
        prefetch(cells, ahead + 16 * line)
    return cells[uint64(list_start[uint64(rows[e])]) : uint64(list_start[uint64(rows[e] + 1)])]


@inlined_helper
def _offsets(cell_start: Array, panel: int, width: int) -> Array:
    return cell_start[panel * width : min(panel * width + width, len(cell_start) - 1)]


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


@helper
def _add_pairs(codes: Array, offsets: Array, entries: Array, count: int, sums: Array) -> None:
    """Two rows at a time share the loads of `offsets`. An odd row is paired with one of no weight."""
    rows, places, units = entries[0], entries[1], entries[2]
    places[count], units[count] = places[max(count - 1, 0)], 0  # another plane may be another thread's
    for e in range(0, count, 2):
        row, plane, value = _row_of_panel(codes, rows, e), sums[uint64(places[e]) :], units[e]
        row_2, plane_2 = _row_of_panel(codes, rows, e + 1), sums[uint64(places[e + 1]) :]
        value_2 = units[e + 1]
        for j in range(len(offsets)):
            cell, cell_2 = uint64(offsets[j] + row[j]), uint64(offsets[j] + row_2[j])
            plane[cell] += value
            plane_2[cell_2] += value_2


@kernel
def add_by_lane(
    runs: Array, first_part: int, last_part: int, is_writer: bool,
    panels: Array, list_start: Array, cells: Array, cell_start: Array, n_rows: int,
    channel_of: Array, source: Array, leaf: Array, weights: Array, plane_of: Array, factors: Array,
    skipped: Array, sums: Array, scale: Array, squares: Array,
    entries: Array, is_chosen: Array, row_weights: Array,
) -> None:  # fmt: skip
    """Add to the flat histogram `sums`, except each lane's `skipped` channel; write the runs' `squares`.

    The last three arguments are scratch space.
    """
    n_cells, reweights = cell_start[-1], len(factors) > 0
    rows, places, units = entries[0], entries[1], entries[2]
    for lane in range(len(channel_of)):
        lane_weights, count = weights[lane], 0
        for run in range(len(runs)):
            label, start, stop = runs[run, 0], runs[run, 1], runs[run, 2]
            channel, first, n_chosen = channel_of[lane, label], count, 0
            for k in range(0 if channel == skipped[lane] else len(is_chosen)):
                is_chosen[k] = factors[k, channel] != 1.0 if reweights else plane_of[k, channel] >= 0
                n_chosen += is_chosen[k]
            if n_chosen:
                count = _select(leaf, start, stop, is_chosen, rows, count)
            for e in range(uint64(first), uint64(count)):
                own_leaf = uint64(leaf[uint64(rows[e])])
                if reweights:
                    places[e] = channel * n_cells
                    units[e] = _change(lane_weights, rows[e], factors[own_leaf, uint64(channel)], is_writer)
                else:
                    places[e] = plane_of[own_leaf, uint64(channel)] * n_cells
                    units[e] = units_of(lane_weights[uint64(rows[e])])
                if is_writer:
                    sums[uint64(places[e])] += units[e]
            if reweights and is_writer and lane == len(channel_of) - 1:
                squares[run] = _sum_of_squares(weights, start, stop, channel_of[:, label], scale, row_weights)
            if run + 1 < len(runs) and count + len(row_weights) + LOOK_AHEAD < len(rows):
                continue  # the more rows at a time, the more use of a part's cells while they are cached
            _to_source(source, rows, count)
            for part in range(first_part, last_part):
                if list_start is not None:
                    starts = list_start[part * n_rows :]
                    for e in range(count):
                        listed = _row_of_lists(starts, cells, rows, e)
                        plane, value = sums[uint64(places[e]) :], units[e]
                        for j in range(len(listed)):
                            plane[listed[j]] += value
                else:
                    _add_pairs(
                        panels[part], _offsets(cell_start, part, panels.shape[2]), entries, count, sums
                    )
            count = 0


@inlined_helper
def _add_to_listed(listed: Array, values: Array, sums: Array) -> None:
    width = len(values)
    if width == 2:
        two = values[0], values[1]
        for j in range(len(listed)):
            add_vector(sums, 2 * listed[j], two)
    for v in range(uint64(0), uint64(width if width > 2 else 0), uint64(4)):
        four = _four(values, v)
        for j in range(len(listed)):
            add_vector(sums, width * listed[j] + int64(v), four)


@helper
def _add_vector_pairs(
    codes: Array, offsets: Array, entries: Array, units: Array, count: int, sums: Array
) -> None:
    """As `_add_pairs`, with a vector of `units` for each row and cell."""
    rows, slots, width = entries[0], entries[1], units.shape[1]
    slots[count] = slots[max(count - 1, 0)]
    for lane in range(width):
        units[count, lane] = 0
    for e in range(0, count, 2):
        row, own = _row_of_panel(codes, rows, e), sums[uint64(slots[e])]
        row_2, own_2 = _row_of_panel(codes, rows, e + 1), sums[uint64(slots[e + 1])]
        if width == 2:
            two, two_2 = (units[e, 0], units[e, 1]), (units[e + 1, 0], units[e + 1, 1])
            for j in range(len(offsets)):
                cell, cell_2 = 2 * (offsets[j] + row[j]), 2 * (offsets[j] + row_2[j])
                add_vector(own, cell, two)
                add_vector(own_2, cell_2, two_2)
        for v in range(uint64(0), uint64(width if width > 2 else 0), uint64(4)):
            four, four_2 = _four(units[e], v), _four(units[e + 1], v)
            for j in range(len(offsets)):
                cell, cell_2 = width * (offsets[j] + row[j]), width * (offsets[j] + row_2[j])
                add_vector(own, cell + int64(v), four)
                add_vector(own_2, cell_2 + int64(v), four_2)


@helper
def _four(values: Array, first: int) -> tuple[int, int, int, int]:
    return values[first], values[first + uint64(1)], values[first + uint64(2)], values[first + uint64(3)]


@kernel
def add_lanes_together(
    runs: Array, first_part: int, last_part: int, is_writer: bool,
    panels: Array, list_start: Array, cells: Array, cell_start: Array, n_rows: int,
    channel_of: Array, source: Array, leaf: Array, weights: Array, slot_of: Array, factors: Array,
    common: Array, sums: Array,
    entries: Array, is_chosen: Array, units: Array,
) -> None:  # fmt: skip
    """Add the weights in each lane's `common` channel to `sums[slot_of[leaf]]`, a vector for each cell.

    `sums` is (n_slots, n_cells * width), where the width of `units` is 2 or a multiple of 4.
    """
    reweights, rows, slots, count = len(factors) > 0, entries[0], entries[1], 0
    for k in range(len(is_chosen)):
        is_chosen[k] = slot_of[k] >= 0
    for run in range(len(runs)):
        label, start, stop = runs[run, 0], runs[run, 1], runs[run, 2]
        while start < stop:
            first, end = count, min(stop, start + len(units) - 1 - count)
            count, start = _select(leaf, start, end, is_chosen, rows, count), end
            for e in range(uint64(first), uint64(count)):
                slots[e] = slot_of[uint64(leaf[uint64(rows[e])])]
            for lane in range(len(common)):
                lane_weights, channel = weights[lane], uint64(common[lane])
                if channel_of[lane, label] != common[lane]:
                    for e in range(uint64(first), uint64(count)):
                        units[e, lane] = 0
                    continue
                total = 0
                for e in range(uint64(first), uint64(count)):
                    if reweights:
                        factor = factors[uint64(leaf[uint64(rows[e])]), channel]
                        units[e, lane] = _change(lane_weights, rows[e], factor, is_writer)
                    else:
                        units[e, lane] = units_of(lane_weights[uint64(rows[e])])
                    total += units[e, lane]
                if is_writer and len(sums) == 1:
                    sums[0, lane] += total
                for e in range(uint64(first), uint64(count if is_writer and len(sums) > 1 else 0)):
                    sums[uint64(slots[e]), lane] += units[e, lane]
            if 2 * count < len(units) - 1 and (start < stop or run + 1 < len(runs)):
                continue
            _to_source(source, rows, count)
            for part in range(first_part, last_part):
                if list_start is not None:
                    starts = list_start[part * n_rows :]
                    for e in range(count):
                        _add_to_listed(
                            _row_of_lists(starts, cells, rows, e), units[e], sums[uint64(slots[e])]
                        )
                else:
                    offsets = _offsets(cell_start, part, panels.shape[2])
                    _add_vector_pairs(panels[part], offsets, entries, units, count, sums)
            count = 0


@kernel
def add_by_leaf(runs: Array, channel_of: Array, leaf: Array, weights: Array, sums: Array) -> None:
    """`sums` is (n_channels, n_leaves)."""
    for run in range(len(runs)):
        label, start, stop = runs[run, 0], runs[run, 1], runs[run, 2]
        for lane in range(len(channel_of)):
            own, lane_weights = sums[channel_of[lane, label]], weights[lane, start:stop]
            run_leaf = leaf[start:stop]
            for i in range(stop - start):
                own[uint64(run_leaf[i] if len(own) > 1 else 0)] += units_of(lane_weights[i])


@kernel
def multiply(
    runs: Array, channel_of: Array, leaf: Array, weights: Array, factors: Array,
    scale: Array, squares: Array, row_weights: Array,
) -> None:  # fmt: skip
    for run in range(len(runs)):
        label, start, stop = runs[run, 0], runs[run, 1], runs[run, 2]
        for lane in range(len(channel_of)):
            channel, lane_weights = channel_of[lane, label], weights[lane, start:stop]
            run_leaf = leaf[start:stop]
            for i in range(stop - start):
                lane_weights[i] = multiplied(lane_weights[i], factors[uint64(run_leaf[i]), uint64(channel)])
        squares[run] = _sum_of_squares(weights, start, stop, channel_of[:, label], scale, row_weights)


@kernel
def spread_lanes(vectors: Array, planes: Array, first: int, last: int, histogram: Array) -> None:
    """Add cells `first` to `last` of (n_slots, n_cells, width) to `planes[slot, lane]`, where not -1."""
    for slot in range(len(planes)):
        for top in range(first, last, 256):
            for lane in range(planes.shape[1]):
                if planes[slot, lane] >= 0:
                    for cell in range(uint64(top), uint64(min(top + 256, last))):
                        histogram[uint64(planes[slot, lane]), cell] += vectors[slot, cell, lane]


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
