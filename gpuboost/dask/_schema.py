"""One schema for all partitions, whose dtypes and categories may differ."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from gpuboost._inputs.categories import check_plausible, find_categories, listed_features, with_levels
from gpuboost._inputs.columns import TEMPORAL_KINDS, Column, check_precision
from gpuboost._inputs.schema import Category, Schema
from gpuboost._inputs.sources import Source, array_source, frame_source, open_frame
from gpuboost._limits import MAX_CATEGORIES
from gpuboost.dask._cluster import Shards
from gpuboost.dask._shard import Shard

_Levels = tuple[list[Category], int]  # the distinct values of a column, and how many rows have one


class _Type(NamedTuple):
    """What a column is in one partition."""

    feature: int
    kind: str
    declared: bool
    has_values: bool


def find_schema(shards: Shards, schema: Schema, categorical_features: Any) -> Schema:
    """Fill in `schema`, which has only the columns' names, as reading all rows at once would."""
    listed = listed_features(categorical_features, schema)
    types: dict[int, list[_Type]] = {feature: [] for feature in listed or ()}
    for found in shards.ask(_types, schema, listed):
        types.setdefault(found.feature, []).append(found)
    categorical = {}  # whether each has a category dtype
    for feature, seen in sorted(types.items()):
        label, declared = schema.describe(feature), any(each.declared for each in seen)
        # A partition in which a column is always missing says nothing of its type.
        kinds = {each.kind for each in seen if each.has_values}
        if len(kinds) > 1 and kinds != {"number", "text"}:
            raise ValueError(f"{label} mixes {' and '.join(sorted(kinds))} values; convert it to one type.")
        kind = max(kinds or {each.kind for each in seen})  # "text" if there is any
        if kind in TEMPORAL_KINDS:
            schema.kinds[feature] = kind
        if (declared or kind == "text") if listed is None else feature in listed:
            categorical[feature] = declared
        elif "text" in kinds:
            raise ValueError(f"{label} holds text; list it in categorical_features or convert it to numbers.")
    for feature, declared in categorical.items():
        about = schema.describe(feature), declared, listed is None
        levels, n_present = _merge(shards.ask(_levels, feature, *about))
        schema.categories[feature] = _categories(levels, n_present, *about)
    return schema


def _source(X: Any) -> Source:
    frame = open_frame(X)
    return array_source(X) if frame is None else frame_source(frame)


def _types(shard: Shard, schema: Schema, listed: set[int] | None) -> list[_Type]:
    types = set()
    for source in (_source(part.X) for part in shard.parts):
        for feature in {*source.features_to_read(fitting=True), *(listed or ())}:
            column = source.column(feature, schema.describe(feature))
            if not (column.declared or column.kind == "text" or feature in (listed or ())):
                check_precision(column, schema.describe(feature))
            types.add(_Type(feature, column.kind, column.declared, not column.is_all_missing()))
    return list(types)


def _levels(shard: Shard, feature: int, label: str, declared: bool, is_checked: bool) -> list[_Levels]:
    columns = (with_levels(_source(part.X).column(feature, label)) for part in shard.parts)
    levels, n_present = _merge(
        (each.levels or [], int(np.count_nonzero(each.values >= 0))) for each in columns
    )
    if len(levels) > MAX_CATEGORIES:  # refuse an identifier before its values travel
        _categories(levels, n_present, label, declared, is_checked)
    return [(levels, n_present)]


def _merge(pieces: Iterable[_Levels]) -> _Levels:
    levels, counts = zip(*pieces, strict=True)
    return list(dict.fromkeys(chain.from_iterable(levels))), sum(counts)


def _categories(
    levels: list[Category], n_present: int, label: str, declared: bool, is_checked: bool
) -> tuple[Category, ...]:
    # The checks only count the rows, so one value stands in for them all.
    column = Column("text", np.broadcast_to(np.int8(0), n_present), levels=levels, declared=declared)
    if is_checked:
        check_plausible(column, label)
    return find_categories(column, label)
