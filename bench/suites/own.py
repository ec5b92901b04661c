"""What a researcher's own code costs, and Gentle beside the other real-valued rules."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

from bench import datasets
from bench.comparisons import Fit, describe, fitter
from bench.datasets import Source
from bench.libraries import Ours, Shape
from bench.results import Row, slowdown
from bench.settings import Settings
from bench.timing import race
from gpuboost.rules import RealMH, Samme


class MySamme(Samme): ...


class MyMH(RealMH): ...


def logistic(xp: Any, margins: Any) -> Any:
    return 1 / (1 + xp.exp(margins))


def against(settings: Settings, source: Source, shape: Shape, algorithm: Any, limit: float) -> Iterator[Row]:
    data, shapes = source(settings), [replace(shape, algorithm=algorithm), shape]
    timings = race(
        [fitter(Ours(settings), data, each, name=str(each.algorithm)) for each in shapes], settings
    )
    yield slowdown(timings, limit, "", describe(data, shape))


def case(source: Source, trees: int, built_in: str, algorithm: Any, limit: float) -> Any:
    return partial(
        against, source=source, shape=Shape(trees, algorithm=built_in), algorithm=algorithm, limit=limit
    )


CASES = {
    "subclass/tall": case(datasets.tall, 200, "SAMME", MySamme(), 1.1),
    "subclass/mnist10": case(datasets.mnist10, 50, "MH", MyMH(), 1.1),
    "weighting/tall": Fit(datasets.tall, Shape(200, weighting=logistic), target=1.5),
    "gentle/tall": case(datasets.tall, 200, "SAMME.R", "GENTLE", 1),
    "gentle/mnist10": case(datasets.mnist10, 50, "MH", "GENTLE", 1),
}
