"""Single learners: the decision stump, and the trees of a fitted ensemble."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from sklearn.utils import Tags

from gpuboost._boosting.parameters import TreeParameters
from gpuboost._ensemble.forest import LEAF, Forest
from gpuboost._ensemble.model import Model
from gpuboost._ensemble.rough_probabilities import with_rough_probabilities
from gpuboost._fitted import FittedClassifier, FittedEstimator
from gpuboost._inputs.read import Reader
from gpuboost._inputs.shards import GIVEN, Part, Shard
from gpuboost._inputs.survey import read_training_tables
from gpuboost._inputs.tensors import leave_gpu
from gpuboost._training.fit import Job, fit_model
from gpuboost._training.read import read_targets
from gpuboost.rules import rule_for


class DecisionStump(FittedClassifier):
    """The one split with the least weighted error, searched over every midpoint.

    Attributes
    ----------
    feature_index_ : int
        The feature that is tested; 0 for a constant stump.
    threshold_ : float
        Rows with `x <= threshold_` go left. It is `-inf` where both sides vote for one class.
    categories_ : tuple or None
        For a categorical feature, the categories that go left; `threshold_` is then NaN.
    category_ : object or None
        The same, but the category itself where only one goes left.
    polarity_ : int
        With two classes, +1 if the right side predicts `classes_[1]` and -1 if not.
    missing_goes_left_ : bool

    Examples
    --------
    >>> stump = DecisionStump().fit([[0], [1], [2], [3]], [1, 1, 0, 0])
    >>> stump.feature_index_, stump.threshold_, stump.polarity_
    (0, 1.5, -1)
    """

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Find the split; ties go to the lowest feature, then the lowest threshold."""

        def read(device: str, previous: Model | None) -> Job:
            shard = Shard(Part(leave_gpu(X) if device == "cpu" else X, y, sample_weight))
            reader = Reader(read_training_tables(shard, "from_dtype"))
            classes, _, all_classes, *_ = read_targets(shard, has_classes=True)
            start = Model(rule_for("SAMME", len(classes)), reader, classes, all_classes=all_classes)
            rows = shard.samples[GIVEN][0]
            asked = 1, TreeParameters(1, criterion="error"), None, device
            return Job(start, rows, None, *asked, keeps_failed_first=True, needs_probabilities=False)

        return self._holding(with_rough_probabilities(fit_model(read, "auto", None, [])))

    @property
    def feature_index_(self) -> int:
        return max(int(self._tree.feature[0]), 0)

    @property
    def threshold_(self) -> float:
        if self._tree.feature[0] == LEAF:
            return -np.inf
        return np.nan if self._tree.is_category[0] else float(self._tree.threshold[0])

    @property
    def categories_(self) -> tuple[Any, ...] | None:
        if not self._tree.is_category[0]:
            return None
        return tuple(self._model.schema.categories[self.feature_index_][at] for at in self._tree.set_of(0))

    @property
    def category_(self) -> Any:
        categories = self.categories_
        return categories[0] if categories is not None and len(categories) == 1 else categories

    @property
    def polarity_(self) -> int:
        if self.n_classes_ > 2:
            raise AttributeError("polarity_ is defined for two classes only.")
        return 1 if self._model.classes[self._tree.column[-1]] != self.classes_[0] else -1

    @property
    def missing_goes_left_(self) -> bool:
        return bool(self._tree.missing_left[0])

    @property
    def _tree(self) -> Any:
        return self._fitted_model().learners

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.poor_score = True
        return tags


class FittedTree(FittedEstimator):
    """One tree of a fitted ensemble."""

    def get_depth(self) -> int:
        return int(self._fitted_model().forest("get_depth").depth[0])

    def get_n_leaves(self) -> int:
        return int(np.count_nonzero(self._fitted_model().forest("get_n_leaves").feature == LEAF))


class FittedTrees(Sequence):
    """The trees of a model as estimators, each made when it is asked for."""

    def __init__(self, model: Model) -> None:
        assert isinstance(model.learners, Forest)
        self._model = model
        self._kind = (
            DecisionStump if model.rule.is_discrete and model.learners.depth.max() <= 1 else FittedTree
        )

    def __len__(self) -> int:
        return len(self._model)

    def __getitem__(self, index: Any) -> Any:
        chosen = range(len(self))[index]
        if isinstance(chosen, range):
            return [self[i] for i in chosen]
        return self._kind()._holding(self._model.slice(chosen, chosen + 1))

    def __repr__(self) -> str:
        return f"<{len(self)} x {self._kind.__name__}>"
