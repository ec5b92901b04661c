"""Sheets of small images: the misclassified ones, and Haar features over a window."""

from __future__ import annotations

import math
import textwrap
from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy.sparse
from matplotlib.axes import Axes
from matplotlib.patches import Rectangle

from gpuboost import explain
from gpuboost._arrays import on_device_of, to_host
from gpuboost._boosting.classification import top_class
from gpuboost._fitted import labels_of
from gpuboost._inputs.read import match_columns
from gpuboost._inputs.sources import open_frame
from gpuboost._inputs.targets import match_labels
from gpuboost._inputs.tensors import as_array
from gpuboost._wording.summary import top_features
from gpuboost.explain._access import classes_of, model_of, read_rows
from gpuboost.plot._canvas import AS_TEXT, axes_or_new, check_count, checked_shape

_GAP = 0.12  # between images, as a share of their width
_LINE = 0.14  # a line of a caption, likewise
_INCHES = 1.25  # an image's width in a new figure


def misclassified(
    model: Any,
    X: Any,
    y: Any,
    *,
    image_shape: Sequence[int] | None = None,
    n_images: int = 18,
    ax: Axes | None = None,
) -> Axes:
    """Draw up to `n_images` misclassified rows as images, the most firmly wrong first.

    If there are none, draw those with the smallest margins and say so in the title. `image_shape` is
    (height, width) or (height, width, channels); by default flat rows are taken to be squares.

    Examples
    --------
    >>> from gpuboost import AdaBoostClassifier
    >>> model = AdaBoostClassifier().fit([[0, 0, 0, 0], [1, 1, 1, 1]], ["dark", "light"])
    >>> misclassified(model, [[0, 0, 0, 0], [0, 1, 1, 1]], ["dark", "light"]).get_title()
    '1 of 2 misclassified'
    """
    fitted, table = read_rows(model, X)
    classes_of(fitted, "misclassified")
    classes = fitted.listed_classes
    order = np.argsort(explain.margins(model, X, y), kind="stable")
    truth = classes[match_labels(y, classes, len(order))]
    predicted = labels_of(fitted, to_host(fitted.votes(table, top_class)))
    wrong = order[(predicted != truth)[order]]
    rows = (wrong if len(wrong) else order)[: check_count(n_images, "n_images")]
    with on_device_of(table):
        images = X.tocsr()[rows].toarray() if scipy.sparse.issparse(X) else to_host(as_array(X)[rows])
    if (frame := open_frame(X)) is not None:
        images = images[:, match_columns(frame.schema(), fitted.schema, type(model).__name__) or slice(None)]
    if image_shape is not None or images.ndim == 2:
        images = images.reshape(len(rows), *checked_shape(image_shape, images[0].size))
    captions = [
        f"row {row}\ntrue {truth[row]}" + (f"\npredicted {predicted[row]}" if len(wrong) else "")
        for row in rows
    ]
    if not len(wrong):
        title = f"None of {len(order):,} misclassified; these are the least sure"
    else:
        title = f"{len(wrong):,} of {len(order):,} misclassified"
        title += f"; these are the worst {len(rows)}" * (len(rows) < len(wrong))
    return _draw_sheet(ax, images, captions, title)[0]


def haar_features(model: Any, image: Any = None, n_features: int = 12, ax: Axes | None = None) -> Axes:
    """Draw a `HaarClassifier`'s most important features: added rectangles red, subtracted ones blue.

    Each lies over `image`, of shape `model.window_shape_`, such as the mean of the faces.

    Examples
    --------
    >>> from gpuboost.vision import HaarClassifier
    >>> images = np.random.default_rng(0).random((20, 4, 4))
    >>> model = HaarClassifier(n_estimators=3).fit(images, images[:, 0, 0] > 0.5)
    >>> len(haar_features(model, images[0], n_features=1).images)
    1
    """
    model_of(model)
    if not hasattr(model, "rectangles"):
        raise TypeError(f"haar_features needs a HaarClassifier, got {type(model).__name__}.")
    shape, shares = tuple(model.window_shape_), model.feature_importances_
    backdrop = np.zeros(shape) if image is None else to_host(as_array(image))
    if backdrop.shape != shape:
        raise ValueError(f"image has shape {backdrop.shape}, but the model's window is {shape}.")
    chosen = top_features(shares, check_count(n_features, "n_features")).tolist()
    if not chosen:
        raise ValueError("There is no feature to draw: the model tests none.")
    captions = [textwrap.fill(f"{model.describe_feature(f)} ({shares[f]:.0%})", 20) for f in chosen]
    ax, corners = _draw_sheet(
        ax, np.stack([backdrop] * len(chosen)), captions, "Most important Haar features"
    )
    for feature, (x, y) in zip(chosen, corners, strict=True):
        for top, left, height, width, sign in model.rectangles(feature):
            color = "tab:red" if sign > 0 else "tab:blue"
            style: dict[str, Any] = {"facecolor": (color, 0.55), "edgecolor": color, "linewidth": 0.8}
            ax.add_patch(Rectangle((x + left, y + top), width, height, **style))
    return ax


def _draw_sheet(
    ax: Axes | None, images: np.ndarray, captions: list[str], title: str
) -> tuple[Axes, list[tuple[float, float]]]:
    """Lay out images in one Axes whose unit is a pixel; also return their top left corners."""
    count, height, width = images.shape[:3]
    n_columns = min(count, max(6, math.ceil(math.sqrt(count))))
    across = width * (1 + _GAP)
    down = height + width * _LINE * (2 + max(text.count("\n") for text in captions))
    right, bottom = n_columns * across - width * _GAP, math.ceil(count / n_columns) * down
    ax = axes_or_new(ax, max(right / width * _INCHES + 0.3, 4.8), bottom / width * _INCHES + 0.5)
    images = images.astype(np.float64)
    low, span = np.nanmin(images), np.nanmax(images) - np.nanmin(images)
    images = (images - low) / span if span else images * 0 + 0.85
    corners = [(place % n_columns * across, place // n_columns * down) for place in range(count)]
    for image, caption, (x, y) in zip(images, captions, corners, strict=True):
        ax.imshow(image, cmap="gray", vmin=0, vmax=1, extent=(x, x + width, y + height, y))
        ax.text(x + width / 2, y + height + 0.04 * width, caption, ha="center", va="top", size=8, **AS_TEXT)
    ax.set(xlim=(0, right), ylim=(bottom, 0), title=title)
    ax.set_axis_off()
    return ax, corners
