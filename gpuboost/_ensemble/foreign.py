"""An ensemble of any scikit-learn estimators: the input that they get, and their votes."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse
from sklearn.dummy import DummyClassifier
from sklearn.utils import _safe_indexing, check_array

from gpuboost._arrays import to_host
from gpuboost._boosting.rule import Rule
from gpuboost._ensemble.scoring import OnStages, integer_weights
from gpuboost._inputs.read import Reader, match_columns
from gpuboost._inputs.schema import Schema
from gpuboost._inputs.sources import open_frame
from gpuboost._inputs.targets import match_labels
from gpuboost._inputs.tensors import as_array
from gpuboost.backends.portable.predict import running_medians


class ForeignTable:
    """The user's data, to be read by the estimator alone: a frame, a sparse matrix or an array."""

    device = "cpu"

    def __init__(self, data: Any) -> None:
        self.data, self.shape = data, data.shape[:2]

    def take(self, rows: np.ndarray | slice) -> ForeignTable:
        return ForeignTable(_safe_indexing(self.data, np.arange(self.shape[0])[rows]))


class ForeignReader(Reader):
    """Only puts the columns in the fitted order."""

    def read(self, X: Any, owner: str, name: str = "X") -> ForeignTable:
        table, found = open_foreign(X)
        positions = match_columns(found, self.schema, owner)
        return table if positions is None else ForeignTable(_safe_indexing(table.data, positions, axis=1))


def open_foreign(X: Any) -> tuple[ForeignTable, Schema]:
    if (frame := open_frame(X)) is not None:
        return ForeignTable(X), frame.schema()
    data = X if scipy.sparse.issparse(X) or isinstance(X, list) else to_host(as_array(X))
    X = check_array(data, accept_sparse=["csr", "csc"], allow_nd=True, dtype=None, ensure_all_finite=False)
    return ForeignTable(X), Schema(X.shape[1])


@dataclass
class OnePerClass:
    """A learner of AdaBoost.MH: `estimators_[k]` tells class k from the others."""

    estimators_: list[Any]
    classes_: np.ndarray

    def predict_proba(self, X: Any) -> np.ndarray:
        """Return each class's own probability of being the row's; they need not sum to 1."""
        return np.stack([estimator.predict_proba(X)[:, 1] for estimator in self.estimators_], axis=1)

    def predict(self, X: Any) -> np.ndarray:
        return self.classes_[self.predict_proba(X).argmax(axis=1)]

    @property
    def feature_importances_(self) -> np.ndarray:
        fitted = [each for each in self.estimators_ if not isinstance(each, DummyClassifier)]
        return np.mean([estimator.feature_importances_ for estimator in fitted], axis=0)


def learner_labels(classes: np.ndarray) -> np.ndarray:
    """Return what a learner is told the classes are: their positions, if scikit-learn would refuse them."""
    is_refused = classes.dtype.kind in "OS" and not isinstance(classes[0], str)
    return np.arange(len(classes)) if is_refused else classes


def learner_outputs(fitted: Any, data: Any, rule: Any, classes: Any) -> np.ndarray:
    """Return (n_rows, n_outputs): a leaf's votes, with the estimator's probabilities as its weights."""
    if classes is None:
        return np.asarray(fitted.predict(data), dtype=np.float64).reshape(-1, 1)
    if rule.one_class_per_leaf:
        labels = match_labels(np.asarray(fitted.predict(data)), learner_labels(classes), data.shape[0])
        return (labels[:, None] == np.arange(len(classes))).astype(np.float64)
    shares = np.asarray(fitted.predict_proba(data), dtype=np.float64)
    if shares.shape[1] < len(classes):  # a warm start's rows lacked some
        seen = match_labels(fitted.classes_, learner_labels(classes), shares.shape[1])
        shares, own = np.zeros((len(shares), len(classes))), shares
        shares[:, seen] = own
    return rule.outputs(np, np.hstack([1 - shares, shares]) if rule.per_label else shares)


class Estimators(tuple):
    """Fitted estimators, in the place of a `Forest`."""

    @classmethod
    def concatenate(cls, parts: Sequence[Estimators]) -> Estimators:
        return cls(estimator for part in parts for estimator in part)

    def slice(self, first: int, last: int) -> Estimators:
        return Estimators(self[first:last])

    def importances(self, weights: np.ndarray, n_features: int) -> np.ndarray:
        return np.average([estimator.feature_importances_ for estimator in self], axis=0, weights=weights)


@dataclass
class ForeignScorer:
    """`ForestScorer`, for fitted estimators."""

    estimators: Estimators
    weights: np.ndarray
    rule: Rule
    classes: Any

    def sums(self, table: ForeignTable, finish: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        return finish(next(self.staged_sums(table, [len(self.weights) - 1])).T)

    def staged_sums(self, table: ForeignTable, stages: Sequence[int]) -> Iterator[np.ndarray]:
        sums = np.zeros((self.rule.n_outputs, table.shape[0]))
        for index, fitted in enumerate(self.estimators[: stages[-1] + 1]):
            sums += self.weights[index] * learner_outputs(fitted, table.data, self.rule, self.classes).T
            if index in stages:
                yield sums

    def leaves(self, table: ForeignTable) -> np.ndarray:
        if hasattr(first := self.estimators[0], "apply") and (leaves := first.apply(table.data)).ndim == 1:
            return np.stack(
                [leaves, *(tree.apply(table.data) for tree in self.estimators[1:])], dtype=np.int32
            )
        raise ValueError(f"apply needs one tree in each round, but this model boosts {type(first).__name__}.")

    def map_stages(self, table: ForeignTable, first: int, of_medians: bool, function: OnStages) -> list[Any]:
        if of_medians:
            return [function(np, slice(None), iter([self.medians(table, first, len(self.weights))[None]]))]
        stages = self.staged_sums(table, range(first, len(self.weights)))
        return [function(np, slice(None), (sums[:, None] for sums in stages))]

    def medians(self, table: ForeignTable, first: int, last: int) -> np.ndarray:
        values = [
            learner_outputs(fitted, table.data, self.rule, None)[:, 0] for fitted in self.estimators[:last]
        ]
        return running_medians(np, np.stack(values), integer_weights(self.weights)[:last], first)
