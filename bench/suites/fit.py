"""Fit time against the fastest gradient booster."""

from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

from bench import datasets
from bench.comparisons import Fit, describe, fitter
from bench.datasets import Dataset
from bench.libraries import Library, Ours, Shape, peers
from bench.results import SLOWDOWN, Row, slowdown, speedup
from bench.settings import Settings
from bench.timing import Contender, race

GOOD_ACCURACY = 0.9


def rounds_to_good_accuracy(library: Library, model: Any, data: Dataset, most: int) -> int:
    """Return the rounds needed, by bisection, or more than `most` if that is too few."""

    def accuracy(rounds: int) -> float:
        return data.score(library.predict_after(model, data.X_test, rounds))

    return 1 + bisect_left(range(1, most + 1), GOOD_ACCURACY, key=accuracy)


def mh_on_mnist(settings: Settings) -> Iterator[Row]:
    data, shape = datasets.mnist10(settings), Shape(100, algorithm="MH")
    ours, needed = Ours(settings), {}

    def contender(library: Library) -> Contender:
        def score(model: Any) -> float:
            needed[library] = rounds_to_good_accuracy(library, model, data, shape.trees)
            return data.score(library.predict(model, data.X_test))

        return fitter(library, data, shape, score=score)

    timings = race([contender(library) for library in [ours, *peers(settings, data)]], settings)
    yield speedup(timings, 6, "equal rounds", f"{describe(data, shape)}; a booster grows ten a round")

    reached = {library: rounds for library, rounds in needed.items() if rounds <= shape.trees}
    if ours not in reached:  # a stump learns less than a booster's ten trees, so allow it ten times as many
        longer = replace(shape, trees=10 * shape.trees)
        rounds = rounds_to_good_accuracy(ours, fitter(ours, data, longer).run(), data, longer.trees)
        reached = {ours: rounds} | reached if rounds <= longer.trees else reached
    label = f"time to {GOOD_ACCURACY:.0%}"
    note = "rounds: " + ", ".join(
        f"{each.name} {reached.get(each, f'over {shape.trees}')}" for each in needed
    )
    if ours in reached:
        shorter = [fitter(library, data, replace(shape, trees=rounds)) for library, rounds in reached.items()]
        yield speedup(race(shorter, settings), None, label, note)
    else:
        yield Row(None, label=label, note=note)


def frames_against_array(settings: Settings) -> Iterator[Row]:
    data, shape, ours = datasets.tall(settings), Shape(200), Ours(settings)
    forms = {"array": lambda X: X, "pandas": datasets.pandas_frame, "polars": datasets.polars_frame}
    contenders = [fitter(ours, data.with_features(form), shape, name=name) for name, form in forms.items()]
    array, *frames = race(contenders, settings)
    for frame in frames:
        yield slowdown([frame, array], 1.5, frame.name, describe(data, shape))


def tenfold_classes(settings: Settings) -> Iterator[Row]:
    """A round's cost is the slope between two lengths, which leaves out the binning."""
    sources = [partial(datasets.generated, rows=20_000, classes=classes) for classes in (1000, 100)]
    shapes = [Shape(trees, algorithm="MH") for trees in (30, 10)]
    jobs = [fitter(Ours(settings), source(settings), shape) for source in sources for shape in shapes]
    many, many_short, few, few_short = (timing.median for timing in race(jobs, settings))
    note = "a round of MH stumps on 20,000 x 28, with 1,000 classes against 100"
    yield Row((many - many_short) / (few - few_short), SLOWDOWN, at_most=12, note=note)


CASES = {
    "small": Fit(datasets.small, Shape(50), target=1.2),
    "tall": Fit(datasets.tall, Shape(200), target=10),
    "wide": Fit(datasets.wide, Shape(200), target=6),
    "mnist01/uint8": Fit(datasets.mnist01, Shape(100), target=3),
    "mnist01/float32": Fit(datasets.mnist01_float32, Shape(100), target=2),
    "mnist10/uint8": Fit(datasets.mnist10, Shape(200), target=5),
    "mnist10/float32": Fit(datasets.mnist10_float32, Shape(200), target=2),
    "depth3/tall": Fit(datasets.tall, Shape(100, depth=3), target=2),
    "depth3/mnist10": Fit(datasets.mnist10, Shape(100, depth=3), target=2),
    "depth8": Fit(datasets.tall, Shape(30, depth=8), target=2),
    "covertype": Fit(partial(datasets.stored, name="covertype"), Shape(140, depth=6), target=2),
    "mh": mh_on_mnist,
    "mh100": Fit(partial(datasets.generated, rows=20_000, classes=100), Shape(50, algorithm="MH"), target=10),
    "classes": tenfold_classes,
    "r2": Fit(datasets.tall_regression, Shape(100, depth=3), target=1.5),
    "sms": Fit(datasets.sms, Shape(400), target=2),
    "frame": frames_against_array,
}
