"""Taking coded rows through trees, in plain array API code."""

from __future__ import annotations

from gpuboost._arrays import Array, Namespace, first_true
from gpuboost._layout.bins import A_SET
from gpuboost._layout.codes import CodedTrees
from gpuboost._layout.scalars import goes_left, in_set
from gpuboost.backends.base import Processor
from gpuboost.backends.portable.rows import scatter_add


class Prediction(Processor):
    """`codes` is (n_features, n_rows) and `out` is (n_outputs, n_rows)."""

    def cells_per_row(self, n_leaf_values: int) -> int:
        """Return the working space that predicting a row takes, beyond its codes and outputs."""
        return 8 * n_leaf_values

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
            is_left = goes_left(code, low, high, also)
            if trees.sets.shape[0]:
                word = xp.take(trees.sets, xp.where(high == A_SET, low + (code >> 6), 0))
                is_left = xp.where(high == A_SET, in_set(code, word, also), is_left)
            node = xp.where(is_left, child, child + 1)
        return xp.reshape(node, (last - first, n_rows))

    def add_trees(self, codes: Array, trees: CodedTrees, first: int, last: int, out: Array) -> None:
        """Add the values of the leaves that the rows reach in trees `first` to `last`."""
        xp, (n_outputs, n_rows) = self.xp, out.shape
        leaves = xp.reshape(self.find_leaves(codes, trees, first, last), (-1,))
        output = xp.astype(xp.take(trees.column, leaves), xp.int64)[:, None] + xp.arange(trees.value.shape[1])
        place = output * n_rows + xp.tile(xp.arange(n_rows), (last - first,))[:, None]
        sums = scatter_add(xp, n_outputs * n_rows, place, xp.take(trees.value, leaves, axis=0))
        out += xp.reshape(sums, out.shape)

    def leaf_columns(self, codes: Array, trees: CodedTrees) -> Array:
        """Return (n_trees, n_rows) int32: `trees.column` at the leaf that each row reaches."""
        xp, leaves = self.xp, self.find_leaves(codes, trees, 0, trees.depth.shape[0])
        return xp.reshape(xp.take(trees.column, xp.reshape(leaves, (-1,))), leaves.shape)

    def add_stages(self, codes: Array, trees: CodedTrees, first: int, last: int, out: Array) -> Array:
        """Do as `add_trees`, and return (n_outputs, n_trees, n_rows): `out` after each tree."""
        stages = self.xp.empty((out.shape[0], last - first, out.shape[1]), dtype=self.xp.float64)
        for tree in range(first, last):
            self.add_trees(codes, trees, tree, tree + 1, out)
            stages[:, tree - first, :] = out
        return stages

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
        middle = first_true(xp, (2 * reached >= reached[-1, :]).T)[None, :]
        medians.append(xp.take_along_axis(ordered, middle, axis=0))
    return xp.concat(medians)
