"""Columns -> small integer codes and their bins."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from gpuboost._arrays import Array
from gpuboost._binning.quantiles import Distinct, choose_edges, merge_equal
from gpuboost._binning.row_order import RowOrder
from gpuboost._binning.sparse import even_blocks, sparse_codes, sparse_distinct
from gpuboost._inputs.table import SparseTable, Table
from gpuboost._layout.bins import Bins
from gpuboost._layout.codes import DenseCodes, SparseCodes
from gpuboost._layout.runs import places_in_runs, starts_of
from gpuboost._limits import MAX_BINS
from gpuboost.backends.portable import Backend

MOST_VALUES_TO_COLLECT = 1024


@dataclass
class Binner:
    """Bins the training rows of one table."""

    backend: Backend
    order: RowOrder
    labels: np.ndarray  # (n_source_rows,)
    weight: np.ndarray | None  # (n_source_rows,)
    max_bins: int | None
    categories: dict[int, int]  # the number of categories of each categorical feature

    def bin(self, table: Table) -> tuple[Bins, DenseCodes | SparseCodes]:
        if isinstance(table, SparseTable):
            columns = table.matrix.tocsc()
            bins = self.assemble(self._sparse_parts(columns), table.shape[1])
            return bins, sparse_codes(table.matrix, bins, self.order, self.backend)
        codes = self.empty_codes(table.shape[1])
        parts, first = [], 0
        for source in table.blocks():
            block = self.backend.readable(source)
            parts.append(self.dense_bins(block, first))
            self.backend.assign_codes(
                block, np.arange(block.shape[1]), parts[-1], codes, first, self._position
            )
            first += block.shape[1]
        return Bins.concatenate(parts), codes

    def empty_codes(self, n_features: int) -> DenseCodes:
        most_bins = min(self.max_bins or MAX_BINS, self.order.n_rows)
        n_codes = max(most_bins, *(n + 1 for n in self.categories.values()), 1)
        return self.backend.empty_codes(self.order.n_rows, n_features, n_codes)

    def dense_bins(self, block: Array, first: int) -> Bins:
        """Return the bins of a block of columns, the first of which is feature `first`."""
        n_features = block.shape[1]
        is_categorical = self.is_categorical(first, n_features)
        most = min(self.max_bins or MAX_BINS, MOST_VALUES_TO_COLLECT)
        counts, values, has_missing = self.backend.few_values(block, self._position, most)
        is_few = counts + has_missing <= most
        few = np.flatnonzero(is_few)
        collected = Distinct(starts_of(counts[few]), values[few][np.arange(most) < counts[few, None]], None)
        parts = [self.edges(few, has_missing[few], collected, is_categorical)]

        may_be_exact = is_categorical | (most != self.max_bins)
        for from_all_rows in (False, True):
            features = np.flatnonzero(~is_few & (may_be_exact == from_all_rows))
            if len(features):
                rows, mass = self._all_rows if from_all_rows else self._sampled_rows
                width = max(1, self.backend.sort_cells // mass.shape[0])

                def edges_of(chosen: np.ndarray, rows: Array = rows, mass: Array = mass) -> Any:
                    ordered, ordered_mass = self.backend.sort_columns(block, rows, chosen, mass)
                    distinct = merge_equal(ordered, ordered_mass, np.arange(len(chosen) + 1) * mass.shape[0])
                    return self.edges(chosen, has_missing[chosen], distinct, is_categorical)

                parts += self.backend.map(edges_of, np.split(features, range(width, len(features), width)))
        return self.assemble(parts, n_features, first)

    def _sparse_parts(self, columns: Any) -> list[Any]:
        mass = np.zeros(columns.shape[0])
        kept = np.flatnonzero(self.order.position >= 0)
        mass[kept] = self.balanced_mass(kept)
        is_categorical = self.is_categorical(0, columns.shape[1])

        def edges_of(bounds: tuple[int, int]) -> Any:
            has_missing, distinct = sparse_distinct(columns[:, bounds[0] : bounds[1]], mass, self.order)
            return self.edges(np.arange(*bounds), has_missing, distinct, is_categorical)

        return self.backend.map(edges_of, even_blocks(columns.indptr))

    def edges(
        self, features: np.ndarray, has_missing: np.ndarray, distinct: Distinct, is_categorical: np.ndarray
    ) -> Any:
        limit = np.where(is_categorical[features], MAX_BINS, (self.max_bins or MAX_BINS) - has_missing)
        if self.max_bins is None and (counts := np.diff(distinct.starts)).max(initial=0) >= MAX_BINS:
            raise ValueError(
                f"max_bins=None searches every midpoint, but a feature has {counts.max():,} distinct "
                f"values and the limit is {MAX_BINS - 1:,}; set max_bins to a number."
            )
        return features, has_missing, *choose_edges(distinct, limit, is_categorical[features])

    def assemble(self, parts: Iterable[Any], n_features: int, first: int = 0) -> Bins:
        """Put (features, has_missing, n_bins, edges) parts in feature order."""
        features, has_missing, counts, edges = (np.concatenate(field) for field in zip(*parts, strict=True))
        in_order = np.argsort(features)
        n_values = counts[in_order]
        n_bins = np.maximum(n_values, 1)  # a feature that is always missing is a constant
        placed = np.full(n_bins.sum(), np.inf)
        placed[np.repeat(starts_of(n_bins)[features], counts) + places_in_runs(counts)] = edges
        missing = has_missing[in_order].astype(np.int64) * (n_values > 0)
        return Bins(placed, n_bins, missing, self.is_categorical(first, n_features))

    def is_categorical(self, first: int, n_features: int) -> np.ndarray:
        mask = np.zeros(n_features, dtype=bool)
        mask[[f - first for f in self.categories if first <= f < first + n_features]] = True
        return mask

    def balanced_mass(self, rows: np.ndarray) -> np.ndarray:
        """Return the rows' weights with every label's total made equal, so that none is hidden."""
        labels = self.labels[rows]
        weight = np.ones(len(rows)) if self.weight is None else self.weight[rows]
        totals = np.bincount(labels, weight)
        return weight / (totals[labels] * np.count_nonzero(totals))

    def _on_device(self, rows: np.ndarray) -> tuple[Array, Array]:
        return self.backend.xp.asarray(rows), self.backend.xp.asarray(self.balanced_mass(rows))

    @cached_property
    def _sampled_rows(self) -> tuple[Array, Array]:
        return self._on_device(self.order.sampled)

    @cached_property
    def _all_rows(self) -> tuple[Array, Array]:
        return self._on_device(np.flatnonzero(self.order.position >= 0))

    @cached_property
    def _position(self) -> Array:
        return self.backend.xp.asarray(self.order.position)
