"""What each feature does: its importance, and its step function in a model of stumps."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import PowerNorm
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter, MaxNLocator, PercentFormatter

from gpuboost._arrays import on_device_of, to_host
from gpuboost._ensemble.scoring import ForestScorer
from gpuboost._inputs.read import Reader
from gpuboost._wording.conditions import category_value, time_text
from gpuboost._wording.rules import class_name
from gpuboost._wording.summary import top_features
from gpuboost.backends.portable import Backend
from gpuboost.explain._access import model_of, read_rows
from gpuboost.explain._shap import centred_scorer
from gpuboost.plot._canvas import AS_TEXT, add_legend, axes_or_new, check_count, checked_shape

_MOST_CATEGORIES = 10
_MOST_CLASSES, _FAINT = 10, "0.85"  # the colours repeat after ten, so classes with smaller effects are grey
_COLUMNS = 3


def importances(
    model: Any, *, n_features: int = 15, image_shape: Sequence[int] | None = None, ax: Axes | None = None
) -> Axes:
    """Draw the `n_features` largest importances as bars, or with `image_shape` all as a pixel map.

    Examples
    --------
    >>> from gpuboost import AdaBoostClassifier
    >>> ax = importances(AdaBoostClassifier().fit([[5, 0], [5, 1]], [0, 1]))
    >>> [label.get_text() for label in ax.get_yticklabels()]
    ['x[1]']
    """
    reader = model_of(model).reader
    shares = model.feature_importances_
    if image_shape is not None:
        pixels = _pixel_shares(model, shares, image_shape)
        ax = axes_or_new(ax, 5.2, 4.2)
        image = ax.imshow(pixels, cmap="magma", norm=PowerNorm(0.5, vmin=0))  # or only the largest would show
        ax.figure.colorbar(image, ax=ax, label="importance", format=PercentFormatter(1))
        ax.set(xticks=[], yticks=[])
        return ax
    top = top_features(shares, check_count(n_features, "n_features"))
    names = [reader.feature_name(feature) for feature in top]
    ax = axes_or_new(ax, 5 + 0.07 * max(map(len, names), default=0), 1.2 + 0.25 * len(top))
    ax.barh(-np.arange(len(top)), shares[top])
    ax.set_yticks(-np.arange(len(top)), names, **AS_TEXT)
    ax.set_xlabel("importance")
    ax.xaxis.set_major_formatter(PercentFormatter(1))
    return ax


def shape_functions(
    model: Any, X: Any = None, *, features: Sequence[Any] | None = None, n_features: int = 6, ax: Any = None
) -> Any:
    """Draw what each feature adds to the output of a model of stumps, which is its SHAP value.

    Parameters
    ----------
    model : fitted estimator of stumps
    X : anything that `model.predict` takes, optional
        Makes each panel span the middle 99% of the data and no more than all of it, and shows the value
        for missing only in the columns that have some.
    features : column names or indices, optional
        By default the `n_features` most important.
    ax : Axes, or an array with one for each feature, optional
        One Axes is divided into panels, its `child_axes`.

    Returns
    -------
    `ax`, or an array of the new panels.

    Examples
    --------
    >>> from gpuboost import AdaBoostClassifier
    >>> [panel.get_xlabel() for panel in shape_functions(AdaBoostClassifier().fit([[0], [1]], [0, 1]))]
    ['x[0]']
    """
    fitted = model_of(model)
    if (depth := fitted.forest("shape_functions").depth.max()) > 1:
        raise ValueError(
            f"shape_functions needs stumps, but this model has trees of depth {depth}. "
            "Fit with max_depth=1, or plot explain.shap_values."
        )
    scorer = centred_scorer(fitted, Backend(), "shape_functions")[0]
    chosen = _chosen_features(model, features, n_features)
    data: Any = [None] * len(chosen)
    if X is not None:
        table = read_rows(model, X)[1]
        with on_device_of(table):
            block, columns = table.read(slice(0, table.shape[0]), chosen)
            data = to_host(block[:, columns]).T.astype(np.float64)
    ax, panels = _panels(ax, len(chosen))
    named = np.sort(np.argsort(-np.abs(scorer.steps[1]).mean(axis=0), kind="stable")[:_MOST_CLASSES]).tolist()
    colors = [f"C{named.index(label)}" if label in named else _FAINT for label in range(scorer.n_outputs)]
    shows_missing = False
    for panel, feature, values in zip(panels, chosen, data, strict=True):
        shows_missing |= _draw_feature(panel, fitted.reader, scorer, int(feature), values, colors)
    classes = fitted.listed_classes
    is_binary = classes is not None and len(classes) == 2
    label = f"towards {class_name(classes[1])}" if is_binary else "effect"
    for panel in panels[::_COLUMNS]:
        panel.set_ylabel(label, **AS_TEXT)
    entries = [(Line2D([], [], color="0.4", linestyle=":"), "missing")] * shows_missing
    if len(colors) > 1:
        entries += [(Line2D([], [], color=colors[label]), class_name(classes[label])) for label in named]
        entries += [(Line2D([], [], color=_FAINT), "(others)")] * (len(named) < len(colors))
    if entries:
        corner = panels[min(_COLUMNS, len(panels)) - 1]
        add_legend(corner, entries, loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
    return ax


def _pixel_shares(estimator: Any, shares: np.ndarray, image_shape: Sequence[int]) -> np.ndarray:
    if not hasattr(estimator, "rectangles"):
        return np.atleast_3d(shares.reshape(checked_shape(image_shape, len(shares)))).sum(axis=2)
    pixels = np.zeros(estimator.window_shape_)
    for feature in np.flatnonzero(shares):
        rectangles = estimator.rectangles(int(feature))
        for top, left, height, width, _ in rectangles:
            pixels[top : top + height, left : left + width] += shares[feature] / (
                len(rectangles) * height * width
            )
    return pixels


def _chosen_features(estimator: Any, features: Sequence[Any] | None, count: int) -> np.ndarray:
    schema = model_of(estimator).schema
    if features is None:
        chosen = top_features(estimator.feature_importances_, check_count(count, "n_features")).tolist()
    else:
        positions = {name: position for position, name in enumerate(schema.names or ())}
        chosen = [positions.get(feature, feature) for feature in features]
        if unknown := [feature for feature in chosen if feature not in range(schema.n_features)]:
            raise ValueError(f"features holds {unknown}, which are not column names or indices of the model.")
    if not chosen:
        raise ValueError("There is no feature to draw: none was listed, or the model tests none.")
    return np.array(chosen, np.int64)


def _panels(ax: Any, count: int) -> tuple[Any, list[Axes]]:
    """Return what to hand back, and the panels in it."""
    n_rows, n_columns = math.ceil(count / _COLUMNS), min(count, _COLUMNS)
    if ax is None:
        figure = plt.figure(figsize=(1 + 3.3 * n_columns, 2.9 * n_rows), layout="constrained")
        panels = [figure.add_subplot(n_rows, n_columns, place + 1) for place in range(count)]
        ax = np.array(panels)
    elif isinstance(ax, Axes) and count > 1:
        ax.set_axis_off()
        corners = [
            ((i % _COLUMNS + 0.22) / n_columns, 1 - (i // _COLUMNS + 0.7) / n_rows) for i in range(count)
        ]
        panels = [ax.inset_axes((x, y, 0.76 / n_columns, 0.68 / n_rows)) for x, y in corners]
    elif np.size(ax) < count:
        raise ValueError(f"ax has {np.size(ax)} axes for {count} features; pass more, or lower n_features.")
    else:
        return ax, list(np.ravel(ax)[:count])
    for panel in panels[1:]:
        panel.sharey(panels[0])
    return ax, panels


def _draw_feature(
    ax: Axes, reader: Reader, scorer: ForestScorer, feature: int, data: np.ndarray | None, colors: list[str]
) -> bool:
    """Draw one panel, and return whether it has a level for missing."""
    schema, note = reader.schema, ""
    cuts, steps = np.empty(0), np.zeros((2, len(colors)))  # steps: missing, then one for each bin
    if feature in scorer.features:
        used, (start, all_steps), bins = np.searchsorted(scorer.features, feature), scorer.steps, scorer.bins
        steps = all_steps[start[used] : start[used + 1]]
        cuts = bins.edges[bins.edge_start[used] : bins.edge_start[used + 1]]
        cuts = cuts[np.isfinite(cuts)]
    if feature in schema.categories:
        names = [str(category_value(schema, feature, i)) for i in range(len(schema.categories[feature]))]
        note = _draw_categories(ax, names, cuts, steps[1:], colors)
    else:
        _draw_steps(ax, cuts, steps[1 : len(cuts) + 2], data, schema.kinds.get(feature), colors)
    shows_missing = reader.takes_columns if data is None else bool(np.isnan(data).any())
    for level, color in zip(steps[0], colors, strict=True) if shows_missing else ():
        ax.axhline(level, color=color, linestyle=":", linewidth=1)
    ax.axhline(0, color="0.8", linewidth=0.8, zorder=0)
    ax.set_xlabel(reader.feature_name(feature) + note, **AS_TEXT)
    ax.spines[["top", "right"]].set_visible(False)
    return shows_missing


def _draw_categories(ax: Axes, names: list[str], cuts: np.ndarray, steps: np.ndarray, colors: list) -> str:
    """Draw bars, and return what the label has to add if some categories have none."""
    levels, note = steps[np.searchsorted(cuts, np.arange(len(names)))], ""
    if len(names) > _MOST_CATEGORIES:
        untested = steps[0]  # as for an unseen category
        apart = top_features(np.abs(levels - untested).max(axis=1), len(names))
        shown, has_rest = apart[:_MOST_CATEGORIES], len(apart) <= _MOST_CATEGORIES and len(apart) < len(names)
        note = "" if has_rest else f" ({len(shown)} of {len(names):,})"
        names = [names[position] for position in shown] + ["(others)"] * has_rest
        levels = np.array([*levels[shown], *[untested] * has_rest])
    width = 0.8 / len(colors)
    for index, color in enumerate(colors):
        ax.bar(np.arange(len(names)) + (index + 0.5) * width - 0.4, levels[:, index], width, color=color)
    slant: dict[str, Any] = {"rotation": 40, "ha": "right", "rotation_mode": "anchor", "fontsize": "small"}
    ax.set_xticks(range(len(names)), names, **AS_TEXT, **(slant if len("".join(names)) > 20 else {}))
    return note


def _draw_steps(
    ax: Axes, cuts: np.ndarray, steps: np.ndarray, data: np.ndarray | None, kind: str | None, colors: list
) -> None:
    seen = np.empty(0) if data is None else data[np.isfinite(data)]
    ends = [*cuts, *(np.quantile(seen, [0.005, 0.995]) if len(seen) else ())]
    low, high = min(ends, default=0.0), max(ends, default=0.0)
    pad = 0.08 * (high - low) or (86_400e6 if kind == "datetime" else 0.2 * abs(low)) or 1.0
    edges: Any = np.r_[low - pad, cuts, high + pad]
    if len(seen) and np.ptp(seen):
        edges = edges.clip(seen.min(), seen.max())
    elif low > 0:  # nothing shows that the feature can be negative
        edges = edges.clip(0)
    if kind == "datetime":
        edges = edges.astype(np.int64).astype("datetime64[us]")
    for levels, color in zip(steps.T, colors, strict=True):
        ax.step(
            edges, np.r_[levels, levels[-1]], where="post", color=color, zorder=1 if color == _FAINT else 2
        )
    if kind == "datetime":
        ax.xaxis.set_major_locator(locator := AutoDateLocator(minticks=3, maxticks=7))
        ax.xaxis.set_major_formatter(ConciseDateFormatter(locator))
    elif kind is not None:
        ax.xaxis.set_major_locator(MaxNLocator(3, steps=[1, 1.8, 3.6, 7.2, 8.64, 10]))  # hours and days
        ax.xaxis.set_major_formatter(FuncFormatter(lambda value, _: time_text(value, kind)))
    else:
        ax.locator_params("x", nbins=4)  # more would overlap from five digits on
