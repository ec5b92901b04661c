"""Arrays, data frames, sparse matrices and tensors -> a checked table on one device."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from gpuboost._errors import warn_caller
from gpuboost._inputs.categories import encode
from gpuboost._inputs.columns import Column, to_numbers
from gpuboost._inputs.schema import Schema
from gpuboost._inputs.sources import Source, array_source, frame_source, open_frame
from gpuboost._inputs.spelling import means_a_number
from gpuboost._inputs.table import ArrayTable, Table
from gpuboost._limits import MAX_ROWS

_NAMES_SHOWN = 5


@dataclass(frozen=True)
class Reader:
    """Turns what is passed as X into a table of the features that a model was fitted on."""

    schema: Schema
    takes_columns: ClassVar[bool] = True  # X holds the features themselves, so any can be missing

    def read(self, X: Any, owner: str, name: str = "X") -> Any:
        """`owner` names the estimator in messages, and `name` the argument."""
        return read_table(X, self.schema, owner)

    def feature_name(self, feature: int) -> str:
        return self.schema.names[feature] if self.schema.names else f"x[{feature}]"


def read_table(X: Any, schema: Schema, owner: str) -> Table:
    """Return `X` as a table laid out as `schema` says."""
    if (  # the common case, kept short because it is part of the time to predict one row
        type(X) is np.ndarray
        and X.ndim == 2
        and X.shape[1] == schema.n_features
        and 0 < len(X) <= MAX_ROWS
        and X.dtype.kind in "biuf"
        and not (schema.names or schema.categories or schema.kinds)
    ):
        return ArrayTable(X)

    def checked_column(feature: int, label: str) -> Column:
        if feature in schema.empty:  # no tree tests it
            return Column("number", np.full(source.n_rows, np.nan, np.float32))
        check_kind(column := source.column(feature, label), feature, schema, owner)
        return column

    source = open_source(X, schema, owner)[0]
    return make_table(source, schema, checked_column)


def open_source(X: Any, fitted: Schema | None = None, owner: str = "") -> tuple[Source, Schema]:
    """Return the columns of `X`, in the order of the `fitted` ones, and their number and names."""
    frame = open_frame(X)
    source = array_source(X) if frame is None else None
    found = frame.schema() if source is None else Schema(source.n_features)
    positions = None if fitted is None else match_columns(found, fitted, owner)
    return source or frame_source(frame if positions is None else frame.select(positions)), found


def make_table(source: Source, schema: Schema, column_of: Callable[[int, str], Column]) -> Table:
    columns = {}
    for feature in sorted({*source.features_to_read(fitting=False), *schema.categories, *schema.kinds}):
        label = schema.describe(feature)
        column, categories = column_of(feature, label), schema.categories.get(feature)
        columns[feature] = to_numbers(column) if categories is None else encode(column, categories, label)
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
        warn_caller(f"X has feature names, but {owner} was fitted without feature names")
    if fitted.names and not found.names:
        message = f"X does not have valid feature names, but {owner} was fitted with feature names"
        warn_caller(message)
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


def check_kind(column: Column, feature: int, schema: Schema, owner: str) -> None:
    categories = schema.categories.get(feature)
    if feature in schema.kinds or categories is None:
        fitted = {schema.kinds.get(feature, "number")}
    else:
        fitted = {"text" if issubclass(kind, str) else "number" for kind in set(map(type, categories))}
        texts = {"number": categories, "text": column.levels or ()}.get(column.kind, ())
        if column.kind not in fitted and any(map(means_a_number, texts)):  # "1" is the category 1
            return
    if fitted and column.kind not in fitted and not column.is_all_missing():
        raise ValueError(
            f"{schema.describe(feature)} holds {column.kind} values, but held {' and '.join(sorted(fitted))} "
            f"values when {owner} was fitted. Convert it to the type that it had then."
        )
