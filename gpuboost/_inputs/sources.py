"""Whatever was passed as X, seen as columns that can be read and replaced one at a time."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any

import numpy as np
import scipy.sparse

from gpuboost._arrays import device_of, namespace_of, on_device_of, to_host
from gpuboost._inputs.columns import EXACT_INTEGERS, Column, column_from_array, may_exceed_float64
from gpuboost._inputs.table import ArrayTable, ColumnTable, SparseTable, Table
from gpuboost._inputs.tensors import as_array
from gpuboost._limits import MAX_ROWS

_BLOCK_CELLS = 1 << 20


class Source:
    """A frame or an array whose columns all have to be read, because any may not be numbers."""

    def __init__(self, data: Any) -> None:
        self.data = data
        self.n_rows, self.n_features = data.shape

    def features_to_read(self, fitting: bool) -> Iterable[int]:
        """Return the columns that cannot go into a table unseen."""
        return range(self.n_features)

    def column(self, feature: int, label: str) -> Column:
        if isinstance(self.data, np.ndarray):
            return column_from_array(self.data[:, feature], label)
        return self.data.column(feature, label)

    def table(self, columns: dict[int, np.ndarray]) -> Table:
        """Return the table with `columns` in place of the originals."""
        return ColumnTable([columns[feature] for feature in range(self.n_features)])


class DenseSource(Source):
    """A NumPy or CuPy array of real numbers."""

    def features_to_read(self, fitting: bool) -> Iterable[int]:
        if not fitting:
            return ()
        with on_device_of(self.data):
            return range(self.n_features) if may_exceed_float64(self.data) else self._empty_features()

    def _empty_features(self) -> list[int]:
        """Return the columns that are all NaN. Most are ruled out by their first rows."""
        if self.data.dtype.kind != "f":
            return []
        empty, top = np.flatnonzero(np.isnan(to_host(self.data[:1]))), 1
        while len(empty) and top < self.n_rows:
            rows = slice(top, top := top + min(8 * top, 1 + _BLOCK_CELLS // len(empty)))
            empty = empty[np.isnan(to_host(self.data[rows, empty])).all(axis=0)]
        return empty.tolist()

    def column(self, feature: int, label: str) -> Column:
        return Column("number", to_host(self.data[:, feature]))

    def table(self, columns: dict[int, np.ndarray]) -> Table:
        values = self.data
        if isinstance(values, np.ndarray):
            if not columns:
                return ArrayTable(values)
            return ColumnTable([columns.get(f, values[:, f]) for f in range(self.n_features)])
        if columns:
            with on_device_of(values):
                values = values.astype(np.result_type(values.dtype, np.float32))
                for feature, column in columns.items():
                    values[:, feature] = namespace_of(values).asarray(column)
        return ArrayTable(values, device_of(values))


class SparseSource(Source):
    """A SciPy CSR array of real numbers, in canonical form."""

    def features_to_read(self, fitting: bool) -> Iterable[int]:
        stored = self.data.data
        if not (fitting and may_exceed_float64(stored)):
            return ()
        rounded = stored.astype(np.float64)
        at_risk = rounded != stored if stored.dtype.kind == "f" else np.abs(rounded) >= EXACT_INTEGERS
        return np.unique(self.data.indices[at_risk]).tolist()

    def column(self, feature: int, label: str) -> Column:
        return Column("number", self.data[:, [feature]].toarray().ravel())

    def table(self, columns: dict[int, np.ndarray]) -> Table:
        if not columns:
            return SparseTable(self.data)
        appended = [scipy.sparse.csr_array(column[:, None]) for column in columns.values()]
        order = np.arange(self.n_features)
        order[list(columns)] = self.n_features + np.arange(len(columns))
        return SparseTable(_canonical_csr(scipy.sparse.hstack([self.data, *appended], "csr")[:, order]))


def open_frame(X: Any) -> Any:
    """Return `X` as a `Frame`, or None if it is not a data frame."""
    if not hasattr(type(X), "columns"):
        return None
    from gpuboost._inputs.frames import Frame

    return Frame(X)


def frame_source(frame: Any) -> Source:
    _check_shape(frame.shape)
    matrix = frame.matrix()
    return Source(frame) if matrix is None else array_source(matrix)


def array_source(X: Any) -> Source:
    is_sparse = scipy.sparse.issparse(X)
    values = X if is_sparse else as_array(X)
    if values.dtype.kind == "c":
        raise ValueError("Complex data not supported: pass the real and imaginary parts of X as columns.")
    _check_shape(values.shape)
    if is_sparse:
        return SparseSource(_canonical_csr(values))
    is_plain = values.dtype.kind in "biuf" and not isinstance(values, np.ma.MaskedArray)
    return DenseSource(values) if is_plain else Source(values)


def _check_shape(shape: tuple[int, ...]) -> None:
    if len(shape) != 2:
        remedy = (
            f"X.reshape(-1, {math.prod(shape[1:])}), to have one row per sample"
            if len(shape) > 2
            else "X.reshape(-1, 1) if it is a single feature, or X.reshape(1, -1) if it is a single sample"
        )
        raise ValueError(f"Expected 2D array for X, got shape {shape}. Reshape your data with {remedy}.")
    if 0 in shape:
        axis = "sample" if shape[0] == 0 else "feature"
        raise ValueError(f"X has 0 {axis}(s) (shape={shape}) while a minimum of 1 is required.")
    if shape[0] > MAX_ROWS:
        raise ValueError(f"X has {shape[0]:,} rows, and the limit is {MAX_ROWS:,}. Pass a sample or a part.")


def _canonical_csr(matrix: Any) -> Any:
    matrix = scipy.sparse.csr_array(matrix)
    if not matrix.has_canonical_format:
        matrix = matrix.copy()  # its buffers may still be the caller's
        matrix.sum_duplicates()
    return matrix
