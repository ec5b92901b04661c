"""Rows with their targets and weights."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Protocol

import numpy as np

from gpuboost._inputs.table import SparseTable

# Whole weights count repeated rows only if some row is this rare. Survey weights are whole, and all large.
LARGEST_LEAST_COUNT = 9.5


class Dataset(Protocol):
    """One sample, or several that live apart."""

    @property
    def device(self) -> str:
        """Where the rows live."""

    def map(self, function: Callable[..., Any], *arguments: Any) -> list[Any]:
        """Return `function(sample, *arguments)` for each sample."""


@dataclass(frozen=True)
class Sample:
    """Rows in one process. A row that is not kept is left out of everything."""

    table: Any  # a Table, or a ForeignTable
    target: np.ndarray  # unsigned positions in the classes, or float64 values
    weight: np.ndarray | None = None  # positive where a row is kept
    kept: np.ndarray | None = None  # bool; None keeps all
    first_row: int = 0  # its number among the rows of all shards
    repeats: np.ndarray | None = None  # the sample weights as given, if they are whole numbers

    @property
    def device(self) -> str:
        return self.table.device

    @property
    def n_rows(self) -> int:
        return len(self.target) if self.kept is None else int(np.count_nonzero(self.kept))

    @property
    def n_entries(self) -> int:
        return (
            self.table.matrix.nnz
            if isinstance(self.table, SparseTable)
            else self.n_rows * self.table.shape[1]
        )

    @cached_property
    def row_weights(self) -> np.ndarray:
        """Every row's weight, 0 if it is left out."""
        weight = np.broadcast_to(1.0, self.target.shape) if self.weight is None else self.weight
        return weight if self.kept is None else weight * self.kept

    def take(self, rows: np.ndarray | slice) -> Sample:
        weight, kept, repeats = (
            None if part is None else part[rows] for part in (self.weight, self.kept, self.repeats)
        )
        return Sample(self.table.take(rows), self.target[rows], weight, kept, repeats=repeats)

    def without(self, dropped: np.ndarray) -> Sample:
        return replace(self, kept=~dropped if self.kept is None else self.kept & ~dropped)

    def map(self, function: Callable[..., Any], *arguments: Any) -> list[Any]:
        return [function(self, *arguments)]


class Size(NamedTuple):
    n_rows: int
    n_entries: int
    largest_weight: float
    n_repeats: float  # NaN unless the sample weights are counts


def size_of(data: Dataset) -> Size:
    n_rows, n_entries, weights, n_repeats, least = zip(*data.map(_size), strict=True)
    are_counts = min(least) <= LARGEST_LEAST_COUNT
    return Size(sum(n_rows), sum(n_entries), max(weights), sum(n_repeats) if are_counts else np.nan)


def _size(sample: Sample) -> tuple:
    largest = 1.0 if sample.weight is None else float(sample.row_weights.max())
    repeats = np.array([np.nan]) if sample.repeats is None else sample.repeats[sample.row_weights > 0]
    n_repeats, least = float(np.minimum(repeats, 1e18).sum()), repeats.min(initial=np.inf)
    return sample.n_rows, sample.n_entries, largest, n_repeats, least
