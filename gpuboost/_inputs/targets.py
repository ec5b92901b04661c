"""Labels, regression targets and sample weights -> checked NumPy arrays on the host."""

from __future__ import annotations

from numbers import Number
from typing import Any

import numpy as np
from sklearn.exceptions import DataConversionWarning

from gpuboost._arrays import Array, on_device_of, to_host
from gpuboost._errors import warn_caller
from gpuboost._inputs.columns import Column, column_from_array, to_numbers
from gpuboost._inputs.sources import open_frame
from gpuboost._inputs.tensors import as_array, is_on_gpu
from gpuboost._limits import MAX_CLASSES

_CHUNK_ROWS = 1 << 16  # keeps temporaries in the cache
_MAX_COUNTED_SPAN = 1 << 16  # whole-number labels this close together are counted, not sorted


def read_labels(y: Any, n_rows: int, name: str = "y") -> tuple[np.ndarray, np.ndarray]:
    """Return the sorted classes, and each row's position in them in the smallest unsigned dtype."""
    classes, codes = _factorize(y, n_rows, name)
    if len(classes) > MAX_CLASSES:
        raise ValueError(
            f"{name} has {len(classes):,} classes, and the limit is {MAX_CLASSES:,}. "
            "Group the rare ones, or use AdaBoostRegressor if it is a quantity."
        )
    return classes, codes


def match_labels(y: Any, classes: np.ndarray, n_rows: int, name: str = "y") -> np.ndarray:
    """Return each row's position in `classes` as int32, or -1 for a label that is not among them."""
    found, codes = _factorize(y, n_rows, name)
    if found.dtype.kind == classes.dtype.kind == "M":
        found = found.astype(classes.dtype)  # the Python value of a date depends on its unit
    positions = {label: position for position, label in enumerate(classes.tolist())}
    return np.array([positions.get(label, -1) for label in found.tolist()], np.int32)[codes]


def check_label_type(y: Any, classes: np.ndarray, n_rows: int) -> None:
    """Refuse labels that no class could equal, as text cannot equal a number."""
    given, fitted = _factorize(y, n_rows, "y")[0][:1].tolist()[0], classes[:1].tolist()[0]
    if any(isinstance(given, kind) != isinstance(fitted, kind) for kind in (str, bytes, Number)):
        raise ValueError(
            f"y has labels such as {given!r}, but the fitted classes are {classes[:20].tolist()}; "
            "convert it to their type."
        )


def read_values(y: Any, n_rows: int, name: str = "y") -> np.ndarray:
    """Return finite float64 targets, which may be the caller's own array."""
    return _finite_numbers(_read_target(y, n_rows, name), name).astype(np.float64, copy=False)


def read_weights(sample_weight: Any, n_rows: int, name: str = "sample_weight") -> np.ndarray | None:
    """Return the weights in a new float64 array, or None if there are none."""
    if sample_weight is None:
        return None
    data, shape = _open(sample_weight)
    if shape == ():
        data = np.full(n_rows, data)
    elif shape != (n_rows,) and (shape != (n_rows, 1) or isinstance(data, np.ndarray)):
        raise ValueError(f"{name}.shape == {shape}, expected {(n_rows,)}: pass one weight per row of X.")
    weights = _finite_numbers(_to_column(data, name), name).astype(np.float64)
    if weights.min() < 0:
        raise ValueError(
            f"Negative values in data passed to `{name}`: {_count_rows(weights < 0)}. "
            "Weights must be 0 or more."
        )
    return weights


def check_some_weight(total: float, n_rows: int, name: str = "sample_weight") -> None:
    """Refuse weights that are all zero, as those of one part of the rows may be."""
    if not total:
        raise ValueError(f"{name} is zero in all {n_rows:,} rows; at least one weight must be positive.")


def _open(data: Any) -> tuple[Any, tuple[int, ...]]:
    """Return `data` as a frame, a series or a NumPy array, and its shape."""
    if (frame := open_frame(data)) is not None:
        return frame, frame.shape
    if hasattr(data, "to_frame") and not hasattr(data, "nlevels"):  # a series, but not a pandas index
        return data, data.shape
    array = as_array(data)
    return array if isinstance(array, np.ndarray) else to_host(array), array.shape


def _to_column(data: Any, name: str) -> Column:
    if isinstance(data, np.ndarray):
        if data.dtype.kind in "US" and not np.ma.is_masked(data):
            return Column("text", data.reshape(-1))  # spares a Python string per row
        return column_from_array(data.reshape(-1), name)
    from gpuboost._inputs.frames import Frame, column_from_series

    return data.column(0, name) if isinstance(data, Frame) else column_from_series(data, name)


def _read_target(y: Any, n_rows: int, name: str) -> Column:
    if y is None:
        raise ValueError(f"This estimator requires {name} to be passed, but the target {name} is None.")
    data, shape = _open(y)
    if shape[1:] == (1,):
        message = f"A column-vector {name} was passed when a 1d array was expected. Pass shape (n_samples,)."
        warn_caller(message, DataConversionWarning)
    elif len(shape) != 1:
        raise ValueError(
            f"{name} should be a 1d array, got shape {shape}. Multi-output and one-hot targets are not "
            "supported: pass one value per row, or fit one model per output."
        )
    if shape[0] != n_rows:
        raise ValueError(
            f"Found inconsistent numbers of samples: {name} has {shape[0]:,} entries "
            f"but X has {n_rows:,} rows."
        )
    return _to_column(data, name)


def _count_rows(mask: np.ndarray) -> str:
    return f"{np.count_nonzero(mask):,} of {len(mask):,} rows, first at row {mask.argmax()}"


def _check_present(column: Column, name: str) -> None:
    if column.levels is None and column.missing is None and column.values.dtype.kind in "biuUS":
        return
    if (missing := column.missing_mask()).any():
        raise ValueError(
            f"Input {name} contains NaN or missing values in {_count_rows(missing)}. Drop or fill those rows."
        )


def _finite_numbers(column: Column, name: str) -> np.ndarray:
    _check_present(column, name)
    if column.kind != "number":
        raise ValueError(f"{name} holds {column.kind} values; convert it to numbers.")
    values = to_numbers(column)
    if (infinite := np.isinf(values)).any():
        raise ValueError(
            f"Input {name} contains infinity in {_count_rows(infinite)}. Drop or cap those rows."
        )
    return values


def _chunks(n_rows: int) -> list[slice]:
    return [slice(first, first + _CHUNK_ROWS) for first in range(0, n_rows, _CHUNK_ROWS)]


def _factorize(y: Any, n_rows: int, name: str) -> tuple[np.ndarray, np.ndarray]:
    """Return the sorted distinct labels and each row's position in them."""
    if is_on_gpu(y) and (narrow := _narrowed(labels := as_array(y))) is not None:
        classes, codes = _factorize(narrow, n_rows, name)
        return classes.astype(labels.dtype), codes
    column = _read_target(y, n_rows, name)
    _check_present(column, name)
    if column.levels is not None:
        return _sort_levels(column, name, _text_dtype(y))
    labels = column.values
    if labels.dtype.kind == "f":
        _check_whole(labels, name)
    if labels.dtype.kind == "b":
        classes, codes = _count_labels(labels.astype(np.uint8), np.uint8(0), 2)
        return classes.astype(bool), codes
    if labels.dtype.kind in "iu" or labels.dtype in (np.float32, np.float64):
        low = labels.min()
        if (span := int(labels.max()) - int(low) + 1) <= _MAX_COUNTED_SPAN:
            return _count_labels(labels, low, span)
    classes = np.unique(np.concatenate([np.unique(labels[rows]) for rows in _chunks(n_rows)]))
    codes = np.empty(n_rows, np.min_scalar_type(len(classes) - 1))
    for rows in _chunks(n_rows):
        codes[rows] = np.searchsorted(classes, labels[rows])
    return classes, codes


def _narrowed(labels: Array) -> np.ndarray | None:
    """Return a GPU's labels on the host if they fit a byte, which is then all that has to be copied."""
    if labels.dtype.kind not in "iu" or not labels.size:
        return None
    with on_device_of(labels):
        fits = int(labels.min()) >= -128 and int(labels.max()) < 128
        return to_host(labels.astype(np.int8)) if fits else None


def _text_dtype(y: Any) -> np.dtype:
    """Return the dtype that NumPy gives to the text labels in `y`."""
    if isinstance(y, np.ndarray):
        return y.dtype
    return np.dtype(str if isinstance(y, list | tuple) else object)


def _check_whole(labels: np.ndarray, name: str) -> None:
    for rows in _chunks(len(labels)):
        chunk = labels[rows]
        if np.isinf(chunk).any():
            raise ValueError(f"Input {name} contains infinity, which is not a class label.")
        if (fractional := chunk != np.rint(chunk)).any():
            raise ValueError(
                f"Unknown label type: {name} is continuous, with values such as {chunk[fractional][0]}. "
                "Pass whole numbers or strings as classes, or use AdaBoostRegressor."
            )


def _count_labels(labels: np.ndarray, low: np.generic, span: int) -> tuple[np.ndarray, np.ndarray]:
    """Factorize whole numbers that lie in [low, low + span), with no sort."""
    offsets = np.empty(len(labels), np.min_scalar_type(span - 1))
    np.subtract(labels, low, out=offsets, casting="unsafe")  # signed overflow wraps back in the cast
    seen = np.zeros(span, bool)
    for rows in _chunks(len(labels)):
        seen[offsets[rows].astype(np.intp)] = True
        if seen.all():
            return np.arange(span).astype(labels.dtype) + low, offsets
    present = np.flatnonzero(seen)
    positions = (np.cumsum(seen) - 1).astype(np.min_scalar_type(len(present) - 1))
    codes = np.concatenate([positions.take(offsets[rows]) for rows in _chunks(len(labels))])
    return present.astype(labels.dtype) + low, codes


def _sort_levels(column: Column, name: str, text_dtype: np.dtype) -> tuple[np.ndarray, np.ndarray]:
    levels = column.levels or []
    if not all(isinstance(item, str | Number | np.bool_) for item in column.originals):  # such as bytes
        order = np.argsort(levels)
        classes = np.fromiter((column.originals[place] for place in order), object)
        return classes, np.argsort(order).astype(np.min_scalar_type(len(order) - 1))[column.values]
    # As in NumPy and scikit-learn, the numbers in a list that also holds text become text.
    becomes_text = column.kind == "text" and text_dtype.kind == "U"
    if not (column.kind == "number" or becomes_text or all(isinstance(level, str) for level in levels)):
        raise ValueError(
            f"Unknown label type: {name} holds both numbers and text. Pass only integers or only strings."
        )
    classes = np.array(levels, text_dtype if column.kind == "text" else None)
    if classes.dtype.kind == "f":
        _check_whole(classes, name)
    classes, positions = np.unique(classes, return_inverse=True)
    return classes, positions.astype(np.min_scalar_type(len(classes) - 1))[column.values]
