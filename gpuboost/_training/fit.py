"""One fit: read -> bin -> boost -> finish."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from gpuboost._binning.plan import BinPlan
from gpuboost._boosting.check import check_histogram
from gpuboost._boosting.parameters import TreeParameters
from gpuboost._boosting.weighting import NO_WEIGHT
from gpuboost._ensemble.model import Model, StopReason
from gpuboost._errors import is_gpu_failure, is_out_of_memory, warn_caller
from gpuboost._training.calibration import calibrated, continued
from gpuboost._training.diagnosis import BoostingWarning, collapse, divergence, first_failure
from gpuboost._training.drawing import can_fit_every_row, may_draw, with_draws
from gpuboost._training.evaluation import final_losses, resumed, staged_losses, was_fitted_on
from gpuboost._training.foreign_learner import ForeignLearner
from gpuboost._training.loop import Booster, Learner, Watcher
from gpuboost._training.pilot import Pilot
from gpuboost._training.sample import Dataset, Sample, Size, size_of
from gpuboost._training.sketch import census_of
from gpuboost._training.storing import RowPlan, bin_rows
from gpuboost._training.tree_learner import TreeLearner
from gpuboost._training.validation import Validation, ValidationRows, first_best
from gpuboost._training.watchers import ProgressBar
from gpuboost.backends import choose_backend
from gpuboost.backends.portable import Backend


@dataclass(frozen=True)
class Job:
    """What an estimator has read, and what it asks for."""

    start: Model  # the rounds so far, if any
    train: Dataset
    validation: ValidationRows | None
    n_estimators: int
    learner: Any  # TreeParameters, or an estimator to clone
    max_bins: int | None
    device: str
    patience: int | None = None  # with it, stop early and keep the best round on the validation rows
    keep_best: bool = False  # keep the best round on the training rows
    keeps_failed_first: bool = False
    verbose: Any = False
    subsample: Any = None
    bin_rows: Callable[..., tuple] = bin_rows
    needs_probabilities: bool = True
    weight_unit: float = 1.0  # what a training weight of 1 was as given

    def with_probabilities(self, model: Model) -> Model:
        if "temperature" in model.rounds or not self.needs_probabilities:
            return model
        if self.n_settled:
            return continued(self.start, calibrated(model, self.train, self.weight_unit))
        return replace(calibrated(model, self.train, self.weight_unit, self._pilot), pilot=self._pilot.fitted)

    @cached_property
    def n_settled(self) -> int:
        """The rounds that keep their probabilities: those of a warm start on other rows."""
        has_probabilities = len(self.start) and "temperature" in self.start.rounds
        return len(self.start) if has_probabilities and not was_fitted_on(self.train, self.start) else 0

    @cached_property
    def _pilot(self) -> Pilot:
        """It has a copy of the job, since a cycle would keep the rows in memory."""
        settings = self.learner, self.max_bins, self.subsample, self.start.rule.learning_rate
        return Pilot(
            self.train, partial(_fit_pilot, replace(self)), settings, self.n_estimators, self.start.pilot
        )


def fit_model(
    read: Callable[[str, Model | None], Job],
    device: str,
    previous: Model | None,
    finished: list[Model],
    watchers: Sequence[Callable[[Job], Watcher]] = (),
) -> Model:
    """Run the job that `read(device, previous)` gives. After an error, `finished` has the rounds so far."""
    try:
        return _run_or_save(read(device, previous), finished, watchers)
    except Exception as error:
        if device != "auto" or not is_gpu_failure(error):
            raise
        what = (
            "ran out of memory, so the fit continues"
            if is_out_of_memory(error)
            else "failed, so the fit runs"
        )
        warn_caller(f"The GPU {what} on the CPU: {error}")
        if not is_out_of_memory(error):
            finished.clear()
    # Out here the error is gone, and with it the GPU's buffers.
    return _run_or_save(read("cpu", finished[-1] if finished else previous), finished, watchers)


def _run_or_save(job: Job, finished: list[Model], watchers: Sequence[Callable[[Job], Watcher]]) -> Model:
    try:
        return _run(job, finished, watchers)
    except KeyboardInterrupt:
        with suppress(Exception):  # there may be no round yet, or the rows may be out of reach
            finished[-1] = job.with_probabilities(finished[-1])
        raise


def _prepare(job: Job) -> tuple[Job, Model, Size, Backend]:
    """Settle what depends on the rows."""
    size = size_of(job.train)
    rule = job.start.rule.for_targets(lambda *call: job.train.map(_on_targets, size.largest_weight, *call))
    model, backend = replace(job.start, rule=rule), _choose_backend(job, size)
    if isinstance(job.learner, TreeParameters):
        job = replace(job, learner=job.learner.in_counts(size.n_rows, model.schema.n_features))
    if _may_resample(job, model, size):
        draws = can_fit_every_row(job.learner, size.n_rows, rule.leaves_per_row)
        # A longer fit would have drawn the rows of a tree that stood alone, or that was perfect.
        if len(model) < job.n_estimators and (
            (draws and len(model) == 1) or (_has_ended(model, job.train) and not model.rounds["error"][-1])
        ):
            model, draws = model.slice(0, len(model) - 1), True
            job = replace(job, start=model)
        model = replace(model, resamples=draws)
    return job, model, size, backend


def _fit_pilot(job: Job, rows: Sample, earlier: Model | None, n_rounds: int) -> Model:
    """Return the bare rounds of the job on other rows, with a fixed seed."""
    start = earlier or Model(
        job.start.rule, job.start.reader, job.start.classes, seed=0, n_jobs=job.start.n_jobs
    )
    quiet = replace(job, start=start, train=rows, n_estimators=n_rounds, verbose=False, bin_rows=bin_rows)
    # A user's rule has had its say in the fit itself, and may fail on these rows alone.
    with _without_warnings(), suppress(ValueError):
        quiet, start, size, backend = _prepare(quiet)
        if not _has_ended(start, rows):
            with backend.activated():
                return _boost(quiet, start, size, backend, (), [])
    return start


@contextmanager
def _without_warnings() -> Iterator[None]:
    """Where threads overlap, `catch_warnings` would leave its filter in place for good."""
    filters: Any = warnings.filters
    filters.insert(0, ignore_all := ("ignore", None, Warning, None, 0))
    try:
        yield
    finally:
        filters.remove(ignore_all)


def _run(job: Job, finished: list[Model], watchers: Sequence[Callable[[Job], Watcher]]) -> Model:
    job, model, size, backend = _prepare(job)
    rows = job.validation
    validation = None if rows is None else Validation(rows, job.patience, job.with_probabilities)
    if len(model) < job.n_estimators and not _has_ended(model, job.train) and _can_go_on(model, job.train):
        looking_on = [*(watcher(job) for watcher in watchers), *filter(None, [validation])]
        with backend.activated():
            model = _boost(job, model, size, backend, looking_on, finished)
        if not len(model):
            raise ValueError(first_failure(job.learner, model.rule))
        if trouble := divergence(model, job.train) or collapse(model, size.n_rows):
            warn_caller(trouble, BoostingWarning)
    return replace(_finish(job, model, validation), scores_on="cpu")


def _bin(job: Job, start: Model, size: Size, backend: Backend) -> Learner:
    """Store the rows with their weights, and return the learner that is fitted on them."""
    earlier = resumed(job.train, start) if len(start) else ()
    categories = {feature: len(values) for feature, values in start.schema.categories.items()}
    plan = RowPlan(start.rule, BinPlan(job.max_bins, categories), False, size.largest_weight, *earlier)
    if not isinstance(job.learner, TreeParameters):
        assert isinstance(job.train, Sample)
        return ForeignLearner(job.learner, start, job.train, plan)
    tree = with_draws(job.learner, job.subsample, start.resamples, size.n_rows)
    has_repeats = size.n_repeats > 0
    plan = replace(
        plan,
        counts_rows=tree.min_samples_leaf > 1,
        seed=start.seed if tree.n_drawn_rows else None,
        keeps_repeats=has_repeats and bool(categories),
    )
    bins, rows = job.bin_rows(job.train, plan, backend)
    return TreeLearner(tree, start, backend, bins, rows, size.n_repeats if has_repeats else size.n_rows)


def _boost(
    job: Job, start: Model, size: Size, backend: Backend, watchers: Sequence[Watcher], finished: list[Model]
) -> Model:
    learner, may_resample = _bin(job, start, size, backend), _may_resample(job, start, size)
    start = replace(start, device=learner.weights.rows.device, scores_on=backend.device)
    booster = Booster(start, learner, backend, job.keeps_failed_first, keeps_perfect=not may_resample)
    try:
        with closing(ProgressBar(job.verbose, job.n_estimators)) as report:
            booster.run(job.n_estimators, watchers, report)
    finally:
        if len(model := replace(booster.model, stop_reason=booster.stop_reason or StopReason.N_ESTIMATORS)):
            finished.append(replace(model, scores_on="cpu"))
    if isinstance(learner, TreeLearner) and model.device != "cpu":
        unchecked, finished[:] = finished[:], []
        check_histogram(learner.weights, learner.bins)
        finished += unchecked
    if may_resample and model.stop_reason == StopReason.PERFECT_FIT:
        del learner, booster  # and with them the codes
        return _boost(job, replace(model, resamples=True), size, backend, watchers, finished)
    return model


def _may_resample(job: Job, model: Model, size: Size) -> bool:
    is_open = isinstance(job.learner, TreeParameters) and job.subsample is None and not model.resamples
    return is_open and may_draw(job.learner, size.n_rows, job.n_estimators)


def _finish(job: Job, model: Model, validation: Validation | None) -> Model:
    """Choose the rounds to keep, and their probabilities."""
    n_kept = len(model)
    if validation is not None and (
        model.stop_reason != StopReason.EARLY_STOPPING or not len(validation.errors)
    ):
        validation.follow(model)
    if validation is not None and job.patience is not None:
        n_kept = validation.n_rounds_to_keep()
    elif job.keep_best:
        n_kept = first_best(*staged_losses(job.train, model, 0).T) + 1
    model = model if n_kept == len(model) else model.slice(0, n_kept)
    earlier = {name: values[:n_kept] for name, values in job.start.rounds.items()}
    if "temperature" in earlier and np.array_equal(earlier["weight"], model.weights):
        model = replace(model, rounds=earlier)  # a warm start that added nothing
    else:
        model = job.with_probabilities(model)
        model = validation.tune(model, job.n_settled) if validation else model
    return replace(model, rounds=model.rounds | validation.history(n_kept)) if validation else model


def _has_ended(model: Model, train: Dataset) -> bool:
    """Return whether a warm start's model ends in a learner that nothing can follow."""
    last = len(model) - 1
    return last >= 0 and model.rule.is_final(
        model.rounds["error"][last], lambda: final_losses(train, model.slice(last, last + 1))
    )


def _can_go_on(model: Model, train: Dataset) -> bool:
    """Return whether a warm start's rows have anything to teach."""
    if not len(model) or model.classes is None:
        return True
    if np.count_nonzero(census_of(train, len(model.classes), 1.0).counts) < 2:
        return False  # a constant would be a perfect learner, and outvote all the earlier rounds
    return model.rule.weighting == "exponential" or final_losses(train, model)[1] > NO_WEIGHT


def _choose_backend(job: Job, size: Size) -> Backend:
    rule, n_jobs = job.start.rule, job.start.n_jobs
    if not isinstance(job.learner, TreeParameters):
        choose_backend(job.device, "cpu", 0, None)  # only to refuse a device that is not there
        return Backend()
    depth = min(job.learner.max_depth or 16, 16, int(job.learner.max_leaf_nodes or 1 << 16).bit_length() + 1)
    n_cells = min(size.n_entries, job.start.schema.n_features * (job.max_bins or size.n_rows))
    searched = n_cells * rule.n_labels * min(2**depth, 1 + size.n_rows // 16)
    round_work = size.n_entries * len(rule.channel_of) * depth + searched + 5e4 * depth
    work = 30 * size.n_entries + round_work * (job.n_estimators - len(job.start))
    return choose_backend(job.device, job.train.device, work, n_jobs)


def _on_targets(sample: Sample, largest_weight: float, function: Callable[..., Any], *arguments: Any) -> Any:
    weight = sample.row_weights if largest_weight == 1 else sample.row_weights / largest_weight
    return function(sample.target, weight, *arguments)
