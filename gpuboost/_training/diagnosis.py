"""Telling the user what went wrong in a fit, and what to try next."""

from __future__ import annotations

from typing import Any

import numpy as np

from gpuboost._boosting.parameters import TreeParameters
from gpuboost._boosting.rule import Rule
from gpuboost._ensemble.model import Model
from gpuboost._training.evaluation import final_losses
from gpuboost._training.sample import Dataset

_RECENT_ROUNDS = 20


class BoostingWarning(UserWarning):
    """A fit diverged, or its weight collapsed onto a few rows."""


def first_failure(learner: Any, rule: Rule) -> str:
    remedy = "a stronger estimator" + ("" if rule.one_class_per_leaf else ", algorithm='SAMME'")
    if isinstance(learner, TreeParameters):
        remedy = f"deeper trees, such as max_depth={(learner.max_depth or 1) + 1}, weaker limits on them"
    if not getattr(rule, "is_built_in", True):
        remedy = f"`outputs` that lower the loss which {rule.name}.exponents defines, {remedy}"
    return (
        "The first learner is no better than chance (the same as or worse than random guessing), so "
        f"there is nothing to boost. Try {remedy}, or features that tell the classes apart."
    )


def divergence(model: Model, train: Dataset) -> str | None:
    """Measured on the model itself, since the loop caps each round's change of the weights."""
    if (learning_rate := model.rule.learning_rate) <= 1:  # steps this short cannot overshoot
        return None
    if final_losses(train, model)[1] <= model.rule.diverged_loss(
        lambda: final_losses(train, model.slice(0, 1))
    ):
        return None
    return (
        f"The fit diverges: its training loss has grown over {len(model)} rounds. "
        f"Lower learning_rate from {learning_rate} to 1 or less."
    )


def collapse(model: Model, n_rows: int) -> str | None:
    recent = model.rounds.get("effective_samples", np.empty(0))[-_RECENT_ROUNDS:]
    if len(recent) < 5 or recent.max() >= 10 or np.median(recent) >= min(5, n_rows / 40):
        return None
    # Strong learners also pile the weight on a few rows, but then get those rows right.
    if np.median(model.rounds["error"][-_RECENT_ROUNDS:]) <= 0.1:
        return None
    return (
        f"The weight has collapsed onto {np.median(recent):.0f} of {n_rows:,} rows, "
        "which now steer the fit. Look for wrong labels or outliers with "
        "gpuboost.explain.suspect_labels, or lower learning_rate."
    )
