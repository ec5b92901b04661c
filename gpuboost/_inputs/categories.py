"""Choosing the categorical columns, and matching their values to a model's categories."""

from __future__ import annotations

import re
import warnings
from dataclasses import replace
from typing import Any

import numpy as np

from gpuboost._inputs.columns import Column, to_numbers
from gpuboost._inputs.schema import Category, Schema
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


def find_categories(levels: list[Category], label: str) -> tuple[Category, ...]:
    """Return the levels in sorted order, with whole numbers as integers."""
    if len(levels) > MAX_CATEGORIES:
        raise ValueError(
            f"{label} has {len(levels):,} categories, and the limit is {MAX_CATEGORIES:,}. "
            "Group the rare ones, encode it as numbers, or drop it."
        )
    plain = (int(level) if isinstance(level, float) and level.is_integer() else level for level in levels)
    return tuple(sorted(plain, key=lambda level: (isinstance(level, str), level)))


def check_some_known(column: Column, categories: tuple[Category, ...], label: str) -> None:
    """Warn of a column that matches nothing, which is more often a change of spelling than of data."""
    levels = column.levels or ()
    if len(levels) > 1 and len(column.values) >= 20 and categories and set(categories).isdisjoint(levels):
        message = (
            f"{label} has none of its training categories, such as {categories[0]!r}, but {levels[0]!r}."
        )
        warnings.warn(f"{message} Check spelling, spaces and case.", stacklevel=8)


def encode(column: Column, categories: tuple[Category, ...]) -> np.ndarray:
    """Return each row's position in `categories`: -1 if it is not there, NaN if it is missing."""
    column = with_levels(column)
    positions = {category: position for position, category in enumerate(categories)}
    codes = [positions.get(level, -1) for level in column.levels or ()]
    if column.values.min() < 0:
        return np.array([*codes, np.nan], np.float32)[column.values]
    return np.array(codes, np.min_scalar_type(-1 - len(categories)))[column.values]
