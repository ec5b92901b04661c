"""Viola and Jones's object detector: parameters in, boxes out."""

from __future__ import annotations

from contextlib import closing
from numbers import Integral, Real
from os import PathLike
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator, _fit_context
from sklearn.utils import check_random_state
from sklearn.utils._param_validation import Interval, validate_params
from sklearn.utils.validation import check_is_fitted

from gpuboost._base import BaseAdaBoost
from gpuboost._images.opencv import cascade_xml, read_cascade
from gpuboost._images.pictures import is_list_of_pictures, read_grey
from gpuboost._images.window import Window
from gpuboost._saving.container import write_atomically
from gpuboost._saving.estimators import save_with
from gpuboost._training.watchers import ProgressBar
from gpuboost.backends import choose_backend
from gpuboost.backends.portable import Backend
from gpuboost.vision._finding import WORK_PER_PIXEL, find, read_sizes
from gpuboost.vision._samples import read_backgrounds, read_positives
from gpuboost.vision._stages import StageTrainer
from gpuboost.vision._training import CascadeStop, Fitted, grow
from gpuboost.vision._window import check_memory

_COUNT = Interval(Integral, 1, None, closed="left")
_SIZE = [Interval(Real, 0, None, closed="left"), "array-like", None]
_BYTES_PER_VALUE = 6  # of a feature of a window, while a stage is fitted


class CascadeDetector(BaseEstimator):
    """Finds an object in pictures, with a cascade of boosted stumps on Haar-like features.

    Parameters
    ----------
    n_stages : int, default=20
        The most stages to fit.
    hit_rate : float, default=0.995
        The share of its positives that each stage keeps.
    false_alarm_rate : float, default=0.5
        A stage is complete when no more than this share of its negatives passes.
    slack : float, default=1.0
        By how many votes the finished stages' thresholds are lowered, since objects in new pictures
        differ from the positives. Less gives a quicker scan, with fewer boxes both false and true.
    max_stumps : int, default=200
        A stage with this many stumps is complete anyway.
    n_windows : int, default=6000
        How many positives, and how many windows of the backgrounds, each stage learns from.
    n_jittered : int, default=20000
        How many shifted, zoomed, turned and noisy copies are added to the positives.
    n_features : int or None, default=None
        The features that each stage draws to choose from; None is a third of `n_windows`, or 300 if more.
    device : {"auto", "cpu", "cuda", "cuda:<index>"}, default="auto"
        "auto" scans a picture where it is, and moves only very large jobs to a GPU.
    n_jobs : int or None, default=None
        CPU threads. None uses all cores, within joblib's and threadpoolctl's limits.
    verbose : bool or "auto", default="auto"
        A progress bar; "auto" shows it after a few seconds, in a terminal or notebook.
    random_state : int, RandomState or None, default=None
        Seeds the jitter, the negatives and the features.

    Attributes
    ----------
    window_shape_ : (int, int)
        The height and width of the positives. Nothing smaller is found.
    n_stages_ : int
    history_ : dict of ndarray
        For each stage, "n_trees"; and unless it was imported, "hit_rate" and "false_alarm_rate" on
        its "n_positives" and "n_negatives", before `slack`.
    stop_reason_ : CascadeStop

    References
    ----------
    Viola and Jones (2001), Rapid object detection using a boosted cascade of simple features.

    Examples
    --------
    >>> import numpy as np
    >>> rng = np.random.default_rng(0)
    >>> spots, picture = rng.integers(0, 99, (50, 9, 9)), rng.integers(0, 99, (40, 60))
    >>> spots[:, 3:6, 3:6] += 150
    >>> detector = CascadeDetector(n_windows=200, n_jittered=200, n_features=200, random_state=0)
    >>> detector = detector.fit(spots, [picture])
    >>> picture[20:26, 30:36] += 150
    >>> boxes, scores = detector.detect(picture)
    >>> x, y, width, height = boxes[0]
    >>> bool(x < 33 < x + width and y < 23 < y + height)
    True
    """

    _parameter_constraints: ClassVar[dict[str, list]] = {
        **{name: [_COUNT] for name in ("n_stages", "max_stumps", "n_windows")},
        "n_features": [_COUNT, None],
        "hit_rate": [Interval(Real, 0, 1, closed="right")],
        "false_alarm_rate": [Interval(Real, 0, 1, closed="left")],
        "slack": [Interval(Real, 0, 100, closed="both")],
        "n_jittered": [Interval(Integral, 0, None, closed="left")],
        **{
            name: BaseAdaBoost._parameter_constraints[name]
            for name in ("device", "n_jobs", "verbose", "random_state")
        },
    }

    def __init__(
        self,
        *,
        n_stages: int = 20,
        hit_rate: float = 0.995,
        false_alarm_rate: float = 0.5,
        slack: float = 1.0,
        max_stumps: int = 200,
        n_windows: int = 6000,
        n_jittered: int = 20_000,
        n_features: int | None = None,
        device: str = "auto",
        n_jobs: int | None = None,
        verbose: bool | str = "auto",
        random_state: Any = None,
    ) -> None:
        self.n_stages, self.hit_rate, self.false_alarm_rate = n_stages, hit_rate, false_alarm_rate
        self.slack, self.max_stumps, self.n_features = slack, max_stumps, n_features
        self.n_windows, self.n_jittered = n_windows, n_jittered
        self.device, self.n_jobs, self.verbose, self.random_state = device, n_jobs, verbose, random_state

    @_fit_context(prefer_skip_nested_validation=True)
    def fit(self, positives: Any, backgrounds: Any) -> Self:
        """Fit the stages. Ctrl-C keeps the finished ones; any other failure changes nothing.

        Parameters
        ----------
        positives : array of shape (n, height, width), perhaps with channels
            Windows that the object fills, all in the same way.
        backgrounds : iterable of pictures
            Of any sizes, and without the object.
        """
        windows, pictures = read_positives(positives), read_backgrounds(backgrounds)
        window = Window.of(windows.shape[1:], False, None)
        n_features = min(self.n_features or max(self.n_windows // 3, 300), window.n_features)
        n_all = len(windows) + self.n_jittered
        n_values = 2 * self.n_windows * n_features + n_all * (windows[0].size + 4 * self.max_stumps)
        remedy = "lower n_features, n_windows, n_jittered or max_stumps"
        check_memory(Backend(), window, n_features, _BYTES_PER_VALUE * n_values // n_features, remedy)
        work = 30 * n_values + WORK_PER_PIXEL * sum(each.size for each in pictures)
        backend = choose_backend(self.device, "cpu", work, self.n_jobs)
        rates = self.hit_rate, self.false_alarm_rate
        trainer = StageTrainer(*rates, self.max_stumps, self.n_windows, n_features, self.n_jobs, backend)
        rng = np.random.default_rng(check_random_state(self.random_state).randint(2**31 - 1))
        fitted = None
        try:
            with closing(ProgressBar(self.verbose, self.n_stages, "Cascade", "stage")) as progress:
                for fitted in grow(windows, pictures, trainer, self.n_stages, self.n_jittered, rng):
                    progress(len(fitted.cascade))
        except KeyboardInterrupt:
            if fitted is not None:
                self._fitted = fitted.loosened(self.slack)
            raise
        assert fitted is not None
        self._fitted = fitted.loosened(self.slack)
        return self

    @validate_params(
        {
            "scale_factor": [Interval(Real, 1.001, None, closed="left")],
            "min_neighbors": [Interval(Integral, 0, None, closed="left")],
            "min_size": _SIZE,
            "max_size": _SIZE,
        },
        prefer_skip_nested_validation=True,
    )
    def detect(
        self,
        image: Any,
        scale_factor: float = 1.1,
        min_neighbors: int = 3,
        min_size: Any = None,
        max_size: Any = None,
    ) -> Any:
        """Return the boxes of the objects in a picture, and their scores, the surest first.

        Parameters
        ----------
        image : array of shape (height, width), or with RGB or RGBA channels; or a list of such arrays
            White is 255, or 1 for floats, or 65535.
        scale_factor : float, default=1.1
            The ratio between the sizes that are tried.
        min_neighbors : int, default=3
            A box needs more hits than this. 0 returns the hits themselves.
        min_size, max_size : number, (width, height) or None
            The sizes to try. If none lies between them, the one nearest `min_size` is tried, as in OpenCV.

        Returns
        -------
        boxes : (n, 4) integer ndarray of x, y, width and height
        scores : (n,) ndarray
            For a list of pictures, a list of such pairs.
        """
        cascade = self._get_fitted().cascade
        options = float(scale_factor), min_neighbors, read_sizes(min_size, max_size), self.device, self.n_jobs
        if is_list_of_pictures(image):
            return [find(cascade, read_grey(each, f"image[{i}]"), *options) for i, each in enumerate(image)]
        return find(cascade, read_grey(image, "image"), *options)

    @classmethod
    def from_opencv(cls, path: str | PathLike[str], **parameters: Any) -> Self:
        """Return the detector in an OpenCV file of Haar or LBP features; ValueError for any other file."""
        detector = cls(**parameters)
        detector._validate_params()
        detector._fitted = Fitted(read_cascade(Path(path)), CascadeStop.IMPORTED)
        return detector

    def to_opencv(self, path: str | PathLike[str]) -> None:
        """Write an XML file with which OpenCV 4's `CascadeClassifier` finds the same boxes."""
        write_atomically(Path(path), cascade_xml(self._get_fitted().cascade))

    def save(self, path: str | PathLike[str]) -> None:
        """Write the parameters and the stages to one pickle-free file, for `gpuboost.load`."""
        save_with(self, path, cascade=self._get_fitted().state())

    @property
    def window_shape_(self) -> tuple[int, int]:
        cascade = self._get_fitted().cascade
        return cascade.height, cascade.width

    @property
    def n_stages_(self) -> int:
        return len(self._get_fitted().cascade)

    @property
    def history_(self) -> dict[str, np.ndarray]:
        fitted = self._get_fitted()
        history = {"n_trees": fitted.cascade.n_trees} | fitted.history
        return {name: np.array(values) for name, values in history.items()}

    @property
    def stop_reason_(self) -> CascadeStop:
        return self._get_fitted().stop_reason

    def __sklearn_is_fitted__(self) -> bool:
        return "_fitted" in vars(self)

    def __getstate__(self) -> dict[str, Any]:
        state = dict(super().__getstate__())
        return state | ({"_fitted": self._fitted.state()} if "_fitted" in state else {})

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(dict(state))
        if "_fitted" in state:
            self._restore(state["_fitted"])

    def _get_fitted(self) -> Fitted:
        check_is_fitted(self)
        return self._fitted

    def _restore(self, state: dict[str, Any]) -> Self:
        self._fitted = Fitted.from_state(state)
        return self
