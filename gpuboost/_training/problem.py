"""The arguments of `fit` -> the training and validation rows."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from gpuboost._inputs.schema import Schema
from gpuboost._inputs.targets import match_labels, read_labels, read_values, read_weights
from gpuboost._training.sample import Dataset, Sample, count_rows


class FitData(NamedTuple):
    """The arguments of `fit`, as given."""

    X: Any
    y: Any
    sample_weight: Any
    X_val: Any
    y_val: Any
    sample_weight_val: Any


@dataclass(frozen=True)
class Problem:
    schema: Schema
    classes: Any  # an array; None for regression
    train: Dataset
    validation: Dataset | None = None

    def checked(self) -> Problem:
        if self.validation is not None and not sum(self.validation.map(count_rows)):
            raise ValueError(
                "validation_fraction leaves no validation rows; raise it, or pass X_val and y_val."
            )
        return self


def read_classes(table: Any, y: Any, sample_weight: Any, class_weight: Any) -> tuple[np.ndarray, Sample]:
    """Return the classes that have any weight, and the rows."""
    classes, labels = read_labels(y, table.shape[0])
    weight = read_weights(sample_weight, table.shape[0])
    if weight is None and class_weight is None:
        return classes, Sample(table, labels)
    relative = None if weight is None else weight / weight.max()
    factors = class_factors(class_weight, classes, np.bincount(labels, relative))
    sample = weighted_sample(table, labels, factors[labels] * (1.0 if relative is None else relative))
    is_present = np.bincount(labels, sample.weight) > 0
    renumbered = np.maximum(np.cumsum(is_present) - 1, 0).astype(labels.dtype)
    return classes[is_present], replace(sample, target=renumbered[labels])


def class_factors(class_weight: Any, classes: np.ndarray, totals: np.ndarray) -> np.ndarray:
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


def weighted_sample(table: Any, target: np.ndarray, weight: np.ndarray | None) -> Sample:
    return Sample(table, target, weight, None if weight is None or weight.all() else weight > 0)


def read_sample(
    table: Any, classes: Any, y: Any, sample_weight: Any, suffix: str = "", class_weight: Any = None
) -> Sample:
    """Return rows whose labels must be among `classes`, or with `classes=None` a regression's rows."""
    n_rows = table.shape[0]
    weight = read_weights(sample_weight, n_rows, f"sample_weight{suffix}")
    weight = None if weight is None else weight / weight.max()
    if classes is None:
        return weighted_sample(table, read_values(y, n_rows, f"y{suffix}"), weight)
    labels = match_labels(y, classes, n_rows, f"y{suffix}")
    if isinstance(class_weight, dict) and (
        dropped := [c for c, factor in class_weight.items() if not factor]
    ):
        # Such a class was left out of the fit, so it is not among `classes`.
        is_kept = match_labels(y, np.array(dropped), n_rows, f"y{suffix}") < 0
        if not (weight := is_kept * (1.0 if weight is None else weight)).any():
            raise ValueError(f"class_weight leaves no row of y{suffix} a weight.")
    if (unknown := (labels < 0) & (True if weight is None else weight > 0)).any():
        raise ValueError(
            f"y{suffix} has a label that is not among the training classes {classes[:20].tolist()} "
            f"in {np.count_nonzero(unknown):,} rows, first at row {unknown.argmax()}."
        )
    return with_class_weight(weighted_sample(table, np.maximum(labels, 0), weight), classes, class_weight)


def with_class_weight(validation: Sample, classes: Any, class_weight: Any) -> Sample:
    """Weigh validation rows as the training rows were, so that both serve one aim."""
    if class_weight is None:
        return validation
    if isinstance(class_weight, dict):  # training has checked it, and may have left a class out
        class_weight = {label: class_weight.get(label, 1.0) for label in classes.tolist()}
    totals = np.bincount(validation.target, validation.row_weights, minlength=len(classes))
    weight = class_factors(class_weight, classes, totals)[validation.target] * validation.row_weights
    return weighted_sample(validation.table, validation.target, weight)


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
