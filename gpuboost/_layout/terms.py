"""A split criterion in the form that a backend can compile into its running sums."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np


class Terms(NamedTuple):
    """A score is `finish(xp, sum of the terms, left weight, weight, lightest)`.

    A term is `term(xp, left a, left b, total a, total b)` for each (a, b) of `pairs`. Those are channels,
    or -1 for the weight, which is the sum of the first `n_weighing` channels.
    """

    term: Callable
    finish: Callable
    pairs: np.ndarray  # (n_terms, 2) int64
    n_weighing: int
    lightest: float = 0.0
