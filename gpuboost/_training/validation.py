"""Following validation rows through a fit: when to stop, and which round to keep."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gpuboost._ensemble.model import Model, StopReason
from gpuboost._training.calibration import least_log_losses, tuned
from gpuboost._training.evaluation import staged_losses
from gpuboost._training.loop import Booster
from gpuboost._training.sample import Dataset
from gpuboost._training.sketch import Census, census_of

_LEAST_IMPROVEMENT = 1e-9  # relative; anything less is rounding
_ENOUGH_ROWS = 100  # outside the commonest class; with fewer, the curves need longer to show a trend
_INSIGNIFICANT_NATS = 3.0


@dataclass(frozen=True)
class ValidationRows:
    data: Dataset
    n_classes: int  # 0 for regression
    weight_unit: float  # what a weight of 1 was as given
    unknown_share: float  # of the weight, in rows of classes that training lacks, which `data` leaves out
    scores: Callable[[Model, int], Iterable[float]] | None = None  # of the stages from some round on

    @cached_property
    def census(self) -> Census:
        return census_of(self.data, self.n_classes, self.weight_unit)


def first_best(losses: np.ndarray, tie_breakers: np.ndarray) -> int:
    """Return the stage with the least loss; among equals, the first with the least tie-breaker."""
    tied = np.where(losses <= losses.min() + abs(losses.min()) * _LEAST_IMPROVEMENT, tie_breakers, np.inf)
    return int(np.argmax(tied <= tied.min() * (1 + _LEAST_IMPROVEMENT)))


class Validation:
    """Follows the validation rows and, with a `patience`, stops the fit when they no longer improve.

    Any one curve is noisy, and can stay flat while the model gains. So the fit goes on as long as
    one of several has reached a new low within the patience.
    """

    def __init__(self, rows: ValidationRows, patience: int | None, finish: Callable[[Model], Model]) -> None:
        self.rows, self.window, self.patience, self.finish = rows, patience, patience, finish
        self.errors = self.boosting_losses = self.scores = self.log_losses = np.empty(0)
        self.insignificant_nats = _INSIGNIFICANT_NATS
        if patience is not None and rows.n_classes:
            _, totals, n_counted = rows.census
            n_minority = max(n_counted * (1 - totals.max() / totals.sum()), 1)
            shortage = max(_ENOUGH_ROWS / n_minority, 1)
            # One confident miss among a rare class's few rows moves the loss more than many rounds of gain.
            rarity = np.clip(n_counted / 2 / n_minority, 1, shortage)
            self.patience = round(patience * (shortage * rarity) ** 0.5)
            self.insignificant_nats *= rarity**2

    def next_look(self, n_rounds: int) -> int:
        # Growing steps keep the looks linear in the rounds.
        return sys.maxsize if self.patience is None else n_rounds + max(self.patience, n_rounds // 4)

    def look(self, booster: Booster) -> StopReason | None:
        self.follow(booster.model)
        if self.patience is None:
            return None
        curves, stage = self._curves(), np.arange(len(self.errors))
        lows = np.minimum.accumulate(curves)[:-1]
        with np.errstate(invalid="ignore"):  # squared errors may overflow
            improves = np.append(True, (curves[1:] < lows - np.abs(lows) * _LEAST_IMPROVEMENT).any(axis=1))
        is_stale = stage - np.maximum.accumulate(stage * improves) >= self.patience
        if not is_stale.any():
            return None
        self.errors = self.errors[: is_stale.argmax() + 1]
        return StopReason.EARLY_STOPPING

    def follow(self, model: Model) -> None:
        rows, first = self.rows, len(self.errors)
        if len(model) <= first:
            return
        errors, losses = staged_losses(rows.data, model, first).T
        self.errors = np.append(self.errors, rows.unknown_share + (1 - rows.unknown_share) * errors)
        self.boosting_losses = np.append(self.boosting_losses, losses)
        if rows.scores is not None:
            self.scores = np.append(self.scores, [*rows.scores(self.finish(model), first)])
        elif self.patience is not None and rows.n_classes:
            self.log_losses = np.append(
                self.log_losses, least_log_losses(model, rows.data, rows.census, first)
            )

    def n_rounds_to_keep(self) -> int:
        seen = slice(len(self.errors))
        if len(nats := self.log_losses[seen]):
            # The minimum of a noisy curve comes too early, so only evidence counts against later rounds.
            return int(np.flatnonzero(nats <= nats.min() + self.insignificant_nats)[-1]) + 1
        losses = self._score_losses()[seen] if len(self.scores) else self.errors
        return first_best(losses, self.boosting_losses[seen]) + 1

    def history(self, n_rounds: int) -> dict[str, np.ndarray]:
        curves = {"validation_error": self.errors, "validation_score": self.scores}
        return {name: curve[:n_rounds] for name, curve in curves.items() if len(curve)}

    def tune(self, model: Model, first: int) -> Model:
        return tuned(model, self.rows.data, self.rows.census, first) if self.rows.n_classes else model

    def _score_losses(self) -> np.ndarray:
        return np.nan_to_num(-self.scores, nan=1e300, posinf=1e300, neginf=-1e300)

    def _curves(self) -> np.ndarray:
        if len(self.scores):
            noisy, steady = [self._score_losses()], []
        else:
            noisy, steady = [c for c in (self.errors, self.log_losses) if len(c)], [self.boosting_losses]
        counts = np.minimum(np.arange(len(self.errors)) + 1, self.window or 1)
        means = [np.convolve(curve, np.ones(counts[-1]))[: len(curve)] / counts for curve in noisy]
        return np.column_stack([*noisy, *means, *steady])
