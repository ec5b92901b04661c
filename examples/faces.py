"""Tell faces from other images with a few Haar-like features, as Viola and Jones did.

The images are the subset of Labeled Faces in the Wild that ships with scikit-image.
"""

import numpy as np
from skimage.data import lfw_subset
from sklearn.model_selection import train_test_split

from gpuboost.vision import HaarClassifier


def main(n_estimators=30, pixel_step=1):
    images = lfw_subset()[:, ::pixel_step, ::pixel_step]  # 100 faces, then 100 other images
    labels = np.repeat(["face", "other"], 100)
    X_train, X_test, y_train, y_test = train_test_split(images, labels, stratify=labels, random_state=0)

    model = HaarClassifier(n_estimators=n_estimators, normalize=True).fit(X_train, y_train)

    accuracy = model.score(X_test, y_test)
    importances = model.feature_importances_
    print(
        f"Test accuracy {accuracy:.1%} from {np.count_nonzero(importances)} of {len(importances):,} features"
    )
    for feature in np.argsort(-importances)[:3]:
        print(f"{importances[feature]:6.1%}  {model.describe_feature(feature)}")
    return accuracy


if __name__ == "__main__":
    main()
