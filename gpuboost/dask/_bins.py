"""One set of bins for all shards, from summaries of their columns."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from gpuboost._arrays import Array, to_host
from gpuboost._binning.binner import MOST_VALUES_TO_COLLECT, Binner
from gpuboost._binning.quantiles import Distinct, merge_equal, quantile_places
from gpuboost._binning.row_order import RowOrder
from gpuboost._inputs.shards import GIVEN
from gpuboost._inputs.table import Table
from gpuboost._layout.bins import Bins
from gpuboost._layout.runs import starts_of
from gpuboost._limits import MAX_BINS
from gpuboost._training.sample import RowPlan
from gpuboost.backends.portable import Backend
from gpuboost.dask._cluster import Shards
from gpuboost.dask._shard import Shard

_VALUES_PER_BIN = 8  # in a shard's thinned summary of a column


class _Values(NamedTuple):
    """Values of several features, in any order, on the host."""

    feature: np.ndarray
    value: np.ndarray
    mass: np.ndarray


class _Survey(NamedTuple):
    values: _Values  # all those of the features that are not crowded, with no mass
    is_crowded: np.ndarray  # (n_features,): known to have more values than bins
    has_missing: np.ndarray  # (n_features,)
    label_weights: np.ndarray  # (n_labels,)


def find_bins(shards: Shards, plan: RowPlan, n_features: int) -> Bins:
    """Return the bins of one machine for features with few values, and merged quantiles for the others."""
    # Choosing edges from distinct values takes none of a binner's rows.
    no_rows = np.empty(0, np.uint8)
    binner = Binner(Backend(), RowOrder.of(no_rows, 1, None), no_rows, None, plan.max_bins, plan.categories)
    is_categorical = binner.is_categorical(0, n_features)
    limit = np.where(is_categorical, MAX_BINS, plan.max_bins or MAX_BINS)
    exact, crowded, missing, label_weights = zip(*shards.ask(_survey, limit), strict=True)
    has_missing, values = np.any(missing, axis=0), _merged(exact, n_features)
    is_crowded = np.any(crowded, axis=0) | (
        np.bincount(values.feature, minlength=n_features) + has_missing > limit
    )
    if is_crowded.any():
        thinned = shards.ask(_summarise, np.flatnonzero(is_crowded), np.sum(label_weights, axis=0))
        values = _merged([_only(values, ~is_crowded), *thinned], n_features)
    starts = starts_of(np.bincount(values.feature, minlength=n_features))
    distinct = Distinct(starts, values.value, values.mass)
    edges = binner.edges(np.arange(n_features), has_missing, distinct, is_categorical)
    return binner.assemble([edges], n_features)


def tables_of(shard: Shard) -> Iterator[tuple[Table, slice]]:
    """Yield the table of each training sample, and its place among the shard's rows."""
    tables = [sample.table for sample in shard.samples[GIVEN].values()]
    starts = starts_of(np.array([table.shape[0] for table in tables])).tolist()
    return zip(tables, (slice(*bounds) for bounds in pairwise(starts)), strict=True)


def _merged(pieces: Sequence[_Values], n_features: int) -> _Values:
    """Return each feature's distinct values in order, with the mass of equal ones added up."""
    feature, value, mass = (np.concatenate(field) for field in zip(*pieces, strict=True))
    if not len(feature):
        return _Values(feature, value, mass)
    order, starts = np.lexsort((value, feature)), starts_of(np.bincount(feature, minlength=n_features))
    return _listed(merge_equal(value[order], mass[order], starts), np.arange(n_features))


def _listed(distinct: Distinct, features: np.ndarray) -> _Values:
    values = to_host(distinct.values).astype(np.float64, copy=False)
    return _Values(np.repeat(features, np.diff(distinct.starts)), values, to_host(distinct.mass))


def _only(values: _Values, is_wanted: np.ndarray) -> _Values:
    return _Values(*(field[is_wanted[values.feature]] for field in values))


def _sorted(backend: Backend, block: Array, rows: Array, columns: np.ndarray, mass: Array) -> Distinct:
    ordered = backend.sort_columns(block, rows, columns, mass)
    return merge_equal(*ordered, np.arange(len(columns) + 1) * mass.shape[0])


def _survey(shard: Shard, limit: np.ndarray) -> list[_Survey]:
    if not shard.samples[GIVEN]:
        return []
    binner, n_features = shard.binner, len(limit)
    backend, xp = binner.backend, binner.backend.xp
    most = min(int(limit.min()), MOST_VALUES_TO_COLLECT)
    is_crowded, has_missing = np.zeros((2, n_features), dtype=bool)
    pieces = []
    with backend.activated():
        for table, rows in tables_of(shard):
            position, first = xp.asarray(binner.order.position[rows]), 0
            for block in map(backend.readable, table.blocks()):
                features = np.arange(first, first + block.shape[1])
                counts, found, missing = backend.few_values(block, position, most)
                has_missing[features] |= missing
                few = np.where(counts <= most, counts, 0)
                listed = found[np.arange(most) < few[:, None]]
                pieces.append(_Values(np.repeat(features, few), listed, np.zeros(len(listed))))
                is_crowded[features] |= (counts > most) & (limit[features] == most)
                for column in np.flatnonzero((counts > most) & ~is_crowded[features])[:, None]:
                    kept = xp.nonzero(position >= 0)[0]
                    distinct = _sorted(backend, block, kept, column, xp.zeros(kept.shape[0]))
                    pieces.append(_listed(distinct, features[column]))
                first += block.shape[1]
    values = _merged(pieces, n_features)
    if binner.max_bins is not None:
        is_crowded |= np.bincount(values.feature, minlength=n_features) > limit
    return [_Survey(_only(values, ~is_crowded), is_crowded, has_missing, _label_weights(binner))]


def _label_weights(binner: Binner) -> np.ndarray:
    counts = np.diff(binner.order.label_start)
    if binner.weight is None:
        return counts
    return np.bincount(binner.labels, binner.weight * (binner.order.position >= 0), len(counts))


def _summarise(shard: Shard, features: np.ndarray, label_weights: np.ndarray) -> list[_Values]:
    """Return fine quantiles of a sample of the rows. Over all shards, every label has the same mass."""
    if not shard.samples[GIVEN]:
        return []
    binner, sampled = shard.binner, shard.binner.order.sampled
    backend, xp = binner.backend, binner.backend.xp
    mass = binner.balanced_mass(sampled) * (_label_weights(binner) / label_weights)[binner.labels[sampled]]
    # `balanced_mass` shares a mass of 1 among the labels of this shard alone.
    mass *= np.count_nonzero(np.diff(binner.order.label_start)) / len(label_weights)
    limit, width = _VALUES_PER_BIN * (binner.max_bins or MAX_BINS), max(1, backend.sort_cells // len(sampled))

    def thin(chosen: np.ndarray) -> _Values:
        reads = (table.read(slice(None), chosen) for table in tables)
        block = xp.concat([backend.readable(array[:, columns]) for array, columns in reads])
        distinct = _sorted(backend, block, xp.arange(len(sampled)), np.arange(len(chosen)), shares)
        places, values = quantile_places(distinct, np.full(len(chosen), limit)), _listed(distinct, chosen)
        reached = np.cumsum(values.mass)[places] * mass.sum()
        return _Values(values.feature[places], values.value[places], np.diff(reached, prepend=0))

    with backend.activated():
        tables = [
            table.take(sampled[first:last] - rows.start)
            for table, rows in tables_of(shard)
            for first, last in [np.searchsorted(sampled, [rows.start, rows.stop])]
            if first < last
        ]
        shares = xp.asarray(mass / mass.sum())
        return backend.map(thin, np.split(features, range(width, len(features), width)))
