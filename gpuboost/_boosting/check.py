"""A GPU's check of itself. Integer sums are exact, so any difference is a fault."""

from __future__ import annotations

import numpy as np

from gpuboost._arrays import to_host
from gpuboost._boosting.weights import Weights
from gpuboost._errors import DeviceError
from gpuboost._layout.bins import Bins


def check_histogram(weights: Weights, bins: Bins) -> None:
    """Compare the histogram that was carried through all rounds with a fresh one, and with its own totals."""
    fresh = to_host(weights.rows.histogram(None, weights.rows.n_channels))
    carried = fresh if weights.rows.has_lots else to_host(weights.histogram)  # drawn rows carry none
    by_feature = np.add.reduceat(carried, bins.cell_start[:-1], axis=1)
    if (carried != fresh).any() or (by_feature != carried[:, :1]).any():
        raise DeviceError(
            f"The sums on {weights.rows.device} failed their check, so this fit cannot be trusted. "
            "Pass device='cpu', and please report the card, its driver and the version of CuPy."
        )
