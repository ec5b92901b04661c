"""Random draws as a hash of what they are for, against the array API.

A draw depends on the seed, the round and the node or row alone. So every backend makes the same ones, in
any order and with no upload, and a warm start draws what one long fit would.
"""

from __future__ import annotations

import numpy as np

from gpuboost._arrays import Array, Namespace, elementwise
from gpuboost._boosting.weights import Weights
from gpuboost._layout.bins import Bins
from gpuboost.backends.base import Block

NEVER_DRAWN = 2**63 - 1
_DRAWN_UNIT = 2.0**-56  # the drawn rows weigh about 1, so this leaves room for a hundred times that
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


def tree_key(xp: Namespace, seed: int, n_rounds: int) -> Array:
    """Return the key of the last tree; adding 1 gives the next one's."""
    return xp.asarray([(seed << 32) + n_rounds], dtype=xp.uint64)


class FeatureDraws:
    """The order in which each node draws the features that are not constant."""

    def __init__(self, xp: Namespace, bins: Bins, n_drawn: int, key: Array) -> None:
        self.xp, self.n_drawn, self._key = xp, n_drawn, key
        self._features = xp.asarray(np.arange(bins.n_features, dtype=np.uint64))
        self._is_constant = xp.asarray(np.diff(bins.candidate_start) == 0)

    def order(self, paths: Array) -> Array:
        """Return (n_nodes, n_features) int64, rising with the draws, and 0 for draw number `n_drawn`."""
        xp = self.xp
        bits = hashed(xp, hashed(xp, self._key, paths)[:, None], self._features)
        keys = xp.where(self._is_constant, NEVER_DRAWN, xp.astype(bits >> 1, xp.int64))
        return keys - xp.sort(keys, axis=1, stable=False)[:, self.n_drawn - 1, None]


def row_lots(seed: int, first_row: int, n_rows: int) -> np.ndarray:
    """Return a fraction of 32 random bits for each row, which it keeps for the whole fit."""
    rows = np.arange(first_row, first_row + n_rows, dtype=np.uint64)
    return (hashed(np, ~np.array([seed], np.uint64), rows) >> 32) * 2.0**-32


class RowDraws:
    """Draws a row with probability min(1, n_drawn x its weight), and divides its weight by that."""

    def __init__(self, weights: Weights, n_drawn: float, key: Array) -> None:
        xp = weights.xp
        self.weights, self.n_drawn, self._key = weights, n_drawn, key
        self.scale = xp.full(weights.scale.shape, _DRAWN_UNIT, dtype=xp.float64)
        self._salts = xp.asarray([2**63, 2**63 + 1], dtype=xp.uint64)

    def histogram(self) -> Array:
        """Draw the rows of the next tree, and return their histogram."""
        weights = self.weights
        bits = weights.xp.astype(hashed(weights.xp, self._key, self._salts) >> 32, weights.xp.float64)
        shuffle = 2 * (bits[0] // 2**13) + 1, bits[1] * 2.0**-32
        weights.rows.draw(
            _is_drawn, _drawn_weights, weights.scale, weights.n_weighing_lanes, self.n_drawn, *shuffle
        )
        return weights.rows.histogram(None, weights.rows.n_channels)


def _row_weights(xp: Namespace, block: Block, scale: Array, n_lanes: int) -> Array:
    scaled = block.weights[:n_lanes, :] * xp.take(scale, block.channels[:n_lanes])[:, None]
    return scaled[0, :] if n_lanes == 1 else xp.sum(scaled, axis=0)


def _is_drawn(
    xp: Namespace, block: Block, scale: Array, n_lanes: int, n_drawn: float, *shuffle: Array
) -> Array:
    return _wins(xp, block.lot, *shuffle, _row_weights(xp, block, scale * n_drawn, n_lanes))


@elementwise
def _wins(xp: Namespace, lot: Array, multiplier: Array, offset: Array, chance: Array) -> Array:
    # A multiply-add modulo 1 gives each round new numbers at little cost. It is exact: 32 bits times 20.
    number = lot * multiplier
    number += offset
    number -= xp.floor(number)
    return number < chance


def chances(xp: Namespace, block: Block, scale: Array, n_lanes: int, n_drawn: float) -> Array:
    return xp.minimum(_row_weights(xp, block, scale * n_drawn, n_lanes), 1.0) + 1e-100


def _drawn_weights(
    xp: Namespace, block: Block, scale: Array, n_lanes: int, n_drawn: float, *_: Array
) -> Array:
    chance = chances(xp, block, scale, n_lanes, n_drawn)
    is_weight = block.channels < scale.shape[0]  # a last lane may count rows
    units = xp.take(scale, xp.where(is_weight, block.channels, 0)) / _DRAWN_UNIT
    return xp.where(is_weight[:, None], block.weights * units[:, None] / chance, block.weights)
