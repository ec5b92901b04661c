"""Binning a sparse matrix from its stored entries, on the host."""

from __future__ import annotations

from collections.abc import Callable
from itertools import chain, pairwise
from typing import Any

import numpy as np
import scipy.sparse

from gpuboost._binning.plan import BinPlan, Edges, assemble
from gpuboost._binning.quantiles import whole_mass
from gpuboost._binning.row_order import RowOrder
from gpuboost._layout.bins import Bins
from gpuboost._layout.codes import SparseCodes
from gpuboost._layout.distinct import Distinct, merge_equal
from gpuboost._layout.runs import starts_of
from gpuboost.backends.portable import Backend

_BLOCK_ENTRIES = 1 << 16


def even_blocks(starts: np.ndarray) -> list[tuple[int, int]]:
    """Return runs of the rows or columns that begin at `starts`, with similar numbers of entries."""
    cuts = np.searchsorted(starts, range(0, starts[-1], _BLOCK_ENTRIES))
    return list(pairwise(np.unique([0, *cuts, len(starts) - 1]).tolist()))


def sparse_bins(matrix: Any, plan: BinPlan, rows_and_mass: Callable[[bool], tuple], backend: Backend) -> Bins:
    """`rows_and_mass(from_all_rows)` gives rows, and each one's share of the mass."""
    columns, is_categorical = matrix.tocsc(), plan.is_categorical(0, matrix.shape[1])
    shares, n_rows = np.full((2, matrix.shape[0]), -1.0), [0, 0]
    for kind in (0, 1):
        rows, mass = rows_and_mass(bool(kind))
        shares[kind, rows], n_rows[kind] = mass, len(rows)

    def edges_of(bounds: tuple[int, int]) -> list[Edges]:
        features, block = np.arange(*bounds), columns[:, slice(*bounds)]
        whole = whole_mass(len(features))
        has_missing, distinct = _distinct(block, shares[1], n_rows[1], whole)
        has_many = np.diff(distinct.starts) + has_missing > plan.limit
        is_sampled = has_many & ~plan.needs_all_rows(is_categorical[features])
        groups: list[tuple[Any, Distinct]] = [(slice(None), distinct)]
        if n_rows[0] < n_rows[1] and is_sampled.any():  # as in a dense table
            kinds = [(kind, np.flatnonzero(is_sampled != kind)) for kind in (0, 1)]
            groups = [
                (own, _distinct(block[:, own], shares[k], n_rows[k], whole)[1])
                for k, own in kinds
                if len(own)
            ]
        return [
            plan.edges(features[own], has_missing[own], is_categorical[features[own]], found, whole)
            for own, found in groups
        ]

    return assemble(chain(*backend.map(edges_of, even_blocks(columns.indptr))), is_categorical)


def _distinct(columns: Any, mass: np.ndarray, n_rows: int, whole: int) -> tuple[np.ndarray, Distinct]:
    """Return which CSC columns have missing values, and their distinct values with the zeros."""
    n_features = columns.shape[1]
    feature = np.repeat(np.arange(n_features), np.diff(columns.indptr))
    kept = mass[columns.indices] >= 0
    feature, values = feature[kept], columns.data[kept].astype(np.float64)
    weight = mass[columns.indices[kept]]
    has_missing = np.bincount(feature[np.isnan(values)], minlength=n_features) > 0
    with_zeros = np.flatnonzero(np.bincount(feature, minlength=n_features) < n_rows)
    zero_mass = np.maximum(1 - np.bincount(feature, weight, minlength=n_features)[with_zeros], 0)
    feature = np.concatenate([feature, with_zeros])
    values = np.concatenate([values, np.zeros(len(with_zeros))])
    by_value = np.argsort(values)  # then by feature: three times as fast as lexsort
    by_value = by_value[np.argsort(feature.astype(np.min_scalar_type(n_features))[by_value], kind="stable")]
    starts = starts_of(np.bincount(feature, minlength=n_features))
    units = (np.concatenate([weight, zero_mass])[by_value] * whole).astype(np.int64)
    return has_missing, merge_equal(values[by_value], units, starts)


def sparse_codes(
    matrix: scipy.sparse.csr_array, bins: Bins, order: RowOrder, backend: Backend
) -> SparseCodes:
    """Return the histogram cell of every stored entry, with the rows in stored order."""
    source_rows = order.stored(np.arange(matrix.shape[0]))
    row_start = starts_of(np.diff(matrix.indptr)[source_rows])
    cells = np.empty(row_start[-1], np.uint32)

    def fill(bounds: tuple[int, int]) -> None:
        part = matrix[source_rows[slice(*bounds)]]
        cells[row_start[bounds[0]] : row_start[bounds[1]]] = _cells_of(part.indices, part.data, bins)

    backend.map(fill, even_blocks(row_start))
    zero_cell = _cells_of(np.arange(bins.n_features), np.zeros(bins.n_features), bins)
    return SparseCodes(row_start, cells, zero_cell.astype(np.uint32))


def _cells_of(feature: np.ndarray, values: np.ndarray, bins: Bins) -> np.ndarray:
    """Bisect every value's own feature's edges at once."""
    first = bins.edge_start[feature]
    low, last = first.copy(), first + bins.n_bins[feature] - 1
    for bit in reversed(range(int(bins.n_bins.max() - 1).bit_length())):
        low += (bins.edges.take(np.minimum(low + ((1 << bit) - 1), last)) < values) * (1 << bit)
    low = np.minimum(low, last)
    return bins.cell_start[feature] + np.where(np.isnan(values), 0, low - first + bins.has_missing[feature])
