"""One built-in tree -> a fitted scikit-learn tree with the same nodes, in the same order."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy.sparse import csc_array
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor
from sklearn.tree._tree import NODE_DTYPE, TREE_LEAF, TREE_UNDEFINED

from gpuboost._ensemble.forest import LEAF, Forest
from gpuboost._ensemble.model import Model
from gpuboost._ensemble.scoring import ForestScorer
from gpuboost.backends.portable import Backend

_N_SAMPLES = 10_000  # a model keeps only the shares of its rows


def sklearn_tree(model: Model, forest: Forest) -> Any:
    schema, is_leaf = model.schema, forest.feature == LEAF
    value, impurity = _describe_nodes(model, forest)
    nodes = np.zeros(len(is_leaf), NODE_DTYPE)
    nodes["left_child"] = np.where(is_leaf, TREE_LEAF, forest.left)
    nodes["right_child"] = np.where(is_leaf, TREE_LEAF, forest.left + 1)
    nodes["feature"] = np.where(is_leaf, TREE_UNDEFINED, forest.feature)
    nodes["threshold"] = np.where(is_leaf, TREE_UNDEFINED, forest.threshold)
    nodes["missing_go_to_left"], nodes["impurity"] = forest.missing_left, impurity
    nodes["weighted_n_node_samples"] = forest.cover * _N_SAMPLES
    nodes["n_node_samples"] = np.ceil(nodes["weighted_n_node_samples"].round(6))

    estimator = DecisionTreeRegressor() if model.classes is None else DecisionTreeClassifier()
    # A fit on no information sets whatever attributes this version of scikit-learn needs.
    targets = np.arange(value.shape[1]).repeat(2)
    estimator.fit(csc_array((len(targets), schema.n_features)), targets)
    make_tree, arguments, _ = estimator.tree_.__reduce__()
    estimator.tree_ = make_tree(*arguments)  # only a new tree makes room for the nodes of a state
    state = {"max_depth": int(forest.depth[0]), "node_count": len(nodes), "nodes": nodes}
    estimator.tree_.__setstate__(state | {"values": np.ascontiguousarray(value[:, None, :])})
    if schema.names:
        estimator.feature_names_in_ = np.array(schema.names, object)
    if model.classes is not None:
        estimator.classes_ = model.classes.copy()
    return estimator


def _describe_nodes(model: Model, forest: Forest) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean of the tree's answers for the training rows in each node, and their impurity."""
    value = forest.outputs(model.rule.n_outputs)
    if model.classes is not None and forest.value.shape[1] > 1:
        # The rounded votes, so that a tie is broken as `predict` breaks it.
        votes = ForestScorer(forest, model.weights, value.shape[1], Backend()).weighted_values
        value = np.exp((votes - votes.max(axis=1, keepdims=True)) / model.weights[0])
        value /= value.sum(axis=1, keepdims=True)
    variance = np.zeros(len(value))
    for node in np.flatnonzero(forest.feature != LEAF)[::-1]:
        children = slice(forest.left[node], forest.left[node] + 2)
        shares = forest.cover[children] + 1e-300
        value[node] = np.average(value[children], axis=0, weights=shares)
        squares = variance[children] + (value[children, 0] - value[node, 0]) ** 2
        variance[node] = np.average(squares, weights=shares)
    return value, variance if model.classes is None else 1 - (value**2).sum(axis=1)
