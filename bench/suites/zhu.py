"""Test errors after 200 rounds of SAMME in Zhu, Rosset, Zou and Hastie, "Multi-class AdaBoost" (2006)."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from bench.comparisons import Fit
from bench.datasets import stored
from bench.libraries import ScikitAdaBoost, Shape
from bench.results import Row
from bench.settings import Settings

TOLERANCE = 0.5  # percentage points
# data set: (depth, published test error in percent)
TABLE = {"letter": (15, 2.6), "pendigits": (8, 2.5), "segmentation": (4, 4.9), "thyroid": (3, 0.58)}


def reproduce(settings: Settings, name: str) -> Iterator[Row]:
    depth, published = TABLE[name]
    [row] = Fit(partial(stored, name=name), Shape(200, depth), target=3, kinds=(ScikitAdaBoost,))(settings)
    yield replace(row, label="time")
    yield replace(
        row,
        label="test error",
        value=100 * (1 - row.timings[0].score),
        unit="%",
        at_least=published - TOLERANCE,
        at_most=published + TOLERANCE,
        note=f"published: {published}%",
    )


CASES = {name: partial(reproduce, name=name) for name in TABLE}
