"""Probabilities for a model without rows to find them from: a lone stump, a lost fit, a file of format 1."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from gpuboost._ensemble.model import Model


def with_rough_probabilities(model: Model, factor: float = 1.0) -> Model:
    """Return a classifier whose temperature follows the fall in its training loss."""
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
