"""Checked feature columns, in the forms that binning and prediction read.

A table holds numbers only. Missing values are NaN, and a category is its position in the
schema's list, or -1 if it is not in the list.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, Protocol

import numpy as np

from gpuboost._arrays import Array, on_device_of

_BLOCK_BYTES = 64 << 20


class Table(Protocol):
    """Columns that can be read in parts, so that no whole copy is ever needed."""

    shape: tuple[int, int]  # (n_rows, n_features)
    device: str  # "cpu" or "cuda:<index>"

    def blocks(self) -> Iterator[Array]:
        """Yield runs of neighbouring columns, left to right, as (n_rows, width) arrays."""

    def read(self, rows: slice, features: np.ndarray) -> tuple[Array, np.ndarray]:
        """Return a 2-D array of `rows`, and the columns of it that hold `features`."""

    def take(self, rows: np.ndarray | slice) -> Table:
        """Return a table of the given rows."""


class ArrayTable:
    """One 2-D NumPy or CuPy array of any real dtype, strides and byte order."""

    def __init__(self, values: Array, device: str = "cpu") -> None:
        self.values = values
        self.shape = values.shape
        self.device = device

    def blocks(self) -> Iterator[Array]:
        yield self.values

    def read(self, rows: slice, features: np.ndarray) -> tuple[Array, np.ndarray]:
        return self.values[rows, :], features

    def take(self, rows: np.ndarray | slice) -> Table:
        with on_device_of(self):
            return ArrayTable(self.values[rows, :], self.device)


class ColumnTable:
    """Separate 1-D NumPy columns, each with a real dtype of its own."""

    device = "cpu"

    def __init__(self, columns: Sequence[np.ndarray]) -> None:
        self.columns = columns
        self.shape = (len(columns[0]), len(columns))

    def blocks(self) -> Iterator[Array]:
        width = max(1, _BLOCK_BYTES // (8 * self.shape[0]))
        for first in range(0, self.shape[1], width):
            yield np.stack(self.columns[first : first + width]).T

    def read(self, rows: slice, features: np.ndarray) -> tuple[Array, np.ndarray]:
        return np.stack([self.columns[f][rows] for f in features]).T, np.arange(len(features))

    def take(self, rows: np.ndarray | slice) -> Table:
        return ColumnTable([column[rows] for column in self.columns])


class SparseTable:
    """A SciPy CSR array with sorted indices and no duplicates; absent entries are zeros."""

    device = "cpu"

    def __init__(self, matrix: Any) -> None:
        self.matrix = matrix
        self.shape = matrix.shape

    def blocks(self) -> Iterator[Array]:
        raise TypeError("A sparse table is binned from its stored entries, never in dense blocks.")

    def read(self, rows: slice, features: np.ndarray) -> tuple[Array, np.ndarray]:
        return self.matrix[rows][:, features].toarray(), np.arange(len(features))

    def take(self, rows: np.ndarray | slice) -> Table:
        return SparseTable(self.matrix[rows])
