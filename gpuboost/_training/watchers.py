"""What looks on while a fit runs: scikit-learn's callbacks, and a progress bar."""

from __future__ import annotations

import sys
import time
from collections.abc import Callable
from typing import Any

from gpuboost._ensemble.model import Model, StopReason
from gpuboost._training.loop import Booster

_SECONDS_BEFORE_PROGRESS = 3.0


class Callbacks:
    """Reports each round to scikit-learn's callbacks as a subtask of `context`."""

    def __init__(self, context: Any, finish: Callable[[Model], Model], begin: dict, end: dict) -> None:
        self.context, self.finish = context, finish
        self.begin, self.end = begin, end  # the arguments of the two hooks
        self._task: Any = None

    def next_look(self, n_rounds: int) -> int:
        if self._task is None:  # or else the last round was dropped, and is fitted again
            self._task = self.context.subcontext(task_name="round")
            self._task.call_on_fit_task_begin(**self.begin)
        return n_rounds + 1

    def look(self, booster: Booster) -> StopReason | None:
        stop = self._task.call_on_fit_task_end(
            reconstruction_attributes=lambda: {"_model": self.finish(booster.model)}, **self.end
        )
        self._task = None
        return StopReason.CALLBACK if stop else None


class ProgressBar:
    """A progress bar; with `verbose="auto"`, only once a fit has run a while before someone's eyes."""

    def __init__(self, verbose: Any, n_rounds: int, title: str = "AdaBoost", unit: str = "round") -> None:
        self.verbose, self.n_rounds, self.title, self.unit = verbose, n_rounds, title, unit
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
                desc=self.title,
                unit=self.unit,
                disable=None if only_in_terminal else False,
            )

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
