"""The arguments of `fit` -> the training and validation rows."""

from __future__ import annotations

import zlib
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from gpuboost._ensemble.model import Model
from gpuboost._inputs.read import Reader
from gpuboost._inputs.shards import GIVEN, HELD_OUT, Part, Shard
from gpuboost._inputs.spelling import warn_of_twins
from gpuboost._inputs.targets import check_some_weight, match_labels, read_labels, read_values, read_weights
from gpuboost._layout.runs import places_in_runs
from gpuboost._training.sample import Sample


class _Tally(NamedTuple):
    """The targets of one part."""

    n_rows: int
    largest_weight: float
    classes: Any  # None for regression
    totals: Any  # the weight of each class, in units of `largest_weight`


class Targets(NamedTuple):
    """What the targets and weights of all parts come to."""

    classes: Any  # those that have weight, or the fitted ones; None for regression
    weight_unit: float  # what a sample's weight of 1 was as given, times its class's weight
    all_classes: Any = None  # with those that have no weight, if there are any
    unknown_share: float = 0.0  # of the weight, in rows that are left out since their class was not fitted
    unknown: list = []  # noqa: RUF012  # those classes

    def refuse_unknown(self, name: str) -> None:
        if self.unknown:
            raise ValueError(
                f"{name} has labels {self.unknown[:20]} that are not among the training classes "
                f"{self.classes[:20].tolist()}."
            )


def read_tables(shard: Shard, reader: Reader, owner: str, name: str = "X") -> list:
    for part in shard.parts:
        part.table = reader.read(part.X, owner, name)
    return []


def read_targets(
    shards: Shard, has_classes: bool, class_weight: Any = None, fitted: Any = None, suffix: str = ""
) -> Targets:
    """Turn parts that have tables into samples, whose labels are places in the `fitted` classes, if given."""
    tallies = shards.change(_tally, has_classes, class_weight == "balanced" or fitted is not None, suffix)
    largest = max(tally.largest_weight for tally in tallies)
    check_some_weight(largest, sum(tally.n_rows for tally in tallies), f"sample_weight{suffix}")
    if not has_classes:
        shards.change(_make_samples, None, None, largest)
        return Targets(None, largest)
    found, totals = _add_up_classes(tallies, largest, f"y{suffix}")
    if fitted is None and found.dtype.kind in "OSTU":
        warn_of_twins(found.tolist(), "y", "classes")
    if fitted is not None and isinstance(class_weight, dict):  # these rows may lack a class that it names
        class_weight = {label: class_weight.get(label, 1.0) for label in found.tolist()}
    factors = _class_factors(class_weight, found, totals)
    totals, unit = totals * (factors / factors.max()), largest * float(factors.max())
    if fitted is None:
        targets = Targets(found[totals > 0], unit, None if totals.all() else found)
    else:
        is_unknown = (match_labels(found, fitted, len(found)) < 0) & (totals > 0)
        share = float(totals[is_unknown].sum() / totals.sum())
        targets = Targets(fitted, unit, None, share, found[is_unknown].tolist())
    by_class = None
    if class_weight is not None or targets.unknown:
        places, by_class = match_labels(found, targets.classes, len(found)), np.zeros(len(targets.classes))
        by_class[places[places >= 0]] = factors[places >= 0] / factors.max()
    shards.change(_make_samples, targets.classes, by_class, largest)
    return targets


def read_sample(
    table: Any, model: Model, y: Any, sample_weight: Any = None, suffix: str = "", class_weight: Any = None
) -> Sample:
    """Return rows whose labels the model lists. Those of a class that had no weight are not kept."""
    shard, classes = Shard(Part(None, y, sample_weight, table=table)), model.listed_classes
    read_targets(shard, classes is not None, class_weight, classes, suffix).refuse_unknown(f"y{suffix}")
    sample = shard.samples[GIVEN][0]
    if model.all_classes is None:
        return sample
    places = model.listed_columns.astype(sample.target.dtype)[sample.target]
    return replace(sample, target=places % len(model.classes)).without(places == len(model.classes))


def split_off(shards: Shard, fraction: float, seed: int) -> tuple[float, int] | None:
    """Hold out a share of each part, so that the rows do not depend on which shard has it.

    Return what `without_held_out` needs, if there is one part.
    """
    n_held, checksums = zip(*shards.change(_hold_out_of_each, fraction, seed), strict=True)
    if not any(n_held):
        raise ValueError("validation_fraction leaves no validation rows; raise it, or pass X_val and y_val.")
    return (float(fraction), checksums[0]) if len(checksums) == 1 else None


def without_held_out(sample: Sample, held_out: tuple[float, int] | None, seed: int | None) -> Sample:
    """Leave out the rows that a fit held out, if these are the rows that it was given."""
    if held_out is None or held_out[1] != _checksum(sample):
        return sample
    return hold_out(sample, held_out[0], seed or 0)[0]


def hold_out(sample: Sample, fraction: float, seed: int) -> tuple[Sample, Sample]:
    """Split off a share of the rows, or of each class's rows, leaving at least one to train on."""
    rows = np.random.default_rng(seed).permutation(np.flatnonzero(sample.row_weights))
    labels = np.zeros(len(rows), np.uint8) if sample.target.dtype.kind == "f" else sample.target[rows]
    counts = np.bincount(labels)
    n_held = np.rint(fraction * counts).astype(np.int64)
    if np.count_nonzero(n_held) == 1:  # rows of one class could not tell a model from a constant
        n_held[np.where(n_held, 0, counts).argmax()] += np.count_nonzero(counts) > 1
    is_first = places_in_runs(counts) < np.repeat(np.minimum(n_held, counts - 1), counts)
    is_held = np.zeros(len(sample.target), dtype=bool)
    is_held[rows[np.argsort(labels, kind="stable")[is_first]]] = True
    return sample.without(is_held), sample.take(np.flatnonzero(is_held))


def _checksum(sample: Sample) -> int:
    return zlib.crc32(np.where(sample.row_weights > 0, sample.target, np.inf).astype("<f8").data)


def _hold_out_of_each(shard: Shard, fraction: float, seed: int) -> list[tuple[int, int]]:
    given, held, found = shard.samples[GIVEN], shard.samples[HELD_OUT], []
    for number, whole in given.items():
        given[number], sample = hold_out(whole, fraction, seed + number)
        if sample.n_rows:
            held[number] = sample
        found.append((sample.n_rows, _checksum(whole)))
    return found


def _tally(shard: Shard, has_classes: bool, counts_rows: bool, suffix: str) -> list[_Tally]:
    """Replace each part's targets and weights by checked arrays, with labels as places in its own classes."""
    tallies = []
    for part in shard.parts:
        n_rows = part.table.shape[0]
        totals: Any = None
        part.weight = read_weights(part.weight, n_rows, f"sample_weight{suffix}")
        largest = 1.0 if part.weight is None else float(part.weight.max())
        if not has_classes:
            part.y = read_values(part.y, n_rows, f"y{suffix}")
        else:
            part.classes, part.y = read_labels(part.y, n_rows, f"y{suffix}")
            if part.weight is not None:
                totals = np.bincount(part.y, part.weight / (largest or 1.0))
            else:  # it is enough to know that each class occurs
                totals = np.bincount(part.y) if counts_rows else np.ones(len(part.classes))
        tallies.append(_Tally(n_rows, largest, part.classes, totals))
    return tallies


def _add_up_classes(tallies: list[_Tally], largest: float, name: str) -> tuple[np.ndarray, np.ndarray]:
    found = [tally.classes for tally in tallies]
    totals = np.concatenate([tally.totals * (tally.largest_weight / largest) for tally in tallies])
    if len(found) == 1:
        return found[0], totals
    if len({own.dtype.kind in "biuf" for own in found}) > 1:  # NumPy would turn the numbers into text
        found = [own.astype(object) for own in found]
    classes, places = read_labels(np.concatenate(found), len(totals), name)
    return classes, np.bincount(places, totals)


def _class_factors(class_weight: Any, classes: np.ndarray, totals: np.ndarray) -> np.ndarray:
    """Return each class's factor, given the total sample weight of each."""
    if class_weight == "balanced":
        return np.divide(totals[totals > 0].min(), totals, out=np.zeros(len(totals)), where=totals > 0)
    labels, given = classes.tolist(), class_weight or {}
    # A label may be absent from one fold; if a class also goes without a weight, it is a slip.
    if (strays := [label for label in given if label not in labels]) and any(c not in given for c in labels):
        raise ValueError(f"class_weight names {strays}, which are not among the classes of y, {labels[:20]}.")
    factors = np.array([given.get(label, 1.0) for label in labels], dtype=np.float64)
    if not (np.isfinite(factors).all() and factors.min() >= 0 and (factors * totals).any()):
        raise ValueError(
            f"class_weight must be finite, not negative, and leave some row a weight; got {given}."
        )
    return factors


def _make_samples(shard: Shard, classes: Any, factors: np.ndarray | None, largest: float) -> list:
    for part in shard.parts:
        target, weight, own = part.y, None if part.weight is None else part.weight / largest, part.classes
        if classes is not None and not np.array_equal(own, classes):
            places = match_labels(own, classes, len(own))
            if factors is not None:  # a class that is left out has no weight
                weight = (places >= 0)[target] * (1.0 if weight is None else weight)
            target = np.maximum(places, 0).astype(np.min_scalar_type(len(classes) - 1))[target]
        if factors is not None:
            weight = factors[target] * (1.0 if weight is None else weight)
        kept = None if weight is None or weight.all() else weight > 0
        are_repeats = part.weight is not None and (np.rint(part.weight) == part.weight).all()
        sample = Sample(
            part.table, target, weight, kept, part.first_row, part.weight if are_repeats else None
        )
        if sample.n_rows:
            shard.samples[GIVEN][part.number] = sample
        part.y = part.weight = None
    return []
