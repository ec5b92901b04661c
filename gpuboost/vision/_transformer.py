"""Haar-like features as a scikit-learn transformer."""

from __future__ import annotations

from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator, TransformerMixin, _fit_context
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from gpuboost._arrays import Array, device_of, to_host
from gpuboost._base import BaseAdaBoost
from gpuboost._images.table import HaarTable, read_images
from gpuboost._images.window import Window
from gpuboost._inputs.tensors import return_like
from gpuboost.backends import choose_backend
from gpuboost.backends.portable import Backend
from gpuboost.vision._window import DescribesFeatures, check_memory

_BYTES_PER_FEATURE = 300  # to work out its corners, or its name
_REMEDY = "pass a subset as `features`. HaarClassifier stores about one byte for each value"


class HaarFeatures(DescribesFeatures, TransformerMixin, BaseEstimator):
    """The Haar-like features of (n, height, width) images, with scikit-image's values and order.

    Parameters
    ----------
    feature_types : str, list of str or None, default=None
        Some of "type-2-x", "type-2-y", "type-3-x", "type-3-y" and "type-4"; None is all five.
    normalize : bool, default=False
        Give each image's pixels mean 0 and variance 1 first. A flat image's features are 0.
    features : array-like of int or None, default=None
        The features to compute, by their positions among all of `feature_types`; None is all.
    device : {"auto", "cpu", "cuda", "cuda:<index>"}, default="auto"
        Where to compute; "auto" is where the images are. The result goes where the images are.
    n_jobs : int or None, default=None
        CPU threads. None uses all cores, within joblib's and threadpoolctl's limits.

    Attributes
    ----------
    window_shape_ : (int, int)
    n_features_out_ : int

    Examples
    --------
    >>> haar = HaarFeatures(feature_types="type-2-x")
    >>> haar.fit_transform([[[1, 4, 9]]]).tolist()
    [[3.0, 5.0]]
    >>> haar.describe_feature(1), haar.rectangles(1)
    ('type-2-x rows 0:1 columns 1:3', [(0, 1, 1, 1, -1), (0, 2, 1, 1, 1)])
    """

    _parameter_constraints: ClassVar[dict[str, list]] = {
        "feature_types": [str, "array-like", None],
        "normalize": ["boolean"],
        "features": ["array-like", None],
        **{name: BaseAdaBoost._parameter_constraints[name] for name in ("device", "n_jobs")},
    }

    def __init__(
        self,
        *,
        feature_types: Any = None,
        normalize: bool = False,
        features: Any = None,
        device: str = "auto",
        n_jobs: int | None = None,
    ) -> None:
        self.feature_types, self.normalize, self.features = feature_types, normalize, features
        self.device, self.n_jobs = device, n_jobs

    @_fit_context(prefer_skip_nested_validation=True)
    def fit(self, X: Any, y: Any = None) -> Self:
        """Note the height and width of the images `X`."""
        window = Window.of(read_images(X).shape[1:], self.normalize, self.feature_types)
        if self.features is None:
            check_memory(Backend(), window, window.n_features, _BYTES_PER_FEATURE, _REMEDY)
            self._numbers = np.arange(window.n_features)
        else:
            self._numbers = _read_features(self.features, window)
        self._window, self.n_features_out_ = window, len(self._numbers)
        return self

    def transform(self, X: Any) -> Array:
        """Return (n, n_features_out_): int32 for 8-bit images that are not normalised, else float64."""
        window, numbers = self._fitted_features()
        images = read_images(X, window)
        device = device_of(images) if self.device == "auto" else self.device
        backend = choose_backend(device, device_of(images), 30 * len(images) * len(numbers), self.n_jobs)
        table = HaarTable(images, window, backend)
        bytes_each = _BYTES_PER_FEATURE + table.itemsize * len(images)
        check_memory(backend, window, len(numbers), bytes_each, _REMEDY)
        return return_like(table.matrix(numbers), X)

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """Return `describe_feature` of every column; images have no `input_features` to use."""
        window, numbers = self._fitted_features()
        return np.array(window.describe(numbers), dtype=object)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array, tags.input_tags.three_d_array = False, True
        return tags

    def _fitted_features(self) -> tuple[Window, np.ndarray]:
        check_is_fitted(self)
        return self._window, self._numbers


def _read_features(features: Any, window: Window) -> np.ndarray:
    numbers = to_host(features)
    is_list = numbers.ndim == 1 and len(numbers) and numbers.dtype.kind in "iu"
    if not (is_list and 0 <= int(numbers.min()) <= int(numbers.max()) < window.n_features):
        raise ValueError(
            f"features must list integers from 0 to {window.n_features - 1:,} for {window} images; "
            f"got {numbers!r}."
        )
    return numbers.astype(np.int64)
