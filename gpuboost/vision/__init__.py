"""Haar-like features of image windows, and Viola and Jones's feature selection and object detector."""

from gpuboost._images.window import FEATURE_TYPES
from gpuboost.vision._classifier import HaarClassifier
from gpuboost.vision._detector import CascadeDetector
from gpuboost.vision._training import CascadeStop
from gpuboost.vision._transformer import HaarFeatures

__all__ = ["FEATURE_TYPES", "CascadeDetector", "CascadeStop", "HaarClassifier", "HaarFeatures"]

# So that their pickles name no private module.
CascadeDetector.__module__ = HaarClassifier.__module__ = HaarFeatures.__module__ = __name__
