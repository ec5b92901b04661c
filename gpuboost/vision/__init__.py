"""Haar-like features of image windows, and Viola and Jones's feature selection by boosting."""

from gpuboost._images.window import FEATURE_TYPES
from gpuboost.vision._classifier import HaarClassifier
from gpuboost.vision._transformer import HaarFeatures

__all__ = ["FEATURE_TYPES", "HaarClassifier", "HaarFeatures"]

HaarClassifier.__module__ = HaarFeatures.__module__ = __name__  # so that their pickles name no private module
