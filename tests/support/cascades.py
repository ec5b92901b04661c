"""Pictures and random cascades for the detector's tests, and OpenCV as their oracle."""

import cv2
import numpy as np
from skimage import color, data

from gpuboost._images.cascade import Cascade
from gpuboost.vision import CascadeDetector
from gpuboost.vision._training import CascadeStop, Fitted


def portrait():
    """A real face, in 128 x 150 pixels."""
    return (color.rgb2gray(data.astronaut()[:256:2, 80:380:2]) * 255).astype(np.uint8)


def stock(name):
    return f"{cv2.data.haarcascades}haarcascade_{name}.xml"


def rows(boxes):
    return sorted(np.reshape(boxes, (-1, 4)).tolist())


def opencv_boxes(path, picture, *arguments, **options):
    return rows(cv2.CascadeClassifier(str(path)).detectMultiScale(picture, *arguments, **options))


def random_detector(kind, rng, **parameters):
    """Three stages of "stumps", "trees", "tilted" trees or "lbp" trees, which pass many windows."""
    height, width = rng.integers(9, 14, 2).tolist()
    n_nodes = np.ones(9, int) if kind == "stumps" else rng.integers(1, 4, 9)
    shapes = {1: [[0, 0]], 2: [[0, 1], [0, 0]], 3: [[2, 1], [0, 0], [0, 0]]}
    children = np.concatenate([shapes[count] for count in n_nodes])
    count = len(children)
    sizes = rng.integers(1, 3, (count, 1, 2)).repeat(3, axis=1)
    corners = rng.integers([2, 0], 4 if kind == "lbp" else [width - 1, height - 3], (count, 3, 2))
    cascade = Cascade.of(
        height,
        width,
        kind == "lbp",
        n_trees=[2, 3, 4],
        stage_threshold=[0, 0, 0],
        n_nodes=n_nodes,
        boxes=np.concatenate([corners, sizes], axis=2),
        weights=rng.permutation(np.resize([[-1, 1, 0], [-2, 1.5, 0.5]], (count, 3))),
        is_tilted=rng.random(count) < (0.6 if kind == "tilted" else 0),
        threshold=rng.normal(0, 0.005, count),
        codes=rng.integers(-(2**31), 2**31, (count, 8)),
        children=children,
        votes=rng.uniform(0.2, 1, (count, 2)) * rng.choice([-1, 1], (count, 1)) * [-1, 1] * (children == 0),
    )
    detector = CascadeDetector(**parameters)
    detector._fitted = Fitted(cascade, CascadeStop.IMPORTED)
    return detector


def spots(rng, count=60):
    """9 x 12 windows with a bright middle."""
    windows = rng.integers(0, 120, (count, 9, 12), dtype=np.uint8)
    windows[:, 3:6, 4:8] += 100
    return windows


def clutter(rng, height=50, width=70):
    return rng.integers(0, 200, (height, width), dtype=np.uint8)
