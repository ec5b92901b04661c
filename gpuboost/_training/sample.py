"""Rows with their targets and weights, and turning them into the rows that a fit keeps."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Protocol

import numpy as np

from gpuboost._arrays import Array, namespace_of
from gpuboost._binning.binner import Binner
from gpuboost._binning.plan import BinPlan
from gpuboost._binning.row_order import RowOrder
from gpuboost._boosting.draws import row_lots
from gpuboost._boosting.rule import Rule
from gpuboost._inputs.table import SparseTable
from gpuboost._layout.bins import Bins
from gpuboost._layout.codes import DenseCodes, RowData, SparseCodes
from gpuboost._layout.scalars import LEAST_WEIGHT
from gpuboost.backends.base import Rows
from gpuboost.backends.portable import Backend


@dataclass(frozen=True)
class RowPlan:
    """How to store the rows of a fit."""

    rule: Rule
    bins: BinPlan
    counts_rows: bool  # whether a last channel counts rows, for min_samples_leaf
    largest_weight: float
    exponents_of: Callable[[Sample], np.ndarray] | None = None  # -> (n_lanes, n_rows), from earlier rounds
    largest_log_weight: float = 0.0  # after those rounds
    seed: int | None = None  # if rows are drawn


class Dataset(Protocol):
    """One sample, or several that live apart."""

    @property
    def device(self) -> str:
        """Where the rows live."""

    def map(self, function: Callable[..., Any], *arguments: Any) -> list[Any]:
        """Return `function(sample, *arguments)` for each sample."""

    def rows(self, plan: RowPlan, backend: Backend) -> tuple[Bins, Rows]:
        """Bin the rows and store them for the round loop."""


@dataclass(frozen=True)
class Sample:
    """Rows in one process. A row that is not kept is left out of everything."""

    table: Any  # a Table, or a ForeignTable
    target: np.ndarray  # unsigned positions in the classes, or float64 values
    weight: np.ndarray | None = None  # positive where a row is kept
    kept: np.ndarray | None = None  # bool; None keeps all
    first_row: int = 0  # its number among the rows of all shards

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
        weight, kept = (None if part is None else part[rows] for part in (self.weight, self.kept))
        return Sample(self.table.take(rows), self.target[rows], weight, kept)

    def without(self, dropped: np.ndarray) -> Sample:
        return replace(self, kept=~dropped if self.kept is None else self.kept & ~dropped)

    def map(self, function: Callable[..., Any], *arguments: Any) -> list[Any]:
        return [function(self, *arguments)]

    def rows(self, plan: RowPlan, backend: Backend) -> tuple[Bins, Rows]:
        _check_memory(backend, plan.rule, self.n_entries + self.n_rows * (12 + 8 * len(plan.rule.channel_of)))
        binner = self.binner(plan, backend, [self.table])
        bins, codes = binner.bin()
        return bins, self.store(plan, backend, binner.order, bins, codes)

    def binner(self, plan: RowPlan, backend: Backend, tables: list[Any]) -> Binner:
        labels, emphasis = plan.rule.labels_and_emphasis(self.target, self.kept)
        order = RowOrder.of(backend, labels, plan.rule.n_labels, self.kept)
        weight = None if self.weight is None else np.maximum(self.weight / plan.largest_weight, LEAST_WEIGHT)
        if emphasis is not None:
            weight = emphasis if weight is None else weight * emphasis
        return Binner(backend, plan.bins, tables, order, labels, weight)

    def store(
        self,
        plan: RowPlan,
        backend: Backend,
        order: RowOrder,
        bins: Bins,
        codes: DenseCodes | SparseCodes,
        parts: Sequence[Sample] = (),
    ) -> Rows:
        """`parts` are the samples that this one joins, if any."""

        def stored(values_of: Callable[[Sample], np.ndarray]) -> Array:
            return order.stored(np.concatenate([values_of(part) for part in parts or [self]], axis=-1))

        rule, channel_of = plan.rule, plan.rule.channel_of
        n_lanes, n_channels = len(channel_of), int(channel_of.max()) + 1
        _check_memory(backend, rule, 8 * n_lanes * order.n_rows + 8 * n_channels * bins.n_cells)
        if plan.counts_rows:
            channel_of = np.vstack([channel_of, np.full(rule.n_labels, n_channels)])
        xp = namespace_of(order.position)
        weights, multiplicity = xp.full((len(channel_of), order.n_rows), 1.0), None
        if self.weight is not None:
            weights[:n_lanes] = xp.maximum(order.stored(self.weight) / plan.largest_weight, LEAST_WEIGHT)
            multiplicity = xp.ceil(weights[0] * 2.0**31).astype(np.int64)
        exponents = None if plan.exponents_of is None else stored(plan.exponents_of)
        state = rule.row_state(self.target, order.stored, weights[0], exponents)
        if exponents is not None:
            logs = xp.log(weights[:n_lanes]) + exponents - plan.largest_log_weight
            weights[:n_lanes] = xp.maximum(xp.exp(logs), LEAST_WEIGHT)
        seed = plan.seed
        lots = None if seed is None else stored(lambda part: row_lots(seed, part.first_row, len(part.target)))
        return backend.rows(
            bins, RowData(codes, order.label_start, channel_of, weights, state, multiplicity, lots)
        )


class Size(NamedTuple):
    n_rows: int
    n_entries: int
    largest_weight: float


def size_of(data: Dataset) -> Size:
    n_rows, n_entries, weights = zip(*data.map(_size), strict=True)
    return Size(sum(n_rows), sum(n_entries), max(weights))


def _size(sample: Sample) -> Size:
    return Size(
        sample.n_rows, sample.n_entries, 1.0 if sample.weight is None else float(sample.row_weights.max())
    )


def _check_memory(backend: Backend, rule: Rule, n_bytes: int) -> None:
    way_out = "algorithm='SAMME', which keeps one weight per row" if rule.per_label else "a lower max_bins"
    backend.require_memory(
        n_bytes, "This fit needs", f"Use fewer rows or features, {way_out}, or gpuboost.dask."
    )
