"""Reading data frames and series, through narwhals. Imported only once one is passed."""

from __future__ import annotations

from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from gpuboost._inputs.columns import Column, column_from_array, column_from_codes
from gpuboost._inputs.schema import Schema

# Copying up to this much into one array is cheaper than visiting each column from Python.
_MAX_COPY_BYTES = 64 << 20


class Frame:
    """A pandas, polars or other eager data frame, with its columns addressed by position."""

    def __init__(self, native: Any) -> None:
        self._frame = nw.from_native(native)  # refuses duplicate names
        if isinstance(self._frame, nw.LazyFrame):
            raise TypeError("X is a lazy frame. Call its collect() or compute() first, or use gpuboost.dask.")
        self._keys = self._frame.columns
        self.shape = self._frame.shape

    def schema(self) -> Schema:
        """Return the columns' number and names."""
        texts = tuple(map(str, self._keys))
        if any(isinstance(key, str) for key in self._keys):
            return Schema(len(texts), texts)
        return Schema(len(texts), labels=texts)

    def select(self, features: list[int]) -> Frame:
        return Frame(self._frame[:, features].to_native())

    def column(self, feature: int, label: str) -> Column:
        return column_from_series(self._frame.get_column(self._keys[feature]), label)

    def matrix(self) -> Any:
        """Return the whole frame as one NumPy or SciPy array of numbers, or None if that is costly."""
        native, library = self._frame.to_native(), self._frame.implementation
        if not (library.is_pandas() or library.is_polars()):
            return None
        dtypes = set(native.dtypes)
        if library.is_pandas() and all(_is_sparse_with_zeros(dtype) for dtype in dtypes):
            return native.sparse.to_coo()
        if len(dtypes) > 1:
            return None
        dtype = self._frame.get_column(self._keys[0]).dtype
        if not _is_plain_number(dtype) or (library.is_pandas() and not isinstance(dtypes.pop(), np.dtype)):
            return None
        if self.shape[0] * self.shape[1] * 8 > _MAX_COPY_BYTES:
            head = native.head(2)
            sample = head.to_numpy()
            is_view = np.may_share_memory(sample, head.to_numpy())
            if not is_view and self.shape[0] * self.shape[1] * sample.itemsize > _MAX_COPY_BYTES:
                return None
        values = native.to_numpy()
        # Nulls turn integers into floats, which may round them, and booleans into objects.
        return values if values.dtype.kind in ("f" if dtype.is_float() else "biu") else None


def column_from_series(series: Any, label: str) -> Column:
    """Return a pandas, polars or other series as a column; `label` names it in messages."""
    series = nw.from_native(series, series_only=True)
    dtype, is_pandas = series.dtype, series.implementation.is_pandas()
    declared = dtype in (nw.Categorical, nw.Enum)
    if is_pandas and (declared or dtype == nw.String):
        # A pandas column of either type may hold any Python objects, which narwhals cannot map.
        codes, items = series.to_native().factorize()
        return column_from_codes(codes, items.tolist(), label, declared)
    if declared or dtype == nw.String:
        series = series.cast(nw.String)
        items = series.drop_nulls().unique().to_list()
        codes = series.replace_strict(items, list(range(len(items))), return_dtype=nw.Int32)
        codes = codes.cast(nw.Int32).fill_null(-1)  # polars ignores return_dtype when there are no items
        return column_from_codes(codes.to_numpy(), items, label, declared)
    if dtype.is_nested() or dtype in (nw.Int128, nw.UInt128):
        return column_from_array(np.fromiter(series.to_list(), object, len(series)), label)
    if dtype == nw.Decimal and not is_pandas:
        series = series.cast(nw.String).cast(nw.Float64)  # rounds as float() does; a direct cast may not
    elif (dtype.is_integer() or dtype == nw.Boolean) and series.null_count():
        filled = series.fill_null(False if dtype == nw.Boolean else 0)
        return Column("number", filled.to_numpy(), series.is_null().to_numpy())
    return column_from_array(series.to_numpy(), label)


def _is_plain_number(dtype: Any) -> bool:
    return (
        dtype.is_float()
        or dtype == nw.Boolean
        or (dtype.is_integer() and dtype not in (nw.Int128, nw.UInt128))
    )


def _is_sparse_with_zeros(dtype: Any) -> bool:
    return type(dtype).__name__ == "SparseDtype" and dtype.kind in "biuf" and dtype.fill_value == 0
