"""Pictures with labelled objects, and how well a detector finds those."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np

from bench.settings import Settings

Found = tuple[np.ndarray, np.ndarray]  # boxes and scores
LEAST_OVERLAP = 0.3


def overlap(box: np.ndarray, objects: np.ndarray) -> np.ndarray:
    """Return by how much the intersection over union exceeds what a face needs."""
    ends = np.minimum(box[:2] + box[2:], objects[:, :2] + objects[:, 2:])
    common = np.maximum(ends - np.maximum(box[:2], objects[:, :2]), 0).prod(axis=1)
    return common / (box[2:].prod() + objects[:, 2:].prod(axis=1) - common) - LEAST_OVERLAP


def nearness(box: np.ndarray, objects: np.ndarray) -> np.ndarray:
    """Return how far the centre and width lie inside the UIUC ellipsoid, a quarter of a car each way."""
    error = box - objects
    errors = np.column_stack([error[:, :2] + error[:, 2:] / 2, error[:, 2]]) / objects[:, [2, 3, 2]]
    return 1 - 16 * (errors**2).sum(axis=1)


@dataclass(frozen=True)
class Scenes:
    pictures: list[np.ndarray]
    objects: list[np.ndarray]
    fit: Callable[[np.ndarray, np.ndarray], np.ndarray]  # at least 0 where a box counts as an object

    def average_precision(self, results: Sequence[Found]) -> float:
        """Each object goes to the surest box that fits it. Equal scores pass a threshold together."""
        ranked = []
        for (boxes, scores), objects in zip(results, self.objects, strict=True):
            for index in np.argsort(-np.asarray(scores, float), kind="stable"):
                fits = self.fit(boxes[index], objects)
                ranked.append((-float(scores[index]), is_right := (fits >= 0).any()))
                objects = np.delete(objects, fits.argmax(), axis=0) if is_right else objects
        negated, is_right = np.reshape(ranked, (-1, 2)).T
        _, level, n_boxes = np.unique(negated, return_inverse=True, return_counts=True)
        n_right = np.bincount(level, is_right)
        best_later = np.maximum.accumulate((n_right.cumsum() / n_boxes.cumsum())[::-1])[::-1]
        return float(n_right @ best_later) / sum(map(len, self.objects))


@cache
def arrays(settings: Settings, name: str) -> dict[str, np.ndarray]:
    with np.load(settings.file(f"{name}.npz", "detection")) as file:
        return dict(file)


def pictures(settings: Settings, name: str) -> list[np.ndarray]:
    file = arrays(settings, name)
    flat = np.split(file["pixels"], file["shapes"].prod(axis=1).cumsum())
    return [pixels.reshape(shape) for pixels, shape in zip(flat, file["shapes"], strict=False)]


def scenes(settings: Settings, name: str) -> Scenes:
    file, images = arrays(settings, name), pictures(settings, name)
    objects = [file["boxes"][file["box_image"] == index] for index in range(len(images))]
    return Scenes(images, objects, overlap if file["rule"] == "iou" else nearness)
