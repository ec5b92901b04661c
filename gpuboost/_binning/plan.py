"""Summaries of columns -> their bins. The rows may lie in one table or on many machines."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from gpuboost._binning.quantiles import choose_edges
from gpuboost._layout.bins import Bins
from gpuboost._layout.distinct import Distinct, Survey
from gpuboost._layout.runs import places_in_runs, starts_of
from gpuboost._limits import MAX_BINS
from gpuboost.backends.portable import Backend

_MOST_VALUES_TO_COLLECT = 1024

# Takes some features, their distinct values, and the mass of all rows.
Finish = Callable[[np.ndarray, Distinct, int], Any]
# Takes features, whether to read all rows or a sample, and a `Finish` to call on each group of them.
Summarise = Callable[[np.ndarray, bool, Finish], list[Any]]


class Edges(NamedTuple):
    """The bins of some features."""

    features: np.ndarray
    has_missing: np.ndarray
    counts: np.ndarray
    edges: np.ndarray


def merge_surveys(surveys: Sequence[Survey]) -> Survey:
    """Return the survey of the rows of several."""
    if len(surveys) == 1:
        return surveys[0]
    counts, values, has_missing = map(np.array, zip(*surveys, strict=True))
    most = values.shape[2]
    merged = Survey(counts.max(axis=0), values[0], has_missing.max(axis=0))
    few = merged.counts <= most
    found = np.where(np.arange(most) < counts[:, few, None], values[:, few], np.nan)
    block = np.concatenate(found.transpose(0, 2, 1))
    merged.counts[few], merged.values[few], _ = Backend().few_values(
        block, np.zeros(len(block), np.int32), most
    )
    return merged


@dataclass(frozen=True)
class BinPlan:
    max_bins: int | None
    categories: dict[int, int]  # the number of categories of each categorical feature

    @property
    def limit(self) -> int:
        return self.max_bins or MAX_BINS

    @property
    def most_surveyed(self) -> int:
        return min(self.limit, _MOST_VALUES_TO_COLLECT)

    def most_codes(self, n_rows: int) -> int:
        return max(min(self.limit, n_rows), *(n + 1 for n in self.categories.values()), 1)

    def bins(self, survey: Survey, summarise: Summarise, first: int = 0) -> Bins:
        """Return the bins of some neighbouring columns, the first of which is feature `first`."""
        counts, values, has_missing = survey
        is_categorical = self.is_categorical(first, len(counts))

        def edges_of(features: np.ndarray, distinct: Distinct, mass: int) -> Edges:
            return self.edges(features, has_missing[features], is_categorical[features], distinct, mass)

        is_few = counts + has_missing <= self.most_surveyed
        few = np.flatnonzero(is_few)
        listed = values[few][np.arange(self.most_surveyed) < counts[few, None]]
        parts = [edges_of(few, Distinct(starts_of(counts[few]), listed, None), 0)]
        may_be_exact = self.needs_all_rows(is_categorical)
        for from_all_rows in (False, True):
            if len(features := np.flatnonzero(~is_few & (may_be_exact == from_all_rows))):
                parts += summarise(features, from_all_rows, edges_of)
        return assemble(parts, is_categorical)

    def edges(
        self,
        features: np.ndarray,
        has_missing: np.ndarray,
        is_categorical: np.ndarray,
        distinct: Distinct,
        mass: int,
    ) -> Edges:
        if self.max_bins is None and (most := np.diff(distinct.starts).max(initial=0)) >= MAX_BINS:
            raise ValueError(
                f"max_bins=None searches every midpoint, but a feature has {most:,} distinct "
                f"values and the limit is {MAX_BINS - 1:,}; set max_bins to a number."
            )
        limit = np.where(is_categorical, MAX_BINS, self.limit - has_missing)
        return Edges(features, has_missing, *choose_edges(distinct, limit, mass, is_categorical))

    def needs_all_rows(self, is_categorical: np.ndarray) -> np.ndarray:
        """Return which features may have a bin for each value, although the survey found too many."""
        return is_categorical | (self.most_surveyed != self.max_bins)

    def is_categorical(self, first: int, n_features: int) -> np.ndarray:
        mask = np.zeros(n_features, dtype=bool)
        mask[[f - first for f in self.categories if first <= f < first + n_features]] = True
        return mask


def assemble(parts: Iterable[Edges], is_categorical: np.ndarray) -> Bins:
    """Put the features of `parts` in order."""
    features, has_missing, counts, edges = (np.concatenate(field) for field in zip(*parts, strict=True))
    in_order = np.argsort(features)
    n_values = counts[in_order]
    n_bins = np.maximum(n_values, 1)  # a feature that is always missing is a constant
    if (np.diff(features) < 0).any() or not counts.all():
        edges, given = np.full(n_bins.sum(), np.inf), edges
        edges[np.repeat(starts_of(n_bins)[features], counts) + places_in_runs(counts)] = given
    missing = has_missing[in_order].astype(np.int64) * (n_values > 0)
    return Bins(edges, n_bins, missing, is_categorical)
