"""Axes, legends and image shapes, as all the pictures need them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from numbers import Integral
from typing import Any

import matplotlib.pyplot as plt
from matplotlib.axes import Axes

# For anything that a user named: matplotlib would read the text between two dollar signs as a formula.
AS_TEXT: dict[str, Any] = {"parse_math": False, "usetex": False}


def axes_or_new(ax: Axes | None, width: float = 6.4, height: float = 4.0) -> Axes:
    if ax is None:
        ax = plt.subplots(figsize=(width, height), layout="constrained")[1]
        ax.spines[["top", "right"]].set_visible(False)
    return ax


def add_legend(ax: Axes, entries: Sequence[tuple[Any, str]], **options: Any) -> None:
    """List (artist, label) pairs. Labels go in afterwards, as a legend drops those that start with "_"."""
    legend = ax.legend([artist for artist, _ in entries], ["."] * len(entries), fontsize="small", **options)
    for text, (_, label) in zip(legend.get_texts(), entries, strict=True):
        text.set(text=label, **AS_TEXT)


def check_count(count: Any, name: str) -> int:
    if not isinstance(count, Integral) or count < 1:
        raise ValueError(f"{name} must be a positive integer, got {count!r}.")
    return int(count)


def checked_shape(image_shape: Sequence[int] | None, n_pixels: int) -> tuple[int, ...]:
    """Return `image_shape`, by default a square, if it has that many pixels."""
    shape = (math.isqrt(n_pixels),) * 2 if image_shape is None else tuple(image_shape)
    if math.prod(shape) != n_pixels or len(shape) not in (2, 3):
        raise ValueError(
            f"The {n_pixels:,} features do not make an image of shape {shape}; "
            "pass image_shape=(height, width) or (height, width, channels)."
        )
    return shape
