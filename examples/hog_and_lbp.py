"""Boost on scikit-image's HOG and LBP descriptors in a Pipeline, to tell faces from other images."""

import numpy as np
from skimage.data import lfw_subset
from skimage.feature import hog, local_binary_pattern
from skimage.util import img_as_ubyte
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline, make_union
from sklearn.preprocessing import FunctionTransformer

from gpuboost import AdaBoostClassifier

NEIGHBOURS = 8


def hog_features(images):
    return np.stack([hog(image, pixels_per_cell=(6, 6), cells_per_block=(2, 2)) for image in images])


def lbp_histograms(images):
    patterns = (local_binary_pattern(image, NEIGHBOURS, R=1, method="uniform") for image in images)
    return np.stack([np.bincount(codes.astype(int).ravel(), minlength=NEIGHBOURS + 2) for codes in patterns])


def main(n_estimators=100, n_folds=5):
    images = img_as_ubyte(lfw_subset())  # 100 faces from Labeled Faces in the Wild, then 100 other images
    labels = np.repeat(["face", "other"], 100)
    gradients, textures = FunctionTransformer(hog_features), FunctionTransformer(lbp_histograms)

    accuracy = {}
    for name, features in {
        "HOG": gradients,
        "LBP": textures,
        "both": make_union(gradients, textures),
    }.items():
        pipeline = make_pipeline(features, AdaBoostClassifier(n_estimators=n_estimators))
        accuracy[name] = cross_val_score(pipeline, images, labels, cv=n_folds).mean()
        print(f"{name:5} {accuracy[name]:.1%} cross-validated accuracy")
    return accuracy


if __name__ == "__main__":
    main()
