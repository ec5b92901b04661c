"""Fitted trees as flat arrays on the host."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import cached_property

import numpy as np

from gpuboost._layout.runs import starts_of

LEAF = -1


@dataclass(frozen=True, eq=False)
class Forest:
    """The nodes of all trees, end to end. A tree's root comes first, and children follow parents.

    A row goes left if `x <= threshold`, or for a category if it is in the node's set; NaN follows
    `missing_left`. A leaf adds `value` to the outputs from `column` on, times its learner's weight.
    """

    tree_start: np.ndarray  # (n_trees + 1,) int64
    feature: np.ndarray  # (n_nodes,) int32, LEAF at a leaf
    threshold: np.ndarray  # (n_nodes,) float64
    is_category: np.ndarray  # (n_nodes,) bool
    missing_left: np.ndarray  # (n_nodes,) bool
    left: np.ndarray  # (n_nodes,) int32, counted from the tree's root; the right child is next; 0 at a leaf
    column: np.ndarray  # (n_nodes,) int32
    value: np.ndarray  # (n_nodes, width) float64; width is 1 or the number of classes; 0 at a split
    cover: np.ndarray  # (n_nodes,) float64: the share of the training rows, by sample weight
    gain: np.ndarray  # (n_nodes,) float64: the fall in the criterion at a split
    set_size: np.ndarray  # (n_nodes,) int32
    members: np.ndarray  # uint16: the nodes' sets end to end, as rising positions among the categories

    def __len__(self) -> int:
        return len(self.tree_start) - 1

    @classmethod
    def concatenate(cls, parts: Sequence[Forest]) -> Forest:
        tree_start = starts_of(np.concatenate([np.diff(part.tree_start) for part in parts]))
        return cls(
            tree_start,
            *(np.concatenate([getattr(part, name) for part in parts]) for name in (*NODE_FIELDS, "members")),
        )

    def slice(self, first: int, last: int) -> Forest:
        nodes = slice(self.tree_start[first], self.tree_start[last])
        tree_start = self.tree_start[first : last + 1] - self.tree_start[first]
        members = self.members[self.set_start[nodes.start] : self.set_start[nodes.stop]]
        return Forest(
            tree_start, **{name: getattr(self, name)[nodes] for name in NODE_FIELDS}, members=members
        )

    def set_of(self, node: int) -> tuple[int, ...]:
        return tuple(self.members[self.set_start[node] : self.set_start[node + 1]].tolist())

    @cached_property
    def set_start(self) -> np.ndarray:
        return starts_of(self.set_size)

    @cached_property
    def node_of_member(self) -> np.ndarray:
        return np.repeat(np.arange(len(self.set_size)), self.set_size)

    @cached_property
    def tree_of_node(self) -> np.ndarray:
        return np.repeat(np.arange(len(self)), np.diff(self.tree_start))

    @cached_property
    def left_node(self) -> np.ndarray:
        """Each node's left child among all nodes; a leaf gets itself."""
        own = np.arange(len(self.feature))
        return np.where(self.feature == LEAF, own, self.left + self.tree_start[self.tree_of_node])

    @cached_property
    def depth(self) -> np.ndarray:
        """(n_trees,): the most splits on a path from the root."""
        depth, nodes = np.zeros(len(self), np.int64), self.tree_start[:-1]
        while len(nodes := nodes[self.feature[nodes] != LEAF]):
            depth[self.tree_of_node[nodes]] += 1
            nodes = np.concatenate([self.left_node[nodes], self.left_node[nodes] + 1])
        return depth

    def outputs(self, n_outputs: int) -> np.ndarray:
        """Return (n_nodes, n_outputs): the leaf values written out in full."""
        outputs = np.zeros((len(self.feature), n_outputs))
        np.put_along_axis(outputs, self.column[:, None] + np.arange(self.value.shape[1]), self.value, axis=1)
        return outputs

    def importances(self, weights: np.ndarray, n_features: int) -> np.ndarray:
        """Return each feature's share of its trees' gains, averaged by the trees' `weights`."""
        splits = np.flatnonzero(self.feature != LEAF)
        tree, gain = self.tree_of_node[splits], self.gain[splits] + 1e-300
        shares = gain / np.bincount(tree, gain)[tree] * weights[tree]
        totals = np.bincount(self.feature[splits], shares, minlength=n_features)
        return totals / (totals.sum() or 1.0)


NODE_FIELDS = tuple(field.name for field in fields(Forest))[1:-1]
