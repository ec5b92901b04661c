"""How a fit went from round to round: errors, row weights and margins."""

from __future__ import annotations

from collections import deque
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import FuncFormatter, MaxNLocator, PercentFormatter

from gpuboost import explain
from gpuboost._arrays import to_host
from gpuboost._inputs.tensors import as_array
from gpuboost._training.evaluation import staged_losses
from gpuboost._training.read import read_sample
from gpuboost.explain._access import model_of, read_rows
from gpuboost.plot._canvas import add_legend, axes_or_new, check_count

_WIDE_RANGE = 20  # errors that differ by this factor get a logarithmic axis
_MOST_POINTS = 2000


def learning_curve(
    model: Any, X: Any, y: Any, X_test: Any = None, y_test: Any = None, *, ax: Axes | None = None
) -> Axes:
    """Draw the error after each round on the training rows `X`, and on test rows if there are any.

    Two-class SAMME and SAMME.R also get the bound on the training error: the mean exponential loss,
    which for SAMME at a learning rate of 1 is `history_["error_bound"]`. Other weightings have no such
    bound. A regressor's error is the mean squared error.

    Examples
    --------
    >>> from gpuboost import AdaBoostClassifier
    >>> X, y = [[0], [1], [2], [3]], [0, 1, 1, 0]
    >>> learning_curve(AdaBoostClassifier().fit(X, y), X, y).get_xlabel()
    'round'
    """
    if (X_test is None) != (y_test is None):
        raise ValueError("Pass X_test and y_test together.")
    fitted = model_of(model)
    training, loss = _staged_losses(model, X, y, "")
    curves = [("training error", training, "C0-")]
    if X_test is not None:
        curves.append(("test error", _staged_losses(model, X_test, y_test, "_test")[0], "C1-"))
    errors = np.concatenate([curve for _, curve, _ in curves])
    ax = _over_rounds(axes_or_new(ax), len(fitted))
    for label, curve, style in curves:
        ax.plot(np.arange(1, len(curve) + 1), curve, style, label=label, marker=_marker(len(fitted)))
    if fitted.classes is None:
        ax.set_ylabel("mean squared error")
    else:
        least, largest = errors[errors > 0].min(initial=1), errors.max()
        if largest > _WIDE_RANGE * least:  # linear near zero, which a training error often reaches
            ax.set_yscale("symlog", linthresh=10 ** np.floor(np.log10(least)), linscale=0.3)
            ax.yaxis.get_major_locator().set_params(subs=[1, 3])  # type: ignore[call-arg]
        ax.set_ylabel("error")
        ax.yaxis.set_major_formatter(FuncFormatter(lambda error, _: f"{100 * error:g}%" * int(error >= 0)))
        if len(fitted.classes) == 2 and not fitted.rule.per_label and fitted.rule.weighting == "exponential":
            _draw_bound(ax, np.minimum(loss, 1))
    ax.legend(fontsize="small")
    return ax


def sample_weights(
    model: Any, X: Any, y: Any, sample_weight: Any = None, *, n_marked: int = 5, ax: Axes | None = None
) -> Axes:
    """Draw the spread of the rows' weights after each round, and the `n_marked` that end heaviest.

    Examples
    --------
    >>> from gpuboost import AdaBoostClassifier
    >>> X, y = [[0], [1], [2], [3]], [0, 1, 1, 0]
    >>> sample_weights(AdaBoostClassifier().fit(X, y), X, y).get_yscale()
    'log'
    """
    fitted = model_of(model)
    last = to_host(as_array(deque(model.staged_sample_weights(X, y, sample_weight), maxlen=1)[0]))
    heaviest = np.argsort(-last, kind="stable")[: check_count(n_marked, "n_marked")]
    stages = []
    for staged in model.staged_sample_weights(X, y, sample_weight):
        weights = to_host(as_array(staged)) * len(last)
        stages.append([*np.quantile(weights[weights > 0], [0.05, 0.25, 0.5, 0.75, 0.95]), *weights[heaviest]])
    lowest, low, median, high, highest, *marked = np.transpose(stages)
    ax, rounds = _over_rounds(axes_or_new(ax, 7.4), len(fitted)), np.arange(1, len(fitted) + 1)
    entries: list[tuple[Any, str]] = [
        (ax.plot(rounds, weights, linewidth=1.2, marker=_marker(len(fitted)))[0], f"row {row}")
        for row, weights in zip(heaviest, marked, strict=True)
    ]
    entries += [
        (ax.plot(rounds, median, color="0.2", marker=_marker(len(fitted)))[0], "median"),
        (ax.fill_between(rounds, low, high, color="0.7", linewidth=0), "middle 50%"),
        (ax.fill_between(rounds, lowest, highest, color="0.88", linewidth=0, zorder=0), "middle 90%"),
    ]
    ax.set(yscale="log", ylabel="weight, as a multiple of the mean")
    add_legend(ax, entries, loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
    return ax


def margins(
    model: Any, X: Any, y: Any, *, rounds: Sequence[int] | None = None, ax: Axes | None = None
) -> Axes:
    """Draw the cumulative distribution of `explain.margins` after each of `rounds`.

    The default is a tenth, a third and all of the rounds.

    Examples
    --------
    >>> from gpuboost import AdaBoostClassifier
    >>> X, y = [[0], [1], [2], [3]], [0, 1, 1, 0]
    >>> margins(AdaBoostClassifier().fit(X, y), X, y).get_xlabel()
    'margin'
    """
    total = len(model_of(model))
    counts = sorted({-(-total // part) for part in (10, 3, 1)}) if rounds is None else rounds
    curves = [np.sort(explain.margins(model if n == total else model.truncate(n), X, y)) for n in counts]
    ax = axes_or_new(ax)
    for count, values in zip(counts, curves, strict=True):
        ranks = np.unique(np.linspace(0, len(values) - 1, _MOST_POINTS).round().astype(int))
        shares = (ranks + 1) / len(values)
        label = f"after {count} round{'s' * (count > 1)}"
        ax.step(np.r_[values[0], values[ranks]], np.r_[0, shares], where="post", label=label)
    ax.axvline(0, color="0.4", linewidth=0.8, zorder=0)
    ax.set(xlabel="margin", ylabel="rows with at most this margin")
    ax.yaxis.set_major_formatter(PercentFormatter(1))
    ax.grid(alpha=0.25)
    ax.legend(fontsize="small", loc="upper left")
    return ax


def _draw_bound(ax: Axes, bound: np.ndarray) -> None:
    """The errors keep their scale. A bound that stays above it is named with its last value."""
    ax.set_ylim(limits := ax.get_ylim())
    label = "bound on the training error"
    if bound.min() > limits[1]:
        label += f" (above; ends at {bound[-1]:.0%})"
    ax.plot(np.arange(1, len(bound) + 1), bound, "C7--", label=label, marker=_marker(len(bound)))


def _staged_losses(estimator: Any, X: Any, y: Any, suffix: str) -> np.ndarray:
    model, table = read_rows(estimator, X)
    sample = read_sample(table, model, y, suffix=suffix)
    known = sample.n_rows / table.shape[0]  # the rows of a class that had no weight are errors
    return 1 - known + known * staged_losses(sample, model, 0).T


def _over_rounds(ax: Axes, n_rounds: int) -> Axes:
    ax.set(xlabel="round", xlim=(0, n_rounds + 1))
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, steps=[1, 2, 5, 10]))
    ax.grid(alpha=0.25)
    return ax


def _marker(n_rounds: int) -> str:
    return "o" if n_rounds <= 10 else ""  # a line of one point would not show
