"""Growing a cascade, stage by stage."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum
from typing import Any

import numpy as np

from gpuboost._errors import require, warn_caller
from gpuboost._images.cascade import ARRAYS, Cascade
from gpuboost._layout.scan import LEAST_DEVIATION
from gpuboost.vision._samples import Miner, jittered
from gpuboost.vision._stages import StageTrainer, with_contrast

HISTORY = ("hit_rate", "false_alarm_rate", "n_positives", "n_negatives")
_LEAST_NEGATIVES = 0.1  # of the first stage's; a stage would learn fewer by heart
_FLATNESS = f"a window needs a standard deviation of more than {LEAST_DEVIATION} grey levels out of 255."


class CascadeStop(StrEnum):
    """Why a cascade has no more stages."""

    N_STAGES = "n_stages"  # every stage that was asked for was fitted
    OUT_OF_NEGATIVES = "out_of_negatives"  # hardly a window of the backgrounds still passes
    NO_PROGRESS = "no_progress"  # the next stage would have rejected nothing
    INTERRUPTED = "interrupted"  # Ctrl-C
    IMPORTED = "imported"  # it was read from an OpenCV file


@dataclass(frozen=True)
class Fitted:
    cascade: Cascade
    stop_reason: CascadeStop
    history: dict[str, list[float]] = field(default_factory=dict)

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Fitted:
        cascade, history = Cascade(**state["stages"]), state["history"]
        require(len(cascade), "at least one stage")
        require(
            all(np.shape(values) == (len(cascade),) for values in history.values()), "each stage's record"
        )
        return cls(cascade, CascadeStop(state["stop_reason"]), history)

    def state(self) -> dict[str, Any]:
        """Return the plain values and arrays that files and pickles hold."""
        cascade = {name: getattr(self.cascade, name) for name in ("height", "width", "is_lbp", *ARRAYS)}
        return {"stages": cascade, "stop_reason": self.stop_reason.value, "history": self.history}

    def loosened(self, slack: float) -> Fitted:
        thresholds = self.cascade.stage_threshold - np.float32(slack)
        return replace(self, cascade=replace(self.cascade, stage_threshold=thresholds))


def grow(
    positives: np.ndarray,
    backgrounds: Sequence[np.ndarray],
    trainer: StageTrainer,
    n_stages: int,
    n_jittered: int,
    rng: np.random.Generator,
) -> Iterator[Fitted]:
    """Yield the cascade after each stage, as if interrupted there, and last with its reason to stop."""
    height, width = positives.shape[1:]
    fitted = Fitted(Cascade.of(height, width), CascadeStop.INTERRUPTED, {name: [] for name in HISTORY})
    n_given = len(positives)
    if not len(positives := with_contrast(positives)):
        raise ValueError(f"Every positive is too flat to be found: {_FLATNESS}")
    if len(positives) < 0.95 * n_given:
        warn_caller(
            f"{n_given - len(positives)} of {n_given} positives are too flat to be found: {_FLATNESS}"
        )
    copies = jittered(positives[rng.permutation(n_jittered) % len(positives)], rng)
    positives = with_contrast(np.concatenate([positives, copies]))
    miner, negatives = Miner(backgrounds, (height, width), rng), positives[:0]
    if not any(view.std() > 0 for view in miner.views):
        raise ValueError(f"backgrounds must have a picture of {height} x {width} or more that is not blank.")
    reason, guess = CascadeStop.N_STAGES, 4
    while len(cascade := fitted.cascade) < n_stages:
        mined = miner.mine(cascade, trainer.n_windows - len(negatives), trainer.backend)
        negatives = np.concatenate([negatives, mined])[: trainer.n_windows]
        if not len(negatives) and not len(cascade):
            raise ValueError(f"Every window of the backgrounds is too flat to learn from: {_FLATNESS}")
        if len(cascade) and len(negatives) < _LEAST_NEGATIVES * fitted.history["n_negatives"][0]:
            reason = CascadeStop.OUT_OF_NEGATIVES
            break
        stage = trainer.train(positives, negatives, guess, rng)
        if stage.false_alarm_rate == 1:
            if not len(cascade):
                raise ValueError("No stage tells the positives from the backgrounds; check that they differ.")
            reason = CascadeStop.NO_PROGRESS
            break
        record = stage.hit_rate, stage.false_alarm_rate, len(positives), len(negatives)
        history = {name: [*fitted.history[name], value] for name, value in zip(HISTORY, record, strict=True)}
        yield (fitted := replace(fitted, cascade=cascade.followed_by(stage.cascade), history=history))
        positives, negatives = positives[stage.keeps], negatives[stage.fooled_by]
        guess = 4 + int(1.25 * fitted.cascade.n_trees[-2:].max())
    yield replace(fitted, stop_reason=reason)
