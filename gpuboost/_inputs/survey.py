"""One schema for all parts of the training rows, whose dtypes and categories may differ."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from gpuboost._inputs.categories import (
    check_plausible,
    compact,
    find_categories,
    listed_features,
    warn_of_stray_text,
    with_levels,
)
from gpuboost._inputs.columns import TEMPORAL_KINDS, Column, check_precision, common_kind
from gpuboost._inputs.read import check_kind, make_table, open_source
from gpuboost._inputs.schema import Category, Schema
from gpuboost._inputs.shards import Part, Shard
from gpuboost._inputs.sources import Source
from gpuboost._inputs.spelling import warn_of_twins
from gpuboost._limits import MAX_CATEGORIES

_Levels = tuple[list[Category], int]  # the distinct values of a column, and how many rows have one


class _Type(NamedTuple):
    """What a column is in one part."""

    kind: str
    declared: bool
    is_categorical: bool
    has_values: bool


def read_training_tables(
    shards: Shard, categorical_features: Any, fitted: Schema | None = None, owner: str = ""
) -> Schema:
    """Give each part its table, and return the schema that later input has to match.

    A warm start's `fitted` schema gains the new categories, and the types of columns that were empty.
    """
    schemas, types = zip(*shards.change(_survey, categorical_features, fitted, owner), strict=True)
    if any(other != schemas[0] for other in schemas):
        raise ValueError("The partitions of X differ in their columns; select the same ones from all.")
    schema, is_inferred = schemas[0], listed_features(categorical_features, schemas[0]) is None
    categories, kinds, empty = {}, {}, []
    for feature in sorted({*chain.from_iterable(types)}):
        label, seen = schema.describe(feature), {own[feature] for own in types if feature in own}
        is_new = fitted is None or feature in fitted.empty
        if is_new and all(feature in own and not own[feature].has_values for own in types):
            empty.append(feature)
        # A part in which a column is always missing says nothing of its type.
        telling = {each for each in seen if each.has_values} or seen
        kind = common_kind({each.kind for each in telling}, label) if is_new else schema.kinds.get(feature)
        if kind in TEMPORAL_KINDS:
            kinds[feature] = kind
        if any(each.is_categorical and (each.declared or each in telling) for each in seen):
            declared = any(each.declared for each in seen)
            about = label, declared, is_inferred and is_new, schema.categories.get(feature, ())
            categories[feature] = _categories(_merge(shards.ask(_levels, feature, *about)), *about)
            if is_new:
                warn_of_twins(categories[feature], label, "categories")
    schema = replace(schema, categories=categories, kinds=kinds, empty=tuple(empty))
    shards.change(_make_tables, schema)
    return schema


def _survey(shard: Shard, *arguments: Any) -> list[tuple[Schema, dict[int, _Type]]]:
    return [_survey_part(part, *arguments) for part in shard.parts]


def _survey_part(
    part: Part, categorical_features: Any, fitted: Schema | None, owner: str
) -> tuple[Schema, dict[int, _Type]]:
    part.source, found = open_source(part.X, fitted, owner)
    schema, types = fitted or found, {}
    listed = listed_features(categorical_features, schema)
    for feature in sorted(
        {*part.source.features_to_read(fitting=True), *(listed or ()), *schema.categories, *schema.kinds}
    ):
        column = part.source.column(feature, label := schema.describe(feature))
        is_categorical = (column.declared or column.kind == "text") if listed is None else feature in listed
        if fitted is not None and feature not in fitted.empty:
            check_kind(column, feature, fitted, owner)
            is_categorical = feature in fitted.categories
        if is_categorical:
            part.columns[feature] = compact(with_levels(column))
        elif column.kind == "text" and column.levels:
            raise ValueError(
                f"{label} holds text but is not in categorical_features. List it there, "
                "pass categorical_features='from_dtype', or convert it to numbers."
            )
        else:
            check_precision(column, label)
            if type(part.source) is Source:  # the others' columns are cheap to read again
                part.columns[feature] = column
        types[feature] = _Type(column.kind, column.declared, is_categorical, not column.is_all_missing())
    return schema, types


def _column(part: Part, feature: int, label: str) -> Column:
    return part.columns.get(feature) or part.source.column(feature, label)


def _levels(shard: Shard, feature: int, label: str, *about: Any) -> list[_Levels]:
    columns = (with_levels(_column(part, feature, label)) for part in shard.parts)
    found = _merge((each.levels or [], int(np.count_nonzero(each.values >= 0))) for each in columns)
    if len(found[0]) > MAX_CATEGORIES:  # refuse an identifier before its values travel
        _categories(found, label, *about)
    return [found]


def _merge(pieces: Iterable[_Levels]) -> _Levels:
    levels, counts = zip(*pieces, strict=True)
    return list(dict.fromkeys(chain.from_iterable(levels))), sum(counts)


def _categories(
    found: _Levels, label: str, declared: bool, is_inferred: bool, known: tuple[Category, ...]
) -> tuple[Category, ...]:
    if is_inferred:
        check_plausible(*found, declared, label)
    categories = find_categories(found[0], label, known)
    if is_inferred and not declared:
        warn_of_stray_text(list(categories), label)
    return categories


def _make_tables(shard: Shard, schema: Schema) -> list:
    for part in shard.parts:
        part.table = make_table(part.source, schema, partial(_column, part))
        part.source, part.columns = None, {}
    return []
