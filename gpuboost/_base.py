"""What the classifier and the regressor share: their parameters, and reading the arguments of a fit."""

from __future__ import annotations

import copy
from abc import ABC, abstractmethod
from dataclasses import replace
from functools import cache
from inspect import signature
from numbers import Integral, Real
from typing import Any, ClassVar, Self

import numpy as np
from sklearn import get_config
from sklearn.base import ClassifierMixin, _fit_context
from sklearn.utils import check_random_state
from sklearn.utils._param_validation import HasMethods, Interval, RealNotInt, StrOptions

from gpuboost._boosting.parameters import TreeParameters
from gpuboost._boosting.rule import Rule
from gpuboost._ensemble.foreign import ForeignReader, open_foreign
from gpuboost._ensemble.forest import Forest
from gpuboost._ensemble.model import Model, StopReason
from gpuboost._ensemble.rough_probabilities import with_rough_probabilities
from gpuboost._errors import warn_caller
from gpuboost._fitted_ensemble import FittedEnsemble
from gpuboost._inputs.read import Reader
from gpuboost._inputs.shards import GIVEN, HELD_OUT, Part, Shard
from gpuboost._inputs.survey import read_training_tables
from gpuboost._inputs.tensors import leave_gpu
from gpuboost._limits import MAX_BINS, MAX_DEPTH
from gpuboost._training.drawing import LEAST_DEEP
from gpuboost._training.fit import Job, fit_model
from gpuboost._training.read import Targets, read_tables, read_targets, split_off
from gpuboost._training.sample import Dataset
from gpuboost._training.scorer import StagedScorer
from gpuboost._training.sklearn_tree import TREE_PARAMETERS, as_tree_parameters
from gpuboost._training.validation import ValidationRows
from gpuboost._training.watchers import Callbacks

try:
    from sklearn.callback import CallbackSupportMixin
except ImportError:  # scikit-learn before 1.9

    class CallbackSupportMixin:  # type: ignore[no-redef]
        pass


class BaseAdaBoost(CallbackSupportMixin, FittedEnsemble, ABC):
    _interruptions: ClassVar[tuple[type[BaseException], ...]] = (KeyboardInterrupt,)  # keep finished rounds
    _parameter_constraints: ClassVar[dict[str, list]] = {
        "estimator": [HasMethods(["fit", "predict"]), None],
        "n_estimators": [Interval(Integral, 1, None, closed="left")],
        "learning_rate": [Interval(Real, 0, 1e6, closed="right")],
        "max_depth": [Interval(Integral, 1, MAX_DEPTH, closed="both"), None],
        "max_leaf_nodes": [Interval(Integral, 2, None, closed="left"), None],
        "min_samples_leaf": [
            Interval(Integral, 1, None, closed="left"),
            Interval(RealNotInt, 0, 1, closed="neither"),
        ],
        "max_features": [
            Interval(Integral, 1, None, closed="left"),
            Interval(RealNotInt, 0, 1, closed="right"),
            StrOptions({"sqrt", "log2"}),
            None,
        ],
        "subsample": [
            Interval(Integral, 1, None, closed="left"),
            Interval(RealNotInt, 0, 1, closed="right"),
            None,
        ],
        "max_bins": [Interval(Integral, 2, MAX_BINS, closed="both"), None],
        "categorical_features": ["array-like", StrOptions({"from_dtype"}), None],
        "early_stopping": ["boolean"],
        "validation_fraction": [Interval(RealNotInt, 0, 1, closed="neither")],
        "n_iter_no_change": [Interval(Integral, 1, None, closed="left")],
        "scoring": [str, callable, None],
        "warm_start": ["boolean"],
        "device": [str],
        "n_jobs": [
            Interval(Integral, 1, None, closed="left"),
            Interval(Integral, None, -1, closed="right"),
            None,
        ],
        "verbose": ["verbose", StrOptions({"auto"})],
        "random_state": ["random_state"],
    }

    estimator: Any
    n_estimators: int
    learning_rate: float
    max_depth: int | None
    max_leaf_nodes: int | None
    subsample: int | float | None
    max_bins: int | None
    categorical_features: Any
    early_stopping: bool
    validation_fraction: float
    n_iter_no_change: int
    scoring: Any
    warm_start: bool
    device: str
    n_jobs: int | None
    verbose: Any
    random_state: Any

    @_fit_context(prefer_skip_nested_validation=False)
    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        X_val: Any = None,
        y_val: Any = None,
        sample_weight_val: Any = None,
    ) -> Self:
        """Fit the ensemble. A fit that fails leaves the estimator as it was.

        Parameters
        ----------
        X : array, data frame, sparse matrix or tensor of shape (n_rows, n_features)
        y : array-like of shape (n_rows,)
        sample_weight : array-like of shape (n_rows,), optional
            A weight of 0 equals leaving the row out, and a weight of k repeating it k times.
        X_val, y_val, sample_weight_val : optional
            Validation rows. They fill `history_["validation_error"]`, set a classifier's
            temperature, and with `early_stopping` choose the number of rounds.
        """
        if (X_val is None) != (y_val is None) or (X_val is None and sample_weight_val is not None):
            raise ValueError("Pass X_val and y_val together, and sample_weight_val only with them.")
        learner = self._learner()
        previous = self._model if self.warm_start and self.__sklearn_is_fitted__() else None
        seed = None if previous is None else previous.seed
        draws = (
            not isinstance(learner, TreeParameters)
            or learner.max_features
            or self.subsample
            or (learner.max_depth or LEAST_DEEP) >= LEAST_DEEP
        )
        if seed is None and (self.early_stopping or draws):
            seed = int(check_random_state(self.random_state).randint(2**31 - 1))
        watchers, finished = [], list[Model]()
        if hasattr(self, "_skl_callbacks"):
            begin, end = (
                self._hook_arguments(f"on_fit_task_{when}", X, y, sample_weight) for when in ("begin", "end")
            )
            context = self._init_callback_context(
                max_subtasks=max(self.n_estimators - len(previous or ()), 0)
            )
            context.call_on_fit_task_begin(**begin)
            watchers.append(lambda job: Callbacks(context, job.with_probabilities, begin, end))

        def read(device: str, previous: Model | None) -> Job:
            placed = copy.copy(self)
            placed.device = device
            return placed._read_job(
                (X, y, sample_weight), (X_val, y_val, sample_weight_val), learner, previous, seed
            )

        try:
            self._model = fit_model(read, self.device, previous, finished, watchers)
        except self._interruptions:
            if finished:
                model = with_rough_probabilities(finished[-1])  # only if its rows were lost
                self._model = replace(model, stop_reason=StopReason.INTERRUPTED)
            raise
        if watchers:
            context.call_on_fit_task_end(reconstruction_attributes={"_model": self._model}, **end)
        return self

    def __setstate__(self, state: dict[str, Any]) -> None:
        """A pickle lacks the parameters that were added after it was made."""
        super().__setstate__(self._defaults() | state)

    @property
    def estimator_(self) -> Any:
        """The learner that was boosted; for the built-in one, the nearest scikit-learn tree."""
        from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

        tree = DecisionTreeRegressor if self._fitted_model().classes is None else DecisionTreeClassifier
        shape = {name: getattr(self, name) for name in TREE_PARAMETERS if name != "criterion"}
        return tree(**shape) if self.estimator is None else self.estimator

    @abstractmethod
    def _rule(self, classes: Any) -> Rule: ...

    @classmethod
    @cache
    def _defaults(cls) -> dict[str, Any]:
        """Those of gpuboost's own class, whatever a user's subclass takes."""
        own = next(base for base in cls.__mro__ if base.__module__.startswith("gpuboost."))
        return {name: parameter.default for name, parameter in signature(own).parameters.items()}

    def _store_parameters(self, arguments: dict[str, Any]) -> None:
        for name in arguments.keys() - {"self"}:
            setattr(self, name, arguments[name])

    def _job(self, start: Model, train: Dataset, validation: ValidationRows | None, learner: Any) -> Job:
        patience = self.n_iter_no_change if self.early_stopping else None
        asked = self.n_estimators, learner, self.max_bins, self.device, patience
        return Job(start, train, validation, *asked, verbose=self.verbose, subsample=self.subsample)

    def _learner(self) -> Any:
        """Return the built-in learner's parameters, or the estimator to clone."""
        if self.estimator is None:
            is_default = self.max_depth == self._defaults()["max_depth"]
            if is_default and (self.max_leaf_nodes or 0) > (most := 2 ** (self.max_depth or 0)):
                message = (
                    f"max_depth={self.max_depth} allows {most} leaves; for more, also pass max_depth=None."
                )
                warn_caller(message)
            return TreeParameters(**{name: getattr(self, name) for name in TREE_PARAMETERS})
        tree = as_tree_parameters(self.estimator, isinstance(self, ClassifierMixin))
        unused = (
            TREE_PARAMETERS if tree else (*TREE_PARAMETERS, "subsample", "max_bins", "categorical_features")
        )
        for name in unused:
            if not np.array_equal(getattr(self, name), self._defaults()[name]):
                raise ValueError(
                    f"{name}={getattr(self, name)!r} is a setting of the built-in learner, and would have "
                    f"no effect on {self.estimator!r}. Set it on the estimator, or pass estimator=None."
                )
        return tree or self.estimator

    def _shards(self, X: Any, y: Any, sample_weight: Any, suffix: str = "") -> Any:
        return Shard(Part(leave_gpu(X) if self.device == "cpu" else X, y, sample_weight))

    def _dataset(self, shard: Any, name: str) -> Dataset:
        return shard.samples[name][0]

    def _read_training_tables(self, shards: Any, learner: Any, previous: Model | None) -> Reader:
        """Give each part its table, and return what reads other rows in the same way."""
        owner, grows_trees = type(self).__name__, isinstance(learner, TreeParameters)
        if previous is not None and isinstance(previous.learners, Forest) != grows_trees:
            raise ValueError("warm_start cannot mix built-in trees with another estimator; fit afresh.")
        if grows_trees:
            fitted = None if previous is None else previous.schema
            return Reader(read_training_tables(shards, self.categorical_features, fitted, owner))
        if previous is not None:
            shards.change(read_tables, previous.reader, owner)
            return previous.reader
        (part,) = shards.parts
        part.table, schema = open_foreign(part.X)
        return ForeignReader(schema)

    def _resume(self, previous: Model, start: Model) -> Model:
        if self.n_estimators < len(previous):
            raise ValueError(
                f"n_estimators={self.n_estimators} is below the {len(previous)} rounds already fitted, "
                "which warm_start keeps; use truncate for a shorter model."
            )
        for name, had in previous.rule.identity.items():
            if had != (has := start.rule.identity[name]):
                raise ValueError(
                    f"warm_start needs the same {name} as the fitted model, {had!r}; got {has!r}."
                )
        return replace(previous, reader=start.reader, rule=start.rule)

    def _read_job(
        self, train: tuple, val: tuple[Any, Any, Any], learner: Any, previous: Model | None, seed: Any
    ) -> Job:
        shards, class_weight = self._shards(*train), getattr(self, "class_weight", None)
        reader = self._read_training_tables(shards, learner, previous)
        fitted = None if previous is None else previous.classes
        targets = read_targets(shards, isinstance(self, ClassifierMixin), class_weight, fitted)
        targets.refuse_unknown("warm_start needs the same classes, or some of them, but y")
        start = Model(self._rule(targets.classes), reader, targets.classes, all_classes=targets.all_classes)
        if previous is not None:
            start = self._resume(previous, start)
        validation, held_out, scorer = None, None, self._scorer()
        if val[0] is not None:
            validation = self._read_validation(val, reader, targets.classes, scorer)
        elif self.early_stopping:
            validation, held_out = self._hold_out(shards, train[0], targets, seed or 0, scorer)
        start = replace(start, seed=seed, held_out=held_out, n_jobs=self.n_jobs)
        job = self._job(start, self._dataset(shards, GIVEN), validation, learner)
        return replace(job, weight_unit=targets.weight_unit)

    def _read_validation(
        self, val: tuple[Any, Any, Any], reader: Reader, classes: Any, scorer: Any
    ) -> ValidationRows:
        shards = self._shards(*val, "_val")
        shards.change(read_tables, reader, type(self).__name__, "X_val")
        found = read_targets(
            shards, classes is not None, getattr(self, "class_weight", None), classes, "_val"
        )
        if found.unknown_share == 1:
            found.refuse_unknown("y_val")
        rows = _validation_rows(self._dataset(shards, GIVEN), found)
        if scorer is None:
            return rows
        sample = shards.samples[GIVEN][0]
        return replace(rows, scores=StagedScorer(self, scorer, sample, val[0], np.arange(len(sample.target))))

    def _hold_out(self, shards: Any, X: Any, targets: Targets, seed: int, scorer: Any) -> tuple:
        """Return validation rows that are split off, and `Model.held_out`."""
        whole = None if scorer is None else shards.samples[GIVEN][0]
        held_out = split_off(shards, self.validation_fraction, seed)
        rows = _validation_rows(self._dataset(shards, HELD_OUT), targets)
        if whole is not None:
            places = np.flatnonzero(whole.row_weights != shards.samples[GIVEN][0].row_weights)
            rows = replace(rows, scores=StagedScorer(self, scorer, shards.samples[HELD_OUT][0], X, places))
        return rows, held_out

    def _scorer(self) -> Any:
        if self.scoring is None:
            return None
        from sklearn.metrics import check_scoring

        return check_scoring(self, self.scoring)

    def _hook_arguments(self, hook: str, X: Any, y: Any, sample_weight: Any) -> dict[str, Any]:
        metadata = None if sample_weight is None else {"sample_weight": sample_weight}
        # Where callbacks take part in metadata routing, weights that none of them requested are an error.
        routing = getattr(self._skl_callbacks, "get_metadata_routing", None)
        if routing and get_config()["enable_metadata_routing"] and metadata:
            metadata = {name: metadata[name] for name in routing().consumes(hook, metadata)}
        return {"estimator": self, "X": X, "y": y, "metadata": metadata}


def _validation_rows(data: Dataset, targets: Targets) -> ValidationRows:
    n_classes = 0 if targets.classes is None else len(targets.classes)
    return ValidationRows(data, n_classes, targets.weight_unit, targets.unknown_share)
