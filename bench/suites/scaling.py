"""What ten times the rows, features or rounds costs."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from bench import datasets
from bench.comparisons import Call, describe, fitter
from bench.datasets import Source
from bench.libraries import Ours, Shape
from bench.results import Row, slowdown
from bench.settings import Settings
from bench.timing import Contender, race

STUMPS, MORE_STUMPS = Shape(100), Shape(1000)
TIME_LIMIT, MEMORY_LIMIT = 13, 11


def tenfold_fit(settings: Settings, source: Source, shape: Shape) -> Iterator[Row]:
    jobs = [(source(settings), shape), (datasets.medium(settings), STUMPS)]
    larger, base = race([fitter(Ours(settings), *job, name=describe(*job)) for job in jobs], settings)
    row = slowdown([larger, base], TIME_LIMIT, "time", larger.name)
    yield row
    if larger.peak_bytes is not None and base.peak_bytes:
        growth = larger.peak_bytes / base.peak_bytes
        yield replace(row, value=growth, unit="x the memory", at_most=MEMORY_LIMIT, label="memory")


def tenfold_stages(settings: Settings) -> Iterator[Row]:
    def contender(shape: Shape) -> Contender:
        call = Call(datasets.medium, shape, "staged_predict", rows=20_000)
        return replace(
            call.contender(Ours(settings), datasets.medium(settings)), name=f"{shape.trees} stumps"
        )

    timings = race([contender(MORE_STUMPS), contender(STUMPS)], settings)
    yield slowdown(timings, TIME_LIMIT, note=timings[0].name)


CASES = {
    "rows": partial(tenfold_fit, source=datasets.tall, shape=STUMPS),
    "features": partial(tenfold_fit, source=partial(datasets.medium, features=280), shape=STUMPS),
    "rounds": partial(tenfold_fit, source=datasets.medium, shape=MORE_STUMPS),
    "staged-predict": tenfold_stages,
}
