"""The state of a model in format 1 -> that of today."""

from __future__ import annotations

from typing import Any

import numpy as np

from gpuboost._errors import require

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
