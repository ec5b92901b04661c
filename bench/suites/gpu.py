"""The CUDA path against XGBoost and Py-Boost on the same card. From host arrays, the upload is timed too."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from bench import datasets
from bench.comparisons import Call, Fit, describe, fitter
from bench.datasets import Dataset, Source
from bench.libraries import Ours, Shape
from bench.results import Row
from bench.settings import Settings
from bench.suites import predict
from bench.suites.haar import haar_fitter
from bench.timing import Contender, race

FITS = {
    "tall": Fit(datasets.tall, Shape(200), target=3),
    "wide": Fit(datasets.wide, Shape(200), target=3),
    "mnist10": Fit(datasets.mnist10, Shape(200), target=3),
    "huge": Fit(datasets.huge, Shape(1000), target=3),
    "depth3": Fit(datasets.tall, Shape(100, depth=3), target=2),
    "depth8": Fit(datasets.tall, Shape(50, depth=8), target=2),
    "mh": Fit(datasets.mnist10, Shape(100, algorithm="MH"), target=2),
    "r2": Fit(datasets.tall_regression, Shape(100, depth=3), target=2),
}
PREDICTIONS = {f"predict/{name}": predict.CASES[f"{name}/batch"] for name in ("stumps", "depth3")}
PREDICTIONS["predict/depth3-huge"] = replace(PREDICTIONS["predict/depth3"], rows=10_000_000)


def on_device(settings: Settings, source: Source) -> Dataset:
    import cupy

    return source(settings).moved(cupy.asarray)


def from_device(case: Fit | Call) -> Fit | Call:
    return replace(case, source=partial(on_device, source=case.source))


def time_of(contender: Contender, settings: Settings, limit: float | None, note: str) -> Row:
    timings = race([contender], settings)
    return Row(timings[0].median, " s", at_most=limit, note=note, timings=timings)


def cpu_time(settings: Settings, case: Fit) -> Iterator[Row]:
    data, cpu = case.source(settings), replace(settings, device="cpu")
    yield time_of(fitter(Ours(cpu), data, case.shape), cpu, None, describe(data, case.shape))


def huge_time(settings: Settings) -> Iterator[Row]:
    data, shape = on_device(settings, datasets.huge), FITS["huge"].shape
    yield time_of(fitter(Ours(settings), data, shape), settings, 0.5, "the target is for an H100")


def haar_time(settings: Settings, source: Source) -> Iterator[Row]:
    data = source(settings)
    yield time_of(haar_fitter(settings, data), settings, 2, f"{data.shape}; the target is for an H100")


windows = partial(datasets.faces, windows=15_000)

CASES = {
    **{f"{name}/device": from_device(case) for name, case in (FITS | PREDICTIONS).items()},
    **{f"{name}/host": case for name, case in (FITS | PREDICTIONS).items()},
    "huge/seconds": huge_time,
    "haar/device": partial(haar_time, source=partial(on_device, source=windows)),
    "haar/host": partial(haar_time, source=windows),
    **{f"{name}/cpu": partial(cpu_time, case=case) for name, case in FITS.items()},
}
