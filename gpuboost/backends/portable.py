"""The primitives in plain array API code: the oracle for the tuned backends, and their interface.

A backend only moves and adds up data. The module docstrings of `bins` and `_boosting.weights` define the
words used here.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, nullcontext
from typing import Any, TypeVar

import numpy as np

from gpuboost._arrays import Array, Namespace, first_true, to_host, to_namespace
from gpuboost.backends.bins import Bins
from gpuboost.backends.codes import CodedTrees, DenseCodes, RowData
from gpuboost.backends.portable_training import Cells, PortableRows, scatter_add
from gpuboost.backends.rows import Rows

Result = TypeVar("Result")
_NO_CONTEXT = nullcontext()


class Backend:
    """Binning and prediction primitives, and the makers of the training ones."""

    device = "cpu"
    is_resident = False  # whether reading a result back is slow enough to run many rounds first
    search_cells = 1 << 17  # the size of the blocks that the score matrix is computed in
    sort_cells = 1 << 17  # the size of the blocks of columns that are sorted together
    predict_cells = 1 << 20  # the size of the blocks of rows that are predicted together

    def __init__(self, xp: Namespace = np) -> None:
        self.xp = xp

    def map(self, function: Callable[[Any], Result], items: Iterable[Any]) -> list[Result]:
        """Return `function` of each item, perhaps computed on several threads."""
        return [function(item) for item in items]

    def cells(self, bins: Bins) -> Cells:
        return Cells(self.xp, bins)

    def rows(self, bins: Bins, data: RowData) -> Rows:
        return PortableRows(self.xp, bins, data)

    def cells_per_row(self, n_leaf_values: int) -> int:
        """Return the working space that predicting a row takes, beyond its codes and outputs."""
        return 8 * n_leaf_values

    def activated(self) -> AbstractContextManager:
        """Return a context in which new arrays are made on this backend's device."""
        return _NO_CONTEXT

    def free_bytes(self) -> int:
        import psutil

        return int(psutil.virtual_memory().available)

    # Binning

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

    def few_values(
        self, block: Array, position: Array, most: int
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Collect each column's distinct values in the rows whose position is not -1.

        Returns, on the host: how many there are (anything above `most` if too many), the sorted
        values (n_columns, most) with any padding, and whether there is a NaN.
        """
        xp, n_columns = self.xp, block.shape[1]
        rows = xp.nonzero(position >= 0)[0]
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
        return counts, values, has_missing

    def sort_columns(
        self, block: Array, rows: Array, columns: np.ndarray, mass: Array
    ) -> tuple[Array, Array]:
        """Return the given cells sorted within each column, end to end, and their rows' `mass`."""
        xp = self.xp
        span = block[:, int(columns[0]) : int(columns[-1]) + 1]
        values = xp.take(xp.take(span, rows, axis=0).T, xp.asarray(columns - columns[0]), axis=0)
        order = xp.argsort(values, axis=1, stable=False)
        return xp.reshape(xp.take_along_axis(values, order, axis=1), (-1,)), xp.take(
            mass, xp.reshape(order, (-1,))
        )

    def panel_width(self, n_features: int) -> int:
        return n_features

    def empty_codes(self, n_rows: int, n_features: int, n_codes: int, width: int | None = None) -> DenseCodes:
        xp, width = self.xp, width or self.panel_width(n_features)
        dtype = xp.uint8 if n_codes <= 1 << 8 else xp.uint16 if n_codes <= 1 << 16 else xp.uint32
        return DenseCodes(xp.empty((-(-n_features // width), n_rows, width), dtype=dtype), n_features)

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
            block = xp.take(block, xp.argsort(position)[position.shape[0] - codes.panels.shape[1] :], axis=0)
        edges, starts = xp.asarray(bins.edges), bins.edge_start.tolist()
        for feature, (column, missing) in enumerate(
            zip(columns.tolist(), bins.has_missing.tolist(), strict=True)
        ):
            values = xp.astype(block[:, column], xp.float64)
            code = xp.searchsorted(edges[starts[feature] : starts[feature + 1] - 1], values)
            if missing:
                code = xp.where(xp.isnan(values), 0, code + 1)
            panel, place = divmod(first + feature, width)
            codes.panels[panel, :, place] = xp.astype(code, codes.panels.dtype)

    # Prediction. `codes` is (n_features, n_rows) and `out` is (n_outputs, n_rows).

    def find_leaves(self, codes: Array, trees: CodedTrees, first: int, last: int) -> Array:
        """Return (n_trees, n_rows): the node at which each row ends in trees `first` to `last`."""
        xp, n_rows = self.xp, codes.shape[1]
        node = xp.broadcast_to(trees.tree_start[first:last][:, None], (last - first, n_rows))
        node, rows = xp.reshape(node, (-1,)), xp.tile(xp.arange(n_rows), (last - first,))
        flat_codes = xp.reshape(codes, (-1,))
        for _ in range(int(xp.max(trees.depth[first:last]))):
            feature, low, high, also, child = xp.unstack(
                xp.astype(xp.take(trees.tests, node, axis=0), xp.int64), axis=1
            )
            code = xp.astype(xp.take(flat_codes, feature * n_rows + rows), xp.int64)
            node = xp.where(((low <= code) & (code <= high)) | (code == also), child, child + 1)
        return xp.reshape(node, (last - first, n_rows))

    def add_trees(self, codes: Array, trees: CodedTrees, first: int, last: int, out: Array) -> None:
        """Add the values of the leaves that the rows reach in trees `first` to `last`."""
        xp, (n_outputs, n_rows) = self.xp, out.shape
        leaves = xp.reshape(self.find_leaves(codes, trees, first, last), (-1,))
        output = xp.astype(xp.take(trees.column, leaves), xp.int64)[:, None] + xp.arange(trees.value.shape[1])
        place = output * n_rows + xp.tile(xp.arange(n_rows), (last - first,))[:, None]
        sums = scatter_add(xp, n_outputs * n_rows, place, xp.take(trees.value, leaves, axis=0))
        out += xp.reshape(sums, out.shape)

    def add_steps(self, codes: Array, step_start: Array, steps: Array, out: Array) -> None:
        """Add `steps[step_start[f] + code]`, of shape (n_outputs,), for every feature f."""
        xp = self.xp
        for feature in range(codes.shape[0]):
            out += xp.take(steps, xp.astype(codes[feature, :], xp.int64) + step_start[feature], axis=0).T

    def tree_medians(
        self, codes: Array, trees: CodedTrees, weights: Array, first: int, ranked: tuple[Array, Array]
    ) -> Array:
        """Return `running_medians` of the leaf values.

        `trees.column` ranks the leaves by value, and `ranked` is each rank's value and tree weight.
        """
        leaves = self.find_leaves(codes, trees, 0, weights.shape[0])
        values = self.xp.take(trees.value[:, 0], self.xp.reshape(leaves, (-1,)))
        return running_medians(self.xp, self.xp.reshape(values, leaves.shape), weights, first)


def running_medians(xp: Namespace, values: Array, weights: Array, first: int) -> Array:
    """Return the weighted median of each column of `values[: t + 1]`, for each t from `first` on.

    That is the lowest value with at least half of the integer `weights` at or below it.
    """
    order = xp.argsort(values, axis=0)
    ordered = xp.take_along_axis(values, order, axis=0)
    ordered_weights = xp.reshape(xp.take(weights, xp.reshape(order, (-1,))), order.shape)
    medians = []
    for last in range(first, values.shape[0]):
        reached = xp.cumulative_sum(xp.where(order <= last, ordered_weights, 0), axis=0)
        middle = first_true(xp, 2 * reached >= reached[-1, :], 0)[None, :]
        medians.append(xp.take_along_axis(ordered, middle, axis=0))
    return xp.concat(medians)
