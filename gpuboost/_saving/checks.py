"""Everything that scoring takes for granted about a model. The kernels check no index themselves."""

from __future__ import annotations

from typing import Any

import numpy as np

from gpuboost._boosting.weighting import WEIGHTINGS
from gpuboost._ensemble.forest import LEAF, Forest
from gpuboost._ensemble.model import Model
from gpuboost._errors import require
from gpuboost._images.table import HaarReader
from gpuboost._images.window import Window
from gpuboost._inputs.columns import TEMPORAL_KINDS
from gpuboost._inputs.schema import Category, Schema
from gpuboost._limits import MAX_CATEGORIES, MAX_CLASSES
from gpuboost._saving.absent import RULE_FACTS
from gpuboost.rules import BUILT_IN

TREE_DTYPES = {
    "tree_start": np.int64,
    "feature": np.int32,
    "threshold": np.float64,
    "is_category": np.bool_,
    "missing_left": np.bool_,
    "left": np.int32,
    "column": np.int32,
    "value": np.float64,
    "cover": np.float64,
    "gain": np.float64,
    "set_size": np.int32,
    "members": np.uint16,
}
_LARGEST_INDEX = 2**31 - 1
_LONGEST_SIDE = 2**17  # a longer window has more features than can be indexed


def check_model(model: Model) -> None:
    """Raise a ValueError that names the first invariant that does not hold."""
    _check_schema(model.schema)
    if isinstance(model.reader, HaarReader):
        _check_window(model.reader.window, model.schema)
    if isinstance(forest := model.learners, Forest):
        _check_arrays(forest)
        _check_links(forest)
        _check_splits(forest, model.schema)
        _check_leaves(forest, model)
    _check_rounds(model.rounds, len(model))
    if model.classes is not None:
        _check_probabilities(model)


def _is_array(array: Any, dtype: type, ndim: int = 1) -> bool:
    return isinstance(array, np.ndarray) and array.dtype == dtype and array.ndim == ndim


def _is_index(value: Any, end: int) -> bool:
    return type(value) is int and 0 <= value < end


def _within(values: np.ndarray, low: float, high: float = np.finfo(np.float64).max) -> bool:
    return bool(values.min() >= low and values.max() <= high)  # false if there is a NaN


def check_settings(state: dict[str, Any]) -> None:
    if (classes := state["classes"]) is None:
        require(state["algorithm"] == "R2", "a model without classes to be R2")
    else:
        if (facts := state["own_rule"]) is None:
            require(state["algorithm"] in BUILT_IN, "a known classification algorithm")
        else:
            require(
                {n: type(f) for n, f in facts.items()} == dict.fromkeys(RULE_FACTS, bool), "a rule's facts"
            )
        require(state["own_weighting"] or state["weighting"] in WEIGHTINGS, "a known weighting")
        require(type(state["algorithm"]) is type(state["weighting"]) is str, "names as text")
        _check_classes(classes)
        if (listed := state["all_classes"]) is not None:
            _check_classes(listed)
            require(set(classes.tolist()) < set(listed.tolist()), "the classes among all the classes")
    if (held_out := state["held_out"]) is not None:
        require(tuple(map(type, held_out)) == (float, int) and 0 < held_out[0] < 1, "a held-out share")
    require(state["loss"] in ("linear", "square", "exponential"), "a known loss")
    require(state["aggregate"] in ("median", "mean"), "a known aggregate")
    require(
        isinstance(state["calibration"], float) and 0 < state["calibration"] < np.inf,
        "a positive calibration",
    )
    require(isinstance(state["device"], str), "the device's name")
    require(type(state["resamples"]) is bool, "whether the fit resampled")
    require(state["seed"] is None or _is_index(state["seed"], 2**32), "a 32-bit seed")


def _check_classes(classes: Any) -> None:
    require(isinstance(classes, np.ndarray) and classes.ndim == 1, "the classes in a 1-D array")
    require(1 <= len(classes) <= MAX_CLASSES, f"1 to {MAX_CLASSES:,} classes")
    labels = classes.tolist()
    require(not any(isinstance(label, list | dict | np.ndarray | None) for label in labels), "plain labels")
    require(len(set(labels)) == len(labels), "distinct classes")


def _check_schema(schema: Schema) -> None:
    n_features, names = schema.n_features, schema.names
    require(_is_index(n_features, _LARGEST_INDEX) and n_features, "a positive number of features")
    for texts in (texts for texts in (names, schema.labels) if texts is not None):
        require(type(texts) is tuple and all(isinstance(text, str) for text in texts), "names as text")
        require(len(texts) == len(set(texts)) == n_features, "one name of its own for each feature")
    for columns in (schema.categories, schema.kinds):
        require(type(columns) is dict and all(_is_index(f, n_features) for f in columns), "known columns")
    require(
        type(schema.empty) is tuple and all(_is_index(f, n_features) for f in schema.empty), "known columns"
    )
    require(all(kind in TEMPORAL_KINDS for kind in schema.kinds.values()), "known kinds of time")
    for values in schema.categories.values():
        require(type(values) is tuple and all(isinstance(v, Category) for v in values), "plain categories")
        require(len(set(values)) == len(values) <= MAX_CATEGORIES, "distinct categories, within the limit")


def _check_window(given: Window, schema: Schema) -> None:
    require(not (schema.names or schema.categories or schema.kinds), "no columns in a model of images")
    shape = given.height, given.width
    require(all(_is_index(side, _LONGEST_SIDE) for side in shape), "the height and width of a window")
    window = Window.of(shape, given.normalize, given.feature_types)
    require(window == given and window.n_features == schema.n_features, "a window with the model's features")


def _check_rounds(rounds: dict[str, np.ndarray], n_rounds: int) -> None:
    require(n_rounds >= 1, "at least one round")
    require(type(rounds) is dict and rounds.keys() >= {"weight", "error", "spread", "progress"}, "the rounds")
    for name, values in rounds.items():
        require(_is_array(values, np.float64) and len(values) == n_rounds, f"a float64 {name} for each round")
    for name in rounds.keys() & {"weight", "spread", "swing"}:
        # The upper bound keeps their sums and squares finite.
        require(_within(rounds[name], 0, 1e150), f"each round's {name} to be finite and not negative")
    require(_within(rounds["progress"], -1e3, 1e3), "each round's progress to be within 1000 of zero")
    require(rounds["weight"][0] > 0, "a first learner with some weight")


def _check_probabilities(model: Model) -> None:
    if "temperature" in model.rounds:
        require(_within(model.rounds["temperature"], 1e-200), "finite, positive temperatures")
        require(_within(model.rounds["prior_weight"], 0, model.prior is not None), "prior weights up to 1")
    if (prior := model.prior) is not None:
        require(_is_array(prior, np.float64) and len(prior) == len(model.classes), "a prior for each class")
        require(_within(prior, 0, 1) and prior.any(), "a prior from 0 to 1")


def _check_arrays(forest: Forest) -> None:
    for name, dtype in TREE_DTYPES.items():
        array = getattr(forest, name)
        require(_is_array(array, dtype, 2 if name == "value" else 1), f"{name} as {dtype.__name__}")
    start, n_nodes = forest.tree_start, len(forest.feature)
    require(0 < n_nodes <= _LARGEST_INDEX, "some nodes")
    for name in TREE_DTYPES.keys() - {"tree_start", "members"}:
        require(len(getattr(forest, name)) == n_nodes, f"a {name} for each node")
    require(
        len(start) > 1 and start[0] == 0 and start[-1] == n_nodes and (start[1:] > start[:-1]).all(),
        "the trees to follow one another through all the nodes",
    )


def _check_links(forest: Forest) -> None:
    is_leaf, start = forest.feature == LEAF, forest.tree_start
    require(not forest.left[is_leaf].any(), "no children at a leaf")
    splits = np.flatnonzero(~is_leaf)
    left, end = forest.left_node[splits], start[forest.tree_of_node[splits] + 1]
    require(((splits < left) & (left + 1 < end)).all(), "children to follow their parent within its tree")
    arrivals = np.bincount(np.concatenate([start[:-1], left, left + 1]), minlength=len(is_leaf))
    require((arrivals == 1).all(), "exactly one path to each node")


def _check_splits(forest: Forest, schema: Schema) -> None:
    require(_within(forest.feature, LEAF, schema.n_features - 1), "splits on the model's own features")
    require(not np.isnan(forest.threshold).any(), "no NaN threshold")
    require(_within(forest.cover, 0) and _within(forest.gain, 0), "finite covers and gains")
    is_category = np.isin(forest.feature, list(schema.categories))
    require((is_category == forest.is_category).all(), "sets on the categorical features alone")
    sizes, members = forest.set_size, forest.members.astype(np.int64)
    require(_within(sizes, 0) and not sizes[~is_category].any(), "members in the sets of categories alone")
    require(sizes.sum(dtype=np.int64) == len(members), "as many members as the sets have")
    n_categories = [len(schema.categories[feature]) for feature in forest.feature[is_category].tolist()]
    require((members < np.repeat(n_categories, sizes[is_category])).all(), "splits on the listed categories")
    require(((np.diff(members) > 0) | (np.diff(forest.node_of_member) > 0)).all(), "each set in rising order")


def _check_leaves(forest: Forest, model: Model) -> None:
    n_outputs = model.rule.n_outputs
    width = 1 if model.rule.one_class_per_leaf else n_outputs
    require(forest.value.shape[1] == width, f"{width} values in a leaf")
    require(_within(forest.column, 0, n_outputs - width), "leaves to vote for the model's own outputs")
    require(np.isfinite(forest.value).all(), "finite leaf values")
    if model.rule.one_class_per_leaf:
        require((forest.value[:, 0] == (forest.feature == LEAF)).all(), "a vote of 1 in each SAMME leaf")
