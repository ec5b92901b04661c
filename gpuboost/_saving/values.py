"""Python values <-> JSON, with the bytes of arrays kept beside it.

A JSON object is always a tagged value, `{tag: content}`, and the tags are the fixed ones below.
"""

from __future__ import annotations

import datetime as dt
import math
import re
import sys
from decimal import Decimal
from numbers import Integral, Real
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator

from gpuboost._boosting.classification import ClassRule, name_of
from gpuboost._errors import require
from gpuboost._saving.absent import AbsentCode

_DTYPE = re.compile(r"[<>|](b1|[iu][1248]|f(2|4|8|16)|[US][1-9]\d*|[Mm]8(\[\w+\])?)")
_TREES = ("DecisionTreeClassifier", "DecisionTreeRegressor", "ExtraTreeClassifier", "ExtraTreeRegressor")


def encode(value: Any, data: bytearray) -> Any:
    """Return `value` as JSON values, and append its arrays to `data`."""
    match value:
        case None | bool():
            return value
        case np.generic():
            return {"scalar": encode(np.asarray(value), data)}
        case str():
            return str.__str__(value)
        case Integral():
            return int(value)
        case Real() | Decimal():
            return float(value) if math.isfinite(value) else {"float": repr(float(value))}
        case bytes():
            return {"bytes": value.hex()}
        case list() | range():
            return [encode(item, data) for item in value]
        case tuple():
            return {"tuple": encode(list(value), data)}
        case dict():
            return {"dict": [encode(list(pair), data) for pair in value.items()]}
        case dt.date():
            return {"datetime" if isinstance(value, dt.datetime) else "date": value.isoformat()}
        case dt.timedelta():
            return {"timedelta": [value.days, value.seconds, value.microseconds]}
        case np.random.RandomState() if value.get_state(legacy=False)["bit_generator"] == "MT19937":
            return {"RandomState": encode(value.get_state(legacy=False), data)}
        case BaseEstimator() if _is_tree(value):
            # Leaving out the defaults lets another release of scikit-learn, with other ones, take the rest.
            defaults = type(value)().get_params()
            given = {name: v for name, v in value.get_params().items() if repr(v) != repr(defaults[name])}
            return {type(value).__name__: encode(given, data)}
        case ClassRule() if value.is_built_in and not vars(value):
            return value.name
        case ClassRule():
            return {"code": value.name}
        case _ if callable(value) and not isinstance(value, type | BaseEstimator):
            return {"code": name_of(value)}
        case _ if hasattr(value, "__array__"):
            return _encode_array(np.asarray(value), data)
    raise ValueError(f"A model file cannot hold {value!r}; use pickle or joblib for this model.")


def _is_tree(estimator: BaseEstimator) -> bool:
    return type(estimator) in [getattr(sys.modules.get("sklearn.tree"), name, None) for name in _TREES]


def _encode_array(array: np.ndarray, data: bytearray) -> dict[str, Any]:
    if array.dtype.kind in "OT" and array.ndim == 1:
        return {"objects" if array.dtype.kind == "O" else "strings": encode(array.tolist(), data)}
    if not _DTYPE.fullmatch(array.dtype.str):
        raise ValueError(f"A model file cannot hold {array!r}; use pickle or joblib for this model.")
    offset = len(data)
    data += array.tobytes()
    return {"array": [array.dtype.str, list(array.shape), offset]}


class Decoder:
    """Undoes `encode`. Arrays lie end to end in `data`, so no more is allocated than the file holds."""

    def __init__(self, data: memoryview) -> None:
        self.data, self.position = data, 0

    def decode(self, item: Any) -> Any:
        if type(item) is list:
            return [self.decode(part) for part in item]
        if type(item) is not dict:
            return item
        [(tag, content)] = item.items()
        match tag, self.decode(content):
            case "array", [str(dtype), list(shape), int(offset)]:
                return self._array(dtype, shape, offset)
            case "scalar", np.ndarray(ndim=0) as array:
                return array[()]
            case "objects", list(items):
                return np.fromiter(items, object)
            case "strings", list(items):
                return np.array(items, np.dtypes.StringDType())
            case "float", str(text):
                return float(text)
            case "code", str(name):
                return AbsentCode(name)
            case "bytes", str(text):
                return bytes.fromhex(text)
            case "tuple", list(items):
                return tuple(items)
            case "dict", list(pairs):
                return dict(pairs)
            case "date" | "datetime", str(text):
                return getattr(dt, tag).fromisoformat(text)
            case "timedelta", [int(days), int(seconds), int(microseconds)]:
                return dt.timedelta(days, seconds, microseconds)
            case "RandomState", dict(state):
                return _random_state(state)
            case _, dict(parameters) if tag in _TREES:
                import sklearn.tree  # slow to import

                return getattr(sklearn.tree, tag)(**parameters)
        raise ValueError(f"expected a known kind of value, not this {tag[:40]!r}")

    def _array(self, code: str, shape: list[Any], offset: int) -> np.ndarray:
        require(_DTYPE.fullmatch(code), "a plain dtype")
        require(len(shape) <= 2 and all(type(n) is int and n >= 0 for n in shape), "an array's shape")
        dtype = np.dtype(code)
        end = offset + math.prod(shape) * dtype.itemsize
        require(offset == self.position and end <= len(self.data), "each array to follow the last one")
        raw, self.position = self.data[offset:end], end
        if dtype.kind in "bU":  # the kinds in which not every bit pattern is a value
            unit, largest = ("u1", 1) if dtype.kind == "b" else (f"{code[0]}u4", sys.maxunicode)
            require(np.frombuffer(raw, unit).max(initial=0) <= largest, "valid booleans and characters")
        return np.frombuffer(raw, dtype).reshape(shape).copy()


def _random_state(state: dict[str, Any]) -> np.random.RandomState:
    # NumPy takes any position, and would read outside the key; from a key of zeros it draws only zeros.
    key, position = state["state"]["key"], state["state"]["pos"]
    require(0 <= position <= len(key) == 624 and np.any(key[1:]), "the state of a Mersenne Twister")
    generator = np.random.RandomState(0)
    generator.set_state(state)
    return generator
