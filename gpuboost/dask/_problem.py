"""The arguments of `fit` -> training and validation rows on the workers, with one list of classes."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from gpuboost._inputs.read import read_table
from gpuboost._inputs.schema import Schema
from gpuboost._inputs.table import SparseTable
from gpuboost._inputs.targets import match_labels, read_labels, read_values, read_weights
from gpuboost._training.problem import class_factors, hold_out, weighted_sample
from gpuboost.dask._cluster import Shards
from gpuboost.dask._shard import GIVEN, HELD_OUT, Part, Shard


class _Tally(NamedTuple):
    """The targets of one partition."""

    classes: Any  # None for regression
    totals: np.ndarray  # the weight of each class, in units of `largest_weight`
    largest_weight: float


def read_rows(
    shards: Shards,
    schema: Schema,
    owner: str,
    has_classes: bool,
    class_weight: Any,
    fitted: Any = None,
    suffix: str = "",
) -> Any:
    """Turn the partitions into samples, and return the classes. Validation rows get the `fitted` classes."""
    tallies = shards.change(_read_targets, has_classes, suffix)
    if not (largest := max(tally.largest_weight for tally in tallies)):
        raise ValueError(f"sample_weight{suffix} is zero in all rows; at least one weight must be positive.")
    classes = factors = None
    if has_classes:
        classes, totals = _add_up_classes(tallies, largest, f"y{suffix}")
        if fitted is not None:
            places = match_labels(classes, fitted, len(classes))
            if len(strays := classes[(places < 0) & (totals > 0)]):
                raise ValueError(
                    f"y_val has labels {strays[:20].tolist()} that are not among the training classes "
                    f"{fitted[:20].tolist()}."
                )
            classes, totals = fitted, np.bincount(np.maximum(places, 0), totals, len(fitted))
        factors = class_factors(class_weight, classes, totals)
        if fitted is None:
            classes, factors = classes[factors * totals > 0], factors[factors * totals > 0]
    shards.change(_make_samples, schema, owner, classes, None if class_weight is None else factors, largest)
    return classes


def split_off(shard: Shard, fraction: float, seed: int) -> list:
    """Hold out a share of each partition, so that the rows do not depend on which worker has it."""
    given, held = shard.samples[GIVEN], shard.samples[HELD_OUT]
    for number in given:
        given[number], sample = hold_out(given[number], fraction, seed + number)
        if sample.n_rows:
            held[number] = sample
    return []


def weights_of(part: Part, name: str = "sample_weight") -> np.ndarray | None:
    """Return a partition's checked weights, which unlike those of a whole fit may all be zero."""
    if part.weight is None or np.isscalar(part.weight):
        return read_weights(part.weight, part.n_rows, name)
    weight = read_values(part.weight, part.n_rows, name)
    return read_weights(weight, part.n_rows, name) if weight.any() else weight


def _read_targets(shard: Shard, has_classes: bool, suffix: str) -> list[_Tally]:
    shard.targets, tallies = [], []
    for part in shard.parts:
        weight = weights_of(part, f"sample_weight{suffix}")
        largest = 1.0 if weight is None else float(weight.max())
        if has_classes:
            classes, target = read_labels(part.y, part.n_rows, f"y{suffix}")
            totals = np.bincount(target, None if weight is None else weight / (largest or 1.0))
        else:
            classes, target, totals = None, read_values(part.y, part.n_rows, f"y{suffix}"), np.empty(0, int)
        shard.targets.append((classes, target, weight))
        tallies.append(_Tally(classes, totals, largest))
    return tallies


def _add_up_classes(tallies: list[_Tally], largest: float, name: str) -> tuple[np.ndarray, np.ndarray]:
    found = [tally.classes for tally in tallies]
    if len({own.dtype.kind in "biuf" for own in found}) > 1:  # NumPy would turn the numbers into text
        found = [own.astype(object) for own in found]
    labels = np.concatenate(found)
    classes, places = read_labels(labels, len(labels), name)
    totals = np.concatenate([tally.totals * (tally.largest_weight / largest) for tally in tallies])
    return classes, np.bincount(places, totals)


def _make_samples(
    shard: Shard, schema: Schema, owner: str, classes: Any, factors: np.ndarray | None, largest: float
) -> list:
    samples = {}
    for part, (own_classes, target, weight) in zip(shard.parts, shard.targets, strict=True):
        weight = None if weight is None else weight / largest
        if classes is not None:
            places = match_labels(own_classes, classes, len(own_classes))
            if factors is not None:
                own_factors = np.where(places < 0, 0.0, factors[places])
                weight = own_factors[target] * (1.0 if weight is None else weight)
            target = np.maximum(places, 0).astype(np.min_scalar_type(len(classes) - 1))[target]
        table = read_table(part.X, schema, owner)
        if isinstance(table, SparseTable):
            raise TypeError(
                "gpuboost.dask fits on dense blocks only; make them dense, or fit on one machine."
            )
        samples[part.number] = weighted_sample(table, target, weight)
    shard.samples[GIVEN] = {number: sample for number, sample in samples.items() if sample.n_rows}
    shard.targets = []
    return []
