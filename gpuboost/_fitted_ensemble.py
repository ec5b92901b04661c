"""What a fitted classifier and regressor tell about their rounds."""

from __future__ import annotations

import copy
from collections.abc import Iterator, Sequence
from dataclasses import replace
from numbers import Integral
from typing import Any, Self

import numpy as np

from gpuboost._arrays import Array
from gpuboost._ensemble.forest import Forest
from gpuboost._ensemble.model import StopReason
from gpuboost._fitted import FittedEstimator
from gpuboost._inputs.tensors import return_like
from gpuboost._training.evaluation import staged_row_weights
from gpuboost._training.read import read_sample, without_held_out
from gpuboost._wording.summary import summary_html
from gpuboost.stump import FittedTrees

_HISTORY = ("error", "weight", "effective_samples", "validation_error", "validation_score")


class FittedEnsemble(FittedEstimator):
    def truncate(self, n_rounds: int) -> Self:
        """Return a new model of the first `n_rounds` rounds."""
        model = self._fitted_model()
        if not isinstance(n_rounds, Integral) or not 1 <= n_rounds <= len(model):
            raise ValueError(f"n_rounds must be an integer from 1 to {len(model)}, got {n_rounds!r}.")
        shorter = copy.copy(self).set_params(n_estimators=int(n_rounds))
        return shorter._holding(replace(model.slice(0, n_rounds), stop_reason=StopReason.N_ESTIMATORS))

    def apply(self, X: Any) -> Array:
        """Return the leaf that each row reaches in each round's tree, as (n_rows, n_rounds) int32.

        A leaf's number is its place among its tree's nodes, as in `export.to_sklearn_tree`.
        """
        model, table = self._read(X)
        return return_like(model.scorer(table).leaves(table).T, X)

    def staged_score(self, X: Any, y: Any, sample_weight: Any = None) -> Iterator[float]:
        """Yield `score` after each round."""
        return self._scores(X, y, sample_weight, staged=True)

    def staged_sample_weights(
        self, X: Any, y: Any, sample_weight: Any = None, *, per_label: bool = False
    ) -> Iterator[Array]:
        """Yield the rows' normalised weights after each round, recomputed from the model.

        Given the arguments of `fit`, these are the weights that it used, `class_weight` included
        and 0 for the rows that `early_stopping` held out.
        MH and many-class Gentle have a weight for each row and class. Those are summed by row, or
        with `per_label` come as (n_rows, n_classes).
        """
        model, table = self._read(X)
        sample = read_sample(table, model, y, sample_weight, "", getattr(self, "class_weight", None))
        if per_label and not model.rule.per_label:
            raise ValueError(
                f"per_label=True needs a weight per class, and {model.rule.name} has one per row."
            )
        sample = without_held_out(sample, model.held_out, model.seed)
        for weights in staged_row_weights(sample, model, per_label):
            yield return_like(weights, X)

    @property
    def estimators_(self) -> Sequence[Any]:
        model = self._fitted_model()
        return FittedTrees(model) if isinstance(model.learners, Forest) else list(model.learners)

    @property
    def estimator_weights_(self) -> np.ndarray:
        return self._fitted_model().weights.copy()

    @property
    def estimator_errors_(self) -> np.ndarray:
        return self._fitted_model().rounds["error"].copy()

    @property
    def history_(self) -> dict[str, np.ndarray]:
        rounds = self._fitted_model().rounds
        return {name: rounds[name].copy() for name in _HISTORY if name in rounds}

    @property
    def stop_reason_(self) -> StopReason:
        return self._fitted_model().stop_reason

    @property
    def algorithm_(self) -> str:
        return self._fitted_model().rule.name

    @property
    def device_(self) -> str:
        return self._fitted_model().device

    def __len__(self) -> int:
        return len(self._fitted_model())

    def __bool__(self) -> bool:
        return True  # `if estimator:` must not ask an unfitted one for its length

    def __getitem__(self, index: Any) -> Any:
        return self.estimators_[index]

    def __iter__(self) -> Iterator[Any]:
        return iter(self.estimators_)

    def _repr_html_inner(self) -> str:
        return super()._repr_html_inner() + (
            summary_html(self._model) if self.__sklearn_is_fitted__() else ""
        )

    def _repr_mimebundle_(self, **kwargs: Any) -> dict[str, str]:
        html = {"text/html": self._repr_html_()} if hasattr(self, "_repr_html_") else {}
        return {"text/plain": repr(self)} | html
