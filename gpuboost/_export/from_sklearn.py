"""A fitted scikit-learn AdaBoost -> a `Model` whose trees send every row where scikit-learn's do."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.base import is_classifier
from sklearn.tree import (
    DecisionTreeClassifier,
    DecisionTreeRegressor,
    ExtraTreeClassifier,
    ExtraTreeRegressor,
)

from gpuboost._boosting.regression import R2
from gpuboost._ensemble.forest import LEAF, Forest
from gpuboost._ensemble.model import Model, StopReason
from gpuboost._inputs.read import Reader
from gpuboost._inputs.schema import Schema
from gpuboost._saving.checks import check_model
from gpuboost.rules import rule_for

_CLASS_TREES = (DecisionTreeClassifier, ExtraTreeClassifier)
_VALUE_TREES = (DecisionTreeRegressor, ExtraTreeRegressor)


def converted(fitted: Any) -> Model:
    _check_supported(fitted)
    names = tuple(map(str, fitted.feature_names_in_)) if hasattr(fitted, "feature_names_in_") else None
    reader = Reader(Schema(int(fitted.n_features_in_), names))
    forest = Forest.concatenate([_one_tree(tree) for tree in fitted.estimators_])
    if is_classifier(fitted):
        model = Model(rule_for("SAMME", len(fitted.classes_)), reader, fitted.classes_.copy(), forest)
    else:
        model = Model(R2(fitted.loss), reader, None, forest)

    # scikit-learn pads both to n_estimators, and gives no weight to a first regressor that failed.
    weight, error = (a[: len(forest)].copy() for a in (fitted.estimator_weights_, fitted.estimator_errors_))
    failed = len(forest) < len(fitted.estimator_weights_) or not weight.any()
    weight[0] = weight[0] or 1.0
    reason = StopReason.NO_BETTER_THAN_CHANCE if failed else StopReason.N_ESTIMATORS

    rounds = {"weight": weight, "error": error, "spread": np.ones(len(forest)), "progress": 0 * weight}
    if is_classifier(fitted):
        rule, root = model.rule, fitted.estimators_[0].tree_.value[0, 0]
        model = replace(model, prior=root / root.sum())
        # A learner's vote for class 0 is right in the first channel and wrong in the last.
        factors = rule.factors(np, weight[:, None] * (np.arange(rule.n_outputs) == 0))
        rounds["progress"] = -np.log((1 - error) * factors[:, 0] + error * factors[:, -1])
    model = replace(model, rounds=rounds, stop_reason=reason if error[-1] else StopReason.PERFECT_FIT)
    try:
        check_model(model)
    except ValueError as problem:
        raise ValueError(f"from_sklearn cannot convert this model: {problem}.") from None
    return model


def _check_supported(fitted: Any) -> None:
    if getattr(fitted, "algorithm", None) == "SAMME.R":  # unpickled from scikit-learn before 1.6
        raise ValueError("from_sklearn converts SAMME, not SAMME.R; fit that again with gpuboost.")
    kinds = _CLASS_TREES if is_classifier(fitted) else _VALUE_TREES
    if not fitted.estimators_:
        raise ValueError("This model has no learners, because its fit failed.")
    for tree in fitted.estimators_:
        if getattr(tree, "is_categorical_", None) is not None:
            raise ValueError(
                "from_sklearn cannot convert splits on categories; fit that again with gpuboost."
            )
        if type(tree) not in kinds:
            raise ValueError(
                f"from_sklearn converts an AdaBoost of {kinds[0].__name__} or {kinds[1].__name__}, "
                f"not of {type(tree).__name__}. Pass that as `estimator` to gpuboost, and fit again."
            )


def _one_tree(estimator: Any) -> Forest:
    tree = estimator.tree_
    is_split = tree.children_left >= 0
    left, right = tree.children_left[is_split], tree.children_right[is_split]
    impurity = tree.impurity * tree.weighted_n_node_samples
    gain = np.zeros(tree.node_count)
    gain[is_split] = np.fmax(impurity[is_split] - impurity[left] - impurity[right], 0)
    values = tree.value[:, 0, :]  # (n_nodes, n_classes), or (n_nodes, 1)
    nodes = {
        "feature": np.where(is_split, tree.feature, LEAF).astype(np.int32),
        "threshold": np.where(is_split, _last_value_going_left(tree.threshold), 0.0),
        "is_category": np.zeros_like(is_split),
        "missing_left": is_split & (tree.missing_go_to_left != 0),
        "left": np.where(is_split, 2 * np.cumsum(is_split) - 1, 0).astype(np.int32),
        "column": np.where(is_split, 0, values.argmax(axis=1)).astype(np.int32),
        "value": np.where(is_split[:, None], 0.0, 1.0 if type(estimator) in _CLASS_TREES else values),
        "cover": tree.n_node_samples / tree.n_node_samples[0],
        "gain": gain,
        "set_size": np.zeros(tree.node_count, np.int32),
    }
    order = np.append(0, np.stack([left, right], axis=1))  # the root, then each split's two children
    nodes = {name: array[order] for name, array in nodes.items()}
    return Forest(np.array([0, tree.node_count], np.int64), **nodes, members=np.zeros(0, np.uint16))


def _last_value_going_left(threshold: np.ndarray) -> np.ndarray:
    """Return the largest float64 x with `float32(x) <= threshold`, which is scikit-learn's test."""
    below = threshold.astype(np.float32)
    below = np.where(below > threshold, np.nextafter(below, -np.inf), below)
    halfway = (below.astype(np.float64) + np.nextafter(below, np.inf)) / 2
    return np.where(halfway.astype(np.float32) == below, halfway, np.nextafter(halfway, -np.inf))
