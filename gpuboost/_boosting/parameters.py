"""The parameters of the built-in trees."""

from __future__ import annotations

import math
from dataclasses import dataclass, field, replace
from numbers import Integral
from typing import Any

from gpuboost._limits import MAX_DEPTH


@dataclass(frozen=True)
class TreeParameters:
    """As the user gives them, until `in_counts`."""

    max_depth: Any
    min_samples_leaf: Any = 1
    max_features: Any = None
    criterion: str = "auto"
    min_weight_fraction_leaf: float = 0.0
    max_leaf_nodes: Any = None
    # Not a scikit-learn tree's own:
    n_drawn_rows: float = field(default=0, repr=False)  # by weight, for each tree; 0 takes all as they are
    drawn_share: float = field(default=1, repr=False)

    def in_counts(self, n_rows: int, n_features: int) -> TreeParameters:
        """Return them as whole numbers, with None for a limit that does not bind."""
        least, drawn = self.min_samples_leaf, self.max_features or n_features
        if isinstance(drawn, str):
            drawn = math.sqrt(n_features) if drawn == "sqrt" else math.log2(n_features)
        elif not isinstance(drawn, Integral):
            drawn *= n_features
        depth, leaves = int(min(self.max_depth or MAX_DEPTH, MAX_DEPTH)), self.max_leaf_nodes
        return replace(
            self,
            max_depth=depth,
            max_leaf_nodes=int(leaves) if leaves and int(leaves) < 2**depth else None,
            min_samples_leaf=int(least) if isinstance(least, Integral) else math.ceil(least * n_rows),
            max_features=max(1, int(drawn)) if drawn < n_features else None,
            min_weight_fraction_leaf=float(self.min_weight_fraction_leaf),
        )
