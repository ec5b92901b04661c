"""The training rows of one process -> summaries of their columns, and small integer codes."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import accumulate
from typing import Any

import numpy as np

from gpuboost._arrays import Array, to_host
from gpuboost._binning.plan import BinPlan, Finish, merge_surveys
from gpuboost._binning.quantiles import whole_mass
from gpuboost._binning.row_order import RowOrder
from gpuboost._binning.sparse import sparse_bins, sparse_codes
from gpuboost._inputs.table import SparseTable, Table
from gpuboost._layout.bins import Bins
from gpuboost._layout.codes import DenseCodes, SparseCodes
from gpuboost._layout.distinct import Survey
from gpuboost.backends.portable import Backend


@dataclass
class Binner:
    """`labels` and `weight` go through the rows of all the `tables`, one after another."""

    backend: Backend
    plan: BinPlan
    tables: Sequence[Table]
    order: RowOrder
    labels: np.ndarray
    weight: np.ndarray | None
    label_mass: np.ndarray | None = None  # that each label has here, if other processes hold the rest
    _chosen: dict[bool, tuple[np.ndarray, np.ndarray]] = field(default_factory=dict)

    def bin(self) -> tuple[Bins, DenseCodes | SparseCodes]:
        """Bin a table that holds all the rows. Each block is read once, since it may have to be computed."""
        (table,) = self.tables
        if isinstance(table, SparseTable):
            order = RowOrder(to_host(self.order.position), self.order.label_start, self.order.sampled)
            bins = sparse_bins(table.matrix, self.plan, self._rows_and_mass, self.backend)
            return bins, sparse_codes(table.matrix, bins, order, self.backend)
        codes, parts = self._empty_codes(self.plan.most_codes(self.order.n_rows)), []
        for block, first, position in self._blocks():
            parts.append(
                self.plan.bins(self._survey(block, position), partial(self._summarise, block), first)
            )
            self.backend.assign_codes(block, np.arange(block.shape[1]), parts[-1], codes, first, position)
        return Bins.concatenate(parts), codes

    def survey(self) -> Survey:
        tables: list[list[Survey]] = []
        for block, first, position in self._blocks():
            tables += [] if first else [[]]
            tables[-1].append(self._survey(block, position))
        return merge_surveys([Survey(*map(np.concatenate, zip(*parts, strict=True))) for parts in tables])

    def summarise(self, features: np.ndarray, from_all_rows: bool, finish: Finish) -> list[Any]:
        rows, mass = self._rows_and_mass(from_all_rows)
        own_rows = [rows[(top <= rows) & (rows < top + table.shape[0])] - top for table, top in self._tops()]
        tables = [
            table if len(own) == table.shape[0] else table.take(own)
            for table, own in zip(self.tables, own_rows, strict=True)
            if len(own)
        ]
        units = (mass * whole_mass(len(features))).astype(np.int64)

        def summarise_group(chosen: np.ndarray) -> Any:
            reads = (table.read(slice(None), chosen) for table in tables)
            block = self.backend.xp.concat(
                [self.backend.readable(array[:, columns]) for array, columns in reads]
            )
            distinct = self.backend.distinct_values(
                block, np.arange(len(rows)), np.arange(len(chosen)), units
            )
            return finish(chosen, distinct, int(units.sum()))

        return self.backend.map(summarise_group, self._groups(features, len(rows)))

    def codes(self, bins: Bins) -> DenseCodes:
        codes = self._empty_codes(int(bins.n_codes.max()))
        for block, first, position in self._blocks():
            own = bins.slice(first, first + block.shape[1])
            self.backend.assign_codes(block, np.arange(block.shape[1]), own, codes, first, position)
        return codes

    def label_weights(self) -> np.ndarray:
        counts = np.diff(self.order.label_start)
        if self.weight is None:
            return counts
        return np.bincount(self.labels, self.weight * (to_host(self.order.position) >= 0), len(counts))

    def _tops(self) -> Iterator[tuple[Table, int]]:
        return zip(
            self.tables, accumulate((table.shape[0] for table in self.tables), initial=0), strict=False
        )

    def _blocks(self) -> Iterator[tuple[Array, int, Array]]:
        """Yield each block of each table, its first feature, and where its rows are stored."""
        for table, top in self._tops():
            first = 0
            for block in table.blocks():
                yield self.backend.in_reach(block), first, self.order.position[top : top + table.shape[0]]
                first += block.shape[1]

    def _empty_codes(self, n_codes: int) -> DenseCodes:
        return self.backend.empty_codes(self.order.n_rows, self.tables[0].shape[1], n_codes)

    def _survey(self, block: Array, position: Array) -> Survey:
        return self.backend.few_values(block, position, self.plan.most_surveyed)

    def _summarise(
        self, block: Array, features: np.ndarray, from_all_rows: bool, finish: Finish
    ) -> list[Any]:
        rows, mass = self._rows_and_mass(from_all_rows)
        groups = self._groups(features, len(rows))
        whole = whole_mass(max(map(len, groups)))
        units = (mass * whole).astype(np.int64)
        return self.backend.map(
            lambda chosen: finish(chosen, self.backend.distinct_values(block, rows, chosen, units), whole),
            groups,
        )

    def _groups(self, features: np.ndarray, n_rows: int) -> list[np.ndarray]:
        """Return runs of features that lie close enough to be read and sorted together."""
        spans = features // max(1, self.backend.sort_cells // n_rows)
        return np.split(features, np.flatnonzero(np.diff(spans)) + 1)

    def _rows_and_mass(self, from_all_rows: bool) -> tuple[np.ndarray, np.ndarray]:
        """Return rows for quantiles, and their mass: as much for each label, so that none is hidden."""
        if from_all_rows not in self._chosen:
            rows = np.flatnonzero(to_host(self.order.position) >= 0) if from_all_rows else self.order.sampled
            labels, n_labels = self.labels[rows], len(self.order.label_start) - 1
            weight = np.ones(len(rows)) if self.weight is None else self.weight[rows]
            totals = np.bincount(labels, weight, n_labels)
            shares = (totals > 0) / np.count_nonzero(totals) if self.label_mass is None else self.label_mass
            self._chosen[from_all_rows] = rows, weight / totals[labels] * shares[labels]
        return self._chosen[from_all_rows]
