"""A scikit-learn tree -> the built-in learner that equals it."""

from __future__ import annotations

import sys
from dataclasses import fields
from typing import Any

from gpuboost._boosting.parameters import TreeParameters

TREE_PARAMETERS = tuple(field.name for field in fields(TreeParameters) if field.repr)
_CRITERIA = {"gini": "gini", "entropy": "entropy", "log_loss": "entropy", "squared_error": "auto"}


def as_tree_parameters(estimator: Any, is_classifier: bool) -> TreeParameters | None:
    """Return the built-in learner that equals a scikit-learn tree, or None if there is none."""
    name = "DecisionTreeClassifier" if is_classifier else "DecisionTreeRegressor"
    # Whoever passes a tree has imported the module, which others need not wait for.
    if type(estimator) is not getattr(sys.modules.get("sklearn.tree"), name, None):
        return None
    estimator._validate_params()
    given, defaults = estimator.get_params(), type(estimator)().get_params()
    # As in scikit-learn's AdaBoost, the ensemble's random_state seeds the trees.
    others = given.keys() - {*TREE_PARAMETERS, "random_state"}
    if given["criterion"] not in _CRITERIA or not all(_is_default(given[n], defaults[n]) for n in others):
        return None
    settings = {name: given[name] for name in TREE_PARAMETERS}
    settings.update(criterion=_CRITERIA[given["criterion"]])
    return TreeParameters(**settings)


def _is_default(value: Any, default: Any) -> bool:
    return value is default or (type(value) is type(default) and value == default)
