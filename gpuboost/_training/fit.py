"""One fit, from a problem to a model: set up the loop, run it, choose the rounds to keep."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from gpuboost._binning.plan import BinPlan
from gpuboost._boosting.check import check_histogram
from gpuboost._boosting.rules import R2, ROUNDING_RESIDUAL, Rule, make_class_rule
from gpuboost._ensemble.model import Model, StopReason
from gpuboost._layout.bins import Bins
from gpuboost._training.diagnosis import BoostingWarning, collapse, divergence, first_failure
from gpuboost._training.evaluation import best_calibration, final_losses, resumed_weights, staged_losses
from gpuboost._training.foreign_learner import ForeignLearner, check_learner
from gpuboost._training.loop import Booster, Learner, Watcher
from gpuboost._training.problem import Problem
from gpuboost._training.sample import RowPlan, Sample
from gpuboost._training.tree_learner import TreeLearner
from gpuboost._training.tree_settings import TreeParameters
from gpuboost._training.watchers import Progress, Validation, first_best
from gpuboost.backends import choose_backend
from gpuboost.backends.portable import Backend


@dataclass(frozen=True)
class Settings:
    n_estimators: int
    learning_rate: float
    learner: Any  # TreeParameters, or an estimator to clone
    max_bins: int | None
    device: str
    n_jobs: int | None
    patience: int | None = None  # with it, stop early and keep the best round on the validation rows
    keep_best: bool = False  # keep the best round on the training rows
    keeps_failed_first: bool = False
    verbose: Any = False


class _Size(NamedTuple):
    n_rows: int
    n_entries: int
    largest_weight: float


class Training:
    """Continues `start`, which may have no rounds yet."""

    def __init__(
        self, problem: Problem, settings: Settings, start: Model, watchers: Sequence[Watcher] = ()
    ) -> None:
        self.problem, self.settings, self.start, self.watchers = problem, settings, start, list(watchers)
        n_rows, n_entries, weights = zip(*problem.train.map(_size), strict=True)
        self.size = _Size(sum(n_rows), sum(n_entries), max(weights))
        self.rule = self._make_rule()
        self._unit = (self.rule.radius or 1.0) if isinstance(self.rule, R2) else 1.0
        self.validation = None
        if problem.validation is not None:
            self.validation = Validation(problem.validation, settings.patience, self._unit)
            self.watchers.append(self.validation)
        self._booster: Booster | None = None

    def run(self) -> Model:
        self._boost(self._choose_backend(self.settings.device))
        return replace(self._finish(), scores_on="cpu")

    def finished_rounds(self) -> Model:
        return replace(self.start if self._booster is None else self._booster.model, scores_on="cpu")

    def _boost(self, backend: Backend) -> None:
        settings = self.settings
        if len(self.start) >= settings.n_estimators or self._has_ended():
            return
        with backend.activated(), closing(Progress(settings.verbose, settings.n_estimators)) as progress:
            learner, weights = self._make_learner(backend)
            start = replace(self.start, device=weights.rows.device, scores_on=backend.device)
            self._booster = Booster(start, self.rule, learner, weights, backend, settings.keeps_failed_first)
            self._booster.run(settings.n_estimators, self.watchers, progress)
            if isinstance(learner, TreeLearner) and weights.rows.device != "cpu":
                check_histogram(weights, learner.bins)

    def _finish(self) -> Model:
        model, booster, validation = (
            self.start if self._booster is None else self._booster.model,
            self._booster,
            self.validation,
        )
        if not len(model):
            raise ValueError(first_failure(self.settings.learner, model.algorithm))
        if booster is not None:
            model = replace(model, stop_reason=booster.stop_reason or StopReason.N_ESTIMATORS)
            diverged = divergence(model, self.problem.train, self.settings.learning_rate, self._unit)
            if trouble := diverged or collapse(model, self.size.n_rows):
                warnings.warn(trouble, BoostingWarning, stacklevel=6)
        n_kept = len(model)
        if validation is not None:
            if model.stop_reason != StopReason.EARLY_STOPPING:
                validation.follow(model)
            if validation.patience is not None and len(validation.losses):
                n_kept = first_best(*validation.losses.T) + 1
        if self.settings.keep_best and self.settings.patience is None:
            n_kept = first_best(*staged_losses(self.problem.train, model, 0, self._unit).T) + 1
        model = model if n_kept == len(model) else model.slice(0, n_kept)
        if validation is not None and len(validation.losses):
            model = replace(model, rounds=model.rounds | {"validation_error": validation.losses[:n_kept, 0]})
            if model.classes is not None:
                model = replace(model, calibration=best_calibration(validation.data, model))
        return model

    def _has_ended(self) -> bool:
        """Return whether a warm start's model ends in a learner that nothing can follow."""
        if not len(self.start):
            return False
        if isinstance(self.rule, R2) and self.start.rounds["error"][-1] >= 0.5:
            return True
        if self.start.rounds["error"][-1] > 0:
            return False
        last = self.start.slice(len(self.start) - 1, len(self.start))
        error, loss = final_losses(self.problem.train, last, self._unit)
        if not isinstance(self.rule, R2):
            return error == 0
        return loss**0.5 <= ROUNDING_RESIDUAL + 1e-14 * abs(self.rule.centre) / self._unit

    def _make_rule(self) -> Rule:
        learning_rate, train = float(self.settings.learning_rate), self.problem.train
        if self.start.classes is not None:
            return make_class_rule(self.start.algorithm, len(self.start.classes), learning_rate)
        weights, means, lows, highs = np.array(train.map(_describe_target, self.size.largest_weight)).T
        centre = float((weights / weights.sum()) @ means)
        radius = float(max(highs.max() - centre, centre - lows.min()))
        return R2(self.start.loss, learning_rate, centre, radius, self.start.aggregate)

    def _choose_backend(self, device: str) -> Backend:
        learner, size = self.settings.learner, self.size
        if not isinstance(learner, TreeParameters):
            choose_backend(device, "cpu", 0, None)  # only to refuse a device that is not there
            return Backend()
        depth = min(learner.max_depth or 16, 16)
        n_cells = min(
            size.n_entries, self.problem.schema.n_features * (self.settings.max_bins or size.n_rows)
        )
        searched = n_cells * self.rule.n_labels * min(2**depth, 1 + size.n_rows // 16)
        round_work = size.n_entries * len(self.rule.channel_of) * depth + searched + 5e4 * depth
        work = 30 * size.n_entries + round_work * (self.settings.n_estimators - len(self.start))
        return choose_backend(device, self.problem.train.device, work, self.settings.n_jobs)

    def _make_learner(self, backend: Backend) -> tuple[Learner, Any]:
        settings, rule, train, schema = self.settings, self.rule, self.problem.train, self.problem.schema
        resumed = resumed_weights(train, self.start) if len(self.start) else None
        categories = {feature: len(values) for feature, values in schema.categories.items()}
        plan = RowPlan(rule, BinPlan(settings.max_bins, categories), False, self.size.largest_weight, resumed)
        seed = self.start.seed or 0
        if not isinstance(settings.learner, TreeParameters):
            assert isinstance(train, Sample)
            check_learner(settings.learner, rule)
            order = train.binner(plan, backend, []).order
            no_codes = backend.empty_codes(order.n_rows, 0, 1, width=1)
            weights = rule.start(np, train.store(plan, backend, order, Bins.constant(0), no_codes))
            data = train.table, train.target, order.position
            return ForeignLearner(
                settings.learner, rule, weights, *data, self.start.classes, seed, len(self.start)
            ), weights
        if isinstance(rule, R2):
            squares, total = np.sum(train.map(_sum_squares, rule, self.size.largest_weight), axis=0)
            plan = replace(plan, target_variance=squares / total)
        tree = settings.learner.resolve(rule, self.size.n_rows, schema.n_features)
        bins, rows = train.rows(replace(plan, counts_rows=tree.min_samples_leaf > 1), backend)
        weights = rule.start(backend.xp, rows)
        return TreeLearner(backend, bins, rule, weights, tree, seed, len(self.start)), weights


def _size(sample: Sample) -> _Size:
    return _Size(
        sample.n_rows, sample.n_entries, 1.0 if sample.weight is None else float(sample.row_weights.max())
    )


def _sum_squares(sample: Sample, rule: R2, largest_weight: float) -> tuple[float, float]:
    weight = sample.row_weights / largest_weight
    return (weight * sample.scaled_squares(rule)).sum(), weight.sum()


def _describe_target(sample: Sample, largest_weight: float) -> tuple[float, ...]:
    """Return the total weight, and the weighted mean, least and greatest of the kept targets."""
    weight = sample.row_weights / largest_weight
    values = sample.target if sample.kept is None else sample.target[sample.kept]
    total = weight.sum()
    return total, (weight / total * sample.target).sum(), values.min(), values.max()
