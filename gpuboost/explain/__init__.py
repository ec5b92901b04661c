"""Looking inside a fitted model: its rules, SHAP values, margins and doubtful labels."""

from gpuboost.explain._margins import margins, staged_margins, suspect_labels
from gpuboost.explain._rules import Rule, Rules, rules
from gpuboost.explain._shap import shap_values

__all__ = ["Rule", "Rules", "margins", "rules", "shap_values", "staged_margins", "suspect_labels"]
