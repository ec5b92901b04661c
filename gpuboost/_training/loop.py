"""The one round loop, for every algorithm, learner and device."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple, Protocol

import numpy as np

from gpuboost._boosting.criteria import TINY
from gpuboost._boosting.rule import Leaves, Rule, Verdict
from gpuboost._boosting.weights import Weights
from gpuboost._ensemble.model import Model, StopReason
from gpuboost._layout.runs import starts_of
from gpuboost._training.calibration import swings
from gpuboost.backends.portable import Backend

_PERFECT_PROGRESS = 3.0  # about that of a learner that is wrong once in a thousand
_MOST_PENDING_VALUES = 1 << 18


class Learner(Protocol):
    weights: Weights
    has_fixed_shapes: bool  # whether every round is the same operations, with no wait for the device

    def fit(self) -> tuple[Leaves, Any]:
        """Fit on the current weights; return the leaves and a record for `keep`."""

    def leaf_weights(self, records: Sequence[Any]) -> np.ndarray:
        """Return the weight that each leaf of several rounds held when it was fitted."""

    def keep(
        self, records: Sequence[Any], leaf_start: np.ndarray, outputs: np.ndarray, cover: np.ndarray
    ) -> Any:
        """Return the learners of several rounds in the form that a model stores."""


class Watcher(Protocol):
    def next_look(self, n_rounds: int) -> int:
        """Return the number of rounds at which to be called next."""

    def look(self, booster: Booster) -> StopReason | None:
        """Return a reason to stop, or None."""


class _Round(NamedTuple):
    record: Any
    counts: Any
    verdict: Verdict


def _step(learner: Learner, rule: Rule) -> _Round:
    leaves, record = learner.fit()
    return _Round(record, leaves.counts, rule.boost(learner.weights, leaves))


class Booster:
    """Adds rounds to a model. `model` is whole at every moment, so an interrupt loses one round."""

    def __init__(
        self, start: Model, learner: Learner, backend: Backend, keeps_failed_first: bool, keeps_perfect: bool
    ) -> None:
        self.rule, self.learner, self.keeps_failed_first = start.rule, learner, keeps_failed_first
        self.n_rounds, self.keeps_perfect = len(start), keeps_perfect
        self.stop_reason: StopReason | None = None
        self._steps = backend.replayable(
            partial(_step, learner, start.rule.on(backend.xp)), learner.has_fixed_shapes
        )
        self._model = start
        self._spread = float(start.weights @ start.rounds["spread"]) if len(start) else 0.0
        # Rounds become pieces of the model many at a time, and pieces are joined only on demand.
        self._pending: list[_Round] = []
        self._n_pending_values = 0
        self._pieces: list[tuple[Any, dict[str, np.ndarray]]] = []

    @property
    def model(self) -> Model:
        self._collect()
        self._make_piece()
        self._model, self._pieces = self._model.extended(self._pieces), []
        return self._model

    def run(self, n_rounds: int, watchers: Sequence[Watcher], report: Callable[[int], None]) -> None:
        due: dict[Watcher, int] = {}
        while self.n_rounds < n_rounds and self.stop_reason is None:
            due |= {watcher: watcher.next_look(self.n_rounds) for watcher in watchers if watcher not in due}
            before, until = self.n_rounds, min([n_rounds, *due.values()])
            while self.n_rounds < until and self.stop_reason is None:
                self._steps.start(until - self.n_rounds)
                self._collect()
                report(self.n_rounds)
            is_last = self.n_rounds == n_rounds or self.stop_reason is not None
            for watcher in watchers if self.n_rounds > before else ():
                if is_last or due[watcher] == self.n_rounds:
                    del due[watcher]
                    self.stop_reason = watcher.look(self) or self.stop_reason

    def _collect(self) -> None:
        """Take the finished rounds up to the first that ends the fit; a GPU may have run on past it."""
        for each in self._steps.collect():
            if self.stop_reason is not None:
                break
            verdict = each.verdict
            self.rule.check(verdict)
            if verdict.error == 0 or (verdict.normaliser == 0 and not verdict.failed):
                self.stop_reason = StopReason.PERFECT_FIT
                if not self.keeps_perfect:
                    break
            elif verdict.failed:
                self.stop_reason = StopReason.NO_BETTER_THAN_CHANCE
                if self.n_rounds or not self.keeps_failed_first:
                    break
                each = each._replace(verdict=verdict._replace(weight=1.0))  # it stands alone
            self._pending.append(each)
            self.n_rounds += 1
            self._n_pending_values += each.counts.size + verdict.outputs.size
        if self._n_pending_values > _MOST_PENDING_VALUES:
            self._make_piece()

    def _make_piece(self) -> None:
        if not self._pending:
            return
        records, counts, verdicts = zip(*self._pending, strict=True)
        outputs, *scalars = zip(*verdicts, strict=True)
        error, weight, _, normaliser, squares = np.array(scalars, np.float64)
        leaf_start = starts_of(np.array([len(part) for part in counts]))
        rows = np.concatenate(counts).sum(axis=1)
        cover, votes = rows / rows[: leaf_start[1]].sum(), np.concatenate(outputs)
        progress = -np.log(np.maximum(normaliser, TINY))
        spread = np.maximum.reduceat(self.rule.leads(votes), leaf_start[:-1])
        if error[-1] == 0 or normaliser[-1] == 0:
            progress[-1] = min(progress[-1], _PERFECT_PROGRESS)
        if error[-1] == 0:
            last_votes = votes[leaf_start[-2] :][cover[leaf_start[-2] :] > 0]
            weight[-1] = self.rule.perfect_weight(self._spread + weight[:-1] @ spread[:-1], last_votes)
        rounds = {"weight": weight, "error": error, "effective_samples": 1 / np.maximum(squares, 1e-100)}
        if self._model.classes is not None:
            rounds["swing"] = swings(votes, self.learner.leaf_weights(records), leaf_start)
        piece = (
            self.learner.keep(records, leaf_start, votes, cover),
            rounds | {"spread": spread, "progress": progress},
        )
        self._pending, self._n_pending_values, self._pieces = [], 0, [*self._pieces, piece]
        self._spread += weight @ spread
