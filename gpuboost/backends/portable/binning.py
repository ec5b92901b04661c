"""Reading a table's values and writing their codes, in plain array API code."""

from __future__ import annotations

import numpy as np

from gpuboost._arrays import Array, to_host, to_namespace
from gpuboost._layout.bins import Bins
from gpuboost._layout.codes import DenseCodes
from gpuboost._layout.distinct import Distinct, Survey, merge_equal
from gpuboost.backends.base import Processor


class Binning(Processor):
    def readable(self, block: Array) -> Array:
        """Return a 2-D block on this device, in a dtype that the primitives read without loss."""
        if isinstance(block, np.ndarray):
            if block.dtype.kind == "b":
                block = block.view(np.uint8)
            elif block.dtype.kind == "f" and block.itemsize not in (4, 8):
                block = block.astype(np.float32 if block.itemsize < 4 else np.float64)
            elif not (block.dtype.isnative and block.flags.aligned):
                block = block.astype(block.dtype.newbyteorder("="))
        return to_namespace(block, self.xp)

    in_reach = readable  # a block as the primitives below take it; a GPU leaves it where it is

    def order_rows(self, labels: np.ndarray, n_labels: int) -> tuple[Array, Array, np.ndarray]:
        """Sort rows stably by label, leaving out those of label `n_labels`.

        Returns the rows in order, each row's int32 position or -1, and on the host where each label starts.
        """
        source = np.argsort(labels, kind="stable")
        ends = np.searchsorted(labels[source], np.arange(n_labels, dtype=labels.dtype), side="right")
        position = np.full(len(labels), -1, np.int32)
        position[source[: ends[-1]]] = np.arange(ends[-1], dtype=np.int32)
        return source[: ends[-1]], position, np.append(0, ends)

    def few_values(self, block: Array, position: Array, most: int) -> Survey:
        """Collect up to `most` distinct values of each column, in the rows whose position is not -1."""
        xp, n_columns = self.xp, block.shape[1]
        rows = xp.asarray(np.flatnonzero(position >= 0))
        counts, values = np.empty(n_columns, np.int64), np.zeros((n_columns, most))
        has_missing = np.empty(n_columns, dtype=bool)
        width = max(1, self.sort_cells // rows.shape[0])
        for first in range(0, n_columns, width):
            part = slice(first, min(first + width, n_columns))
            ordered = xp.sort(
                xp.astype(xp.take(block[:, part], rows, axis=0).T, xp.float64), axis=1, stable=False
            )
            is_new = ~xp.isnan(ordered)
            has_missing[part] = ~to_host(is_new[:, -1])
            is_new[:, 1:] &= ordered[:, 1:] != ordered[:, :-1]
            count = xp.count_nonzero(is_new, axis=1)
            counts[part] = to_host(count)
            is_filled = (np.arange(most) < counts[part, None]) & (counts[part, None] <= most)
            values[part][is_filled] = to_host(ordered[is_new & (count <= most)[:, None]])
        return Survey(counts, values, has_missing)

    def distinct_values(
        self, block: Array, rows: np.ndarray, columns: np.ndarray, mass: np.ndarray
    ) -> Distinct:
        """Return the values of the given cells, each with the sum of its rows' integer `mass`."""
        ordered = self.sort_columns(block, self.xp.asarray(rows), columns, self.xp.asarray(mass))
        return merge_equal(*ordered, np.arange(len(columns) + 1) * len(rows))

    def sort_columns(
        self, block: Array, rows: Array, columns: np.ndarray, mass: Array
    ) -> tuple[Array, Array]:
        """Return the given cells sorted within each column, end to end, and their rows' `mass`."""
        xp = self.xp
        span = block[:, int(columns[0]) : int(columns[-1]) + 1]
        values = xp.take(xp.take(span, rows, axis=0).T, xp.asarray(columns - columns[0]), axis=0)
        order = xp.argsort(values, axis=1, stable=False)
        ordered = xp.reshape(xp.take_along_axis(values, order, axis=1), (-1,))
        return ordered, xp.take(mass, xp.reshape(order, (-1,)))

    def panel_width(self, n_features: int) -> int:
        return n_features

    def empty_codes(self, n_rows: int, n_features: int, n_codes: int, width: int | None = None) -> DenseCodes:
        xp, width = self.xp, width or self.panel_width(n_features)
        dtype = xp.uint8 if n_codes <= 1 << 8 else xp.uint16 if n_codes <= 1 << 16 else xp.uint32
        return DenseCodes(xp.empty((-(-n_features // width), n_rows, width), dtype=dtype))

    def assign_codes(
        self,
        block: Array,
        columns: np.ndarray,
        bins: Bins,
        codes: DenseCodes,
        first: int,
        position: Array | None,
    ) -> None:
        """Write the codes of `block[:, columns]` as features `first` onwards, each row at its position."""
        xp, width = self.xp, codes.panels.shape[2]
        if position is not None:
            source = np.full(codes.panels.shape[1] + 1, -1)
            source[position] = np.arange(len(position))
            block = xp.take(block, xp.asarray(np.maximum(source[:-1], 0)), axis=0)
            is_given = xp.asarray(source[:-1] >= 0)
        edges, starts = xp.asarray(bins.edges), bins.edge_start.tolist()
        for feature, (column, missing) in enumerate(
            zip(columns.tolist(), bins.has_missing.tolist(), strict=True)
        ):
            values = xp.astype(block[:, column], xp.float64)
            code = xp.searchsorted(edges[starts[feature] : starts[feature + 1] - 1], values)
            if missing:
                code = xp.where(xp.isnan(values), 0, code + 1)
            panel, place = divmod(first + feature, width)
            code, stored = xp.astype(code, codes.panels.dtype), codes.panels[panel, :, place]
            stored[...] = code if position is None else xp.where(is_given, code, stored)
