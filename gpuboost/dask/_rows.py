"""Sharded rows behind the interfaces of local ones: each call goes to every shard, and the answers add up."""

from __future__ import annotations

import zlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gpuboost._arrays import Array, Namespace, to_host
from gpuboost._binning.row_order import RowOrder
from gpuboost._inputs.shards import GIVEN
from gpuboost._layout.bins import Bins
from gpuboost._layout.codes import DenseCodes
from gpuboost._training.sample import RowPlan, Sample
from gpuboost.backends import choose_backend, use_compiled_kernels
from gpuboost.backends.base import Rows
from gpuboost.backends.portable import Backend
from gpuboost.dask._bins import find_bins, tables_of
from gpuboost.dask._cluster import Shards
from gpuboost.dask._shard import Shard


@dataclass
class ShardedSamples:
    """A `Dataset` on the workers."""

    shards: Shards
    name: str  # which of each shard's samples

    def map(self, function: Callable[..., Any], *arguments: Any) -> list[Any]:
        return self.shards.ask(_map_samples, self.name, function, arguments)

    @property
    def device(self) -> str:
        return "cpu"  # the histograms arrive in the client's memory

    def rows(self, plan: RowPlan, backend: Backend) -> tuple[Bins, Rows]:
        raise TypeError("Validation rows are scored, never binned.")


@dataclass
class ShardedTraining(ShardedSamples):
    """The training rows, and the estimator's parameters that choose each worker's backend."""

    n_features: int
    n_rounds: int
    worker_device: str
    n_jobs: int | None
    chosen_device: str | None = None

    def rows(self, plan: RowPlan, backend: Backend) -> tuple[Bins, Rows]:
        is_large = type(backend) is not Backend  # the client has sized up the whole fit
        devices = self.shards.change(_prepare, plan, self.worker_device, self.n_rounds, self.n_jobs, is_large)
        self.chosen_device = max(devices)  # a GPU if any worker has one
        bins = find_bins(self.shards, plan, self.n_features)
        n_channels, n_additions = zip(*self.shards.change(_store, plan, bins), strict=True)
        return bins, ShardedRows(self.shards, n_channels[0], sum(n_additions))


class ShardedRows(Rows):
    def __init__(self, shards: Shards, n_channels: int, n_additions: int) -> None:
        self.shards, self.n_channels, self.n_additions = shards, n_channels, n_additions

    def split(self, parents: Array | None, splits: Array, n_leaves: int) -> Array:
        return sum(self.shards.change(_on_rows, _split, parents, splits, n_leaves))

    def histogram(self, plane_of: Array | None, n_planes: int) -> Array:
        return sum(self.shards.ask(_on_rows, _histogram, plane_of, n_planes))

    def reweight(self, factors: Array, scale: Array, histogram: Array) -> Array:
        changes, squares = zip(
            *self.shards.change(_on_rows, _reweight, factors, scale, histogram.shape), strict=True
        )
        for change in changes:
            histogram += change
        return sum(squares)

    def map(self, function: Callable[..., Any], *arguments: Any) -> list[Any]:
        return [
            each for answers in self.shards.change(_on_rows, _map, function, *arguments) for each in answers
        ]


# The rest runs on the workers.


def _map_samples(shard: Shard, name: str, function: Callable[..., Any], arguments: tuple) -> list[Any]:
    return [function(sample, *arguments) for sample in shard.samples[name].values()]


def _end_to_end(shard: Shard) -> Sample:
    """Return the targets and weights of all the training samples as one, with no table."""
    samples = list(shard.samples[GIVEN].values())
    if len(samples) == 1:
        return samples[0]
    target = np.concatenate([sample.target for sample in samples])
    weight = None if samples[0].weight is None else np.concatenate([sample.weight for sample in samples])
    if all(sample.kept is None for sample in samples):
        return Sample(None, target, weight)
    return Sample(None, target, weight, np.concatenate([sample.row_weights > 0 for sample in samples]))


def _prepare(
    shard: Shard, plan: RowPlan, device: str, n_rounds: int, n_jobs: int | None, is_large: bool
) -> list[str]:
    if not (samples := list(shard.samples[GIVEN].values())):
        return []
    if is_large:
        use_compiled_kernels()
    work = sum(sample.n_entries for sample in samples) * len(plan.rule.channel_of) * n_rounds
    backend = choose_backend(device, samples[0].device, work, n_jobs)
    shard.binner = _end_to_end(shard).binner(plan, backend)
    return [backend.device]


def _store(shard: Shard, plan: RowPlan, bins: Bins) -> list[tuple[int, int]]:
    if not (samples := list(shard.samples[GIVEN].values())):
        return []
    if (resumed := plan.start_weights) is not None:
        plan = replace(
            plan, start_weights=lambda _: np.concatenate([resumed(each) for each in samples], axis=1)
        )
    backend, order = shard.binner.backend, shard.binner.order
    with backend.activated():
        shard.rows = _end_to_end(shard).store(plan, backend, order, bins, _codes(shard, bins))
    shard.backend = backend
    del shard.binner
    return [(shard.rows.n_channels, shard.rows.n_additions)]


def _codes(shard: Shard, bins: Bins) -> DenseCodes:
    """Bin one partition at a time, and copy its run of each label to where that label is stored."""
    binner, n_codes = shard.binner, int(bins.n_codes.max())
    backend, order, tables = binner.backend, binner.order, list(tables_of(shard))
    codes, free = backend.empty_codes(order.n_rows, bins.n_features, n_codes), order.label_start[:-1].copy()
    for table, rows in tables:
        own_order, own = order, codes
        if len(tables) > 1:
            own_order = RowOrder.of(binner.labels[rows], len(free), order.position[rows] >= 0)
            own = backend.empty_codes(own_order.n_rows, bins.n_features, n_codes)
        position, first = backend.xp.asarray(own_order.position), 0
        for block in map(backend.readable, table.blocks()):
            width = block.shape[1]
            backend.assign_codes(
                block, np.arange(width), bins.slice(first, first + width), own, first, position
            )
            first += width
        for label in np.flatnonzero(np.diff(own_order.label_start)) if own is not codes else ():
            start, stop = own_order.label_start[label : label + 2].tolist()
            codes.panels[:, free[label] : free[label] + stop - start, :] = own.panels[:, start:stop, :]
            free[label] += stop - start
    return codes


def _on_rows(shard: Shard, primitive: Callable[..., Any], *arguments: Any) -> list[Any]:
    """Run a primitive on the shard's device, with arguments and an answer that are on the host."""
    if shard.rows is None:
        return []
    with shard.backend.activated():
        return [_on_host(primitive(shard, shard.rows, *_on_device(arguments, shard.backend.xp)))]


def _on_device(value: Any, xp: Namespace) -> Any:
    if type(value) is tuple:
        return tuple(_on_device(item, xp) for item in value)
    return xp.asarray(value) if xp is not np and isinstance(value, np.ndarray | np.generic) else value


def _on_host(value: Any) -> Any:
    if type(value) in (tuple, list):
        return type(value)(map(_on_host, value))
    return to_host(value) if hasattr(value, "__dlpack__") else value


def _split(shard: Shard, rows: Rows, *arguments: Any) -> np.ndarray:
    counts = to_host(rows.split(*arguments))
    shard.checksum = zlib.crc32(counts.tobytes(), shard.checksum)
    return counts


def _histogram(shard: Shard, rows: Rows, *arguments: Any) -> Array:
    return rows.histogram(*arguments)


def _reweight(shard: Shard, rows: Rows, factors: Array, scale: Array, shape: tuple) -> tuple[Array, Array]:
    change = shard.backend.xp.zeros(shape, dtype=shard.backend.xp.int64)
    return change, rows.reweight(factors, scale, change)


def _map(shard: Shard, rows: Rows, *arguments: Any) -> list[Any]:
    return rows.map(*arguments)
