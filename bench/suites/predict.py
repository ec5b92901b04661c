"""Prediction against the fastest gradient booster's lowest-level documented call."""

from collections.abc import Iterator
from dataclasses import replace

from bench.comparisons import Call
from bench.datasets import medium
from bench.libraries import Ours, Shape
from bench.results import Row, slowdown
from bench.settings import Settings
from bench.timing import race

STUMPS, TREES = Shape(200), Shape(100, depth=3)


def shap_against_predict(settings: Settings) -> Iterator[Row]:
    contenders = [
        replace(Call(medium, STUMPS, call).contender(Ours(settings), medium(settings)), name=call)
        for call in ("shap_values", "predict")
    ]
    yield slowdown(race(contenders, settings), 10)


CASES = {
    "stumps/batch": Call(medium, STUMPS),
    "stumps/one-row": Call(medium, STUMPS, rows=1),
    "depth3/batch": Call(medium, TREES),
    "depth3/one-row": Call(medium, TREES, rows=1),
    "shap": shap_against_predict,
}
