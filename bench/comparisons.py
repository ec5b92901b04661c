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

WARM_UP_TREES = 2


def fitter(library: Library, data: Dataset, shape: Shape, method: str = "fit", **changes: Any) -> Contender:
    data, fit = library.placed(data), getattr(library, method)
    contender = Contender(
        library.name,
        run=partial(fit, data, shape),
        warm_up=partial(fit, data, replace(shape, trees=WARM_UP_TREES)),
        score=lambda model: data.score(library.predict(model, data.X_test)),
        peer=not isinstance(library, Ours),
    )
    return replace(contender, **changes)


def extrapolated(library: Library, data: Dataset, shape: Shape, n_rounds: int) -> Contender:
    """Return a contender whose time follows from the slope between one tree and `n_rounds` more."""
    one, factor = fitter(library, data, replace(shape, trees=1)).run, (shape.trees - 1) / n_rounds
    return fitter(library, data, replace(shape, trees=1 + n_rounds), warm_up=one, shorter=one, factor=factor)


def describe(data: Dataset, shape: Shape) -> str:
    algorithm = "R2" if data.regression else shape.algorithm
    size = f"{shape.leaves} leaves" if shape.leaves else f"depth {shape.depth}"
    return f"{data.shape}, {shape.trees} {algorithm} trees of {size}"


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
    peer_rounds: int | None = None  # time a peer's first round and so many more, and extrapolate

    def __call__(self, settings: Settings) -> Iterator[Row]:
        data = self.source(settings)
        reached, note = rounds_that_run(settings, data, self.shape)
        ours, libraries = self.ours(settings, data), peers(settings, data, self.kinds)
        if self.peer_rounds and reached.trees > 1 + self.peer_rounds:
            note += f"; a peer's score is after the {1 + self.peer_rounds} timed"
            rivals = [extrapolated(library, data, reached, self.peer_rounds) for library in libraries]
        else:
            rivals = [fitter(library, data, reached, self.method) for library in libraries]
        timings = race([*ours.values(), *rivals], settings)
        for label, timing in zip(ours, timings, strict=False):
            yield speedup([timing, *timings[len(ours) :]], self.target, label, note)

    def ours(self, settings: Settings, data: Dataset) -> dict[str, Contender]:
        """Return our contenders by their labels: a regressor runs with and without `keep_best`."""
        fit = partial(fitter, Ours(settings), data, method=self.method)
        if not data.regression:
            return {"": fit(self.shape)}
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
        run = partial(exhausted, predictor, X)
        return Contender(library.name, run, score=lambda _: score, peer=not isinstance(library, Ours))
