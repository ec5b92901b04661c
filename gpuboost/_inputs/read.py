"""Arrays, data frames, sparse matrices and tensors -> a checked table on one device."""

from __future__ import annotations

import warnings
from typing import Any

import numpy as np

from gpuboost._inputs.categories import (
    check_plausible,
    check_some_known,
    encode,
    find_categories,
    listed_features,
    with_levels,
)
from gpuboost._inputs.columns import TEMPORAL_KINDS, Column, check_precision, to_numbers
from gpuboost._inputs.schema import Schema
from gpuboost._inputs.sources import ColumnSource, array_source, frame_source, open_frame
from gpuboost._inputs.table import ArrayTable, Table
from gpuboost._inputs.tensors import return_like
from gpuboost._limits import MAX_ROWS

__all__ = ["match_columns", "read_table", "read_training_table", "return_like"]

_NAMES_SHOWN = 5


def read_training_table(X: Any, categorical_features: Any = "from_dtype") -> tuple[Table, Schema]:
    """Return `X` as a table, and the schema that later input has to match."""
    frame = open_frame(X)
    source = array_source(X) if frame is None else frame_source(frame)
    schema = Schema(source.n_features) if frame is None else frame.schema()
    listed = listed_features(categorical_features, schema)
    columns = {}
    for feature in sorted({*source.features_to_read(fitting=True), *(listed or ())}):
        label = schema.describe(feature)
        column = source.column(feature, label)
        if column.kind in TEMPORAL_KINDS:
            schema.kinds[feature] = column.kind
        if (column.declared or column.kind == "text") if listed is None else feature in listed:
            if listed is None:
                check_plausible(column, label)
            column = with_levels(column)
            schema.categories[feature] = find_categories(column, label)
            columns[feature] = encode(column, schema.categories[feature])
        elif column.kind == "text" and column.levels:
            raise ValueError(
                f"{label} holds text but is not in categorical_features. List it there, "
                "pass categorical_features='from_dtype', or convert it to numbers."
            )
        else:
            check_precision(column, label)
            if isinstance(source, ColumnSource):
                columns[feature] = to_numbers(column)
    return source.table(columns), schema


def read_table(X: Any, schema: Schema, owner: str) -> Table:
    """Return `X` as a table laid out as `schema` says; `owner` names the estimator in messages."""
    if (  # the common case, kept short because it is part of the time to predict one row
        type(X) is np.ndarray
        and X.ndim == 2
        and X.shape[1] == schema.n_features
        and 0 < len(X) <= MAX_ROWS
        and X.dtype.kind in "biuf"
        and not (schema.names or schema.categories or schema.kinds)
    ):
        return ArrayTable(X)

    frame = open_frame(X)
    if frame is None:
        source = array_source(X)
        match_columns(Schema(source.n_features), schema, owner)
    else:
        positions = match_columns(frame.schema(), schema, owner)
        source = frame_source(frame if positions is None else frame.select(positions))

    columns = {}
    for feature in sorted({*source.features_to_read(fitting=False), *schema.categories, *schema.kinds}):
        column = source.column(feature, schema.describe(feature))
        _check_kind(column, feature, schema, owner)
        categories = schema.categories.get(feature)
        if categories is None:
            columns[feature] = to_numbers(column)
        else:
            columns[feature] = encode(column := with_levels(column), categories)
            check_some_known(column, categories, schema.describe(feature))
    return source.table(columns)


def match_columns(found: Schema, fitted: Schema, owner: str) -> list[int] | None:
    """Check that the columns are the fitted ones; return where each is if they are in another order."""
    for given, expected in ((found.names, fitted.names), (found.labels, fitted.labels)):
        if given and expected and given != expected:
            return _positions_by_name(given, expected)
    if found.n_features != fitted.n_features:
        raise ValueError(
            f"X has {found.n_features} features, but {owner} is expecting "
            f"{fitted.n_features} features as input."
        )
    if found.names and not fitted.names:
        warnings.warn(f"X has feature names, but {owner} was fitted without feature names", stacklevel=4)
    if fitted.names and not found.names:
        message = f"X does not have valid feature names, but {owner} was fitted with feature names"
        warnings.warn(message, stacklevel=4)
    return None


def _positions_by_name(names: tuple[str, ...], fitted_names: tuple[str, ...]) -> list[int]:
    """Return where each of `fitted_names` is in `names`, which must be the same set."""
    if set(names) == set(fitted_names):
        positions = {name: position for position, name in enumerate(names)}
        return [positions[name] for name in fitted_names]
    message = "The feature names should match those that were passed during fit.\n"
    for heading, strays in (
        ("unseen at fit time", sorted(set(names) - set(fitted_names))),
        ("seen at fit time, yet now missing", sorted(set(fitted_names) - set(names))),
    ):
        if strays:
            rest = [f"and {len(strays) - _NAMES_SHOWN} more"] if len(strays) > _NAMES_SHOWN else []
            message += f"Feature names {heading}:\n" + "".join(
                f"- {n}\n" for n in strays[:_NAMES_SHOWN] + rest
            )
    raise ValueError(message)


def _check_kind(column: Column, feature: int, schema: Schema, owner: str) -> None:
    categories = schema.categories.get(feature)
    if feature in schema.kinds or categories is None:
        fitted = {schema.kinds.get(feature, "number")}
    else:  # sorted with numbers first, so the two ends show every kind
        fitted = {"text" if isinstance(end, str) else "number" for end in categories[:1] + categories[-1:]}
    if fitted and column.kind not in fitted and not column.is_all_missing():
        raise ValueError(
            f"{schema.describe(feature)} holds {column.kind} values, but held {' and '.join(sorted(fitted))} "
            f"values when {owner} was fitted. Convert it to the type that it had then."
        )
