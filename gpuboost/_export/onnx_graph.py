"""A `Model` -> an ONNX graph around one float64 TreeEnsemble, whose sums are those of the scorer."""

from __future__ import annotations

import json
from typing import Any

import numpy as np

from gpuboost import __version__
from gpuboost._ensemble.forest import LEAF, Forest
from gpuboost._ensemble.model import LEAST_LEAD, Model
from gpuboost._ensemble.scoring import ForestScorer, integer_weights
from gpuboost.backends.portable import Backend

try:
    from onnx import AttributeProto, ModelProto, TensorProto, helper, numpy_helper
except ImportError as error:
    raise ImportError("to_onnx needs the onnx package: pip install onnx onnxruntime") from error

_OPSETS = {"": 21, "ai.onnx.ml": 5}  # the older tree operators round their sums to float32
_IR_VERSION = 10
_BRANCH_LEQ = 0
_MOST_BYTES = 2**31 - 1  # of a protobuf message


class _Graph:
    """The nodes and constants so far. Values are referred to by name."""

    def __init__(self) -> None:
        self.nodes: list[Any] = []
        self.constants: list[Any] = []
        self.outputs: list[Any] = []

    def add(self, operator: str, *inputs: Any, n_outputs: int = 1, **attributes: Any) -> Any:
        """Append a node and return the name of each output; an input that is not a name is a constant."""
        names = [item if isinstance(item, str) else self._constant(item) for item in inputs]
        outputs = [f"{operator}_{len(self.nodes)}_{index}" for index in range(n_outputs)]
        self.nodes.append(helper.make_node(operator, names, outputs, **attributes))
        return outputs[0] if n_outputs == 1 else outputs

    def output(self, name: str, value: str, dtype: np.dtype, *row_shape: int) -> None:
        element = helper.np_dtype_to_tensor_dtype(dtype)
        self.nodes.append(helper.make_node("Cast", [value], [name], to=element))
        self.outputs.append(helper.make_tensor_value_info(name, element, ["n_rows", *row_shape]))

    def _constant(self, value: Any) -> str:
        self.constants.append(numpy_helper.from_array(np.asarray(value), f"constant_{len(self.constants)}"))
        return self.constants[-1].name


def build_model(model: Model, dtype: np.dtype) -> ModelProto:
    _check_size(model)
    graph, schema = _Graph(), model.schema
    if model.classes is not None:
        _add_classes(graph, model, dtype)
    else:
        values = _add_median(graph, model) if model.rule.takes_median else _add_mean(graph, model)
        graph.output("value", graph.add("Squeeze", values, [1]), dtype)
    element = helper.np_dtype_to_tensor_dtype(dtype)
    rows = helper.make_tensor_value_info("X", element, ["n_rows", schema.n_features])
    exported = helper.make_model(
        helper.make_graph(graph.nodes, f"AdaBoost {model.rule.name}", [rows], graph.outputs, graph.constants),
        opset_imports=[helper.make_opsetid(*opset) for opset in _OPSETS.items()],
        ir_version=_IR_VERSION,
        producer_name="gpuboost",
        producer_version=__version__,
    )
    metadata = {"feature_names": schema.names, "categories": schema.categories, "time_features": schema.kinds}
    metadata["classes"] = None if model.classes is None else _labels(model.listed_classes).tolist()
    helper.set_model_props(exported, {name: json.dumps(value) for name, value in metadata.items()})
    return exported


def _check_size(model: Model) -> None:
    forest = model.forest("to_onnx")
    n_leaves = int(np.count_nonzero(forest.feature == LEAF)) * forest.value.shape[1]
    # A split and a leaf take 27 bytes, and four integers of 7 bits to a byte.
    integers = n_leaves, n_leaves, model.schema.n_features, max(model.rule.n_outputs, len(forest))
    n_bytes = n_leaves * (27 + sum(1 + n.bit_length() // 7 for n in integers))
    n_bytes += sum(len(model.schema.categories[f]) for f in forest.feature[forest.is_category].tolist())
    if n_bytes > _MOST_BYTES:
        raise ValueError(
            f"This model would take about {n_bytes / 1e9:,.1f} GB in ONNX, where the limit is 2 GiB. "
            "Export model.truncate(n_rounds), or fit smaller trees or algorithm='SAMME', or use save."
        )


def _add_classes(graph: _Graph, model: Model, dtype: np.dtype) -> None:
    votes, labels = _add_sums(graph, model), _labels(model.classes)
    winner = graph.add("ArgMax", votes, axis=1, keepdims=0)
    graph.output("label", graph.add("Gather", labels, winner), labels.dtype)
    behind = graph.add("Sub", votes, graph.add("ReduceMax", votes, [1]))
    logits = graph.add("Div", behind, model.rounds["temperature"][-1])
    if prior_weight := model.rounds["prior_weight"][-1]:
        logs = prior_weight * model.log_prior
        offsets = graph.add("Sub", logs, graph.add("Gather", logs[:, None], winner))
        logits = graph.add("Min", graph.add("Add", logits, offsets), graph.add("Mul", logits, LEAST_LEAD))
    probabilities = graph.add("Softmax", logits, axis=1)
    if model.all_classes is not None:
        padded = graph.add("Pad", probabilities, [0, 0, 0, 1])
        probabilities = graph.add("Gather", padded, model.listed_columns, axis=1)
    graph.output("probabilities", probabilities, dtype, len(model.listed_classes))


def _labels(classes: np.ndarray) -> np.ndarray:
    """Return the classes in their own dtype if ONNX has it, and otherwise as text."""
    if classes.dtype.kind in "biuf" and classes.dtype.itemsize <= 8:
        return classes.astype(classes.dtype.newbyteorder("="))
    texts = [c.decode(errors="backslashreplace") if isinstance(c, bytes) else str(c) for c in classes]
    return np.array(texts, object)


def _add_mean(graph: _Graph, model: Model) -> str:
    return graph.add("Div", _add_sums(graph, model), model.total_weights[-1])


def _add_median(graph: _Graph, model: Model) -> str:
    forest, weights = model.forest("to_onnx"), integer_weights(model.weights)
    values = _add_trees(graph, forest, forest.value, forest.tree_of_node, len(forest))  # (n_rows, n_trees)
    ordered, order = graph.add("TopK", values, [len(forest)], n_outputs=2, axis=1, largest=0)
    reached = graph.add("CumSum", graph.add("Gather", weights, order), 1)
    is_past_half = graph.add("GreaterOrEqual", reached, (weights.sum() + 1) // 2)
    middle = graph.add("ArgMax", graph.add("Cast", is_past_half, to=TensorProto.INT32), axis=1)
    return graph.add("GatherElements", ordered, middle, axis=1)


def _add_sums(graph: _Graph, model: Model) -> str:
    forest, n_outputs = model.forest("to_onnx"), model.rule.n_outputs
    # These add up exactly in any order, so a tie of votes is a tie in every runtime.
    values = ForestScorer(forest, model.weights, n_outputs, Backend()).weighted_values
    return _add_trees(graph, forest, values, forest.column, n_outputs)


def _add_trees(graph: _Graph, forest: Forest, values: np.ndarray, target: np.ndarray, n_targets: int) -> str:
    """Return (n_rows, n_targets): the sum of the (n_nodes, width) `values`, added from `target` on."""
    is_leaf, roots = forest.feature == LEAF, forest.tree_start[:-1]
    # ONNX numbers splits and leaves apart, and a tree starts with a split: a lone leaf gets one.
    splits, leaves = np.append(np.flatnonzero(~is_leaf), roots[is_leaf[roots]]), np.flatnonzero(is_leaf)
    split_id, leaf_id = np.zeros((2, len(is_leaf)), np.int64)
    split_id[splits], leaf_id[leaves] = np.arange(len(splits)), np.arange(len(leaves))
    children = forest.left_node[splits] + np.outer([0, 1], ~is_leaf[splits])  # (2, n_splits)
    child_id = np.where(is_leaf, leaf_id, split_id)[children]
    # onnxruntime 1.21 to 1.23 take a root whose children have one number for a leaf, even if one of
    # them is a split. So the leaf of such a pair is listed again, under a number above every split's.
    clashes = np.flatnonzero(child_id[0] == child_id[1])
    twins = is_leaf[children[1, clashes]].astype(int), clashes
    child_id[twins] = len(leaves) + np.arange(len(clashes))
    leaves = np.append(leaves, children[twins])
    columns, column, threshold = _add_columns(graph, forest, splits)

    # An ONNX leaf holds one value, so each node is repeated for each value in ours.
    width = values.shape[1]
    copies = np.arange(width)
    integers = {
        "tree_roots": split_id[roots, None] * width + copies,
        "nodes_featureids": column.repeat(width),
        "nodes_missing_value_tracks_true": forest.missing_left[splits].repeat(width),
        "leaf_targetids": target[leaves, None] + copies,
    }
    for side, branch in enumerate(("true", "false")):
        integers[f"nodes_{branch}leafs"] = is_leaf[children[side]].repeat(width)
        integers[f"nodes_{branch}nodeids"] = child_id[side, :, None] * width + copies
    sums = graph.add(
        "TreeEnsemble",
        columns,
        domain="ai.onnx.ml",
        n_targets=n_targets,
        nodes_modes=numpy_helper.from_array(np.full(width * len(splits), _BRANCH_LEQ, np.uint8)),
        nodes_splits=numpy_helper.from_array(threshold.repeat(width)),
        leaf_weights=numpy_helper.from_array(values[leaves].ravel()),
    )
    for name, array in integers.items():  # `make_node` would check the type of every item in Python
        graph.nodes[-1].attribute.add(
            name=name, type=AttributeProto.INTS, ints=array.ravel().astype(int).tolist()
        )
    return sums


def _add_columns(graph: _Graph, forest: Forest, splits: np.ndarray) -> tuple[str, np.ndarray, np.ndarray]:
    """Return float64 columns on which every split is `x <= threshold`, and each split's column and threshold.

    A set gets a column of its own, 0 for its members and 1 for the rest, so that the runtime has one
    kind of test to make.
    """
    columns = graph.add("Cast", "X", to=TensorProto.DOUBLE)
    column, threshold = np.maximum(forest.feature[splits], 0), forest.threshold[splits]
    is_category, parts, n_sets = forest.is_category[splits], [], 0
    for feature in np.unique(column[is_category]).tolist():
        own = forest.feature[splits] == feature
        sets, place = np.unique(_right_sides(forest, splits[own]), axis=0, return_inverse=True)
        column[own], n_sets, unlisted = n_sets + place.ravel(), n_sets + len(sets), sets.shape[1] - 2.0
        x = graph.add("Gather", columns, feature, axis=1)
        is_listed = graph.add("Equal", x, graph.add("Clip", graph.add("Floor", x), 0.0, unlisted))
        row = graph.add(
            "Where", graph.add("IsNaN", x), unlisted + 1, graph.add("Where", is_listed, x, unlisted)
        )
        sides = graph.add("Gather", sets.T, graph.add("Cast", row, to=TensorProto.INT64))
        parts.append(graph.add("Cast", sides, to=TensorProto.DOUBLE))
    if not parts:
        return columns, column, threshold
    column[~is_category] += n_sets
    return graph.add("Concat", *parts, columns, axis=1), column, np.where(is_category, 0.0, threshold)


def _right_sides(forest: Forest, nodes: np.ndarray) -> np.ndarray:
    """Return a row for each node: 1 if it sends right each position, then any later one, then NaN."""
    sets = [forest.set_of(node) for node in nodes.tolist()]
    goes_right = np.ones((len(nodes), max(max(members, default=0) for members in sets) + 3), np.uint8)
    for row, members in zip(goes_right, sets, strict=True):
        row[list(members)] = 0
    goes_right[:, -1] = ~forest.missing_left[nodes]
    return goes_right
