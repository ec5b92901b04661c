"""What an explanation needs from an estimator: its model, its trees and its feature names."""

from __future__ import annotations

from typing import Any

import numpy as np

from gpuboost._ensemble.forest import LEAF, Forest
from gpuboost._ensemble.model import Model
from gpuboost._fitted import FittedEstimator


def model_of(estimator: Any) -> Model:
    if not isinstance(estimator, FittedEstimator):
        raise TypeError(
            f"model must be a fitted gpuboost estimator, got {type(estimator).__name__}. For a Pipeline, "
            "pass its last step and the transformed X; for a search, its best_estimator_."
        )
    return estimator._fitted_model()


def tree_of(estimator: Any, purpose: str) -> tuple[Model, Forest]:
    """Return the model of a single built-in tree, and its nodes."""
    model = model_of(estimator)
    forest = model.forest(purpose)
    if len(model) > 1:
        raise ValueError(f"{purpose} takes one tree, such as model[0], but this model has {len(model):,}.")
    return model, forest


def read_rows(estimator: Any, X: Any) -> tuple[Model, Any]:
    """Return the model, and `X` as a table that it can score."""
    model_of(estimator)
    return estimator._read(X)


def classes_of(model: Model, purpose: str) -> np.ndarray:
    if model.classes is None:
        raise ValueError(f"{purpose} needs a classifier; for a regressor, look at y - model.predict(X).")
    return model.classes


def leaf_scores(model: Model, purpose: str) -> np.ndarray:
    """Return (n_nodes, n_scores): what each leaf adds to `decision_function` or to a regressor's mean."""
    forest, total = model.forest(purpose), model.total_weights[-1]
    if model.rule.takes_median:
        raise ValueError(
            f"{purpose} needs a model that adds up its trees. A weighted median does not, so it has no SHAP "
            "values and no shape functions; fit with aggregate='mean'."
        )
    is_leaf = forest.feature == LEAF
    alone = forest.outputs(model.rule.n_outputs)[is_leaf]
    if model.classes is not None:
        # The decision is a weighted mean of those that each tree would give if it held all the weight.
        alone = model.decision(alone * total, len(model)).reshape(len(alone), -1)
    scores = np.zeros((len(is_leaf), alone.shape[1]))
    scores[is_leaf] = alone * (model.weights / total)[forest.tree_of_node[is_leaf], None]
    return scores
