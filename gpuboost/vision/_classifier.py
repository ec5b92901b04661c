"""AdaBoost on every Haar-like feature of a window."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import asdict
from typing import Any, ClassVar, cast

from sklearn.utils import Tags

from gpuboost._arrays import device_of
from gpuboost._ensemble.model import Model
from gpuboost._images.table import HaarReader, HaarTable, read_images
from gpuboost._images.window import Window
from gpuboost._inputs.read import Reader
from gpuboost._inputs.schema import Schema
from gpuboost.backends import choose_backend
from gpuboost.classifier import AdaBoostClassifier
from gpuboost.rules import ClassRule
from gpuboost.vision._transformer import HaarFeatures
from gpuboost.vision._window import DescribesFeatures, check_memory


class HaarClassifier(DescribesFeatures, AdaBoostClassifier):
    """Boosted trees on the Haar-like features of (n, height, width) images.

    A fit computes the features in blocks, straight into bins, and prediction computes only the
    chosen ones. The parameters not listed here, the methods and the attributes are those of
    `AdaBoostClassifier`, with images for `X` and `X_val` and `HaarFeatures`' columns for features.

    Parameters
    ----------
    feature_types : str, list of str or None, default=None
        Some of "type-2-x", "type-2-y", "type-3-x", "type-3-y" and "type-4"; None is all five.
    normalize : bool, default=False
        Give each image's pixels mean 0 and variance 1 first, so that lighting does not matter.

    Attributes
    ----------
    window_shape_ : (int, int)
    n_features_in_ : int
        The number of Haar-like features, and the length of `feature_importances_`.

    References
    ----------
    Viola and Jones (2001), Rapid object detection using a boosted cascade of simple features.

    Examples
    --------
    >>> images = [[[0, 9], [0, 8]], [[7, 0], [9, 1]]]
    >>> model = HaarClassifier().fit(images, ["right", "left"])
    >>> model.predict([[[1, 6], [2, 7]]]).tolist()
    ['right']
    >>> model.describe_feature(model.estimators_[0].feature_index_)
    'type-2-x rows 0:1 columns 0:2'
    """

    _parameter_constraints: ClassVar[dict[str, list]] = {
        name: constraints
        for name, constraints in AdaBoostClassifier._parameter_constraints.items()
        if name not in ("estimator", "categorical_features")
    } | {name: HaarFeatures._parameter_constraints[name] for name in ("feature_types", "normalize")}

    estimator = None
    feature_types: Any
    normalize: bool
    class_weight: dict | str | None

    def __init__(
        self,
        *,
        feature_types: Any = None,
        normalize: bool = False,
        n_estimators: int = 50,
        learning_rate: float = 1.0,
        algorithm: str | ClassRule = "auto",
        weighting: str | Callable = "exponential",
        max_depth: int | None = 1,
        max_leaf_nodes: int | None = None,
        min_samples_leaf: int | float = 1,
        min_weight_fraction_leaf: float = 0.0,
        max_features: int | float | str | None = None,
        subsample: int | float | None = None,
        criterion: str = "auto",
        max_bins: int | None = 256,
        class_weight: dict | str | None = None,
        early_stopping: bool = False,
        validation_fraction: float = 0.1,
        n_iter_no_change: int = 10,
        scoring: str | Callable | None = None,
        warm_start: bool = False,
        device: str = "auto",
        n_jobs: int | None = None,
        verbose: bool | str = "auto",
        random_state: Any = None,
    ) -> None:
        self._store_parameters(locals())

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags = HaarFeatures().__sklearn_tags__().input_tags
        return tags

    def _fitted_features(self) -> tuple[Window, range]:
        window = cast(HaarReader, self._fitted_model().reader).window
        return window, range(window.n_features)

    def _read_training_tables(self, shard: Any, learner: Any, previous: Model | None) -> Reader:
        (part,) = shard.parts
        images = read_images(part.X)
        window = Window.of(images.shape[1:], self.normalize, self.feature_types)
        if previous is not None and (fitted := self._fitted_features()[0]) != window:
            raise ValueError(
                f"warm_start needs the same window as the fitted model, {asdict(fitted)}; "
                f"got {asdict(window)}."
            )
        work = len(images) * window.n_features * (30 + self.n_estimators)
        backend = choose_backend(self.device, device_of(images), work, self.n_jobs)
        # A code per image; an edge and two classes' weights per bin; and the feature's places in them.
        bytes_each = len(images) + 24 * min(len(images), self.max_bins or len(images)) + 100
        check_memory(backend, window, window.n_features, bytes_each, "use fewer images or a lower max_bins")
        part.table = HaarTable(images, window, backend)
        return HaarReader(Schema(window.n_features), window)
