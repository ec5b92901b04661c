"""What looks on while a fit runs: validation rows, scikit-learn's callbacks, a progress bar."""

from __future__ import annotations

import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np

from gpuboost._ensemble.model import Model, StopReason
from gpuboost._training.evaluation import staged_losses
from gpuboost._training.loop import Booster
from gpuboost._training.sample import Dataset

_SECONDS_BEFORE_PROGRESS = 3.0
_LEAST_IMPROVEMENT = 1e-9  # relative; anything less is rounding


def first_best(errors: np.ndarray, tie_breakers: np.ndarray) -> int:
    """Return the stage with the least error; among equals, the first with the least tie-breaker."""
    tied = np.where(errors <= errors.min() * (1 + _LEAST_IMPROVEMENT), tie_breakers, np.inf)
    return int(np.argmax(tied <= tied.min() * (1 + _LEAST_IMPROVEMENT)))


class Validation:
    """Follows the validation error and, with a `patience`, stops the fit when it no longer falls.

    An error rate is noisy and can stay flat while the model gains. So the fit goes on as long as
    the error, its moving mean or the boosting loss has reached a new low within the patience.
    """

    def __init__(self, data: Dataset, patience: int | None) -> None:
        self.data, self.patience = data, patience
        self.losses = np.empty((0, 2))  # (n_rounds, 2): error and boosting loss

    def next_look(self, n_rounds: int) -> int:
        # Growing steps keep the looks linear in the rounds; where the fit stops does not depend on them.
        return sys.maxsize if self.patience is None else n_rounds + max(self.patience, n_rounds // 4)

    def look(self, booster: Booster) -> StopReason | None:
        self.follow(booster.model)
        if self.patience is None:
            return None
        stage = np.arange(len(self.losses))
        window = np.convolve(self.losses[:, 0], np.ones(min(self.patience, len(stage))))[: len(stage)]
        curves = np.column_stack([self.losses, window / np.minimum(stage + 1, self.patience)])
        lows = np.minimum.accumulate(curves)
        improves = np.append(True, (curves[1:] < lows[:-1] * (1 - _LEAST_IMPROVEMENT)).any(axis=1))
        is_stale = stage - np.maximum.accumulate(stage * improves) >= self.patience
        if not is_stale.any():
            return None
        self.losses = self.losses[: is_stale.argmax() + 1]
        return StopReason.EARLY_STOPPING

    def follow(self, model: Model) -> None:
        if len(model) > len(self.losses):
            new = staged_losses(self.data, model, len(self.losses))
            self.losses = np.concatenate([self.losses, new])


class Callbacks:
    """Reports each round to scikit-learn's callbacks as a subtask of `context`."""

    def __init__(self, context: Any, attributes_of: Callable[[Model], dict], begin: dict, end: dict) -> None:
        self.context, self.attributes_of = context, attributes_of
        self.begin, self.end = begin, end  # the arguments of the two hooks
        self._task: Any = None

    def next_look(self, n_rounds: int) -> int:
        if self._task is None:  # or else the last round was dropped, and is fitted again
            self._task = self.context.subcontext(task_name="round")
            self._task.call_on_fit_task_begin(**self.begin)
        return n_rounds + 1

    def look(self, booster: Booster) -> StopReason | None:
        stop = self._task.call_on_fit_task_end(
            reconstruction_attributes=lambda: self.attributes_of(booster.model), **self.end
        )
        self._task = None
        return StopReason.CALLBACK if stop else None


class ProgressBar:
    """A progress bar; with `verbose="auto"`, only once a fit has run a while before someone's eyes."""

    def __init__(self, verbose: Any, n_rounds: int) -> None:
        self.verbose, self.n_rounds = verbose, n_rounds
        self._bar: Any = None
        self._due = time.monotonic() + (_SECONDS_BEFORE_PROGRESS if verbose == "auto" else 0)

    def __call__(self, n_done: int) -> None:
        if self._bar is not None:
            self._bar.update(n_done - self._bar.n)
        elif self.verbose and time.monotonic() >= self._due:
            from tqdm import tqdm

            only_in_terminal = self.verbose == "auto" and "ipykernel" not in sys.modules
            self._bar = tqdm(
                total=self.n_rounds,
                initial=n_done,
                desc="AdaBoost",
                unit="round",
                disable=None if only_in_terminal else False,
            )

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
