"""Viola and Jones's feature selection on 24 x 24 windows."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np

from bench.comparisons import Fit, fitter
from bench.datasets import WINDOW, Dataset, faces
from bench.libraries import Ours, ScikitAdaBoost, Shape
from bench.memory import MB
from bench.results import Row, speedup
from bench.settings import Settings
from bench.timing import Contender, Timing, race

WINDOWS, ALL_FEATURES, SUBSET_FEATURES = 5000, 162_336, 2000
BLOCK_WINDOWS = 250
STUMPS = Shape(200)
PEER_WINDOWS, PEER_ROUNDS = 4, 2


def haar_values(images: np.ndarray) -> np.ndarray:
    from gpuboost.vision import HaarFeatures

    return HaarFeatures().fit_transform(images)


@cache
def feature_subset(settings: Settings) -> Dataset:
    """Return a table of Haar values small enough for any library to hold."""
    chosen = np.random.default_rng(0).choice(ALL_FEATURES, settings.scaled(SUBSET_FEATURES), replace=False)

    def table(images: np.ndarray) -> np.ndarray:
        blocks = np.split(images, range(BLOCK_WINDOWS, len(images), BLOCK_WINDOWS))
        return np.concatenate([haar_values(block).take(chosen, axis=1) for block in blocks], dtype=np.float32)

    return faces(settings, WINDOWS).with_features(table)


def haar_fitter(settings: Settings, data: Dataset) -> Contender:
    from gpuboost.vision import HaarClassifier

    def fit(trees: int) -> Any:
        return HaarClassifier(n_estimators=trees, **Ours(settings).options).fit(data.X, data.y)

    return Contender(
        Ours.name,
        run=partial(fit, STUMPS.trees),
        warm_up=partial(fit, 2),
        score=lambda model: data.score(model.predict(data.X_test)),
    )


def scikit_image_values(images: np.ndarray) -> Contender:
    from skimage.feature import haar_like_feature
    from skimage.transform import integral_image

    def compute(n_windows: int) -> list[np.ndarray]:
        integrals = (integral_image(image.astype(np.int64)) for image in images[:n_windows])
        return [haar_like_feature(integral, 0, 0, WINDOW, WINDOW) for integral in integrals]

    run, warm_up = partial(compute, PEER_WINDOWS), partial(compute, 1)
    return Contender("scikit-image", run, warm_up, peer=True, factor=len(images) / PEER_WINDOWS)


def all_features(settings: Settings) -> Iterator[Row]:
    data = faces(settings, WINDOWS)
    contenders, note = [haar_fitter(settings, data)], f"{data.shape}, {ALL_FEATURES:,} features, 200 stumps"
    if not settings.only_ours:
        subset = feature_subset(settings)
        factor = STUMPS.trees / PEER_ROUNDS * ALL_FEATURES / subset.X.shape[1]
        boosting = fitter(ScikitAdaBoost(settings), subset, Shape(PEER_ROUNDS), factor=factor, score=None)
        contenders += [scikit_image_values(data.X), boosting]
        note += (
            f"; theirs from {PEER_WINDOWS} windows and {PEER_ROUNDS} rounds on {subset.X.shape[1]:,} features"
        )
    ours, *stages = race(contenders, settings)
    total = [sum(stage.median for stage in stages)]
    pipeline = (
        [Timing("scikit-image and scikit-learn", True, extrapolated=True, seconds=total)] if stages else []
    )
    row = speedup([ours, *pipeline], 200, "time", note)
    yield row
    if ours.peak_bytes is not None:
        yield replace(
            row, value=ours.peak_bytes / MB, unit=" MB", at_least=None, at_most=3000, label="memory", note=""
        )


def transform(settings: Settings) -> Iterator[Row]:
    images = faces(settings, WINDOWS).X[:BLOCK_WINDOWS]
    peers = [] if settings.only_ours else [scikit_image_values(images)]
    timings = race([Contender(Ours.name, partial(haar_values, images)), *peers], settings)
    yield speedup(timings, 2, note=f"{len(images)} windows, {ALL_FEATURES:,} features")


CASES = {
    "all-features": all_features,
    "subset": Fit(feature_subset, STUMPS, target=3),
    "transform": transform,
}
