"""Telling when two values are plainly one thing, written in two ways."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from gpuboost._errors import warn_caller
from gpuboost._inputs.schema import Category

_NUMBER = r"[-+]?(?:\d{1,99}(?:\.\d*)?|\.\d+)(?:e[-+]?\d\d?)?"
_IS_NUMBER = re.compile(_NUMBER).fullmatch
_IS_INTERVAL = re.compile(rf"([(\[])({_NUMBER}|-inf), ?({_NUMBER}|inf)([)\]])").fullmatch
_TRUTHS = {"true": 1, "false": 0}
_SHOWN = 3


def meaning(value: Any) -> Any:
    """Return `value` apart from case, spaces, and the way in which a number is written or stored."""
    if isinstance(value, float) and not value.is_integer() and float(np.float32(value)) == value:
        return float(str(np.float32(value)))  # 0.1, and not the float32 next to it
    if isinstance(value, bytes):
        value = value.decode(errors="backslashreplace")
    if not isinstance(value, str):
        return value
    text = " ".join(unicodedata.normalize("NFKC", value).casefold().split())
    if _IS_NUMBER(text):
        return int(text) if text.lstrip("+-").isdigit() else meaning(float(text))
    if ends := _IS_INTERVAL(text):
        return ends[1], float(ends[2]), float(ends[3]), ends[4]
    return _TRUTHS.get(text, text)


def means_a_number(value: Category) -> bool:
    return isinstance(meaning(value), int | float)


@lru_cache(maxsize=256)  # or each prediction for an unseen category would go through all the others
def places_by_meaning(values: tuple) -> dict[Any, list[int]]:
    places: dict[Any, list[int]] = {}
    for place, value in enumerate(values):
        places.setdefault(meaning(value), []).append(place)
    return places


def warn_of_twins(values: Sequence[Any], label: str, plural: str) -> None:
    """Warn of distinct training values with one meaning. Single letters may well differ by case alone."""
    groups = ([values[place] for place in places] for places in places_by_meaning(tuple(values)).values())
    twins = [
        " and ".join(map(repr, group))
        for group in groups
        if len(group) > 1
        and not all(isinstance(v, str | bytes) and len(v) == 1 and v.isalpha() for v in group)
    ]
    if twins:
        warn_caller(
            f"{label} has {'; '.join(twins[:_SHOWN])}, which are fitted as different {plural}. "
            "If they are the same, spell them alike."
        )
