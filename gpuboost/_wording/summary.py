"""What a notebook shows for a fitted estimator, under scikit-learn's diagram."""

from __future__ import annotations

from collections.abc import Iterable
from html import escape
from typing import Any

import numpy as np

from gpuboost._ensemble.forest import Forest
from gpuboost._ensemble.model import Model
from gpuboost._wording.rules import rules_of

_SHOWN = 5
_RULE_END = 150  # letters
_MOST_NODES = 5000  # wording more would make showing the estimator slow


def top_features(importances: np.ndarray, count: int) -> np.ndarray:
    """Return up to `count` features that have any importance, the most important first."""
    return np.argsort(-importances, kind="stable")[: min(count, np.count_nonzero(importances))]


def _shortened(rule: str) -> str:
    """Leave out the middle of a rule that lists many categories."""
    return rule if len(rule) <= 2 * _RULE_END else f"{rule[:_RULE_END]} ... {rule[-_RULE_END:]}"


def summary_html(model: Model) -> str:
    forest, errors = model.learners, model.rounds["error"]
    facts = {
        "algorithm": f"{model.rule.name}, fitted on {model.device}",
        "rounds": f"{len(model):,}, stopped by {model.stop_reason}",
        "learner error": f"{errors[0]:.3g} in the first round, {errors[-1]:.3g} in the last",
    }
    if "validation_error" in model.rounds:
        facts["validation error"] = f"{model.rounds['validation_error'][-1]:.4g}"
    if model.classes is not None:
        more = f", ... ({len(model.classes):,} in all)" if len(model.classes) > 10 else ""
        facts["classes"] = ", ".join(map(str, model.classes[:10])) + more
    strongest: Iterable[Any] = ()
    if isinstance(forest, Forest):
        shares = model.importances()
        facts["features"] = f"{np.count_nonzero(shares):,} of {len(shares):,} used"
        facts["most important"] = ", ".join(
            f"{model.reader.feature_name(f)} ({shares[f]:.0%})" for f in top_features(shares, _SHOWN)
        )
        strongest = rules_of(model)[:_SHOWN] if len(forest.feature) <= _MOST_NODES else ()
    rows = [
        *facts.items(),
        *(("" if i else "strongest rules", _shortened(str(rule))) for i, rule in enumerate(strongest)),
    ]
    # The classes keep Jupyter's MathJax from reading the text between two dollar signs as a formula.
    return (
        '<table class="gpuboost-summary tex2jax_ignore mathjax_ignore">'
        + "".join(
            f'<tr><th style="text-align:left">{name}</th>'
            f'<td style="text-align:left;white-space:pre-wrap">{escape(text)}</td></tr>'
            for name, text in rows
        )
        + "</table>"
    )
