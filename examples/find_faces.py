"""Train a face detector from 100 faces, find the face in a photograph, and save the picture.

Everything ships with scikit-image: the faces are its subset of Labeled Faces in the Wild, and the
photograph is NASA's, of Eileen Collins.
"""

import numpy as np
from skimage import data

from gpuboost import plot
from gpuboost.vision import CascadeDetector

WITHOUT_FACES = ["brick", "clock", "coffee", "coins", "grass", "gravel", "moon", "page", "rocket", "text"]


def main(path="faces_found.png", n_stages=20, n_windows=2000):
    faces = data.lfw_subset()[:100]
    positives = np.concatenate([faces, faces[:, :, ::-1]])  # a mirrored face is a face too
    backgrounds = [getattr(data, name)() for name in WITHOUT_FACES] + [data.stereo_motorcycle()[0]]

    detector = CascadeDetector(
        n_stages=n_stages, n_windows=n_windows, n_jittered=3 * n_windows, random_state=0
    )
    detector.fit(positives, backgrounds)
    print(f"{detector.n_stages_} stages of {detector.history_['n_trees']} stumps: {detector.stop_reason_}")

    photograph = data.astronaut()
    boxes, scores = detector.detect(photograph, min_size=50)
    plot.detections(photograph, boxes[:1], scores[:1]).figure.savefig(path)
    print(f"The surest of {len(boxes)} boxes is drawn in {path}")
    return boxes


if __name__ == "__main__":
    main()
