"""Choosing the categorical columns, and matching their values to a model's categories."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from gpuboost._errors import warn_caller
from gpuboost._inputs.columns import Column, to_numbers
from gpuboost._inputs.schema import Category, Schema
from gpuboost._inputs.spelling import meaning, means_a_number, places_by_meaning
from gpuboost._limits import MAX_CATEGORIES

# Up to this many distinct values, numbers or dates held as text are taken to be codes.
_MAX_CODES = 20
_PARSED_SHARE = 0.8
_PARSE_SAMPLE = 1000
# (distinct values, their share of the rows) above which a column is taken to be an identifier.
_IDENTIFIER_SIGNS = ((256, 0.9), (1000, 0.5))

_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_FAILED_PARSES = {
    "dates or times": re.compile(
        rf"(\d{{1,4}}([-/.])\d{{1,2}}\2\d{{1,4}}|\d\d?[- ]{_MONTH}[- ]\d{{2,4}}|{_MONTH} \d\d?,? \d{{4}})"
        r"([T ,].*)?|\d\d?:\d\d(:\d\d(\.\d+)?)?( ?[ap]m)?",
        re.IGNORECASE,
    ),
    "numbers": re.compile(r"[-+\u2212]?[$€£¥]?\s?[.,]?\d[\d.,'\s]*(e[-+]?\d+)?\s?[%$€£¥]?", re.IGNORECASE),
}
_MISSING_MARKERS = {
    "",
    "?",
    "-",
    "--",
    ".",
    "na",
    "n/a",
    "#n/a",
    "<na>",
    "nan",
    "null",
    "none",
    "missing",
    "unknown",
}
_KEEP_IT = "If its values really are categories, list it in categorical_features with the other such columns."


def listed_features(categorical_features: Any, schema: Schema) -> set[int] | None:
    """Return the indices that `categorical_features` lists, or None for "from_dtype"."""
    if isinstance(categorical_features, str) and categorical_features == "from_dtype":
        return None
    if categorical_features is None:
        return set()
    listed, n_features = np.asarray(categorical_features), schema.n_features
    if listed.ndim != 1 or (listed.size and listed.dtype.kind not in "biuUO"):
        raise ValueError(
            "categorical_features must be 'from_dtype', None, or a list of column indices, column names "
            f"or booleans; got {categorical_features!r}."
        )
    if listed.dtype.kind == "b":
        if len(listed) != n_features:
            raise ValueError(
                f"categorical_features is a mask of {len(listed)} booleans but X has {n_features} columns."
            )
        return set(np.flatnonzero(listed).tolist())
    if listed.dtype.kind in "iu":
        if outside := listed[(listed < 0) | (listed >= n_features)].tolist():
            raise ValueError(
                f"categorical_features holds {outside}, but X has columns 0 to {n_features - 1}."
            )
        return set(listed.tolist())
    positions = {name: feature for feature, name in enumerate(schema.names or ())}
    if unknown := [name for name in listed.tolist() if name not in positions]:
        remedy = "" if schema.names else " X has no column names, so pass indices."
        raise ValueError(f"categorical_features holds {unknown}, which are not column names of X.{remedy}")
    return {positions[name] for name in listed.tolist()}


def check_plausible(levels: list[Category], n_present: int, declared: bool, label: str) -> None:
    """Refuse a text or category column that looks like a failed parse or an identifier."""
    if len(levels) <= _MAX_CODES:
        return
    if not declared:
        sample = sorted(map(str, levels))[:: 1 + len(levels) // _PARSE_SAMPLE]
        for content, pattern in _FAILED_PARSES.items():
            parsed = [text for text in sample if pattern.fullmatch(text.strip())]
            if len(parsed) >= _PARSED_SHARE * len(sample):
                others = sorted(set(sample) - set(parsed))[:3]
                raise ValueError(
                    f"{label} looks like {content} held as text, such as {parsed[len(parsed) // 2]!r}"
                    f"{f', among entries such as {others}' if others else ''}. Convert it, or read the file "
                    f"with the right decimal mark, date format and missing-value markers. {_KEEP_IT}"
                )
    if any(len(levels) > max(count, share * n_present) for count, share in _IDENTIFIER_SIGNS):
        raise ValueError(
            f"{label} looks like an identifier or free text: it has {len(levels):,} distinct values in "
            f"{n_present:,} rows. Drop it or turn it into features. {_KEEP_IT}"
        )


def with_levels(column: Column) -> Column:
    """Return `column` as positions in a list of its distinct values."""
    if column.levels is not None:
        return column
    present = ~column.missing_mask()
    values = column.values if column.values.dtype.kind in "biu" else to_numbers(column).astype(np.float64)
    levels = np.unique(values[present])
    return Column(column.kind, np.where(present, np.searchsorted(levels, values), -1), levels=levels.tolist())


def compact(column: Column) -> Column:
    """Return a column that has levels in the smallest dtype, to be kept while the others are read."""
    return replace(column, values=column.values.astype(np.min_scalar_type(-1 - len(column.levels or ()))))


def find_categories(
    levels: list[Category], label: str, known: tuple[Category, ...] = ()
) -> tuple[Category, ...]:
    """Return the `known` categories and then the other levels, sorted, with whole numbers as integers."""
    if known:
        levels = [
            level for level, found in zip(levels, places_of(levels, known), strict=True) if len(found) != 1
        ]
    if (count := len(known) + len(levels)) > MAX_CATEGORIES:
        raise ValueError(
            f"{label} has {count:,} categories, and the limit is {MAX_CATEGORIES:,}. "
            "Group the rare ones, encode it as numbers, or drop it."
        )
    plain = (int(level) if isinstance(level, float) and level.is_integer() else level for level in levels)
    return known + tuple(sorted(plain, key=lambda level: (isinstance(level, str), level)))


def warn_of_stray_text(levels: list[Category], label: str) -> None:
    """Warn of numbers that became categories because of some text among them."""
    numbers: list[Category] = [level for level in levels if not isinstance(level, str)]
    strays: list[Category] = [level for level in levels if isinstance(level, str)]
    if not numbers:  # as from a file, where such text makes the numbers text too
        strays = [level for level in levels if not means_a_number(level)]
        is_marked = all(meaning(stray) in _MISSING_MARKERS for stray in strays)
        numbers = [level for level in levels if level not in strays] if is_marked else []
    if numbers and strays:
        warn_caller(
            f"{label} has numbers, such as {numbers[0]!r}, and also {strays[:3]}, so all are fitted as "
            f"categories. Convert it to numbers, with NaN for what is missing. {_KEEP_IT}"
        )


def places_of(levels: Sequence[Category], categories: tuple[Category, ...]) -> list[list[int]]:
    """Return the position of the category that equals each level, or else of all that mean the same."""
    exact = {category: position for position, category in enumerate(categories)}
    alike = {} if exact.keys() >= set(levels) else places_by_meaning(categories)
    return [[exact[level]] if level in exact else alike.get(meaning(level), []) for level in levels]


def encode(column: Column, categories: tuple[Category, ...], label: str) -> np.ndarray:
    """Return each row's position in `categories`: -1 if it is not there, NaN if it is missing."""
    column = with_levels(column)
    places = places_of(levels := column.levels or [], categories)
    codes = [found[0] if len(found) == 1 else -1 for found in places]
    if -1 in codes:
        _warn_of_unmatched(levels, places, categories, len(column.values), label)
    if column.values.min() < 0:
        return np.array([*codes, np.nan], np.float32)[column.values]
    return np.array(codes, np.min_scalar_type(-1 - len(categories)))[column.values]


def _warn_of_unmatched(
    levels: list[Category], places: list[list[int]], categories: tuple[Category, ...], n_rows: int, label: str
) -> None:
    if unclear := [(level, found) for level, found in zip(levels, places, strict=True) if len(found) > 1]:
        level, found = unclear[0]
        meant = " or ".join(repr(categories[place]) for place in found)
        message = f"{label} has {level!r}, which could mean {meant}, and so counts as an unseen category."
        warn_caller(f"{message} Spell it as in training.")
    elif len(levels) > 1 and n_rows >= 20 and categories and not any(places):
        message = (
            f"{label} has none of its training categories, such as {categories[0]!r}, but {levels[0]!r}."
        )
        warn_caller(f"{message} Check that it is the same column, coded in the same way.")
