"""The ordinary estimators, reading their rows from Dask collections."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import replace
from functools import partial, wraps
from inspect import Parameter, signature
from typing import Any, ClassVar, Self

import numpy as np
from dask import is_dask_collection
from distributed import Client

from gpuboost import classifier, regressor
from gpuboost._base import BaseAdaBoost
from gpuboost._boosting.parameters import TreeParameters
from gpuboost._ensemble.model import Model
from gpuboost._inputs.read import match_columns
from gpuboost._inputs.table import SparseTable
from gpuboost._inputs.tensors import leave_gpu
from gpuboost._training.fit import Job
from gpuboost._training.scores import scores
from gpuboost.dask._cluster import Cluster, ShardLostError, Shards
from gpuboost.dask._partitions import columns_of, spread
from gpuboost.dask._rows import ShardedSamples, bin_shards
from gpuboost.dask._scores import by_blocks, tally_parts
from gpuboost.dask._shard import Shard

_CLIENT = {"client": [Client, None]}


def _with_client(ordinary: type[BaseAdaBoost]) -> Any:
    """Return the `__init__` of `ordinary` with one more parameter, in a signature that scikit-learn reads."""

    def initialise(self: Any, *arguments: Any, client: Client | None = None, **parameters: Any) -> None:
        ordinary.__init__(self, *arguments, **parameters)
        self.client = client

    known = signature(ordinary.__init__)
    extra = Parameter("client", Parameter.KEYWORD_ONLY, default=None)
    vars(initialise)["__signature__"] = known.replace(parameters=[*known.parameters.values(), extra])
    return initialise


def _lazy(method: Callable[[Any, Any], Any]) -> Any:
    """Return a prediction method that gives a Dask array, or one for each stage, for a Dask collection."""

    @wraps(method)
    def predict(self: _Sharded, X: Any) -> Any:
        if not is_dask_collection(X):
            return method(self, X)
        if (name := method.__name__.removeprefix("staged_")) != method.__name__:
            return (getattr(self.truncate(n_rounds), name)(X) for n_rounds in range(1, len(self) + 1))
        model = self._matching_model(X)
        # Dask already runs a block on each of a worker's threads.
        single = copy.copy(self).set_params(n_jobs=self.n_jobs or 1)
        return by_blocks(method, single, X, _no_answers(model, name))

    return predict


def _no_answers(model: Model, method: str) -> np.ndarray:
    if method == "apply":
        return np.empty((0, len(model)), np.int32)
    if model.classes is None or (method == "decision_function" and len(model.listed_classes) == 2):
        return np.empty(0)
    return model.classes[:0] if method == "predict" else np.empty((0, len(model.listed_classes)))


def _refuse_sparse(shard: Shard) -> list:
    if any(isinstance(part.table, SparseTable) for part in shard.parts):
        raise TypeError("gpuboost.dask fits on dense blocks only; make them dense, or fit on one machine.")
    return []


def _move_to_host(shard: Any) -> list:
    for part in shard.parts:
        part.X = leave_gpu(part.X)
    return []


class _Sharded(BaseAdaBoost):
    """Goes before an ordinary estimator among the bases of a class."""

    _interruptions = (*BaseAdaBoost._interruptions, ShardLostError)
    client: Client | None

    apply = _lazy(BaseAdaBoost.apply)
    predict = _lazy(BaseAdaBoost.predict)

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
        """Fit on a Dask array or data frame, whose rows stay on the workers that hold them.

        The other arguments are Dask collections with any chunks, or in-memory data. They are
        matched to the rows of `X` or `X_val` by position.
        """
        if not is_dask_collection(X):
            raise TypeError(
                f"X must be a Dask array or data frame, got {type(X).__name__}. "
                f"For data in memory use gpuboost.{type(self).__name__}."
            )
        self._cluster = Cluster(self.client)
        try:
            return super().fit(
                X, y, sample_weight, X_val=X_val, y_val=y_val, sample_weight_val=sample_weight_val
            )
        finally:
            self._cluster.close()
            del self._cluster

    def __getstate__(self) -> dict[str, Any]:
        state = super().__getstate__() | {"client": None}
        state.pop("_cluster", None)
        return state

    def __sklearn_clone__(self) -> Self:
        bare = copy.copy(self).set_params(client=None)  # a client cannot be copied
        return super(_Sharded, bare).__sklearn_clone__().set_params(client=self.client)

    def _scores(self, X: Any, y: Any, sample_weight: Any, staged: bool) -> Iterator[float]:
        if not is_dask_collection(X):
            return super()._scores(X, y, sample_weight, staged)
        model = self._matching_model(X)
        with closing(Cluster(self.client)) as cluster:
            shards = spread(cluster, X, y, sample_weight)
            return scores(model, shards.ask(tally_parts, model, type(self).__name__, staged))

    def _matching_model(self, X: Any) -> Model:
        model = self._fitted_model()
        match_columns(columns_of(X), model.schema, type(self).__name__)
        return model

    def _read(self, X: Any) -> tuple[Model, Any]:
        if is_dask_collection(X):
            raise TypeError("This needs all the rows in one process; pass X.compute(), or a sample of X.")
        return super()._read(X)

    def _learner(self) -> Any:
        if not isinstance(learner := super()._learner(), TreeParameters):
            raise ValueError(
                f"gpuboost.dask boosts only the built-in trees, since {self.estimator!r} would need all the "
                "rows in one process. Pass estimator=None and set max_depth, or fit on one machine."
            )
        return learner

    def _scorer(self) -> None:
        if self.scoring is not None:
            raise ValueError(
                "gpuboost.dask takes no scoring=, since a scorer needs all the validation rows in one "
                "process. Pass scoring=None, or choose a round afterwards with staged_predict and truncate."
            )

    def _shards(self, X: Any, y: Any, sample_weight: Any, suffix: str = "") -> Shards:
        shards = spread(self._cluster, X, y, sample_weight, suffix)
        if self.device == "cpu":
            shards.change(_move_to_host)
        return shards

    def _dataset(self, shards: Any, name: str) -> ShardedSamples:
        shards.ask(_refuse_sparse)
        return ShardedSamples(shards, name)

    def _job(self, *arguments: Any) -> Job:
        bin_rows = partial(bin_shards, choice=(self.device, self.n_estimators, self.n_jobs))
        return replace(super()._job(*arguments), device="cpu", bin_rows=bin_rows)  # the client only searches


class AdaBoostClassifier(_Sharded, classifier.AdaBoostClassifier):
    """`gpuboost.AdaBoostClassifier` on Dask arrays and data frames.

    Given a Dask collection, the prediction methods return a lazy Dask array.

    Parameters
    ----------
    client : distributed.Client, default=None
        None uses the current client. It is not pickled or saved.

    The other parameters and the attributes are those of `gpuboost.AdaBoostClassifier`.
    `device` and `n_jobs` apply to each worker, and `n_jobs=None` is its number of threads.

    Examples
    --------
    >>> import dask.array as da
    >>> from dask.distributed import Client
    >>> X = da.arange(4, chunks=2)[:, None]
    >>> with Client(processes=False, dashboard_address="127.0.0.1:0"):
    ...     AdaBoostClassifier().fit(X, X[:, 0] > 1).predict(X).compute().tolist()
    [False, False, True, True]
    """

    _ordinary = classifier.AdaBoostClassifier
    _parameter_constraints: ClassVar[dict[str, list]] = _ordinary._parameter_constraints | _CLIENT
    __init__ = _with_client(_ordinary)

    votes = _lazy(_ordinary.votes)
    decision_function = _lazy(_ordinary.decision_function)
    predict_proba = _lazy(_ordinary.predict_proba)
    predict_log_proba = _lazy(_ordinary.predict_log_proba)
    staged_predict = _lazy(_ordinary.staged_predict)
    staged_votes = _lazy(_ordinary.staged_votes)
    staged_decision_function = _lazy(_ordinary.staged_decision_function)
    staged_predict_proba = _lazy(_ordinary.staged_predict_proba)


class AdaBoostRegressor(_Sharded, regressor.AdaBoostRegressor):
    """`gpuboost.AdaBoostRegressor` on Dask arrays and data frames.

    It takes `client`, and predicts lazily, as `gpuboost.dask.AdaBoostClassifier` does.
    """

    _ordinary = regressor.AdaBoostRegressor
    _parameter_constraints: ClassVar[dict[str, list]] = _ordinary._parameter_constraints | _CLIENT
    __init__ = _with_client(_ordinary)

    staged_predict = _lazy(_ordinary.staged_predict)
