"""When trees are grown on rows that are drawn by weight.

A tree that can fit the weighted rows perfectly leaves nothing to boost. Drucker's R2 and Breiman's arcing
grow each tree on a resample, whose errors on the other rows keep the rounds going.
"""

from __future__ import annotations

from dataclasses import replace
from numbers import Integral
from typing import Any

from gpuboost._boosting.parameters import TreeParameters

LEAST_DEEP = 6
_LEAST_ROWS = 32  # a draw from fewer may miss a class altogether
_RESAMPLED_SHARE = 0.632  # of the rows that a resample with replacement holds


def may_draw(tree: TreeParameters, n_rows: int, n_estimators: int) -> bool:
    return tree.max_depth >= LEAST_DEEP and n_rows >= _LEAST_ROWS and n_estimators > 1


def can_fit_every_row(tree: TreeParameters, n_rows: int, leaves_per_row: float) -> bool:
    limits = [2.0 ** min(tree.max_depth, 100), tree.max_leaf_nodes or 1e100]
    limits += [n_rows / tree.min_samples_leaf] if tree.min_samples_leaf > 1 else []
    limits += [1 / tree.min_weight_fraction_leaf] if tree.min_weight_fraction_leaf else []
    return min(limits) >= leaves_per_row * n_rows


def with_draws(tree: TreeParameters, subsample: Any, resamples: bool, n_rows: int) -> TreeParameters:
    wanted = subsample or (_RESAMPLED_SHARE if resamples else 1.0)
    n_drawn = float(wanted) if isinstance(wanted, Integral) else max(wanted * n_rows, 1.0)
    return replace(tree, n_drawn_rows=n_drawn, drawn_share=n_drawn / n_rows) if n_drawn < n_rows else tree
