"""The bins of every feature, and where they lie in a histogram.

A feature's *codes* are 0 for missing, if it has missing values, and then one per bin, in order.
A histogram is a stack of *planes*, one per node and channel. A plane has one *cell* for its
total (cell 0) and then the cells of each feature, one per code. Features have only as many
cells as they need.

A *candidate* is one way to split on a feature: after each bin, and twice
over if there are missing values (sent right, then left). Candidates are numbered by feature and
then by threshold, which is the order that breaks ties.

A chosen *split* is four integers: the feature, the lowest and highest code that go left, and
one more code that does: 0 to take missing values along, or a negative number for none. In a table
with categories, words follow that have a bit for each code; they say which go left if the highest is `A_SET`.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gpuboost._layout.runs import places_in_runs, starts_of
from gpuboost._layout.scalars import split_of

MISSING_LEFT, MISSING_RIGHT, MISSING_UNSEEN = 0, -1, -2
A_SET, FIRST_WORD = -1, 4
FIRST_CELL, FIRST_CANDIDATE, N_CODES, HAS_MISSING = range(4)  # the columns of `Bins.table`


@dataclass(frozen=True, eq=False)
class Bins:
    """Ragged bin edges: a value's bin is the first whose edge it does not exceed."""

    edges: np.ndarray  # float64; a numeric feature ends with inf, a categorical one lists its values
    n_bins: np.ndarray  # (n_features,) int64, at least 1, without the missing code
    has_missing: np.ndarray  # (n_features,) int64, 0 or 1
    is_categorical: np.ndarray  # (n_features,) bool

    @classmethod
    def concatenate(cls, parts: Sequence[Bins]) -> Bins:
        if len(parts) == 1:
            return parts[0]
        return cls(*(np.concatenate([getattr(p, name) for p in parts]) for name in cls.__dataclass_fields__))

    def slice(self, first: int, last: int) -> Bins:
        per_feature = (field[first:last] for field in (self.n_bins, self.has_missing, self.is_categorical))
        return Bins(self.edges[self.edge_start[first] : self.edge_start[last]], *per_feature)

    @classmethod
    def constant(cls, n_features: int) -> Bins:
        """Return one bin for each feature."""
        zeros = np.zeros(n_features, np.int64)
        return cls(np.full(n_features, np.inf), zeros + 1, zeros, zeros > 0)

    @property
    def n_features(self) -> int:
        return len(self.n_bins)

    @cached_property
    def n_codes(self) -> np.ndarray:
        return self.n_bins + self.has_missing

    @cached_property
    def edge_start(self) -> np.ndarray:
        return starts_of(self.n_bins)

    @cached_property
    def cell_start(self) -> np.ndarray:
        # Features a multiple of 512 bytes apart would compete for the same few cache sets.
        return 1 + starts_of(self.n_codes + 8 * (self.n_codes % 64 == 0))

    @cached_property
    def n_cells(self) -> int:
        return int(self.cell_start[-1])

    @cached_property
    def candidate_start(self) -> np.ndarray:
        return starts_of((self.n_bins << self.has_missing) - 1)  # the last would take all rows

    @cached_property
    def n_candidates(self) -> int:
        return int(self.candidate_start[-1])

    @cached_property
    def split_width(self) -> int:
        return FIRST_WORD + (int(self.n_codes[self.is_categorical].max(initial=0)) + 63) // 64

    @cached_property
    def table(self) -> np.ndarray:
        """The layout for kernels: a row for each feature, and a last one with the two ends."""
        per_feature = np.pad([self.n_codes, self.has_missing], ((0, 0), (0, 1)))
        return np.stack([self.cell_start, self.candidate_start, *per_feature], axis=1)

    def candidate_features(self) -> np.ndarray:
        return np.repeat(np.arange(self.n_features), np.diff(self.candidate_start))

    def candidate_splits(self) -> np.ndarray:
        """Return the split of every candidate, and a last one that sends every row left."""
        feature = self.candidate_features()
        place = places_in_runs(np.diff(self.candidate_start))
        splits = np.stack([feature, *split_of(place, self.has_missing[feature])], 1)
        return np.concatenate([splits, [[0, 0, self.n_codes[0] - 1, MISSING_RIGHT]]])

    def edge_of(self, feature: np.ndarray, code: np.ndarray) -> np.ndarray:
        return self.edges[self.edge_start[feature] + code - self.has_missing[feature]]
