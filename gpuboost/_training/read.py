"""The arguments of `fit` -> the training and validation rows."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from gpuboost._inputs.read import Reader
from gpuboost._inputs.shards import GIVEN, HELD_OUT, Part, Shard
from gpuboost._inputs.spelling import warn_of_twins
from gpuboost._inputs.targets import check_some_weight, match_labels, read_labels, read_values, read_weights
from gpuboost._training.sample import Sample


class _Tally(NamedTuple):
    """The targets of one part."""

    n_rows: int
    largest_weight: float
    classes: Any  # None for regression
    totals: Any  # the weight of each class, in units of `largest_weight`


def read_tables(shard: Shard, reader: Reader, owner: str, name: str = "X") -> list:
    for part in shard.parts:
        part.table = reader.read(part.X, owner, name)
    return []


def read_targets(
    shards: Shard, has_classes: bool, class_weight: Any = None, fitted: Any = None, suffix: str = ""
) -> Any:
    """Turn parts that have tables into samples. Return the classes that have weight, or the `fitted` ones."""
    tallies = shards.change(_tally, has_classes, class_weight == "balanced", suffix)
    largest = max(tally.largest_weight for tally in tallies)
    check_some_weight(largest, sum(tally.n_rows for tally in tallies), f"sample_weight{suffix}")
    classes = factors = None
    if has_classes:
        classes, totals = _add_up_classes(tallies, largest, f"y{suffix}")
        if fitted is None:
            if classes.dtype.kind in "OSTU":
                warn_of_twins(classes.tolist(), "y", "classes")
            factors = _class_factors(class_weight, classes, totals)
            classes, factors = classes[factors * totals > 0], factors[factors * totals > 0]
        else:
            classes, factors = fitted, _fitted_factors(class_weight, classes, totals, fitted, f"y{suffix}")
    shards.change(_make_samples, classes, None if class_weight is None else factors, largest)
    return classes


def read_sample(
    table: Any, classes: Any, y: Any, sample_weight: Any, suffix: str = "", class_weight: Any = None
) -> Sample:
    """Return rows whose labels must be among `classes`, or with `classes=None` a regression's rows."""
    shard = Shard(Part(None, y, sample_weight, table=table))
    read_targets(shard, classes is not None, class_weight, classes, suffix)
    return shard.samples[GIVEN][0]


def split_off(shards: Shard, fraction: float, seed: int) -> None:
    """Hold out a share of each part, so that the rows do not depend on which shard has it."""
    if not any(shards.change(_hold_out_of_each, fraction, seed)):
        raise ValueError("validation_fraction leaves no validation rows; raise it, or pass X_val and y_val.")


def hold_out(sample: Sample, fraction: float, seed: int) -> tuple[Sample, Sample]:
    """Split off a share of the rows, or of each class's rows, leaving at least one to train on."""
    rows = np.random.default_rng(seed).permutation(np.flatnonzero(sample.row_weights))
    groups = [rows]
    if sample.target.dtype.kind != "f":
        labels = sample.target[rows]
        groups = np.split(rows[np.argsort(labels, kind="stable")], np.cumsum(np.bincount(labels))[:-1])
    is_held = np.zeros(len(sample.target), dtype=bool)
    for group in groups:
        is_held[group[: min(round(fraction * len(group)), len(group) - 1)]] = True
    return sample.without(is_held), sample.take(np.flatnonzero(is_held))


def _hold_out_of_each(shard: Shard, fraction: float, seed: int) -> list[int]:
    given, held = shard.samples[GIVEN], shard.samples[HELD_OUT]
    for number in given:
        given[number], sample = hold_out(given[number], fraction, seed + number)
        if sample.n_rows:
            held[number] = sample
    return [len(held)]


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
            else:  # only balancing needs more than that each class occurs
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
    return factors / factors.max()


def _fitted_factors(
    class_weight: Any, found: np.ndarray, totals: np.ndarray, fitted: np.ndarray, name: str
) -> np.ndarray:
    """Weigh the rows of the `found` classes as the training rows were, so that both serve one aim."""
    places = match_labels(found, fitted, len(found))
    given = class_weight if isinstance(class_weight, dict) else {}
    # A class that class_weight gives 0 was left out of the fit, so it is not among the fitted ones.
    if strays := [label for label in found[(places < 0) & (totals > 0)].tolist() if given.get(label, 1)]:
        raise ValueError(
            f"{name} has labels {strays[:20]} that are not among the training classes {fitted[:20].tolist()}."
        )
    totals = np.bincount(places[places >= 0], totals[places >= 0], len(fitted))
    if not totals.any():
        raise ValueError(f"class_weight leaves no row of {name} a weight.")
    own = {label: given.get(label, 1.0) for label in fitted.tolist()} if given else class_weight
    return _class_factors(own, fitted, totals)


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
        sample = Sample(part.table, target, weight, kept, part.first_row)
        if sample.n_rows:
            shard.samples[GIVEN][part.number] = sample
        part.y = part.weight = None
    return []
