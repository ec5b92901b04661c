"""The one round loop, for every algorithm, learner and device."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from gpuboost._arrays import concat_on_host
from gpuboost._boosting.rules import Leaves, RealRule, Rule, Verdict
from gpuboost._ensemble.model import Model, StopReason
from gpuboost._layout.runs import starts_of

_RESIDENT_ROUNDS = 32  # how far a GPU runs ahead of the host
_PERFECT_PROGRESS = 3.0  # about that of a learner that is wrong once in a thousand
_MOST_PENDING_VALUES = 1 << 18


class Learner(Protocol):
    def fit(self, round_index: int) -> tuple[Leaves, Any]:
        """Fit on the current weights; return the leaves and a record for `keep`."""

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


class Booster:
    """Adds rounds to a model. `model` is whole at every moment, so an interrupt loses one round."""

    def __init__(
        self,
        start: Model,
        rule: Rule,
        learner: Learner,
        weights: Any,
        is_resident: bool,
        keeps_failed_first: bool,
    ) -> None:
        self.rule, self.learner, self.weights = rule, learner, weights
        self.is_resident, self.keeps_failed_first = is_resident, keeps_failed_first
        self.n_rounds = len(start)
        self.stop_reason: StopReason | None = None
        self._model = start
        self._spread = float(start.weights @ start.rounds["spread"]) if len(start) else 0.0
        self._pieces: list[tuple[Any, dict[str, np.ndarray]]] = []
        self._pending: list[_Round] = []

    @property
    def model(self) -> Model:
        self._read_back()
        self._model, self._pieces = self._model.extended(self._pieces), []
        return self._model

    def run(self, n_rounds: int, watchers: Sequence[Watcher], progress: Callable[[int], None]) -> None:
        while self.n_rounds < n_rounds and self.stop_reason is None:
            before, until = self.n_rounds, min([n_rounds, *(w.next_look(self.n_rounds) for w in watchers)])
            while self.n_rounds < until and self.stop_reason is None:
                self._fit_rounds(until, progress)
                self._read_back()
            for watcher in watchers if self.n_rounds > before else ():
                self.stop_reason = watcher.look(self) or self.stop_reason

    def _fit_rounds(self, until: int, progress: Callable[[int], None]) -> None:
        n_values = 0
        for index in range(
            self.n_rounds, min(until, self.n_rounds + _RESIDENT_ROUNDS) if self.is_resident else until
        ):
            leaves, record = self.learner.fit(index)
            verdict = self.rule.boost(self.weights, leaves)
            self._pending.append(_Round(record, leaves.counts, verdict))
            progress(index + 1)
            n_values += leaves.totals.shape[0] * leaves.totals.shape[1]
            # A GPU is not asked: it runs on, and rounds past the stop are dropped on reading back.
            if n_values > _MOST_PENDING_VALUES or (
                not self.is_resident and (verdict.failed or verdict.error == 0)
            ):
                return

    def _read_back(self) -> None:
        """Turn the pending rounds into a piece of the model, up to the first that ends the fit."""
        if not self._pending:
            return
        records, counts, verdicts = zip(*self._pending, strict=True)
        outputs, *scalars = zip(*verdicts, strict=True)
        error, weight, failed, normaliser, squares = (concat_on_host(values) for values in scalars)
        n_kept, reason = len(error), None
        if len(ends := np.flatnonzero(failed | (error == 0))):
            n_kept = int(ends[0]) + 1
            reason = StopReason.NO_BETTER_THAN_CHANCE if error[n_kept - 1] else StopReason.PERFECT_FIT
        if reason == StopReason.NO_BETTER_THAN_CHANCE:
            weight[n_kept - 1] = 1.0  # if it is kept, it stands alone
            n_kept -= not (self.keeps_failed_first and self.n_rounds + n_kept == 1)
        pieces = []
        if n_kept:
            leaf_start = starts_of(np.array([part.shape[0] for part in counts[:n_kept]]))
            rows = concat_on_host(counts[:n_kept]).sum(axis=1)
            cover, votes = rows / rows[: leaf_start[1]].sum(), concat_on_host(outputs[:n_kept])
            weight, progress = weight[:n_kept], -np.log(normaliser[:n_kept])
            spread = np.ones(n_kept)
            if isinstance(self.rule, RealRule):
                spread = np.maximum.reduceat(np.ptp(votes, axis=1), leaf_start[:-1])
            if reason == StopReason.PERFECT_FIT:
                last_votes = votes[leaf_start[-2] :][cover[leaf_start[-2] :] > 0]
                weight[-1] = self.rule.perfect_weight(self._spread + weight[:-1] @ spread[:-1], last_votes)
                progress[-1] = min(progress[-1], _PERFECT_PROGRESS)
            rounds = {"weight": weight, "error": error[:n_kept], "effective_samples": 1 / squares[:n_kept]}
            rounds |= {"spread": spread, "progress": progress}
            pieces.append((self.learner.keep(records[:n_kept], leaf_start, votes, cover), rounds))
            self._spread += weight @ spread
        self._pending, self._pieces = [], self._pieces + pieces
        self.n_rounds, self.stop_reason = self.n_rounds + n_kept, reason
