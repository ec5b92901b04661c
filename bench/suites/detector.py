"""The cascade detector against OpenCV 4: the same boxes, speed, memory, and what training gives."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from bench import memory
from bench.results import Row, speedup
from bench.scenes import arrays, pictures, scenes
from bench.settings import Settings, UnavailableError
from bench.timing import Contender, Timing, clock, race

# Each stock cascade's target: 3 for upright stumps, 2 for trees or tilted features.
STOCK = dict.fromkeys(
    [
        "frontalface_default",
        "frontalface_alt",
        "frontalface_alt_tree",
        "profileface",
        "eye",
        "frontalcatface",
    ],
    3,
) | {"license_plate_rus_16stages": 3}
STOCK |= dict.fromkeys(["frontalface_alt2", "lefteye_2splits", "righteye_2splits", "eye_tree_eyeglasses"], 2)
STOCK |= dict.fromkeys(["frontalcatface_extended", "fullbody", "upperbody", "lowerbody", "smile"], 2)
STOCK |= {"russian_plate_number": 2}
TIMED_SCENES = slice(3, None, 10)
TRAINCASCADE = {"n_stages": 15, "n_windows": 1000, "n_jittered": 0, "hit_rate": 0.995, "max_stumps": 100}
TRAINCASCADE_PRECISION = 0.634


def opencv() -> Any:
    try:
        import cv2
    except ImportError as error:
        raise UnavailableError("needs OpenCV 4") from error
    return cv2


def stock_path(name: str) -> str:
    return f"{opencv().data.haarcascades}haarcascade_{name}.xml"


def detector(path: str | None = None, **parameters: Any) -> Any:
    import gpuboost.vision

    kind = gpuboost.vision.CascadeDetector
    return (partial(kind.from_opencv, path) if path else kind)(device="cpu", **parameters)


def differences(ours: Any, path: str, images: list[np.ndarray]) -> Row:
    theirs, n_different, n_boxes = opencv().CascadeClassifier(path), 0, 0
    for image in images:
        for min_neighbors in (0, 3):
            found = (
                ours.detect(image, 1.1, min_neighbors)[0],
                theirs.detectMultiScale(image, 1.1, min_neighbors),
            )
            own, other = (sorted(np.reshape(boxes, (-1, 4)).tolist()) for boxes in found)
            n_different, n_boxes = n_different + (own != other), n_boxes + len(other)
    note = f"{len(images)} scenes, raw and grouped: {n_boxes:,} boxes"
    return Row(n_different, " lists differ", at_most=0, label="against OpenCV", note=note)


def same_boxes(settings: Settings, name: str) -> Iterator[Row]:
    yield differences(detector(stock_path(name)), stock_path(name), pictures(settings, "faces_test"))


def speed(settings: Settings, name: str) -> Iterator[Row]:
    images, theirs = (
        pictures(settings, "faces_test")[TIMED_SCENES],
        opencv().CascadeClassifier(stock_path(name)),
    )

    def contender(label: str, detect: Any, **options: Any) -> Contender:
        return Contender(
            label, lambda: [detect(image) for image in images], partial(detect, images[0]), **options
        )

    for threads in (1, 2):
        opencv().setNumThreads(threads)
        contenders = [contender("gpuboost", detector(stock_path(name), n_jobs=threads).detect)]
        contenders += [] if settings.only_ours else [contender("OpenCV", theirs.detectMultiScale, peer=True)]
        yield speedup(race(contenders, settings), STOCK[name], f"{threads} thr.", f"{len(images)} scenes")
    opencv().setNumThreads(settings.threads)


def large_pictures(settings: Settings) -> Iterator[Row]:
    ours, scene = detector(stock_path("frontalface_default")), pictures(settings, "faces_test")[3]
    ours.detect(scene)
    for megapixels, most in (0.5, None), (5, 16), (50, 16):  # the threads' own space outweighs the first
        side = int((megapixels * 1e6 * settings.scale) ** 0.5)
        picture = np.pad(scene, (0, side), mode="wrap")[:side, :side].copy()
        start = memory.reset_peak()
        seconds, (boxes, _) = clock(partial(ours.detect, picture), settings)
        timing = Timing("gpuboost", seconds=[seconds], peak_bytes=memory.peak_since(start))
        each = timing.peak_bytes and timing.peak_bytes / picture.size
        yield Row(each, " B/pixel", None, most, f"{megapixels} Mpx", f"{len(boxes):,} boxes", [timing])


def training(
    settings: Settings, name: str, tests: str, least: float, most_seconds: float, **options: Any
) -> Iterator[Row]:
    positives, backgrounds = arrays(settings, name)["positives"], pictures(settings, "backgrounds")
    if options:
        shrink = partial(opencv().resize, dsize=(18, 18), interpolation=opencv().INTER_AREA)
        positives = np.stack([shrink(window) for window in positives[: options["n_windows"]]])
    test, timing, precisions = scenes(settings, tests), Timing("gpuboost"), []
    detector(n_stages=2, n_jittered=0).fit(positives, backgrounds)
    for seed in range(1, settings.repeats + 1):
        ours = detector(random_state=seed, **options)
        timing.seconds.append(clock(partial(ours.fit, positives, backgrounds), settings)[0])
        precisions.append(test.average_precision(ours.detect(test.pictures)))
    note = f"{ours.n_stages_} stages, {ours.history_['n_trees'].sum():,} stumps"
    row = Row(
        max(timing.seconds), " s", at_most=most_seconds, label="slowest fit", note=note, timings=[timing]
    )
    yield row
    note = "by seed: " + ", ".join(f"{precision:.3f}" for precision in precisions)
    yield replace(
        row, value=min(precisions), unit="", at_least=least, at_most=None, label="least precision", note=note
    )
    with TemporaryDirectory() as folder:
        ours.to_opencv(path := str(Path(folder, "cascade.xml")))
        yield differences(ours, path, test.pictures[TIMED_SCENES])


CASES = {
    **{f"speed/{name}": partial(speed, name=name) for name in STOCK},
    **{f"boxes/{name}": partial(same_boxes, name=name) for name in STOCK},
    "memory": large_pictures,
    "train/faces": partial(training, name="faces_train", tests="faces_test", least=0.89, most_seconds=60),
    "train/cars": partial(training, name="cars_train", tests="cars_test_scale", least=0.9, most_seconds=60),
    "train/small": partial(
        training,
        name="faces_train",
        tests="faces_test",
        least=TRAINCASCADE_PRECISION,
        most_seconds=3,
        **TRAINCASCADE,
    ),
}
