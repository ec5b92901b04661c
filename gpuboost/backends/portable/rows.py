"""Routing rows and adding them up, in plain array API code."""

from __future__ import annotations

import numpy as np

from gpuboost._arrays import Array, Namespace, to_host
from gpuboost._layout.bins import A_SET, FIRST_WORD, Bins
from gpuboost._layout.codes import RowData, SparseCodes
from gpuboost._layout.scalars import goes_left, in_set, weight_formulas
from gpuboost.backends.base import LocalRows


class PortableRows(LocalRows):
    """Keeps the histogram cell of every entry, which is simple and takes eight bytes each."""

    def __init__(self, xp: Namespace, bins: Bins, data: RowData) -> None:
        super().__init__(xp, bins, data)
        self.units_of, self._multiplied = weight_formulas(
            lambda w: xp.astype(xp.floor(w), xp.int64), xp.maximum
        )
        self.label = xp.asarray(np.repeat(np.arange(self.n_labels), np.diff(self.label_start)))
        self.channel = xp.take(self.channel_of, self.label, axis=1)  # (n_lanes, n_rows)
        self.cell_start = xp.asarray(bins.cell_start)
        self._entries = (_SparseEntries if isinstance(data.codes, SparseCodes) else _DenseEntries)(self)

    def split(self, parents: Array | None, splits: Array, n_leaves: int) -> Array:
        xp, n_splits = self.xp, splits.shape[0]
        if n_leaves == 1:
            self.leaf[...] = 0
        slot = leaf = xp.astype(self.leaf, xp.int64)
        if parents is not None:
            slot = xp.take(scatter_add(xp, n_leaves, parents, xp.arange(1, n_splits + 1)) - 1, leaf)
        own = xp.maximum(slot, 0)
        feature, low, high, also = xp.unstack(
            splits[:, :4] if n_leaves == 1 else xp.take(splits[:, :4], own, axis=0), axis=1
        )
        code = self._entries.codes_of(feature)
        stays = goes_left(code, low, high, also)
        if (width := splits.shape[1]) > FIRST_WORD:
            place = own * width + xp.minimum(FIRST_WORD + (code >> 6), width - 1)
            stays = xp.where(
                high == A_SET, in_set(code, xp.take(xp.reshape(splits, (-1,)), place), also), stays
            )
        return self.assign(xp.where(stays | (slot < 0), leaf, n_leaves + slot), n_leaves + n_splits)

    def assign(self, leaf: Array, n_leaves: int) -> Array:
        """Put the rows in the given leaves; return their multiplicities by (leaf, label)."""
        xp = self.xp
        self.leaf[...] = xp.astype(leaf, xp.int32)
        multiplicity = xp.ones_like(leaf) if self.multiplicity is None else self.multiplicity
        counts = scatter_add(xp, n_leaves * self.n_labels, leaf * self.n_labels + self.label, multiplicity)
        return xp.reshape(counts, (n_leaves, self.n_labels))

    def histogram(self, plane_of: Array | None, n_planes: int) -> Array:
        planes = self.channel if plane_of is None else self._look_up(plane_of)
        is_drawn, weights = self.drawn or (True, self.weights)
        return self._add_up(
            planes, self.xp.where((planes >= 0) & is_drawn, self.units_of(weights), 0), n_planes
        )

    def totals(self, n_leaves: int) -> Array:
        places = self.xp.astype(self.leaf, self.xp.int64) * (self.n_channels * (n_leaves > 1)) + self.channel
        sums = scatter_add(self.xp, n_leaves * self.n_channels, places, self.units_of(self.weights))
        return self.xp.reshape(sums, (n_leaves, self.n_channels))

    def reweight(self, factors: Array, scale: Array, histogram: Array | None) -> Array:
        xp = self.xp
        before = self.units_of(self.weights)
        self.weights[...] = self._multiplied(self.weights, self._look_up(factors))
        if histogram is not None:
            histogram += self._add_up(self.channel, self.units_of(self.weights) - before, self.n_channels)
        scales = xp.reshape(xp.take(scale, xp.reshape(self.channel, (-1,))), self.channel.shape)
        row_weights = xp.sum(self.weights * scales, axis=0)
        return xp.sum(row_weights * row_weights)

    def _look_up(self, table: Array) -> Array:
        """Return (n_lanes, n_rows): `table[leaf, channel]` for every weight."""
        xp = self.xp
        places = xp.astype(self.leaf, xp.int64) * self.n_channels + self.channel
        return xp.reshape(xp.take(xp.reshape(table, (-1,)), xp.reshape(places, (-1,))), places.shape)

    def _add_up(self, planes: Array, units: Array, n_planes: int) -> Array:
        xp, units = self.xp, self.xp.reshape(units, (-1,))
        chosen = xp.nonzero(units)[0]
        planes = xp.take(xp.reshape(planes, (-1,)), chosen)
        return self._entries.add_up(chosen % self.n_rows, planes, xp.take(units, chosen), n_planes)


class _DenseEntries:
    def __init__(self, rows: PortableRows) -> None:
        xp, panels, bins = rows.xp, rows.codes[0], rows.bins
        self.xp, self.n_cells = xp, bins.n_cells
        by_row = xp.reshape(
            xp.permute_dims(panels, (1, 0, 2)), (rows.n_rows, panels.shape[0] * panels.shape[2])
        )
        codes = xp.astype(by_row[:, : bins.n_features], xp.int64)
        self.codes = xp.reshape(codes, (-1,))
        self.row_start = xp.arange(rows.n_rows) * bins.n_features
        total_cell = xp.zeros((rows.n_rows, 1), dtype=xp.int64)
        self.cells = xp.concat([total_cell, codes + rows.cell_start[:-1]], axis=1)

    def codes_of(self, feature: Array) -> Array:
        return self.xp.take(self.codes, self.row_start + feature)

    def add_up(self, rows: Array, planes: Array, units: Array, n_planes: int) -> Array:
        xp = self.xp
        places = xp.take(self.cells, rows, axis=0)
        places += (planes * self.n_cells)[:, None]
        sums = scatter_add(xp, n_planes * self.n_cells, places, xp.repeat(units, places.shape[1]))
        return xp.reshape(sums, (n_planes, self.n_cells))


class _SparseEntries:
    def __init__(self, rows: PortableRows) -> None:
        xp, bins = rows.xp, rows.bins
        self.xp, self.n_cells, self.cell_start = xp, bins.n_cells, rows.cell_start
        self.row_start, self.cells, self.zero_cell = (xp.asarray(np.array(a, np.int64)) for a in rows.codes)
        self.row_key = xp.arange(rows.n_rows) * self.n_cells
        keys = xp.repeat(self.row_key, self.row_start[1:] - self.row_start[:-1]) + self.cells
        self.keys = xp.concat([keys, xp.asarray([rows.n_rows * self.n_cells])])

    def codes_of(self, feature: Array) -> Array:
        xp = self.xp
        start = xp.take(self.cell_start, feature)
        cell = xp.take(self.keys, xp.searchsorted(self.keys, self.row_key + start)) - self.row_key
        return (
            xp.where(cell < xp.take(self.cell_start, feature + 1), cell, xp.take(self.zero_cell, feature))
            - start
        )

    def add_up(self, rows: Array, planes: Array, units: Array, n_planes: int) -> Array:
        xp, size = self.xp, n_planes * self.n_cells
        start = xp.take(self.row_start, rows)
        lengths = xp.take(self.row_start, rows + 1) - start
        shift = xp.repeat(start + lengths - xp.cumulative_sum(lengths), lengths)
        cells = xp.take(self.cells, shift + xp.arange(shift.shape[0]))
        sums = scatter_add(
            xp, size, xp.repeat(planes * self.n_cells, lengths) + cells, xp.repeat(units, lengths)
        )
        sums = xp.reshape(
            sums + scatter_add(xp, size, planes * self.n_cells, units), (n_planes, self.n_cells)
        )
        # What no stored entry of a feature took belongs to its zero.
        reached = xp.take(xp.cumulative_sum(sums, axis=1), self.cell_start - 1, axis=1)
        rest = sums[:, :1] - (reached[:, 1:] - reached[:, :-1])
        places = xp.arange(n_planes)[:, None] * self.n_cells + self.zero_cell
        return sums + xp.reshape(scatter_add(xp, size, places, rest), sums.shape)


def scatter_add(xp: Namespace, size: int, places: Array, values: Array) -> Array:
    """Return `size` sums of `values` by `places`, which have one shape. The standard has no such call."""
    places, values = xp.reshape(places, (-1,)), xp.reshape(values, (-1,))
    if hasattr(xp.add, "at"):
        sums = xp.zeros(size, dtype=values.dtype)
        xp.add.at(sums, places, values)
        return sums
    return xp.asarray(scatter_add(np, size, to_host(places), to_host(values)))
