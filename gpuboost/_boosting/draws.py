"""Random draws as a hash of what they are for, against the array API.

A draw depends on the seed, the round and the node alone. So every backend makes the same ones, in
any order and with no upload, and a warm start draws what one long fit would.
"""

from __future__ import annotations

import numpy as np

from gpuboost._arrays import Array, Namespace, elementwise
from gpuboost._layout.bins import Bins

NEVER_DRAWN = 2**63 - 1
ROOT_PATH = np.zeros(1, np.uint64)


def child_paths(paths: np.ndarray) -> np.ndarray:
    """Return numbers for the left halves of some nodes and then their right halves."""
    return np.concatenate([3 * paths + 1, 3 * paths + 2])


@elementwise
def hashed(xp: Namespace, key: Array, number: Array) -> Array:
    """Return 64 random bits for each pair of uint64, by Steele, Lea and Flood's SplitMix64."""
    bits = key + (number + 1) * 0x9E3779B97F4A7C15
    bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9
    bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EB
    return bits ^ (bits >> 31)


class FeatureDraws:
    """The order in which each node draws the features that are not constant."""

    def __init__(self, xp: Namespace, bins: Bins, n_drawn: int, seed: int, n_rounds: int) -> None:
        self.xp, self.n_drawn = xp, n_drawn
        self._tree = xp.asarray([(seed << 32) + n_rounds], dtype=xp.uint64)
        self._features = xp.asarray(np.arange(bins.n_features, dtype=np.uint64))
        self._is_constant = xp.asarray(np.diff(bins.candidate_start) == 0)

    def next_tree(self) -> None:
        self._tree += 1

    def order(self, paths: Array) -> Array:
        """Return (n_nodes, n_features) int64, rising with the draws, and 0 for draw number `n_drawn`."""
        xp = self.xp
        bits = hashed(xp, hashed(xp, self._tree, paths)[:, None], self._features)
        keys = xp.where(self._is_constant, NEVER_DRAWN, xp.astype(bits >> 1, xp.int64))
        return keys - xp.sort(keys, axis=1, stable=False)[:, self.n_drawn - 1, None]
