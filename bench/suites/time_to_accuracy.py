"""Seconds until the test error of LightGBM at its defaults, plus 2% of it.

Each library gets the best of at most four settings, the same for all data, with its rounds chosen afterwards.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

import gpuboost
from bench import datasets
from bench.datasets import Dataset, Source
from bench.results import Row, speedup
from bench.settings import Settings
from bench.timing import Contender, clock, race

SLACK = 1.02
FIRST_ROUNDS, MOST_ROUNDS = 16, 2048
DEFAULTS = "LightGBM, defaults"


class Setting(NamedTuple):
    name: str
    make: Callable[..., Any]  # takes n_estimators and n_jobs
    predictions: Callable[[Any, Any], Iterator[Any]]  # after each round


def ours(name: str, **parameters: Any) -> Setting:
    make = partial(gpuboost.AdaBoostClassifier, device="cpu", verbose=False, random_state=0, **parameters)
    return Setting(f"gpuboost, {name}", make, lambda model, X: model.staged_predict(X))


gentle = partial(ours, algorithm="GENTLE")
OURS = [
    gentle("Gentle, depth 3", max_depth=3, learning_rate=0.8),
    gentle("Gentle, depth 6", max_depth=6, max_bins=32, learning_rate=0.7, subsample=20_000),
    gentle("Gentle, depth 6, 8 bins", max_depth=6, max_bins=8, learning_rate=0.8, subsample=10_000),
    ours("SAMME, depth 16", algorithm="SAMME", max_depth=16, max_bins=32),
]


def summed(scores_of: Callable[[Any, Any, int], np.ndarray]) -> Callable[[Any, Any], Iterator[Any]]:
    """Return staged predictions, given the raw scores of a single round."""

    def predictions(model: Any, X: Any) -> Iterator[Any]:
        total = 0.0
        for index in range(model.n_estimators):
            total = total + scores_of(model, X, index)
            yield total.argmax(axis=1) if total.ndim == 2 else total > 0

    return predictions


def peers() -> list[Setting]:
    from lightgbm import LGBMClassifier
    from xgboost import XGBClassifier

    light = summed(
        lambda model, X, i: model.booster_.predict(X, raw_score=True, start_iteration=i, num_iteration=1)
    )
    quick = partial(LGBMClassifier, verbose=-1, learning_rate=0.3, min_child_weight=0.1, max_bin=31)

    def extreme(model: Any, X: Any) -> Iterator[Any]:
        return (model.predict(X, iteration_range=(0, last + 1)) for last in range(model.n_estimators))

    return [
        Setting("LightGBM, quick", quick, light),
        Setting("LightGBM, quick with GOSS", partial(quick, data_sample_strategy="goss"), light),
        Setting("LightGBM, 8 bins with GOSS", partial(quick, data_sample_strategy="goss", max_bin=8), light),
        Setting("XGBoost, 32 bins", partial(XGBClassifier, max_bin=32, enable_categorical=True), extreme),
        Setting(DEFAULTS, partial(LGBMClassifier, verbose=-1), light),
    ]


def fit(setting: Setting, n_rounds: int, data: Dataset, settings: Settings) -> Any:
    return setting.make(n_estimators=n_rounds, n_jobs=settings.threads).fit(data.X, data.y)


def first_reaching(setting: Setting, model: Any, data: Dataset, target: float) -> int | None:
    stages = enumerate(setting.predictions(model, data.X_test), start=1)
    return next((rounds for rounds, labels in stages if np.mean(labels != data.y_test) <= target), None)


def reached(
    options: list[Setting], data: Dataset, settings: Settings, target: float, limit: float
) -> dict[Setting, int]:
    """Double each setting's rounds until it reaches the target, or takes longer than one that has."""
    found, spent = {}, dict.fromkeys(options, 0.0)
    rounds = dict.fromkeys(options, FIRST_ROUNDS)
    for setting in options:
        fit(setting, 2, data, settings)
    while waiting := [
        each for each in options if each not in found and spent[each] < limit and rounds[each] <= MOST_ROUNDS
    ]:
        setting = min(waiting, key=spent.__getitem__)
        spent[setting], model = clock(partial(fit, setting, rounds[setting], data, settings), settings)
        if (needed := first_reaching(setting, model, data, target)) is not None:
            found[setting], limit = needed, min(limit, spent[setting])
        rounds[setting] *= 2
    return found


def time_to_accuracy(settings: Settings, source: Source, least: float) -> Iterator[Row]:
    data, (*tuned, defaults) = source(settings), peers()
    seconds, model = clock(partial(fit, defaults, 100, data, settings), settings)
    target = SLACK * (1 - data.score(model.predict(data.X_test)))
    own = reached(OURS, data, settings, target, 2 * seconds)
    rounds = (
        own
        | reached(tuned, data, settings, target, seconds)
        | {defaults: first_reaching(defaults, model, data, target)}
    )
    note = f"{data.shape}, to {target:.2%} error; rounds: " + "; ".join(
        f"{each.name} {n}" for each, n in rounds.items()
    )
    if not own:
        yield Row(None, note=f"not reached in twice the time of LightGBM's defaults. {note}")
        return
    contenders = [
        Contender(
            setting.name,
            partial(fit, setting, n_rounds, data, settings),
            warm_up=lambda: None,
            score=lambda model: data.score(model.predict(data.X_test)),
            peer=setting not in own,
        )
        for setting, n_rounds in rounds.items()
    ]
    timings = race(contenders, settings)
    best = min(timings[: len(own)], key=lambda timing: timing.median)
    yield speedup([best, *timings[len(own) :]], least, "fastest peer", note)
    yield speedup([best, timings[-1]], None, "LightGBM's defaults")


def adult(settings: Settings) -> Dataset:
    data = datasets.adult(settings)
    kinds = {
        name: pd.CategoricalDtype(column.unique())
        for name, column in data.X.items()
        if column.dtype.kind not in "iuf"
    }
    return data.with_features(lambda X: X.astype(kinds)).with_labels(
        lambda y: (y == data.y.max()).astype(int)
    )


STORED = {name: partial(datasets.stored, name=name) for name in ("spambase", "letter", "covertype", "mnist")}
SOURCES = {"adult": adult} | STORED | {"tall": datasets.tall}
CASES = {
    name: partial(time_to_accuracy, source=source, least=4 if name == "tall" else 2)
    for name, source in SOURCES.items()
}
