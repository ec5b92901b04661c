"""A GPU's check of itself. Integer sums are exact, so any difference is a fault."""

from __future__ import annotations

import numpy as np

from gpuboost._arrays import namespace_of, running_sum, to_host
from gpuboost._boosting.weights import Weights
from gpuboost._errors import DeviceError
from gpuboost._layout.bins import Bins


def check_histogram(weights: Weights, bins: Bins) -> None:
    """Compare the histogram that was carried through all rounds with a fresh one, and with its own totals."""
    fresh = weights.rows.histogram(None, weights.rows.n_channels)
    xp = namespace_of(fresh)
    ends = np.arange(len(fresh))[:, None] * bins.n_cells + np.append(0, bins.cell_start[1:] - 1)
    reached = to_host(xp.take(running_sum(xp.reshape(fresh, (-1,))), xp.asarray(ends.ravel())))
    sums = np.diff(reached, prepend=0).reshape(ends.shape)  # right even if the running sum wraps around
    fresh -= fresh if weights.rows.has_lots else weights.histogram  # drawn rows carry none
    if int(xp.min(fresh)) or int(xp.max(fresh)) or (sums != sums[:, :1]).any():
        raise DeviceError(
            f"The sums on {weights.rows.device} failed their check, so this fit cannot be trusted. "
            "Pass device='cpu', and please report the card, its driver and the version of CuPy."
        )
