"""Pictures of a fitted model. Each function draws in `ax`, or in a new figure, and returns the axes."""

try:
    import matplotlib  # noqa: F401
except ImportError as error:
    raise ImportError("gpuboost.plot needs matplotlib: `pip install matplotlib`.") from error

from gpuboost.plot._detections import detections
from gpuboost.plot._features import importances, shape_functions
from gpuboost.plot._images import haar_features, misclassified
from gpuboost.plot._rounds import learning_curve, margins, sample_weights
from gpuboost.plot._tree import tree

__all__ = [
    "detections",
    "haar_features",
    "importances",
    "learning_curve",
    "margins",
    "misclassified",
    "sample_weights",
    "shape_functions",
    "tree",
]
