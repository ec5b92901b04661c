"""A model as a list of readable rules."""

from __future__ import annotations

from typing import Any

import numpy as np

from gpuboost._arrays import on_device_of, to_host
from gpuboost._ensemble.model import Model
from gpuboost._wording.rules import Rule, Rules, rules_of
from gpuboost.explain._access import model_of, read_rows

__all__ = ["Rule", "Rules", "rules"]

_BLOCK_CELLS = 1 << 22


def rules(model: Any, X: Any = None) -> Rules:
    """Return the model as rules, the most influential first.

    A stump is one rule with two outcomes, and a deeper tree has one for each leaf. Repeats are merged,
    except in a weighted median, where they do not add up.

    Parameters
    ----------
    model : fitted estimator with the built-in trees
    X : anything that `model.predict` takes, optional
        Say where missing values go only for the columns that have some in `X`, and not for all.

    Examples
    --------
    >>> from gpuboost import AdaBoostClassifier
    >>> X = [[0], [1], [2], [3]]
    >>> rules(AdaBoostClassifier().fit(X, ["no", "no", "yes", "yes"]), X)
    if x[0] <= 1.5  then no +6.91  else yes +6.91
    """
    (fitted := model_of(model)).forest("rules")
    return rules_of(fitted, None if X is None else _missing(*read_rows(model, X)))


def _missing(model: Model, table: Any) -> set[int]:
    """Return those of the tested features that lack a value in some row."""
    scorer = model.scorer(table)
    step = max(1, _BLOCK_CELLS // len(scorer.features))
    blocks = (slice(top, min(top + step, table.shape[0])) for top in range(0, table.shape[0], step))
    with on_device_of(table):
        found = [(to_host(scorer.codes(table, rows)) == 0).any(axis=1) for rows in blocks]
    return set(scorer.features[np.any(found, axis=0)].tolist())
