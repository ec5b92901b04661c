"""A GPU's check of itself. Integer sums are exact, so any difference is a fault."""

from __future__ import annotations

import numpy as np

from gpuboost._arrays import to_host
from gpuboost._boosting.weights import Weights
from gpuboost._errors import DeviceError
from gpuboost._layout.bins import Bins


def check_histogram(weights: Weights, bins: Bins) -> None:
    """Compare the histogram that was carried through all rounds with a fresh one, and with its own totals."""
    carried, fresh = to_host(weights.histogram), to_host(weights.fresh_histogram())
    by_feature = np.add.reduceat(carried, bins.cell_start[:-1], axis=1)
    if (carried != fresh).any() or (by_feature != carried[:, :1]).any():
        raise DeviceError(
            f"The sums on {weights.rows.device} failed their check, so this fit cannot be trusted. "
            "Pass device='cpu', and please report the card, its driver and the version of CuPy."
        )
