"""Fast AdaBoost on CPUs and GPUs, with scikit-learn's API."""

from gpuboost import rules
from gpuboost._ensemble.model import StopReason
from gpuboost._errors import DeviceError
from gpuboost._saving.estimators import load
from gpuboost._training.diagnosis import BoostingWarning
from gpuboost.backends import use_compiled_kernels
from gpuboost.classifier import AdaBoostClassifier
from gpuboost.regressor import AdaBoostRegressor
from gpuboost.stump import DecisionStump

__version__ = "0.1.0"

__all__ = [
    "AdaBoostClassifier",
    "AdaBoostRegressor",
    "BoostingWarning",
    "DecisionStump",
    "DeviceError",
    "StopReason",
    "load",
    "rules",
    "use_compiled_kernels",
]
