"""Best-first growth, a level at a time.

Growing leaf by leaf would take a pass over the rows for each. But a split that best-first growth would
not take among those known so far, it never takes. So each level makes the splits that it would, and
those that later ones displace are undone at the end.
"""

from __future__ import annotations

from heapq import heappop, heappush

import numpy as np

from gpuboost._boosting.criteria import Criterion


class BestFirst:
    """Splits are numbered as they are offered; the root's is 0."""

    def __init__(self, max_leaf_nodes: int, criterion: Criterion) -> None:
        self._most_splits, self._lowest_tied = max_leaf_nodes - 1, criterion.lowest_tied
        self._gains, self._children = [0.0], [[0, 0]]  # 0 for a side that has no split
        self._origins = [(0, 0), (0, 1)]  # the split and the side that each leaf came from
        self._made: list[np.ndarray] = []

    def choose(self, leaves: np.ndarray, gains: np.ndarray) -> np.ndarray:
        """Return which of these leaves to split now."""
        numbers = len(self._gains) + np.arange(len(leaves))
        for leaf, number in zip(leaves.tolist(), numbers.tolist(), strict=True):
            parent, side = self._origins[leaf]
            self._children[parent][side] = number
            self._children.append([0, 0])
        self._gains += gains.tolist()
        is_chosen = self._taken()[numbers]
        for leaf, number in zip(leaves[is_chosen].tolist(), numbers[is_chosen].tolist(), strict=True):
            self._origins[leaf] = number, 0
            self._origins.append((number, 1))
        self._made += [numbers[is_chosen]] if is_chosen.any() else []
        return is_chosen

    def kept(self) -> list[np.ndarray]:
        """Return which of the splits that were made belong in the tree, for each level below the root."""
        is_taken = self._taken()
        return [is_taken[numbers] for numbers in self._made]

    def _taken(self) -> np.ndarray:
        """Take the split with the most gain again and again; among tied ones, that of the oldest leaf."""
        if len(self._gains) <= self._most_splits:
            return np.ones(len(self._gains), dtype=bool)
        is_taken, waiting = np.zeros(len(self._gains), dtype=bool), [(0.0, 0, 0)]
        for step in range(self._most_splits):
            tied = [heappop(waiting)]
            least = self._lowest_tied(-tied[0][0])
            while waiting and -waiting[0][0] >= least:
                tied.append(heappop(waiting))
            first, *others = sorted(tied, key=lambda entry: entry[1])
            is_taken[first[2]] = True
            sides = enumerate(self._children[first[2]], 2 * step)
            for entry in others + [(-self._gains[child], age, child) for age, child in sides if child]:
                heappush(waiting, entry)
        return is_taken
