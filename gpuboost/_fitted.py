"""Estimators that hold a `Model`: their fitted attributes, and predicting classes."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from os import PathLike
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.exceptions import NotFittedError
from sklearn.utils import Tags

from gpuboost._arrays import Array, namespace_of, to_host
from gpuboost._boosting.classification import top_class
from gpuboost._ensemble.model import Model
from gpuboost._inputs.tensors import return_like
from gpuboost._saving.estimators import save
from gpuboost._saving.state import FORMAT_VERSION, check_version, code_of, model_from, state_of
from gpuboost._training.scores import scores, tally


class FittedEstimator(BaseEstimator):
    """All fitted state is one immutable `Model`, so a fit that fails changes nothing."""

    _model: Model

    @property
    def n_features_in_(self) -> int:
        return self._fitted_model().schema.n_features

    @property
    def feature_names_in_(self) -> np.ndarray:
        if (names := self._fitted_model().schema.names) is None:
            raise AttributeError(f"{type(self).__name__} was fitted without feature names.")
        return np.array(names, dtype=object)

    @feature_names_in_.setter
    def feature_names_in_(self, names: Any) -> None:
        """Rename the columns; None forgets their names, as shap does before it passes arrays."""
        model = self._fitted_model()
        if names is not None:
            names = tuple(map(str, names))
            if not (model.reader.takes_columns and len(names) == len(set(names)) == self.n_features_in_):
                raise ValueError(
                    f"feature_names_in_ takes one distinct name for each column of X; got {names}."
                )
        schema = replace(model.schema, names=names, labels=None)
        self._model = replace(model, reader=replace(model.reader, schema=schema))

    @feature_names_in_.deleter
    def feature_names_in_(self) -> None:
        self.feature_names_in_ = None

    @property
    def feature_importances_(self) -> np.ndarray:
        return self._fitted_model().importances()

    def predict(self, X: Any) -> Array:
        """Return each row's class with the most votes, or the weighted median or mean of its values."""
        model, table = self._read(X)
        if model.classes is None:
            answers = model.values(table)
        else:
            answers = model.votes(table, lambda votes: labels_of(model, top_class(votes)))
        return return_like(answers, X, writable=True)

    def save(self, path: str | PathLike[str]) -> None:
        """Write the parameters and the fitted model to one pickle-free file, for `gpuboost.load`.

        A file that is already at `path` is replaced only once the new one is complete.
        A subclass is saved as the gpuboost estimator that it derives from.
        """
        save(self, path)

    def __getstate__(self) -> dict[str, Any]:
        state = dict(super().__getstate__())
        if (model := state.pop("_model", None)) is not None:
            state["_saved_model"] = FORMAT_VERSION, state_of(model), model.n_jobs, code_of(model)
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = dict(state)
        if (saved := state.pop("_saved_model", None)) is not None:
            check_version(saved[0])
            state["_model"] = model_from(*saved[1:])
        super().__setstate__(state)

    def __copy__(self) -> Self:
        """Share the model, which is immutable: callbacks copy the estimator in every round."""
        twin = object.__new__(type(self))
        twin.__dict__ = self.__dict__.copy()
        return twin

    def __sklearn_is_fitted__(self) -> bool:
        return "_model" in vars(self)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.input_tags.allow_nan = True
        return tags

    def _holding(self, model: Model) -> Self:
        self._model = model
        return self

    def _fitted_model(self) -> Model:
        try:
            return self._model
        except AttributeError:
            raise NotFittedError(
                f"This {type(self).__name__} instance is not fitted yet; call fit first."
            ) from None

    def _read(self, X: Any) -> tuple[Model, Any]:
        """Return the model, and `X` as a table that it can score."""
        model = self._fitted_model()
        if (n_jobs := getattr(self, "n_jobs", model.n_jobs)) != model.n_jobs:  # set since the fit
            model = self._model = replace(model, n_jobs=n_jobs)
        return model, model.reader.read(X, type(self).__name__)

    def _scores(self, X: Any, y: Any, sample_weight: Any, staged: bool) -> Iterator[float]:
        model, table = self._read(X)
        return scores(model, [tally(model, table, y, sample_weight, staged)])


class FittedClassifier(ClassifierMixin, FittedEstimator):
    @property
    def classes_(self) -> np.ndarray:
        return self._fitted_model().listed_classes

    @property
    def n_classes_(self) -> int:
        return len(self.classes_)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the (weighted) share of the rows that are predicted rightly."""
        return next(self._scores(X, y, sample_weight, staged=False))


def labels_of(model: Model, winners: Array) -> Array:
    """Return the classes at the given places, on their device unless they are text."""
    if isinstance(winners, np.ndarray) or model.classes.dtype.kind not in "biuf":
        return model.classes.take(to_host(winners))
    xp = namespace_of(winners)
    return xp.take(xp.asarray(model.classes), winners)
