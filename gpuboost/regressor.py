"""AdaBoost for regression."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from numbers import Real
from typing import Any, ClassVar

from sklearn.base import RegressorMixin
from sklearn.utils._param_validation import Interval, StrOptions

from gpuboost._arrays import Array
from gpuboost._base import BaseAdaBoost
from gpuboost._boosting.regression import R2
from gpuboost._inputs.tensors import return_like
from gpuboost._training.fit import Job


class AdaBoostRegressor(RegressorMixin, BaseAdaBoost):
    """AdaBoost.R2. The built-in trees take the row weights; any other estimator gets a resample.

    Parameters
    ----------
    loss : {"linear", "square", "exponential"}, default="linear"
        How a residual, as a share of the round's largest, becomes a row's loss.
    aggregate : {"median", "mean"}, default="median"
        How the learners' weighted predictions are joined.
    keep_best : bool, default=True
        Keep the rounds up to the one with the least squared error on the training rows, since R2
        often gets worse with more. False keeps all, as published. With `early_stopping`, the
        validation rows choose instead.
    max_depth : int or None, default=3
    criterion : {"auto", "squared_error"}, default="auto"

    The other parameters and the attributes are those of `AdaBoostClassifier` that apply.

    References
    ----------
    Drucker, "Improving regressors using boosting techniques" (1997).

    Examples
    --------
    >>> model = AdaBoostRegressor().fit([[0], [1], [2], [3]], [1.0, 1.0, 5.0, 5.0])
    >>> model.predict([[0.5], [2.5]]).tolist()
    [1.0, 5.0]
    """

    _parameter_constraints: ClassVar[dict[str, list]] = BaseAdaBoost._parameter_constraints | {
        "loss": [StrOptions({"linear", "square", "exponential"})],
        "aggregate": [StrOptions({"median", "mean"})],
        "keep_best": ["boolean"],
        "min_weight_fraction_leaf": [Interval(Real, 0, 0.5, closed="both")],
        "criterion": [StrOptions({"auto", "squared_error"})],
    }

    loss: str
    aggregate: str
    keep_best: bool

    def __init__(
        self,
        estimator: Any = None,
        *,
        n_estimators: int = 50,
        learning_rate: float = 1.0,
        loss: str = "linear",
        aggregate: str = "median",
        keep_best: bool = True,
        max_depth: int | None = 3,
        max_leaf_nodes: int | None = None,
        min_samples_leaf: int | float = 1,
        min_weight_fraction_leaf: float = 0.0,
        max_features: int | float | str | None = None,
        subsample: int | float | None = None,
        criterion: str = "auto",
        max_bins: int | None = 256,
        categorical_features: Any = "from_dtype",
        early_stopping: bool = False,
        validation_fraction: float = 0.1,
        n_iter_no_change: int = 10,
        scoring: str | Callable | None = None,
        warm_start: bool = False,
        device: str = "auto",
        n_jobs: int | None = None,
        verbose: bool | str = "auto",
        random_state: Any = None,
    ) -> None:
        self._store_parameters(locals())

    def staged_predict(self, X: Any) -> Iterator[Array]:
        """Yield `predict` after each round."""
        model, table = self._read(X)
        return (return_like(values, X) for values in model.staged_values(table))

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the coefficient of determination, R^2."""
        return next(self._scores(X, y, sample_weight, staged=False))

    def _rule(self, classes: None) -> R2:
        return R2(self.loss, self.aggregate, float(self.learning_rate))

    def _job(self, *arguments: Any) -> Job:
        return replace(super()._job(*arguments), keep_best=self.keep_best, keeps_failed_first=True)
