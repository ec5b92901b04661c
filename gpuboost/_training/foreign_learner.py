"""Boosting any scikit-learn estimator: to the rules, each row is a leaf of its own."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from sklearn.base import RegressorMixin, clone
from sklearn.dummy import DummyClassifier
from sklearn.utils import _safe_indexing
from sklearn.utils.validation import has_fit_parameter

from gpuboost._boosting.rule import Leaves, Rule
from gpuboost._ensemble.foreign import Estimators, OnePerClass, learner_labels, learner_outputs
from gpuboost._ensemble.model import Model
from gpuboost._layout.bins import Bins
from gpuboost._training.sample import Sample
from gpuboost._training.storing import RowPlan, make_binner, store_rows
from gpuboost.backends.portable import Backend
from gpuboost.backends.portable.rows import PortableRows


def _check_classifier(estimator: Any, rule: Rule) -> None:
    name = type(estimator).__name__
    if isinstance(estimator, RegressorMixin):
        raise ValueError(f"{name} is a regressor; pass a classifier, or use AdaBoostRegressor.")
    if not has_fit_parameter(estimator, "sample_weight"):
        raise ValueError(f"{name} doesn't support sample_weight, which a boosted classifier needs.")
    if not rule.one_class_per_leaf and not hasattr(estimator, "predict_proba"):
        raise ValueError(f"{rule.name} needs predict_proba, which {name} lacks; pass algorithm='SAMME'.")


class ForeignLearner:
    """Fits a clone of the estimator on the current weights."""

    has_fixed_shapes = False

    def __init__(self, estimator: Any, start: Model, sample: Sample, plan: RowPlan) -> None:
        self.estimator, self.rule, self.classes = estimator, start.rule, start.classes
        self.seed, self.n_rounds = start.seed or 0, len(start)
        if self.classes is not None:
            _check_classifier(estimator, self.rule)
        binner = make_binner([sample], plan, Backend())
        order, no_codes = binner.order, binner.backend.empty_codes(sample.n_rows, 0, 1, width=1)
        self.weights = self.rule.start(np, store_rows([sample], plan, binner, Bins.constant(0), no_codes))
        kept = np.flatnonzero(order.position >= 0)
        self.data = (sample.table if sample.kept is None else sample.table.take(kept)).data
        self.target, self.position = sample.target[kept], order.position[kept].astype(np.int64)

    def fit(self) -> tuple[Leaves, Any]:
        rows, rule, n_rows = self.weights.rows, self.rule, len(self.position)
        assert isinstance(rows, PortableRows)
        rng = np.random.default_rng([self.seed, self.n_rounds])
        self.n_rounds += 1
        weight = (rows.weights * self.weights.scale[rows.channel])[:, self.position]
        if self.classes is None:
            drawn = rng.choice(n_rows, size=n_rows, p=weight[0] / weight[0].sum())
            fitted = self._clone(rng)
            fitted.fit(_safe_indexing(self.data, drawn), self.target[drawn])
        elif rule.per_label:
            parts = [self._fit(rng, (self.target == k).astype(int), own) for k, own in enumerate(weight)]
            fitted = OnePerClass(parts, self.classes)
        else:
            fitted = self._fit(rng, learner_labels(self.classes)[self.target], weight[0])
        outputs = np.empty((n_rows, rule.n_outputs))
        outputs[self.position] = learner_outputs(fitted, self.data, rule, self.classes)
        if not np.isfinite(outputs).all():
            raise ValueError(
                f"{type(self.estimator).__name__} predicted NaN or infinity in round {self.n_rounds}."
            )
        totals = np.zeros((n_rows, rows.n_channels), np.int64)
        totals[np.arange(n_rows), rows.channel] = rows.units_of(rows.weights)
        leaves = Leaves(totals, rows.assign(np.arange(n_rows), n_rows), outputs)
        return leaves, (fitted, totals @ self.weights.scale)

    def leaf_weights(self, records: Sequence[Any]) -> np.ndarray:
        return np.concatenate([weights for _, weights in records])

    def keep(self, records: Sequence[Any], *_leaves: Any) -> Estimators:
        return Estimators(fitted for fitted, _ in records)

    def _fit(self, rng: np.random.Generator, y: np.ndarray, weight: np.ndarray) -> Any:
        if self.rule.per_label and not y.any():  # a warm start lacks the class; many estimators would refuse
            return DummyClassifier().fit([[0], [0]], [0, 1], sample_weight=[1, 0])
        fitted = self._clone(rng)
        # With a mean of 1, a penalty such as SVC's C means what it does without weights.
        fitted.fit(self.data, y, sample_weight=weight / weight.mean())
        return fitted

    def _clone(self, rng: np.random.Generator) -> Any:
        estimator = clone(self.estimator)
        names = sorted(name for name in estimator.get_params() if name.rpartition("__")[2] == "random_state")
        return estimator.set_params(**{name: int(rng.integers(2**31 - 1)) for name in names})
