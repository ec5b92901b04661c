"""The built-in learner: trees grown on codes, turned many at once into a forest with real thresholds."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from gpuboost._boosting.criteria import TIE, Criterion, gains
from gpuboost._boosting.draws import tree_key
from gpuboost._boosting.grow import GrownTree, TreeGrower
from gpuboost._boosting.parameters import TreeParameters
from gpuboost._boosting.split import SplitSearch
from gpuboost._ensemble.forest import LEAF, NODE_FIELDS, Forest
from gpuboost._ensemble.model import Model
from gpuboost._layout.bins import A_SET, FIRST_WORD, MISSING_LEFT, MISSING_RIGHT, MISSING_UNSEEN, Bins
from gpuboost._layout.runs import places_in_runs, starts_of
from gpuboost.backends.base import Rows
from gpuboost.backends.portable import Backend


class TreeLearner(TreeGrower):
    def __init__(
        self,
        tree: TreeParameters,
        start: Model,
        backend: Backend,
        bins: Bins,
        rows: Rows,
        n_observations: float,
    ) -> None:
        self._one_class_per_leaf = start.rule.one_class_per_leaf
        criterion = start.rule.criterion(tree.criterion, tree.max_depth)
        search = SplitSearch(
            backend, bins, criterion, tree.min_samples_leaf, tree.min_weight_fraction_leaf, n_observations
        )
        key = tree_key(backend.xp, start.seed or 0, len(start))
        super().__init__(search, start.rule.start(backend.xp, rows), tree, key)

    def leaf_weights(self, records: Sequence[GrownTree]) -> np.ndarray:
        return np.concatenate([_leaf_totals(tree)[:, : len(tree.scale)] @ tree.scale for tree in records])

    def keep(
        self, records: Sequence[GrownTree], leaf_start: np.ndarray, outputs: np.ndarray, cover: np.ndarray
    ) -> Forest:
        if self.settings.n_drawn_rows:
            # Rows that were not drawn may have missing values where the drawn ones had none. They went right.
            for splits in (level.splits for tree in records for level in tree.levels):
                may_be_missing = self.bins.has_missing[splits[:, 0]] > 0
                splits[(splits[:, 3] == MISSING_UNSEEN) & may_be_missing, 3] = MISSING_RIGHT
        leaves = leaf_start, outputs, cover
        return _assemble(records, *leaves, self.bins, self.search.criterion, self._one_class_per_leaf)


def _leaf_totals(tree: GrownTree) -> np.ndarray:
    totals = tree.levels[0].halves
    for parents, _, halves in tree.levels[1:]:
        totals = halves if parents is None else np.concatenate([totals, halves[len(parents) :]])
        if parents is not None:
            totals[parents] = halves[: len(parents)]
    return totals


def _assemble(
    trees: Sequence[GrownTree],
    leaf_start: np.ndarray,
    outputs: np.ndarray,
    cover: np.ndarray,
    bins: Bins,
    criterion: Criterion,
    one_class_per_leaf: bool,
) -> Forest:
    """`outputs` and `cover` list the leaves of all trees, tree t's from `leaf_start[t]` on."""
    n_trees, roots = len(trees), leaf_start[:-1]
    scale = np.array([tree.scale for tree in trees])
    differs = (outputs != np.repeat(outputs[roots], np.diff(leaf_start), axis=0)).any(axis=1) & (cover > 0)
    is_constant = ~np.logical_or.reduceat(differs, roots)

    nodes = _blank_nodes(2 * len(outputs), 1 if one_class_per_leaf else outputs.shape[1])
    tree_of_node = np.zeros(2 * len(outputs), np.int64)
    tree_of_node[:n_trees] = np.arange(n_trees)
    node_of_leaf = np.full(len(outputs), -1)
    node_of_leaf[roots] = np.arange(n_trees)
    n_nodes, next_leaf, split_nodes, sets = n_trees, roots + 1, [], []
    for depth in range(max(len(tree.levels) for tree in trees)):
        members = [t for t, tree in enumerate(trees) if len(tree.levels) > depth]
        parents, own_splits, own_halves = zip(*(trees[t].levels[depth] for t in members), strict=True)
        sizes = np.array([len(splits) for splits in own_splits])
        splits, halves = np.concatenate(own_splits), np.concatenate(own_halves)
        tree, place = np.repeat(members, sizes), places_in_runs(sizes)
        first_half = 2 * np.arange(len(splits)) - place
        left, right = halves[first_half], halves[first_half + np.repeat(sizes, sizes)]
        left_leaf = roots[tree] + (place if parents[0] is None else np.concatenate(parents))
        right_leaf = next_leaf[tree] + place
        next_leaf[members] += sizes

        real = right.any(axis=1) & ~is_constant[tree]
        tree, node = tree[real], node_of_leaf[left_leaf[real]]
        left, right = (side[real, : scale.shape[1], None] * scale[tree, :, None] for side in (left, right))
        _write_splits(nodes, node, splits[real], left, right, bins, criterion)
        sets.append(_members(node, splits[real], bins))
        child = n_nodes + 2 * np.arange(len(node))
        nodes["left"][node] = node_of_leaf[left_leaf[real]] = child
        node_of_leaf[right_leaf[real]] = child + 1
        tree_of_node[child] = tree_of_node[child + 1] = tree
        n_nodes += 2 * len(node)
        split_nodes.append(node)

    leaves = np.flatnonzero(node_of_leaf >= 0)
    node = node_of_leaf[leaves]
    nodes["cover"][node] = cover[leaves]
    nodes["column"][node] = outputs[leaves].argmax(axis=1) if one_class_per_leaf else 0
    nodes["value"][node] = 1.0 if one_class_per_leaf else outputs[leaves]
    for node in reversed(split_nodes):
        nodes["cover"][node] = nodes["cover"][nodes["left"][node]] + nodes["cover"][nodes["left"][node] + 1]
    nodes["cover"][:n_trees] = 1.0
    return _by_tree(nodes, tree_of_node[:n_nodes], *np.concatenate(sets, axis=1))


def _blank_nodes(n_nodes: int, width: int) -> dict[str, np.ndarray]:
    nodes = {name: np.zeros(n_nodes) for name in ("threshold", "cover", "gain")}
    nodes |= {name: np.zeros(n_nodes, dtype=bool) for name in ("is_category", "missing_left")}
    nodes |= {name: np.zeros(n_nodes, np.int32) for name in ("left", "column")}
    return nodes | {"feature": np.full(n_nodes, LEAF, np.int32), "value": np.zeros((n_nodes, width))}


def _write_splits(
    nodes: dict[str, np.ndarray],
    node: np.ndarray,
    splits: np.ndarray,
    left: np.ndarray,
    right: np.ndarray,
    bins: Bins,
    criterion: Criterion,
) -> None:
    feature, _, high, side = splits[:, :FIRST_WORD].T
    # Where training saw no missing value, it will join the heavier side.
    left_is_heavier = criterion.weight(np, left)[:, 0] >= criterion.weight(np, right)[:, 0] - TIE
    nodes["feature"][node] = feature
    nodes["threshold"][node] = np.where(high == A_SET, 0.0, bins.edge_of(feature, np.maximum(high, 0)))
    nodes["is_category"][node] = high == A_SET
    nodes["missing_left"][node] = np.where(side == MISSING_UNSEEN, left_is_heavier, side == MISSING_LEFT)
    nodes["gain"][node] = gains(criterion, left[:, :, 0], right[:, :, 0])


def _members(node: np.ndarray, splits: np.ndarray, bins: Bins) -> np.ndarray:
    """Return (2, n_members): the node and the category of each member of these splits' sets."""
    node, splits = node[splits[:, 2] == A_SET], splits[splits[:, 2] == A_SET]
    words = np.ascontiguousarray(splits[:, FIRST_WORD:], "<i8")
    split, code = np.nonzero(np.unpackbits(words.view(np.uint8), axis=1, bitorder="little"))
    return np.stack([node[split], bins.edge_of(splits[split, 0], code).astype(np.int64)])


def _by_tree(
    nodes: dict[str, np.ndarray], tree_of_node: np.ndarray, node_of_member: np.ndarray, members: np.ndarray
) -> Forest:
    order, sizes = np.argsort(tree_of_node, kind="stable"), np.bincount(tree_of_node)
    place_in_tree = np.empty(len(order), np.int32)
    place_in_tree[order] = places_in_runs(sizes)
    nodes["left"] = place_in_tree[nodes["left"]]
    nodes["set_size"] = np.bincount(node_of_member, minlength=len(order)).astype(np.int32)
    members = members[np.lexsort((node_of_member, tree_of_node[node_of_member]))].astype(np.uint16)
    return Forest(starts_of(sizes), **{name: nodes[name][order] for name in NODE_FIELDS}, members=members)
