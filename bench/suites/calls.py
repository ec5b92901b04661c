"""Every public call and input form, so that none is slow for want of being timed."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse
from sklearn.model_selection import GridSearchCV

from bench import datasets
from bench.comparisons import Call, Fit, describe, exhausted, fitted, fitter
from bench.datasets import Dataset, generated, medium, variant
from bench.libraries import Library, Ours, ScikitAdaBoost, Shape, peers
from bench.results import Row, slowdown, speedup
from bench.settings import Settings
from bench.timing import Contender, race

STUMPS, TREES = Shape(100), Shape(50, depth=3)


def with_missing(X: np.ndarray) -> np.ndarray:
    return np.where(np.random.default_rng(0).random(X.shape) < 0.1, np.nan, X)


def as_bytes(X: np.ndarray) -> np.ndarray:
    return (X * 16 + 128).clip(0, 255).astype(np.uint8)


def with_categories(X: np.ndarray) -> pd.DataFrame:
    names = [f"kind {code}" for code in range(32)]
    frame, codes = datasets.pandas_frame(X), as_bytes(X) // 8
    return frame.assign(
        **{f"x{at}": pd.Categorical.from_codes(codes[:, at], names) for at in range(0, 28, 4)}
    )


def as_sparse(X: np.ndarray) -> scipy.sparse.csr_matrix:
    return scipy.sparse.csr_matrix(np.where(X > 2, X, 0))


def string_labels(settings: Settings) -> Dataset:
    return medium(settings).with_labels(np.array(["ham", "spam"], dtype=object).take)


def weighted(settings: Settings) -> Dataset:
    data = medium(settings)
    return replace(data, sample_weight=np.random.default_rng(0).uniform(0.5, 2, len(data.y)))


FORMS = {
    "float32": medium,
    "fortran": variant(medium, np.asfortranarray),
    "float64": variant(medium, lambda X: X.astype(np.float64)),
    "uint8": variant(medium, as_bytes),
    "pandas": variant(medium, datasets.pandas_frame),
    "polars": variant(medium, datasets.polars_frame),
    "sparse": variant(medium, as_sparse),
    "missing": variant(medium, with_missing),
    "categories": variant(medium, with_categories),
    "string-labels": string_labels,
}
ten_classes = partial(medium, classes=10)
regression = partial(datasets.friedman, rows=100_000)
covertype = partial(datasets.stored, name="covertype")

MODELS = {
    "depth3": (medium, TREES),
    "depth8": (medium, Shape(20, depth=8)),
    "samme-r": (medium, Shape(100, algorithm="SAMME.R")),
    "10-classes/samme": (ten_classes, STUMPS),
    "10-classes/samme-r": (ten_classes, Shape(100, algorithm="SAMME.R")),
    "10-classes/mh": (ten_classes, Shape(20, algorithm="MH")),
    "10-classes/mh-depth3": (ten_classes, Shape(10, depth=3, algorithm="MH")),
    "covertype/samme": (covertype, Shape(140)),
    "covertype/depth3": (covertype, Shape(70, depth=3)),
    "covertype/mh": (covertype, Shape(20, algorithm="MH")),
}
METHODS = ["predict_proba", "predict_log_proba", "decision_function", "votes"]
STAGED_METHODS = ["staged_predict", "staged_predict_proba", "staged_decision_function"]


def grid_search(settings: Settings) -> Iterator[Row]:
    data = medium(settings)

    def contender(library: Library) -> Contender:
        search = GridSearchCV(library.estimator(data, STUMPS), {"learning_rate": [0.3, 0.6]}, cv=2)
        return fitter(library, data, STUMPS, run=lambda: search.fit(data.X, data.y))

    timings = race([contender(library) for library in [Ours(settings), *peers(settings, data)]], settings)
    yield speedup(timings, 2, note=f"two rates, two folds and a refit; {describe(data, STUMPS)}")


def save_and_load(settings: Settings) -> Iterator[Row]:
    ours = Ours(settings)
    with TemporaryDirectory() as folder:
        contenders = [
            Contender(
                library.name,
                partial(library.save_and_load, fitted(library, medium, TREES)[0], Path(folder)),
                peer=library is not ours,
            )
            for library in [ours, *peers(settings, medium(settings))]
        ]
        yield speedup(race(contenders, settings), None)


def against_a_pass(settings: Settings, call: Callable[[], Any], payload: np.ndarray, what: str) -> Row:
    timings = race([Contender(Ours.name, call), Contender("one pass", payload.max)], settings)
    return slowdown(timings, None, note=f"a pass over the {payload.nbytes:,} bytes of {what}")


def labelled_rows_call(settings: Settings, name: str) -> Iterator[Row]:
    """Time a method, or else a function of `gpuboost.explain`, that takes rows and their labels."""
    data, (model, _) = medium(settings), fitted(Ours(settings), medium, STUMPS)
    call = getattr(model, name, None) or partial(getattr(import_module("gpuboost.explain"), name), model)
    yield against_a_pass(settings, partial(exhausted, partial(call, y=data.y), data.X), data.X, "the rows")


def model_call(settings: Settings, path: str, library: type[Library] = Ours) -> Iterator[Row]:
    """Time the function or method at `path`, which reads only a model."""
    model, _ = fitted(Ours(settings), medium, TREES)
    with TemporaryDirectory() as folder:
        model.save(Path(folder) / "model")
        saved = np.fromfile(Path(folder) / "model", np.uint8)
    if library is not Ours:
        model = library(settings).fit(medium(settings).sample(1000), TREES)
    if path == "truncate":
        call = partial(model.truncate, len(model.estimator_weights_) // 2)
    else:
        module, name = path.split(".")
        call = partial(getattr(import_module(f"gpuboost.{module}"), name), model)
    yield against_a_pass(settings, call, saved, "a saved model")


CASES = {
    **{f"fit/{name}": Fit(source, STUMPS) for name, source in FORMS.items()},
    **{f"fit/{name}": Fit(source, shape) for name, (source, shape) in MODELS.items()},
    "fit/r2": Fit(regression, TREES, target=1.5),
    "fit/weights": Fit(weighted, STUMPS),
    "fit/imbalanced": Fit(partial(medium, rare=1 / 1000), STUMPS),
    "fit/100-classes": Fit(partial(generated, rows=50_000, classes=100), Shape(200)),
    "fit/1000-classes": Fit(partial(generated, rows=20_000, classes=1000), Shape(1000)),
    "fit/100-rows": Fit(partial(generated, rows=100), STUMPS),
    "fit/10k-rows": Fit(partial(generated, rows=10_000), STUMPS),
    "fit/early-stopping": Fit(medium, STUMPS, method="fit_validated"),
    "fit/warm-start": Fit(medium, STUMPS, method="fit_resumed"),
    "fit/grid-search": grid_search,
    **{f"predict/{name}": Call(source, STUMPS) for name, source in FORMS.items()},
    **{f"predict/{name}": Call(source, shape, rows=50_000) for name, (source, shape) in MODELS.items()},
    "predict/r2": Call(regression, TREES, target=1.5),
    "predict/one-row-frame": Call(FORMS["pandas"], STUMPS, rows=1),
    "predict/100-rows": Call(medium, STUMPS, rows=100),
    "predict/10m-rows": Call(medium, STUMPS, rows=10_000_000),
    **{name: Call(medium, STUMPS, name) for name in METHODS + STAGED_METHODS},
    "shap_values/stumps": Call(medium, STUMPS, "shap_values", rows=20_000),
    "shap_values/depth3": Call(medium, TREES, "shap_values", rows=5000),
    "save-and-load": save_and_load,
    **{
        name: partial(labelled_rows_call, name=name)
        for name in ("score", "staged_score", "staged_sample_weights", "margins", "suspect_labels")
    },
    "truncate": partial(model_call, path="truncate"),
    "rules": partial(model_call, path="explain.rules"),
    "to_onnx": partial(model_call, path="export.to_onnx"),
    "from_sklearn": partial(model_call, path="export.from_sklearn", library=ScikitAdaBoost),
}
