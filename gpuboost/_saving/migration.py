"""Models that come as in format 1: without sets, and without temperatures or the rows to find them from."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from gpuboost._ensemble.model import Model
from gpuboost._inputs.reporting import require

_ADDED_IN_VERSION_2 = {
    "weighting": "exponential",
    "own_weighting": False,
    "resamples": False,
    **dict.fromkeys(("own_rule", "all_classes", "prior", "held_out")),
}


def upgraded(state: dict[str, Any]) -> dict[str, Any]:
    """Return a model's state with all that its version lacks."""
    state = _ADDED_IN_VERSION_2 | {"calibration": 1.0} | state | {"schema": {"empty": ()} | state["schema"]}
    return state | {"trees": _with_sets(state["trees"])} if "trees" in state else state


def _with_sets(trees: dict[str, Any]) -> dict[str, Any]:
    """In version 1, a split sent one category left: that at position `threshold`."""
    if "members" in trees:
        return trees
    is_category = np.asarray(trees["is_category"], dtype=bool)
    require(is_category.shape == np.shape(trees["threshold"]), "a threshold for each node")
    positions = np.asarray(trees["threshold"])[is_category]
    require(np.isin(positions, np.arange(1 << 16)).all(), "splits on the listed categories")
    return trees | {"set_size": is_category.astype(np.int32), "members": positions.astype(np.uint16)}


def with_rough_probabilities(model: Model, factor: float = 1.0) -> Model:
    """Return a classifier whose temperature follows the fall in its training loss, as in format 1."""
    if model.classes is None or "temperature" in model.rounds:
        return model
    rule, n_classes = model.rule, len(model.classes)
    if rule.one_class_per_leaf:
        votes_per_log_odds, overconfidence = 1.0, 0.6
    else:
        votes_per_log_odds, overconfidence = (0.5, 2.5) if rule.per_label else (n_classes - 1.0, 1.0)
    fall = np.cumsum(model.rounds["progress"])
    if model.prior is not None:  # which format 1 lacks; learning it is no overfitting
        fall += np.log(n_classes) + model.log_prior.mean()
    excess = overconfidence * fall / np.log(max(n_classes, 2))
    temperature = factor * (votes_per_log_odds * np.maximum(excess, 1) ** 0.8)
    return replace(
        model, rounds=model.rounds | {"temperature": temperature, "prior_weight": np.zeros(len(model))}
    )
