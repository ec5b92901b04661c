"""The tests on the way to a leaf, gathered by feature and put into words."""

from __future__ import annotations

import datetime as dt
from collections.abc import Container
from dataclasses import dataclass, replace

import numpy as np

from gpuboost._ensemble.forest import LEAF, Forest
from gpuboost._inputs.read import Reader
from gpuboost._inputs.schema import Category, Schema

_DIGITS = 6


@dataclass(frozen=True)
class Allowed:
    """The values of one feature that reach a node; categories are given by position."""

    above: float = -np.inf
    up_to: float = np.inf
    categories: frozenset[int] | None = None  # None for all but the `excluded`
    excluded: frozenset[int] = frozenset()
    missing: bool = True

    def after(self, forest: Forest, node: int, goes_left: bool) -> Allowed:
        """Return those that go on to one side of `node`."""
        cut = float(forest.threshold[node])
        kept = replace(self, missing=self.missing and bool(forest.missing_left[node]) == goes_left)
        if not forest.is_category[node]:
            if goes_left:
                return replace(kept, up_to=min(self.up_to, cut))
            return replace(kept, above=max(self.above, cut))
        members = frozenset(forest.set_of(node))
        if self.categories is not None:
            return replace(
                kept, categories=self.categories & members if goes_left else self.categories - members
            )
        if goes_left:
            return replace(kept, categories=members - self.excluded, excluded=frozenset())
        return replace(kept, excluded=self.excluded | members)

    @property
    def is_only_missing(self) -> bool:
        return self.above >= self.up_to or self.categories == frozenset()


class Wording:
    """Writes conditions with a model's own column names, categories and units of time."""

    def __init__(self, reader: Reader, forest: Forest, may_be_missing: Container[int] | None = None) -> None:
        self.reader, self.schema = reader, reader.schema
        anywhere = range(reader.schema.n_features if reader.takes_columns else 0)
        self.may_be_missing = anywhere if may_be_missing is None else may_be_missing
        self._digits = {
            int(feature): _digits_to_tell_apart(np.unique(forest.threshold[forest.feature == feature]))
            for feature in np.unique(forest.feature[forest.feature != LEAF])
        }

    def condition(self, allowed: dict[int, Allowed]) -> str:
        return " and ".join(self._clause(*item) for item in allowed.items()) or "always"

    def _clause(self, feature: int, allowed: Allowed) -> str:
        name = self.reader.feature_name(feature)
        if allowed.is_only_missing:
            return f"{name} is missing"
        if listed := sorted(allowed.categories or allowed.excluded):
            one, several = ("is", "is one of") if allowed.categories else ("is not", "is none of")
            values = ", ".join(repr(category_value(self.schema, feature, position)) for position in listed)
            text = f"{name} {several if listed[1:] else one} {values}"
        elif allowed.up_to < np.inf:
            lower = f"{self._value(feature, allowed.above)} < " if allowed.above > -np.inf else ""
            text = f"{lower}{name} <= {self._value(feature, allowed.up_to)}"
        elif allowed.above > -np.inf:
            text = f"{name} > {self._value(feature, allowed.above)}"
        else:
            return f"{name} is anything" if allowed.missing else f"{name} is not missing"
        return f"({text} or missing)" if allowed.missing and feature in self.may_be_missing else text

    def _value(self, feature: int, value: float) -> str:
        kind = self.schema.kinds.get(feature)
        return f"{value:.{self._digits[feature]}g}" if kind is None else time_text(value, kind)


def category_value(schema: Schema, feature: int, position: int) -> Category:
    category = schema.categories[feature][position]
    return time_text(float(category), schema.kinds[feature]) if feature in schema.kinds else category


def time_text(microseconds: float, kind: str) -> str:
    """Return a value of a "datetime", "duration" or "time" column as one."""
    if kind == "datetime":
        text = np.datetime_as_string(np.datetime64(int(microseconds // 1), "us"), unit="auto")
        return str(text).replace("T", " ")
    span = dt.timedelta(microseconds=abs(microseconds))
    return f"-{span}" if microseconds < 0 else str(span)


def _digits_to_tell_apart(thresholds: np.ndarray) -> int:
    """Return enough significant digits to keep the half between two integers, and no two alike."""
    largest = np.abs(thresholds[np.isfinite(thresholds)]).max(initial=1.0)
    digits = min(max(_DIGITS, int(np.log10(largest)) + 2), 17)
    while len({f"{threshold:.{digits}g}" for threshold in thresholds}) < len(thresholds):
        digits += 1
    return digits
