"""One column of any type, in a form that does not depend on the library it came from."""

from __future__ import annotations

import datetime as dt
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from decimal import Decimal
from enum import Enum
from numbers import Integral, Real
from typing import Any

import numpy as np

from gpuboost._inputs.schema import Category

TEMPORAL_KINDS = ("datetime", "duration", "time")

EXACT_INTEGERS = 2**53  # float64 holds every integer up to here
_MICROSECOND = dt.timedelta(microseconds=1)
_EPOCH = dt.datetime(1970, 1, 1)


@dataclass(frozen=True)
class Column:
    """The values themselves or, where there are `levels`, positions in them with -1 for missing."""

    kind: str  # "number", "text" or one of TEMPORAL_KINDS
    values: np.ndarray
    missing: np.ndarray | None = None  # a mask, for values that have no NaN of their own
    levels: list[Category] | None = None  # each occurs in the column
    declared: bool = False  # it had a category dtype
    originals: Sequence[Any] = ()  # an object that each level stands for

    def is_all_missing(self) -> bool:
        if self.levels is not None:
            return not self.levels
        first_may_be = self.missing is not None or self.values[0] != self.values[0]
        return bool(first_may_be and self.missing_mask().all())

    def missing_mask(self) -> np.ndarray:
        if self.levels is not None:
            return self.values < 0
        is_nan = self.values != self.values
        return is_nan if self.missing is None else is_nan | self.missing


def column_from_array(values: np.ndarray, label: str) -> Column:
    """Return a 1-D NumPy array, which may be masked, as a column; `label` names it in messages."""
    missing = np.ma.getmaskarray(values) if np.ma.is_masked(values) else None
    kind = values.dtype.kind
    if kind in "biufMm":
        return Column({"M": "datetime", "m": "duration"}.get(kind, "number"), np.asarray(values), missing)
    items = values.tolist()  # masked entries become None
    if float in (types := set(map(type, items))) and types <= {float, type(None)}:
        return Column("number", np.array(items, np.float64))
    try:
        positions = {item: position for position, item in enumerate(dict.fromkeys(items))}
    except TypeError as error:
        raise _unreadable(label, str(error)) from None
    codes = np.fromiter(map(positions.__getitem__, items), np.int32, len(items))
    return column_from_codes(codes, positions, label)


def column_from_codes(codes: np.ndarray, items: Iterable[Any], label: str, declared: bool = False) -> Column:
    """Return the column `items[codes]`, where -1 is missing and each of the `items` occurs."""
    kinds = set()
    levels: dict[Category, int] = {}
    positions, originals = [], []
    for item in items:
        if _is_missing(item):
            positions.append(-1)
            continue
        kind, level = _plain_value(item, label, declared)
        kinds.add(kind)
        if level not in levels:
            levels[level] = len(levels)
            originals.append(item)
        positions.append(levels[level])
    if len(levels) < len(positions):
        codes = np.array([*positions, -1], np.int32)[codes]
    return Column(common_kind(kinds, label), codes, None, list(levels), declared, originals)


def common_kind(kinds: set[str], label: str) -> str:
    if len(kinds) > 1 and kinds != {"number", "text"}:
        raise ValueError(f"{label} mixes {' and '.join(sorted(kinds))} values; convert it to one type.")
    return next(iter(kinds)) if len(kinds) == 1 else "text"


def to_numbers(column: Column) -> np.ndarray:
    """Return a column that holds no text as real numbers, NaN where missing; copied only if needed."""
    if column.levels is not None:
        return np.array([*column.levels, np.nan], np.float64)[column.values]
    values = _microseconds(column.values) if column.values.dtype.kind in "Mm" else column.values
    if column.missing is not None:
        values = values.astype(np.result_type(values.dtype, np.float32))
        values[column.missing] = np.nan
    return values


def may_exceed_float64(values: Any) -> bool:
    """Return False where it is cheap to see that float64 holds all of `values`, of any shape."""
    if values.dtype.kind in "iu" and values.dtype.itemsize == 8 and values.size:
        return int(values.max()) > EXACT_INTEGERS or int(values.min()) < -EXACT_INTEGERS
    return values.dtype.itemsize > 8


def check_precision(column: Column, label: str) -> None:
    """Refuse a column with distinct values that are the same float64, which no threshold separates."""
    if column.levels is not None:
        n_distinct, n_kept = len(column.levels), len(set(map(float, column.levels)))
    else:
        values = column.values
        is_temporal = values.dtype.kind in "Mm"
        if not (_has_nanoseconds(values) if is_temporal else may_exceed_float64(values)):
            return
        values = np.sort(values[~column.missing_mask()])
        rounded = _microseconds(values) if is_temporal else values.astype(np.float64)
        n_distinct, n_kept = (1 + int(np.count_nonzero(v[1:] != v[:-1])) for v in (values, rounded))
    if n_kept < n_distinct:
        remedy = "Round it to microseconds" if column.kind in TEMPORAL_KINDS else "Subtract an offset from it"
        raise ValueError(
            f"{label} has {n_distinct:,} distinct values, but float64 can tell only {n_kept:,} of them "
            f"apart. {remedy}, or drop it if it is an identifier."
        )


def _is_finer_than_microseconds(times: np.ndarray) -> bool:
    return np.datetime_data(times.dtype)[0] in ("ns", "ps", "fs", "as")


def _has_nanoseconds(times: np.ndarray) -> bool:
    return _is_finer_than_microseconds(times) and bool(
        (times[~np.isnat(times)].astype(np.int64) % 1000).any()
    )


def _microseconds(times: np.ndarray) -> np.ndarray:
    """Return datetime64 or timedelta64 values as float64, the same whatever their unit."""
    whole = times.astype(f"{times.dtype.kind}8[us]", copy=False)
    result = whole.view(np.int64).astype(np.float64)
    if _is_finer_than_microseconds(times):
        result += (times - whole) / np.timedelta64(1, "us")
    result[np.isnat(times)] = np.nan
    return result


def _is_missing(item: Any) -> bool:
    # pandas.NA has no truth value, and is known by name so that pandas need not be imported.
    return item is None or type(item).__name__ == "NAType" or bool(item != item)


def _plain_value(item: Any, label: str, declared: bool) -> tuple[str, Category]:
    """Return the kind of a Python object, and the plain value that stands for it."""
    match item:
        case str():
            return "text", str.__str__(item)  # a string enum gives its value
        case bytes():
            return "text", item.decode(errors="backslashreplace")
        case np.datetime64() | np.timedelta64():
            kind = "datetime" if isinstance(item, np.datetime64) else "duration"
            return kind, _microseconds(np.array([item])).item()
        case bool() | np.bool_():
            return "number", bool(item)
        case int() | Integral():
            return "number", int(item)
        case float() | Real() | Decimal():
            return "number", float(item)
        case dt.datetime():
            epoch = _EPOCH if item.tzinfo is None else _EPOCH.replace(tzinfo=dt.UTC)
            return "datetime", float((item - epoch) // _MICROSECOND)
        case dt.date():
            return "datetime", (item - _EPOCH.date()) / _MICROSECOND
        case dt.timedelta():
            return "duration", float(item // _MICROSECOND)
        case dt.time():
            return "time", (dt.datetime.combine(_EPOCH, item, tzinfo=None) - _EPOCH) / _MICROSECOND
        case complex() | np.complexfloating():
            raise ValueError(f"Complex data not supported: {label} holds complex numbers.")
    # What a category dtype held, such as the intervals of pandas.cut, is the same category outside it.
    if declared or isinstance(item, Enum) or type(item).__eq__ is not object.__eq__:
        return "text", str(item)
    raise _unreadable(label, f"it holds a {type(item).__name__}")


def _unreadable(label: str, cause: str) -> TypeError:
    return TypeError(
        f"{label} cannot be read ({cause}): each value in the argument must be a string, a number, "
        "a date, a time or missing."
    )
