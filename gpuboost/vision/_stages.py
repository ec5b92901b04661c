"""Boosting one stage of a cascade, and running stages on windows."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from gpuboost._arrays import to_host
from gpuboost._ensemble.forest import LEAF
from gpuboost._images.cascade import Cascade
from gpuboost._images.table import HaarTable
from gpuboost._images.window import FEATURE_TYPES, Window
from gpuboost.backends.portable import Backend
from gpuboost.backends.portable.scan import array_formulas
from gpuboost.classifier import AdaBoostClassifier

_LEVELS = 64
_DEVIATIONS = 3  # that the levels span on each side of a feature's mean
_FEATURES_AT_ONCE = 32
_scale_from, _, _has_contrast, _ = array_formulas(np)


class BalancedWindow(Window):
    """Features whose weights cancel, so that brightness does not matter: the middle of three counts twice."""

    @staticmethod
    def cell_weights(name: str) -> np.ndarray:
        signs = Window.cell_weights(name)
        return signs * np.where(signs > 0, 1 - signs.sum(), 1)

    def draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Return random features. Those with cells one pixel thin see mostly noise, and so come last."""
        features = rng.choice(self.n_features, min(4 * count, self.n_features), replace=False)
        is_thin = self._locate(features)[3:].min(axis=0) == 1
        return np.sort(features[np.argsort(is_thin, kind="stable")[:count]])


class Stage(NamedTuple):
    cascade: Cascade  # of this stage alone
    hit_rate: float
    false_alarm_rate: float
    keeps: np.ndarray  # which positives pass
    fooled_by: np.ndarray  # which negatives pass


@dataclass(frozen=True)
class StageTrainer:
    hit_rate: float
    false_alarm_rate: float
    max_stumps: int
    n_windows: int
    n_features: int
    n_jobs: int | None
    backend: Backend

    def train(self, positives: np.ndarray, negatives: np.ndarray, guess: int, rng: Any) -> Stage:
        """Return the fewest stumps that reach the rates, trying `guess` first, or else `max_stumps`.

        They are boosted on a draw of the positives, and the threshold is set on all of them.
        """
        window = BalancedWindow(positives.shape[1], positives.shape[2], False, FEATURE_TYPES)
        features = window.draw(self.n_features, rng)
        drawn = positives[rng.permutation(len(positives))[: self.n_windows]]
        levels, low, step = self._levels(np.concatenate([drawn, negatives]), window, features)
        labels = np.arange(len(levels)) < len(drawn)
        windows = np.concatenate([positives, negatives])
        is_positive, scales = np.arange(len(windows)) < len(positives), _scales(windows)
        options: dict[str, Any] = {"device": self.backend.device, "n_jobs": self.n_jobs, "verbose": False}
        booster = AdaBoostClassifier(algorithm="GENTLE", class_weight="balanced", max_bins=_LEVELS, **options)
        while True:
            booster.set_params(n_estimators=min(guess, self.max_stumps)).fit(levels, labels)
            column, level, votes = _stumps(booster)
            threshold = (low[column] + level * step[column]).astype(np.float32)
            values = self._values(windows, window, features[column]) * scales
            cast = np.where(values < threshold[:, None], votes[:, :1], votes[:, 1:])
            sums = np.cumsum(cast, axis=0, dtype=np.float64)  # (n_stumps, n_windows)
            bars = np.quantile(sums[:, : len(positives)], 1 - self.hit_rate, axis=1, method="lower")
            passes = sums >= bars[:, None]
            is_enough = passes[:, len(positives) :].mean(axis=1) <= self.false_alarm_rate
            if is_enough.any() or len(sums) < guess or guess >= self.max_stumps:
                break
            guess *= 2
        last = int(is_enough.argmax()) if is_enough.any() else len(sums) - 1
        kept = slice(last + 1)
        boxes, weights = zip(*(_boxes(window, feature) for feature in features[column[kept]]), strict=True)
        cascade = Cascade.of(
            window.height,
            window.width,
            n_trees=[last + 1],
            stage_threshold=[bars[last]],
            n_nodes=[1] * (last + 1),
            boxes=boxes,
            weights=weights,
            threshold=threshold[kept],
            votes=votes[kept],
        )
        keeps, fooled_by = passes[last, is_positive], passes[last, ~is_positive]
        return Stage(cascade, float(keeps.mean()), float(fooled_by.mean()), keeps, fooled_by)

    def _values(self, windows: np.ndarray, window: Window, features: np.ndarray) -> np.ndarray:
        """Return (n_features, n_windows) float32 values, before scaling."""
        return to_host(HaarTable(windows, window, self.backend).matrix(features)).T.astype(np.float32)

    def _levels(self, windows: np.ndarray, window: Window, features: np.ndarray) -> tuple[np.ndarray, ...]:
        """Return (n_windows, n_features) evenly spaced levels, and each feature's lowest value and step.

        Sorting the values to bin them would take longer than all the rounds of a stage.
        """
        table, scales = HaarTable(windows, window, self.backend), _scales(windows)
        sums = to_host(table.matrix(features)).T
        levels, (low, step) = np.empty(sums.shape, np.uint8), np.empty((2, len(features)), np.float32)

        def fill(first: int) -> None:
            part = slice(first, first + _FEATURES_AT_ONCE)
            values = sums[part].astype(np.float32, order="C")  # so that any device gives the same means
            values *= scales
            some = values[:, :: 1 + len(windows) // 500]
            reach = _DEVIATIONS * some.std(axis=1) + 1e-6
            low[part], step[part] = some.mean(axis=1) - reach, 2 * reach / _LEVELS
            values -= low[part, None]
            values /= step[part, None]
            levels[part] = values.clip(0, _LEVELS - 1, out=values)

        self.backend.map(fill, range(0, len(features), _FEATURES_AT_ONCE))
        return levels.T, low, step


def _stumps(booster: AdaBoostClassifier) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each round's column, the first level that goes right, and its left and right votes."""
    model = booster._fitted_model()
    forest = model.forest("A cascade", "")
    root, outputs = forest.tree_start[:-1], forest.outputs(2)
    leaves = forest.left_node[root, None] + np.outer(forest.feature[root] != LEAF, [0, 1])
    votes = (outputs[leaves, 1] - outputs[leaves, 0]) / 2 * model.weights[:, None]
    level = np.floor(forest.threshold[root].clip(0, _LEVELS)) + 1
    return np.maximum(forest.feature[root], 0), level, votes.astype(np.float32)


def _boxes(window: Window, feature: int) -> tuple[np.ndarray, np.ndarray]:
    """Return a feature as OpenCV writes it: its whole area at -1, and the added cells on top of that."""
    top, left, height, width, weight = np.array(window.rectangles(feature)).T
    rows = np.column_stack([left, top, width, height, weight + 1])[weight > 0]
    whole = left[0], top[0], left[-1] + width[0] - left[0], top[-1] + height[0] - top[0], -1
    table = np.vstack([whole, rows, np.zeros((2 - len(rows), 5))])
    return table[:, :4], table[:, 4]


def with_contrast(windows: np.ndarray) -> np.ndarray:
    """Return the windows that the scan does not reject as too flat."""
    return windows[_has_contrast(_scales(windows), windows[0, 1:-1, 1:-1].size)]


def _scales(windows: np.ndarray) -> np.ndarray:
    """Return what the scan multiplies each window's features by."""
    inner = windows[:, 1:-1, 1:-1]
    totals = np.einsum("nij->n", inner, dtype=float)
    squares = np.einsum("nij,nij->n", inner, inner, dtype=float)
    with np.errstate(divide="ignore"):
        return _scale_from(totals, squares, inner[0].size)
