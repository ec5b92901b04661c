"""One set of bins for all shards, from summaries of their columns."""

from __future__ import annotations

from itertools import chain
from typing import Any

import numpy as np

from gpuboost._arrays import to_host
from gpuboost._binning.plan import BinPlan, Finish, merge_surveys
from gpuboost._binning.quantiles import quantile_places, whole_mass
from gpuboost._layout.bins import Bins
from gpuboost._layout.distinct import Distinct, Survey, merge_equal
from gpuboost._layout.runs import starts_of
from gpuboost._limits import MAX_BINS
from gpuboost.dask._cluster import Shards
from gpuboost.dask._shard import Shard

_VALUES_PER_BIN = 8  # in a shard's thinned summary of a column

_Values = tuple[np.ndarray, np.ndarray, np.ndarray]  # of each: its feature, itself and its mass


def find_bins(shards: Shards, plan: BinPlan) -> Bins:
    """Return the bins of one machine for features with few values, and merged quantiles for the others."""
    surveys, label_weights = zip(*shards.ask(Shard.train, _survey), strict=True)

    def summarise(features: np.ndarray, from_all_rows: bool, finish: Finish) -> list[Any]:
        thinned = shards.ask(Shard.train, _thin, features, from_all_rows, np.sum(label_weights, axis=0))
        feature, value, mass = map(np.concatenate, zip(*chain(*thinned), strict=True))
        order, starts = np.lexsort((value, feature)), starts_of(np.bincount(feature)[features])
        return [finish(features, merge_equal(value[order], mass[order], starts), whole_mass(len(features)))]

    return plan.bins(merge_surveys(surveys), summarise)


def _survey(shard: Shard) -> tuple[Survey, np.ndarray]:
    return shard.binner.survey(), shard.binner.label_weights()


def _thin(
    shard: Shard, features: np.ndarray, from_all_rows: bool, label_weights: np.ndarray
) -> list[_Values]:
    """Return fine quantiles of the shard's rows, which are all the values where those are few."""
    binner, most = shard.binner, _VALUES_PER_BIN * shard.binner.plan.limit

    def thin(chosen: np.ndarray, distinct: Distinct, mass: int) -> _Values:
        limit = np.where(np.isin(chosen, list(binner.plan.categories)), MAX_BINS, most)
        places = np.unique(to_host(quantile_places(distinct, limit, mass)[0]))
        values, reached = to_host(distinct.values)[places], np.cumsum(to_host(distinct.mass))[places]
        feature = np.repeat(chosen, np.diff(distinct.starts))[places]
        return feature, values.astype(np.float64), np.diff(reached, prepend=0)

    shares = binner.label_weights() / np.where(label_weights > 0, label_weights, 1)
    binner.label_mass = shares / np.count_nonzero(label_weights)
    return binner.summarise(features, from_all_rows, thin)
