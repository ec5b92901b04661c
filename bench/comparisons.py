"""The two comparisons that most cases are made of: a fit, and a call on a fitted model."""

from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any

import numpy as np

from bench.datasets import Dataset, Source
from bench.libraries import Kinds, Library, Ours, Shape, peers
from bench.results import Row, speedup
from bench.settings import Settings
from bench.timing import Contender, race

WARM_UP_ROWS = 200
WARM_UP_TREES = 2


def fitter(library: Library, data: Dataset, shape: Shape, method: str = "fit", **changes: Any) -> Contender:
    """Return a contender that fits. Only ours warms up at full size, since its kernels depend on the size."""
    data, fit, peer = library.placed(data), getattr(library, method), not isinstance(library, Ours)
    contender = Contender(
        library.name,
        run=partial(fit, data, shape),
        warm_up=partial(fit, data.sample(WARM_UP_ROWS), replace(shape, trees=WARM_UP_TREES))
        if peer
        else None,
        score=lambda model: data.score(library.predict(model, data.X_test)),
        peer=peer,
    )
    return replace(contender, **changes)


def already_warm() -> None:
    """Stand in for a warm-up that has been done."""


def describe(data: Dataset, shape: Shape) -> str:
    return f"{data.shape}, {shape.trees} trees of depth {shape.depth}"


def rounds_that_run(settings: Settings, data: Dataset, shape: Shape) -> tuple[Shape, str]:
    """Fit ours once, and return the shape that it reached, so that no peer is charged for more trees."""
    model = Ours(settings).fit(data, replace(shape, keep_best=False))
    if model.stop_reason_ == "n_estimators":
        return shape, describe(data, shape)
    reached = replace(shape, trees=len(model.estimator_weights_))
    return reached, f"{describe(data, reached)} ({shape.trees} asked for; stopped by {model.stop_reason_})"


@dataclass(frozen=True)
class Fit:
    """Time a fit, from the user's array to the model, against the peers."""

    source: Source
    shape: Shape
    target: float | None = 2
    method: str = "fit"
    kinds: Kinds | None = None
    peer_rounds: int | None = None  # time this many of a peer's rounds, and extrapolate

    def __call__(self, settings: Settings) -> Iterator[Row]:
        data = self.source(settings)
        reached, note = rounds_that_run(settings, data, self.shape)
        timed = replace(reached, trees=min(self.peer_rounds or reached.trees, reached.trees))
        if timed != reached:
            note += f"; a peer's score is after the {timed.trees} timed, and its set-up is extrapolated too"
        ours = self.ours(settings, data)
        rivals = [
            fitter(library, data, timed, self.method, factor=reached.trees / timed.trees)
            for library in peers(settings, data, self.kinds)
        ]
        timings = race([*ours.values(), *rivals], settings)
        for label, timing in zip(ours, timings, strict=False):
            yield speedup([timing, *timings[len(ours) :]], self.target, label, note)

    def ours(self, settings: Settings, data: Dataset) -> dict[str, Contender]:
        """Return our contenders by their labels: a regressor runs with and without `keep_best`."""
        warm_up = already_warm if self.method == "fit" else None
        fit = partial(fitter, Ours(settings), data, method=self.method)
        if not data.regression:
            return {"": fit(self.shape, warm_up=warm_up)}
        return {f"keep_best={keep}": fit(replace(self.shape, keep_best=keep)) for keep in (True, False)}


@cache
def fitted(library: Library, source: Source, shape: Shape) -> tuple[Any, float]:
    """Return a fitted model and its test score."""
    contender = fitter(library, source(library.settings), shape)
    model = contender.run()
    return model, contender.score(model)


def exhausted(predictor: Callable[[Any], Any], X: Any) -> None:
    result = predictor(X)
    if isinstance(result, Iterator):
        deque(result, maxlen=0)


def first_rows(X: Any, n_rows: int) -> Any:
    """Return `n_rows` rows of `X`, going round again if it has fewer."""
    return X[:n_rows] if n_rows <= X.shape[0] else X[np.arange(n_rows) % X.shape[0]]


@dataclass(frozen=True)
class Call:
    """Time a method of the fitted model against each peer's fastest way to the same answer."""

    source: Source
    shape: Shape
    call: str = "predict"
    rows: int = 100_000
    target: float | None = 2

    def __call__(self, settings: Settings) -> Iterator[Row]:
        data = self.source(settings)
        ours = Ours(settings)
        kept = len(fitted(ours, self.source, self.shape)[0].estimator_weights_)
        matched = replace(self, shape=replace(self.shape, trees=kept))
        contenders = [
            self.contender(ours, data),
            *(matched.contender(each, data) for each in peers(settings, data)),
        ]
        note = (
            f"{settings.scaled(self.rows):,} x {data.X.shape[1]}; fitted on {describe(data, matched.shape)}"
        )
        yield speedup(race([each for each in contenders if each], settings), self.target, note=note)

    def contender(self, library: Library, data: Dataset) -> Contender | None:
        model, score = fitted(library, self.source, self.shape)
        predictor = library.predictor(model, self.call)
        if predictor is None:
            return None
        X = first_rows(library.placed(data).X, library.settings.scaled(self.rows))
        peer = not isinstance(library, Ours)
        warm_up = partial(exhausted, predictor, X[:WARM_UP_ROWS]) if peer else None
        return Contender(library.name, partial(exhausted, predictor, X), warm_up, lambda _: score, peer)
