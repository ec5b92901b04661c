"""AdaBoost for classification."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from numbers import Real
from typing import Any, ClassVar

import numpy as np
from sklearn.utils._param_validation import Interval, StrOptions

from gpuboost._arrays import Array, namespace_of, on_device_of
from gpuboost._base import BaseAdaBoost
from gpuboost._boosting.weighting import WEIGHTINGS
from gpuboost._ensemble.model import Model
from gpuboost._fitted import FittedClassifier, labels_of
from gpuboost._inputs.tensors import return_like
from gpuboost.rules import BUILT_IN, ClassRule, check_own, rule_for

# (model, votes, the number of rounds that cast them) -> a result
_View = Callable[[Model, Array, int], Array]


class AdaBoostClassifier(FittedClassifier, BaseAdaBoost):
    """Discrete AdaBoost, SAMME, SAMME.R, real AdaBoost.MH, Gentle AdaBoost, or a rule of your own.

    Parameters
    ----------
    estimator : estimator, default=None
        None boosts the built-in trees, and so does a scikit-learn `DecisionTreeClassifier` whose
        settings they support. Any other classifier is cloned and fitted in each round.
    n_estimators : int, default=50
        The most rounds to fit.
    learning_rate : float, default=1.0
        The factor on every learner's votes.
    algorithm : {"auto", "SAMME", "SAMME.R", "MH", "GENTLE"} or a rule, default="auto"
        "auto" is "MH" for more than two classes with `estimator=None`, and otherwise "SAMME",
        which for two classes is discrete AdaBoost. A rule is an instance of a class from
        `gpuboost.rules`, or of your own subclass.
    weighting : {"exponential", "logistic", "mada"} or callable, default="exponential"
        A row's weight as a function `(xp, margins)` of its margin, times its starting weight.
    max_depth : int or None, default=1
    max_leaf_nodes : int or None, default=None
        Grow trees best first to this many leaves, within `max_depth`.
    min_samples_leaf : int or float, default=1
        A number of rows, or a share of them.
    min_weight_fraction_leaf : float, default=0.0
        The least share of a round's weight that a leaf must hold.
    max_features : int, float, {"sqrt", "log2"} or None, default=None
        How many features each node draws to choose from.
    subsample : int, float or None, default=None
        A number or share of rows, drawn by weight, on which each tree's splits are searched. None
        draws only for trees that could fit every row, and 1.0 never does.
    criterion : {"auto", "error", "gini", "entropy"}, default="auto"
        "auto" is "error" for two-class SAMME stumps, the normaliser Z for MH, and else "gini".
    max_bins : int or None, default=256
        A feature with more distinct values is cut at quantiles. None searches every midpoint.
    categorical_features : "from_dtype", None, or indices, names or a mask, default="from_dtype"
        The columns that are split into two sets; by default those of text or category dtype.
    class_weight : dict, "balanced" or None, default=None
        Factors on the sample weights, by class.
    early_stopping : bool, default=False
        Stop when the validation rows no longer improve, and drop the rounds that made them worse.
    validation_fraction : float, default=0.1
        The share of each class held out for `early_stopping` if `fit` gets no `X_val`.
    n_iter_no_change : int, default=10
        The rounds without improvement that `early_stopping` waits; more if under 100 validation
        rows lie outside the commonest class.
    scoring : str, callable or None, default=None
        A scikit-learn scorer or its name, for `early_stopping` to follow. None follows the
        log-loss, or in regression the squared error.
    warm_start : bool, default=False
        Make `fit` add rounds to the fitted model, up to `n_estimators` in all.
    device : {"auto", "cpu", "cuda", "cuda:<index>"}, default="auto"
        "auto" fits where the data lives, and moves host data to a GPU if the fit is large.
    n_jobs : int or None, default=None
        CPU threads. None uses all cores, within joblib's and threadpoolctl's limits.
    verbose : bool or "auto", default="auto"
        A progress bar; "auto" shows it after a few seconds, in a terminal or notebook.
    random_state : int, RandomState or None, default=None
        Seeds `max_features`, drawn rows, the validation split and `estimator`. Nothing else is random.

    Attributes
    ----------
    estimators_, estimator_weights_, estimator_errors_ : one entry per kept round
    classes_, n_classes_, n_features_in_, feature_names_in_, feature_importances_
    alphas_ : ndarray
        For two-class SAMME, the textbook `ln((1 - e) / e) / 2` times the learning rate.
    history_ : dict of ndarray
        "error", "weight", "effective_samples", and where they apply "error_bound",
        "validation_error" and "validation_score".
    stop_reason_ : StopReason
    algorithm_, device_ : str
        What "auto" chose.

    References
    ----------
    Freund and Schapire (1997); Zhu, Zou, Rosset and Hastie (2009); Schapire and Singer (1999).

    Examples
    --------
    >>> model = AdaBoostClassifier().fit([[0], [1], [2], [3]], ["no", "no", "yes", "yes"])
    >>> model.predict([[0.5], [2.5]]).tolist()
    ['no', 'yes']
    """

    _parameter_constraints: ClassVar[dict[str, list]] = BaseAdaBoost._parameter_constraints | {
        "algorithm": [StrOptions({"auto", *BUILT_IN}), ClassRule],
        "weighting": [StrOptions(set(WEIGHTINGS)), callable],
        "min_weight_fraction_leaf": [Interval(Real, 0, 0.5, closed="both")],
        "criterion": [StrOptions({"auto", "error", "gini", "entropy"})],
        "class_weight": [dict, StrOptions({"balanced"}), None],
    }

    algorithm: str | ClassRule
    weighting: str | Callable

    def __init__(
        self,
        estimator: Any = None,
        *,
        n_estimators: int = 50,
        learning_rate: float = 1.0,
        algorithm: str | ClassRule = "auto",
        weighting: str | Callable = "exponential",
        max_depth: int | None = 1,
        max_leaf_nodes: int | None = None,
        min_samples_leaf: int | float = 1,
        min_weight_fraction_leaf: float = 0.0,
        max_features: int | float | str | None = None,
        subsample: int | float | None = None,
        criterion: str = "auto",
        max_bins: int | None = 256,
        categorical_features: Any = "from_dtype",
        class_weight: dict | str | None = None,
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

    def votes(self, X: Any) -> Array:
        """Return each class's raw additive score, of shape (n_rows, n_classes)."""
        return self._final(X, lambda model, votes, n_rounds: model.listed(votes))

    def decision_function(self, X: Any) -> Array:
        """Return the votes rescaled as scikit-learn does; of shape (n_rows,) for two classes."""
        return self._final(X, Model.decision)

    def predict_proba(self, X: Any) -> Array:
        """Return probabilities whose largest is `predict`'s class, of shape (n_rows, n_classes)."""
        return self._final(X, _probabilities)

    def predict_log_proba(self, X: Any) -> Array:
        """Return the logarithm of `predict_proba`, which is finite even where that rounds to 0."""
        return self._final(X, _log_probabilities)

    def staged_predict(self, X: Any) -> Iterator[Array]:
        """Yield `predict` after each round."""
        model, table = self._read(X)
        for winners in model.staged_winners(table):
            with on_device_of(table):
                labels = return_like(labels_of(model, winners), X)
            yield labels

    def staged_votes(self, X: Any) -> Iterator[Array]:
        """Yield `votes` after each round."""
        return self._staged(X, lambda model, votes, n_rounds: model.listed(votes * 1.0))

    def staged_decision_function(self, X: Any) -> Iterator[Array]:
        """Yield `decision_function` after each round."""
        return self._staged(X, Model.decision)

    def staged_predict_proba(self, X: Any) -> Iterator[Array]:
        """Yield `predict_proba` after each round."""
        return self._staged(X, _probabilities)

    @property
    def alphas_(self) -> np.ndarray:
        if not self._fitted_model().rule.is_discrete:
            raise AttributeError("alphas_ is defined for two-class SAMME only; see estimator_weights_.")
        return self.estimator_weights_ / 2

    @property
    def history_(self) -> dict[str, np.ndarray]:
        history = super().history_
        if (rule := self._fitted_model().rule).is_discrete and rule.weighting == "exponential":
            history["error_bound"] = np.cumprod(2 * np.sqrt(history["error"] * (1 - history["error"])))
        return history

    def _rule(self, classes: np.ndarray) -> ClassRule:
        if isinstance(self.algorithm, ClassRule):
            check_own(self.algorithm)
        default = "MH" if len(classes) > 2 and self.estimator is None else "SAMME"
        return rule_for(
            default if self.algorithm == "auto" else self.algorithm,
            len(classes),
            self.learning_rate,
            self.weighting,
        )

    def _final(self, X: Any, view: _View) -> Array:
        model, table = self._read(X)
        return return_like(model.votes(table, lambda votes: view(model, votes, len(model))), X)

    def _staged(self, X: Any, view: _View) -> Iterator[Array]:
        model, table = self._read(X)
        for n_rounds, votes in enumerate(model.staged_votes(table), start=1):
            with on_device_of(table):
                result = return_like(view(model, votes, n_rounds), X)
            yield result


def _probabilities(model: Model, votes: Array, n_rounds: int) -> Array:
    xp = namespace_of(votes)
    shares = xp.exp(model.logits(votes, n_rounds))
    shares /= xp.sum(shares, axis=1, keepdims=True)
    return shares


def _log_probabilities(model: Model, votes: Array, n_rounds: int) -> Array:
    xp, logits = namespace_of(votes), model.logits(votes, n_rounds)
    return logits - xp.log(xp.sum(xp.exp(logits), axis=1, keepdims=True))
