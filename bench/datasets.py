"""The data that the cases run on: generated, shipped in a package, or read from the --data folder."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.datasets import load_breast_cancer, make_classification, make_friedman1
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.metrics import accuracy_score, r2_score
from sklearn.model_selection import train_test_split

from bench.settings import Settings

WINDOW = 24


def on_host(array: Any) -> Any:
    return array.get() if hasattr(array, "__cuda_array_interface__") else array


@dataclass(frozen=True, eq=False)
class Dataset:
    X: Any
    y: Any
    X_test: Any
    y_test: Any
    regression: bool = False
    sample_weight: Any = None

    def __post_init__(self) -> None:
        _ = self.n_classes  # counted now, so that no clock includes it

    @cached_property
    def n_classes(self) -> int:
        return 0 if self.regression else len(pd.unique(on_host(self.y)))

    @property
    def shape(self) -> str:
        return " x ".join(f"{length:,}" for length in self.X.shape)

    def score(self, predicted: Any) -> float:
        """Return the test accuracy, or R2 for a regression."""
        metric = r2_score if self.regression else accuracy_score
        return float(metric(on_host(self.y_test), on_host(predicted)))

    def with_features(self, convert: Callable[[Any], Any]) -> Self:
        return replace(self, X=convert(self.X), X_test=convert(self.X_test))

    def with_labels(self, convert: Callable[[Any], Any]) -> Self:
        return replace(self, y=convert(self.y), y_test=convert(self.y_test))

    def moved(self, move: Callable[[Any], Any]) -> Self:
        return self.with_features(move).with_labels(move)

    def sample(self, n_rows: int) -> Self:
        """Return about `n_rows` training rows, with every class among them."""
        rows = np.arange(min(n_rows, len(self.y)))
        if not self.regression:
            rows = np.union1d(rows, pd.Series(on_host(self.y)).drop_duplicates().index)
        X = self.X.iloc[rows] if isinstance(self.X, pd.DataFrame) else self.X[rows]
        return replace(self, X=X, y=self.y[rows], sample_weight=None)


Source = Callable[[Settings], Dataset]


def variant(source: Source, convert: Callable[[Any], Any]) -> Source:
    """Return a source of the same rows, with the features in another form."""
    return lambda settings: source(settings).with_features(convert)


def held_out(X: Any, y: np.ndarray, n_rows: int, regression: bool = False) -> Dataset:
    return Dataset(X[:n_rows], y[:n_rows], X[n_rows:], y[n_rows:], regression)


def with_test_rows(n_rows: int) -> int:
    return n_rows + min(n_rows // 4, 50_000)


@cache
def generated(
    settings: Settings, rows: int, features: int = 28, classes: int = 2, rare: float | None = None
) -> Dataset:
    n_rows = settings.scaled(rows)
    X, y = make_classification(
        with_test_rows(n_rows),
        features,
        n_informative=14,
        n_classes=min(classes, n_rows // 20),
        weights=None if rare is None else [1 - max(rare, 20 / n_rows)],
        flip_y=0.01 if rare is None else 0,
        random_state=0,
    )
    return held_out(X.astype(np.float32, order="C"), y, n_rows)


@cache
def friedman(settings: Settings, rows: int) -> Dataset:
    n_rows = settings.scaled(rows)
    X, y = make_friedman1(with_test_rows(n_rows), 28, noise=1.0, random_state=0)
    return held_out(X.astype(np.float32), y, n_rows, regression=True)


@cache
def ledger(settings: Settings, rows: int, classes: int = 2) -> Dataset:
    """Return 36 columns like a business's: amounts with long tails, counts, and flags."""
    n_rows, rng = settings.scaled(rows), np.random.default_rng(1)
    latent = rng.normal(size=(with_test_rows(n_rows), 36)).astype(np.float32)
    amounts, counts, flags = np.split(latent, 3, axis=1)
    X = np.hstack([np.exp(2 * amounts), np.floor(np.exp(counts)), flags > 1], dtype=np.float32)
    scores = np.tanh(latent[:, ::3] @ rng.normal(size=(12, 8)) / 2) @ rng.normal(size=(8, classes))
    return held_out(X, (3 * scores + rng.gumbel(size=scores.shape)).argmax(axis=1), n_rows)


medium = partial(generated, rows=100_000)
tall = partial(generated, rows=1_000_000)
huge = partial(generated, rows=10_000_000)
tall_regression = partial(friedman, rows=1_000_000)


def wide(settings: Settings) -> Dataset:
    return generated(settings, 10_000, features=settings.scaled(10_000))


def small(settings: Settings) -> Dataset:
    X, X_test, y, y_test = train_test_split(
        *load_breast_cancer(return_X_y=True), train_size=450, random_state=0
    )
    return Dataset(X, y, X_test, y_test)


@cache
def stored(settings: Settings, name: str) -> Dataset:
    """Read `name`.npz, which holds X_train, y_train, X_test and y_test."""
    with np.load(settings.file(f"{name}.npz")) as arrays:
        X, y, X_test, y_test = (arrays[key] for key in ("X_train", "y_train", "X_test", "y_test"))
    data = Dataset(X, y, X_test, y_test, regression=y.dtype.kind == "f")
    return data.sample(settings.scaled(len(y)))


mnist10 = partial(stored, name="mnist")


def mnist_pair(settings: Settings, digits: tuple[int, int]) -> Dataset:
    data = mnist10(settings)
    train, test = np.isin(data.y, digits), np.isin(data.y_test, digits)
    pair = Dataset(data.X[train], data.y[train], data.X_test[test], data.y_test[test])
    return pair.with_labels(lambda y: (y == digits[1]).astype(np.int64))


def unit_floats(pixels: np.ndarray) -> np.ndarray:
    return pixels.astype(np.float32) / 255


mnist01 = partial(mnist_pair, digits=(0, 1))
mnist01_float32 = variant(mnist01, unit_floats)
mnist10_float32 = variant(mnist10, unit_floats)


def column_names(X: np.ndarray) -> list[str]:
    return [f"x{column}" for column in range(X.shape[1])]


def pandas_frame(X: np.ndarray) -> pd.DataFrame:
    return pd.DataFrame(np.asfortranarray(X), columns=column_names(X))


def polars_frame(X: np.ndarray) -> Any:
    import polars

    return polars.from_numpy(X, schema=column_names(X), orient="row")


def sms(settings: Settings) -> Dataset:
    """Return SMS messages as a sparse bag of words, with a quarter held out."""
    table = pd.read_csv(settings.file("sms_spam.csv.gz"))
    spam = (table["label"] == "spam").to_numpy(dtype=np.int64)
    texts, test_texts, y, y_test = train_test_split(table["text"], spam, random_state=0)
    words = CountVectorizer(dtype=np.float32)
    return Dataset(words.fit_transform(texts), y, words.transform(test_texts), y_test)


def adult(settings: Settings, read_csv: Callable[..., Any] = pd.read_csv) -> Dataset:
    """Return the Adult census tables as `read_csv` gives them, strings and all."""
    train, test = (read_csv(settings.file(f"adult_{part}.csv.gz")) for part in ("train", "test"))
    features = [name for name in train.columns if name != "income"]
    return Dataset(train[features], train["income"].to_numpy(), test[features], test["income"].to_numpy())


@cache
def faces(settings: Settings, windows: int) -> Dataset:
    """Return noisy crops of 100 faces and 100 other images; no image is both trained and tested on."""
    from skimage.data import lfw_subset

    images, rng = lfw_subset(), np.random.default_rng(0)
    n_rows = settings.scaled(windows)
    tested = np.arange(len(images)) % 5 == 0
    chosen = np.concatenate(
        [rng.choice(np.flatnonzero(~tested), n_rows), rng.choice(np.flatnonzero(tested), n_rows // 10)]
    )
    crops = np.lib.stride_tricks.sliding_window_view(images, (WINDOW, WINDOW), axis=(1, 2))
    top, left = rng.integers(crops.shape[1], size=(2, len(chosen)))
    noisy = rng.normal(crops[chosen, top, left], 0.2)
    return held_out((noisy.clip(0, 1) * 255).astype(np.uint8), (chosen < 100).astype(np.int64), n_rows)
