"""One tree, as boxes and branches."""

from __future__ import annotations

import textwrap
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgb

from gpuboost._ensemble.forest import LEAF, Forest
from gpuboost._wording.conditions import Allowed, Wording
from gpuboost._wording.rules import outcome
from gpuboost.explain._access import tree_of
from gpuboost.plot._canvas import AS_TEXT, axes_or_new, check_count

_WRAPPER = textwrap.TextWrapper(24, max_lines=5, placeholder=" ...")
_POINTS = 9  # the font's size in a figure of the tree's own size
_LETTER, _LINE = 0.62 * _POINTS / 72, 1.25 * _POINTS / 72  # in inches
_MOST_INCHES = 40


def tree(tree: Any, *, max_depth: int = 4, ax: Axes | None = None) -> Axes:
    """Draw the top `max_depth` levels of one tree of a model, such as `model[0]`.

    Rows that meet a box's condition go left, and missing values follow the branch that says so. A leaf
    shows what `explain.rules` would, and each box its share of the training rows.

    Examples
    --------
    >>> from gpuboost import AdaBoostClassifier
    >>> ax = tree(AdaBoostClassifier().fit([[0], [1]], ["no", "yes"])[0])
    >>> ax.texts[0].get_text().splitlines()
    ['x[0] <= 0.5', '100% of rows']
    """
    model, forest = tree_of(tree, "plot.tree")
    places, n_columns = _lay_out(forest, check_count(max_depth, "max_depth"))
    wording = Wording(model.reader, forest, may_be_missing=())
    votes = forest.outputs(model.rule.n_outputs) * (1.0 if model.classes is None else model.weights[0])
    boxes = {}
    for node in sorted(places):
        if (feature := int(forest.feature[node])) == LEAF:
            text = outcome(votes[node], model.classes, "\n")
            color = "C0" if model.classes is None else f"C{votes[node].argmax()}"
        else:
            text, color = wording.condition({feature: Allowed().after(forest, node, True)}), "white"
        lines = [line for part in text.splitlines() for line in _WRAPPER.wrap(part)]
        is_cut = feature != LEAF and int(forest.left[node]) not in places
        boxes[node] = [*lines, f"{100 * forest.cover[node]:.3g}% of rows", *["..."] * is_cut], color

    n_levels = 1 + max(level for _, level in places.values())
    width = n_columns * _LETTER * (4 + max(len(line) for lines, _ in boxes.values() for line in lines))
    height = n_levels * _LINE * (4 + max(len(lines) for lines, _ in boxes.values()))
    ax = axes_or_new(ax, min(width, _MOST_INCHES) + 0.2, min(height, _MOST_INCHES) + 0.2)
    ax.set(xlim=(-0.5, n_columns - 0.5), ylim=(n_levels - 0.5, -0.5))
    ax.set_axis_off()
    ax.figure.canvas.figure.draw_without_rendering()  # settles the layout, and so the room that there is
    room = np.array(ax.get_window_extent().size) / ax.figure.dpi
    style: dict[str, Any] = {"ha": "center", "va": "center", **AS_TEXT}
    size = _POINTS * min(1.0, *room / (width, height))
    for node, (lines, color) in boxes.items():
        box = {"boxstyle": "round,pad=0.4", "fc": 0.3 * np.array(to_rgb(color)) + 0.7, "ec": "0.4"}
        ax.text(*places[node], "\n".join(lines), bbox=box, size=size, **style)
        if (left := int(forest.left[node])) and left in places:
            for child, answer in ((left, "yes"), (left + 1, "no")):
                takes_missing = model.reader.takes_columns and forest.missing_left[node] == (child == left)
                ends = np.array([places[node], places[child]])
                ax.plot(*ends.T, color="0.6", linewidth=1)
                label = answer + ", missing" * bool(takes_missing)
                box = {"fc": "white", "ec": "none", "pad": 1}
                x, y = ends.mean(axis=0)
                ax.text(x, y, label, bbox=box, size=0.85 * size, color="0.3", **style)
    return ax


def _lay_out(forest: Forest, max_depth: int) -> tuple[dict[int, tuple[float, int]], int]:
    """Return the column and level of each node that is shown, and the number of columns."""
    places: dict[int, tuple[float, int]] = {}
    splits, waiting = [], [(0, 0)]
    while waiting:
        node, level = waiting.pop()
        if forest.feature[node] == LEAF or level == max_depth:
            places[node] = len(places), level
        else:
            splits.append((node, level, left := int(forest.left[node])))
            waiting += [(left + 1, level + 1), (left, level + 1)]
    n_columns = len(places)
    for node, level, left in reversed(splits):
        places[node] = (places[left][0] + places[left + 1][0]) / 2, level
    return places, n_columns
