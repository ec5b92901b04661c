"""The estimator's parameters -> the learner that is boosted."""

from __future__ import annotations

import math
import sys
from dataclasses import dataclass
from numbers import Integral
from typing import Any

from gpuboost._boosting.grow import TreeSettings
from gpuboost._boosting.rules import Rule, Samme
from gpuboost._limits import MAX_DEPTH

TREE_PARAMETERS = ("max_depth", "min_samples_leaf", "max_features", "criterion", "min_weight_fraction_leaf")
_CRITERIA = {"gini": "gini", "entropy": "entropy", "log_loss": "entropy", "squared_error": "auto"}


@dataclass(frozen=True)
class TreeParameters:
    """The built-in learner's parameters, as the user gives them."""

    max_depth: int | None
    min_samples_leaf: int | float = 1
    max_features: int | float | str | None = None
    criterion: str = "auto"
    min_weight_fraction_leaf: float = 0.0

    def resolve(self, rule: Rule, n_rows: int, n_features: int) -> TreeSettings:
        criterion, least = self.criterion, self.min_samples_leaf
        if criterion == "auto" and isinstance(rule, Samme) and rule.n_labels == 2 and self.max_depth == 1:
            criterion = "error"
        least = int(least) if isinstance(least, Integral) else math.ceil(least * n_rows)
        depth, least_weight = int(self.max_depth or MAX_DEPTH), float(self.min_weight_fraction_leaf)
        return TreeSettings(depth, least, least_weight, self._count_drawn(n_features), criterion)

    def _count_drawn(self, n_features: int) -> int | None:
        wanted = self.max_features
        if wanted is None:
            return None
        if isinstance(wanted, str):
            count = math.sqrt(n_features) if wanted == "sqrt" else math.log2(n_features)
        else:
            count = float(wanted) if isinstance(wanted, Integral) else wanted * n_features
        return max(1, int(count)) if count < n_features else None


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
    depth = given["max_depth"] and min(given["max_depth"], MAX_DEPTH)
    settings = {name: given[name] for name in TREE_PARAMETERS}
    settings.update(max_depth=depth, criterion=_CRITERIA[given["criterion"]])
    return TreeParameters(**settings)


def _is_default(value: Any, default: Any) -> bool:
    return value is default or (type(value) is type(default) and value == default)
