"""Samples -> the binned rows that a fit keeps, with their starting weights."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from gpuboost._arrays import Array, namespace_of
from gpuboost._binning.binner import Binner
from gpuboost._binning.plan import BinPlan
from gpuboost._binning.row_order import RowOrder
from gpuboost._boosting.draws import row_lots
from gpuboost._boosting.rule import Rule
from gpuboost._layout.bins import Bins
from gpuboost._layout.codes import DenseCodes, RowData, SparseCodes
from gpuboost._layout.scalars import LEAST_WEIGHT
from gpuboost._training.sample import Sample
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
    keeps_repeats: bool = False  # which tell how rare a category is


def bin_rows(sample: Sample, plan: RowPlan, backend: Backend) -> tuple[Bins, Rows]:
    binner = make_binner([sample], plan, backend)
    bins, codes = binner.bin()
    return bins, store_rows([sample], plan, binner, bins, codes)


def make_binner(samples: Sequence[Sample], plan: RowPlan, backend: Backend) -> Binner:
    n_lanes = len(plan.rule.channel_of)
    _check_memory(
        backend, plan.rule, sum(each.n_entries + each.n_rows * (12 + 8 * n_lanes) for each in samples)
    )
    keeps_all = all(each.kept is None for each in samples)
    kept = None if keeps_all else _joined(samples, lambda each: each.row_weights > 0)
    labels, weight = plan.rule.labels_and_emphasis(_joined(samples, lambda each: each.target), kept)
    if samples[0].weight is not None:
        given = np.maximum(_joined(samples, lambda each: each.weight) / plan.largest_weight, LEAST_WEIGHT)
        weight = given if weight is None else given * weight
    order = RowOrder.of(backend, labels, plan.rule.n_labels, kept)
    return Binner(backend, plan.bins, [each.table for each in samples], order, labels, weight)


def store_rows(
    samples: Sequence[Sample], plan: RowPlan, binner: Binner, bins: Bins, codes: DenseCodes | SparseCodes
) -> Rows:
    rule, order = plan.rule, binner.order
    channel_of, xp = rule.channel_of, namespace_of(order.position)

    def stored(values_of: Callable[[Sample], Array]) -> Array:
        return order.stored(_joined(samples, values_of))

    n_lanes, n_channels = len(channel_of), int(channel_of.max()) + 1
    _check_memory(binner.backend, rule, 8 * n_lanes * order.n_rows + 8 * n_channels * bins.n_cells)
    if plan.counts_rows:
        channel_of = np.vstack([channel_of, np.full(rule.n_labels, n_channels)])
    weights, multiplicity = xp.full((len(channel_of), order.n_rows), 1.0), None
    if samples[0].weight is not None:
        weights[:n_lanes] = xp.maximum(stored(lambda each: each.weight) / plan.largest_weight, LEAST_WEIGHT)
        multiplicity = xp.ceil(weights[0] * 2.0**31).astype(np.int64)
    exponents = plan.exponents_of and stored(plan.exponents_of)
    state = rule.row_state(lambda: stored(lambda each: each.target), weights[0], exponents)
    if exponents is not None:
        weights[:n_lanes] = xp.maximum(
            xp.exp(xp.log(weights[:n_lanes]) + exponents - plan.largest_log_weight), LEAST_WEIGHT
        )
    seed = plan.seed
    lots = None if seed is None else stored(lambda each: row_lots(seed, each.first_row, len(each.target)))
    repeats = stored(lambda each: each.repeats) if plan.keeps_repeats else None
    return binner.backend.rows(
        bins, RowData(codes, order.label_start, channel_of, weights, state, multiplicity, lots, repeats)
    )


def _joined(samples: Sequence[Sample], values_of: Callable[[Sample], Array]) -> np.ndarray:
    return values_of(samples[0]) if len(samples) == 1 else np.hstack([values_of(each) for each in samples])


def _check_memory(backend: Backend, rule: Rule, n_bytes: int) -> None:
    way_out = "algorithm='SAMME', which keeps one weight per row" if rule.per_label else "a lower max_bins"
    backend.require_memory(
        n_bytes, "This fit needs", f"Use fewer rows or features, {way_out}, or gpuboost.dask."
    )
