"""How good the models are, on public data. Nothing here is timed."""

import io
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax
from sklearn.datasets import make_friedman3

import gpuboost
from bench import datasets
from bench.comparisons import describe, fitted
from bench.datasets import Source, stored
from bench.libraries import Ours, Shape
from bench.results import Row
from bench.settings import Settings

PUBLIC = {name: partial(stored, name=name) for name in ("letter", "pendigits", "segmentation", "spambase")}
DEFAULT_STUMPS = Shape(200, algorithm="auto")


def accuracy(settings: Settings, source: Source, shape: Shape, target: float) -> Iterator[Row]:
    model, score = fitted(Ours(settings), source, shape)
    yield Row(score, at_least=target, note=f"{describe(source(settings), shape)}, {model.algorithm_}")


def california(settings: Settings) -> Iterator[Row]:
    data = stored(settings, "california")
    model = gpuboost.AdaBoostRegressor(**Ours(settings).options).fit(data.X, data.y)
    note = f"R2 with the defaults; {len(model.estimator_weights_)} rounds kept"
    yield Row(data.score(model.predict(data.X_test)), at_least=0.58, note=note)


def read_polars(path: Path) -> object:
    import polars

    return polars.read_csv(path)


def read_resaved(path: Path) -> pd.DataFrame:
    """Read the table after saving it as a European spreadsheet would."""
    dialect, saved = {"sep": ";", "encoding": "utf-16"}, io.BytesIO()
    pd.read_csv(path).to_csv(saved, index=False, lineterminator="\r\n", **dialect)
    return pd.read_csv(io.BytesIO(saved.getvalue()), **dialect)


def adult(settings: Settings) -> Iterator[Row]:
    weights = {}
    for name, read_csv in {"pandas": pd.read_csv, "polars": read_polars, "resaved": read_resaved}.items():
        model, score = fitted(Ours(settings), partial(datasets.adult, read_csv=read_csv), Shape(400))
        weights[name] = model.estimator_weights_
        if not np.array_equal(weights[name], weights["pandas"]):
            raise AssertionError(f"the {name} table gives another model than the pandas one")
        yield Row(score, at_least=0.858, label=name, note="400 stumps, the same model from each table")


def log_loss(settings: Settings, source: Source, shape: Shape) -> Iterator[Row]:
    data, (model, _) = source(settings), fitted(Ours(settings), source, shape)
    votes, truth = model.votes(data.X_test), (np.arange(len(data.y_test)), data.y_test)

    def loss_at(log_temperature: float) -> float:
        return -log_softmax(votes / np.exp(log_temperature), axis=1)[truth].mean()

    loss, best = (
        -model.predict_log_proba(data.X_test)[truth].mean(),
        minimize_scalar(loss_at, bounds=(-10, 10)).fun,
    )
    prior = -np.log(np.bincount(data.y) / len(data.y))[data.y_test].mean()
    yield Row(loss / best, "x the best temperature's", at_most=1.4, note=f"{loss:.3f} against {best:.3f}")
    yield Row(loss / prior, "x the prior's", at_most=1, label="prior", note=f"{loss:.3f} against {prior:.3f}")
    if model.algorithm_ == "MH":
        yield Row(loss / loss_at(0), "x the raw votes'", at_most=1, label="raw")


def unseen(settings: Settings, n_rows: int, shares: list[float], noise: float) -> datasets.Dataset:
    """Return a problem that played no part in choosing the rule for probabilities."""
    X, values = make_friedman3(n_rows + 20_000, noise=noise, random_state=2027)
    X = np.column_stack([X, np.random.default_rng(2027).normal(size=(len(X), 6))])
    y = np.digitize(values, np.quantile(values, np.cumsum(shares)))
    return datasets.held_out(X, y, n_rows)


def suspect_labels(settings: Settings) -> Iterator[Row]:
    from gpuboost import explain

    data = datasets.mnist_pair(settings, (3, 8))
    flipped = np.random.default_rng(0).choice(len(data.y), round(0.03 * len(data.y)), replace=False)
    noisy = data.y.copy()
    noisy[flipped] ^= 1
    model = Ours(settings).estimator(data, DEFAULT_STUMPS).fit(data.X, noisy)
    suspects = explain.suspect_labels(model, data.X, noisy)[: len(flipped)]
    note = f"share of the top {len(flipped)} suspects that were flipped, MNIST 3 against 8"
    yield Row(np.isin(suspects, flipped).mean(), at_least=0.7, note=note)


SAMME_DEPTHS = [("spambase", 1), ("spambase", 6), ("segmentation", 4), ("pendigits", 8), ("letter", 15)]
UNSEEN = {
    "small": partial(unseen, n_rows=200, shares=[0.125] * 7, noise=0.1),
    "noisy": partial(unseen, n_rows=3000, shares=[0.5], noise=0.5),
    "imbalanced": partial(unseen, n_rows=30_000, shares=[0.005], noise=0.4),
    "large": partial(unseen, n_rows=200_000, shares=[0.1, 0.3], noise=0.1),
}

CASES = {
    "mnist01": partial(accuracy, source=datasets.mnist01_float32, shape=Shape(100), target=0.998),
    "letter": partial(accuracy, source=PUBLIC["letter"], shape=DEFAULT_STUMPS, target=0.82),
    "pendigits": partial(accuracy, source=PUBLIC["pendigits"], shape=DEFAULT_STUMPS, target=0.94),
    "sms": partial(accuracy, source=datasets.sms, shape=Shape(400), target=0.96),
    "adult": adult,
    "california": california,
    "suspect-labels": suspect_labels,
    **{
        f"log-loss/{name}/depth{depth}": partial(log_loss, source=PUBLIC[name], shape=Shape(200, depth))
        for name, depth in SAMME_DEPTHS
    },
    **{
        f"log-loss/{name}/mh": partial(log_loss, source=PUBLIC[name], shape=DEFAULT_STUMPS)
        for name in ("letter", "pendigits", "segmentation")
    },
    **{
        f"log-loss/unseen-{name}/depth{depth}": partial(
            log_loss, source=source, shape=Shape(50, depth, algorithm="auto")
        )
        for name, source in UNSEEN.items()
        for depth in (1, 4)
    },
}
