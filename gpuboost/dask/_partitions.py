"""Dask collections -> partitions of X, each with the targets and weights of its own rows."""

from __future__ import annotations

from typing import Any

import dask
import dask.array as da
import numpy as np

from gpuboost._arrays import to_host
from gpuboost._inputs.schema import Schema
from gpuboost._inputs.sources import open_frame
from gpuboost._inputs.tensors import as_array
from gpuboost._layout.runs import starts_of
from gpuboost.dask._cluster import Cluster, Shards


def row_blocks(data: Any) -> list[Any]:
    """Return delayed blocks of whole rows. What is not a Dask collection is one block."""
    if not dask.is_dask_collection(data):
        return [dask.delayed(data if hasattr(data, "shape") else as_array(data), traverse=False)]
    if isinstance(data, da.Array):
        data = data.rechunk(dict.fromkeys(range(1, data.ndim), -1))
    # Optimised apart, X and y would each get a shuffle of their own, and with it their own row order.
    blocks = data.to_delayed(optimize_graph=False)
    return blocks.ravel().tolist() if isinstance(blocks, np.ndarray) else blocks


def columns_of(X: Any) -> Schema:
    """Return the number and names of the columns, without computing anything."""
    if (frame := open_frame(X._meta if dask.is_dask_collection(X) else X)) is not None:
        return frame.schema()
    if len(shape := np.shape(X)) != 2:
        raise ValueError(f"Expected 2D array for X, got shape {shape}. Reshape it to one row per sample.")
    return Schema(shape[1])


def spread(cluster: Cluster, X: Any, y: Any, weight: Any, suffix: str = "") -> Shards:
    """Compute X where Dask chooses to, and bring y and the weights to its rows, by position."""
    if y is None:
        raise ValueError("This estimator requires y to be passed, but the target y is None.")
    given = {"X": X, "y": y} | ({} if weight is None or np.isscalar(weight) else {"sample_weight": weight})
    delayed = {name: row_blocks(data) for name, data in given.items()}
    futures = cluster.compute([block for blocks in delayed.values() for block in blocks])
    held: dict[str, list[Any]] = {}
    for future, holders in zip(futures, cluster.locate(futures), strict=True):
        held.setdefault(holders[0], []).append(future)
    n_rows: dict[Any, int] = {}
    for worker, own in held.items():
        n_rows.update(zip(own, cluster.run_on(worker, _count_rows, own)[0].result(), strict=True))
    found = ((future, n_rows[future]) for future in futures)
    blocks = {name: [next(found) for _ in delayed[name]] for name in given}

    sizes = [size for _, size in blocks["X"]]
    if not sum(sizes):
        raise ValueError(f"X{suffix} has 0 sample(s) while a minimum of 1 is required.")
    columns = [_aligned(cluster, blocks[name], sizes, name + suffix) for name in given]
    if "sample_weight" not in given:
        columns.append([weight] * len(sizes))
    parts = zip(*columns, range(len(sizes)), starts_of(np.array(sizes))[:-1].tolist(), strict=True)
    return Shards(cluster, [part for part, size in zip(parts, sizes, strict=True) if size])


def _aligned(cluster: Cluster, blocks: list[tuple[Any, int]], sizes: list[int], name: str) -> list[Any]:
    """Return futures of the rows of (future, size) `blocks`, cut anew into runs of `sizes`."""
    futures, own_sizes = map(list, zip(*blocks, strict=True))
    if own_sizes == sizes:
        return futures
    if sum(own_sizes) != sum(sizes):
        raise ValueError(
            f"Found inconsistent numbers of samples: {name} has {sum(own_sizes):,} entries "
            f"but X has {sum(sizes):,} rows."
        )
    own, wanted = starts_of(np.array(own_sizes)), starts_of(np.array(sizes))
    cuts = np.union1d(own, wanted)
    pieces: list[list[Any]] = [[] for _ in sizes]
    for start, stop in zip(cuts[:-1].tolist(), cuts[1:].tolist(), strict=True):
        source, run = (np.searchsorted(starts, start, "right") - 1 for starts in (own, wanted))
        pieces[run].append(dask.delayed(_cut)(futures[source], start - own[source], stop - own[source]))
    return cluster.compute([dask.delayed(_join)(run) for run in pieces])


def _count_rows(blocks: list[Any]) -> list[int]:
    return [block.shape[0] for block in blocks]


def _cut(block: Any, start: int, stop: int) -> np.ndarray:
    return to_host(getattr(block, "iloc", block)[start:stop])


def _join(pieces: list[np.ndarray]) -> np.ndarray | None:
    return np.concatenate(pieces) if pieces else None
