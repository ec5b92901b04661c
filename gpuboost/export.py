"""Models out to ONNX, single trees out to scikit-learn, and its AdaBoost in."""

from __future__ import annotations

import copy
from typing import TYPE_CHECKING, Any

import numpy as np
import sklearn.ensemble
from sklearn.base import clone, is_classifier
from sklearn.utils.validation import check_is_fitted

from gpuboost._export.from_sklearn import converted
from gpuboost._export.sklearn_votes import calibrated_without_rows
from gpuboost._export.to_sklearn import sklearn_tree
from gpuboost._fitted import FittedEstimator
from gpuboost._training.calibration import calibrated
from gpuboost._training.read import read_sample
from gpuboost._training.sklearn_tree import TREE_PARAMETERS, as_tree_parameters
from gpuboost.classifier import AdaBoostClassifier
from gpuboost.explain._access import tree_of
from gpuboost.regressor import AdaBoostRegressor

if TYPE_CHECKING:
    from onnx import ModelProto

__all__ = ["from_sklearn", "to_onnx", "to_sklearn_tree"]


def to_onnx(model: FittedEstimator, dtype: Any = np.float32) -> ModelProto:
    """Return a fitted model of built-in trees as an ONNX model.

    Parameters
    ----------
    model : AdaBoostClassifier, AdaBoostRegressor, DecisionStump or one of their `estimators_`
    dtype : {numpy.float32, numpy.float64}, default=numpy.float32
        Of the input, the probabilities and the values. Comparisons and sums are float64 in both.

    Returns
    -------
    onnx.ModelProto
        From "X" of shape (n_rows, n_features) to "label" (n_rows,) and "probabilities"
        (n_rows, n_classes), or to "value" (n_rows,). NaN is missing, and a category is its
        position in the lists of the "categories" metadata, or -1 if it is not there.

    Examples
    --------
    >>> import onnxruntime
    >>> exported = to_onnx(AdaBoostClassifier().fit([[0], [1]], ["no", "yes"]))
    >>> session = onnxruntime.InferenceSession(exported.SerializeToString())
    >>> session.run(["label"], {"X": np.float32([[0.9]])})[0].tolist()
    ['yes']
    """
    if not isinstance(model, FittedEstimator):
        raise TypeError(
            f"to_onnx takes a gpuboost estimator, not {_full_name(model)}. "
            "from_sklearn converts scikit-learn's AdaBoost into one."
        )
    if np.dtype(dtype) not in (np.float32, np.float64):
        raise ValueError(f"dtype must be float32 or float64, got {np.dtype(dtype)}.")
    fitted = model._fitted_model()
    fitted.forest("to_onnx")
    if not fitted.reader.takes_columns:
        raise ValueError(
            "to_onnx exports models of tables, not of images. Fit an AdaBoostClassifier on the output "
            "of HaarFeatures, and export that."
        )
    from gpuboost._export.onnx_graph import build_model

    return build_model(fitted, np.dtype(dtype))


def to_sklearn_tree(tree: FittedEstimator) -> Any:
    """Return one tree of a model, such as `model[0]`, as a fitted scikit-learn tree that predicts the same.

    It is for `plot_tree`, `export_text` and the like. Its sample counts are out of 10,000, and its
    values and impurities describe the tree's own answers, since a model keeps no training labels.

    Returns
    -------
    sklearn.tree.DecisionTreeClassifier or sklearn.tree.DecisionTreeRegressor

    Examples
    --------
    >>> from sklearn.tree import export_text
    >>> model = AdaBoostClassifier().fit([[0], [1]], ["no", "yes"])
    >>> print(export_text(to_sklearn_tree(model[0])), end="")
    |--- feature_0 <= 0.50
    |   |--- class: no
    |--- feature_0 >  0.50
    |   |--- class: yes
    """
    model, forest = tree_of(tree, "to_sklearn_tree")
    if forest.is_category.any():
        raise ValueError(
            f"{model.schema.describe(int(forest.feature[forest.is_category][0]))} is split by category, and "
            "a scikit-learn tree has only thresholds. Use gpuboost.plot.tree or gpuboost.explain.rules."
        )
    return sklearn_tree(model, forest)


def from_sklearn(fitted: Any, X: Any = None, y: Any = None) -> AdaBoostClassifier | AdaBoostRegressor:
    """Return a fitted scikit-learn AdaBoost of trees as a gpuboost model that predicts the same.

    `predict` and `decision_function` are scikit-learn's; `predict_proba` is gpuboost's.

    Parameters
    ----------
    fitted : sklearn.ensemble.AdaBoostClassifier or sklearn.ensemble.AdaBoostRegressor
    X, y : optional
        A classifier's training rows, from which its probabilities are estimated. Without
        them, the estimate rests on the class weights in the leaves, and is rougher.

    Examples
    --------
    >>> theirs = sklearn.ensemble.AdaBoostClassifier().fit([[0], [1]], ["no", "yes"])
    >>> from_sklearn(theirs).predict([[0.9]]).tolist()
    ['yes']
    """
    if type(fitted) not in (sklearn.ensemble.AdaBoostClassifier, sklearn.ensemble.AdaBoostRegressor):
        raise TypeError(
            "from_sklearn takes sklearn.ensemble's AdaBoostClassifier or AdaBoostRegressor, not "
            f"{_full_name(fitted)}. From a pipeline or a search, pass that step alone."
        )
    check_is_fitted(fitted)
    model = converted(fitted)
    if X is not None or y is not None:
        model = calibrated(model, read_sample(model.reader.read(X, "from_sklearn"), model, y), 1.0)
    elif is_classifier(fitted):
        model = calibrated_without_rows(model, fitted)
    tree = as_tree_parameters(fitted.estimator_, is_classifier(fitted))
    parameters = (
        {"estimator": clone(fitted.estimator_)}
        if tree is None
        else {name: getattr(tree, name) for name in TREE_PARAMETERS} | {"max_bins": None}
    )
    parameters |= {name: getattr(fitted, name) for name in ("n_estimators", "learning_rate")}
    parameters["random_state"] = copy.deepcopy(fitted.random_state)
    if is_classifier(fitted):
        return AdaBoostClassifier(algorithm="SAMME", **parameters)._holding(model)
    return AdaBoostRegressor(loss=fitted.loss, keep_best=False, **parameters)._holding(model)


def _full_name(instance: Any) -> str:
    return f"{type(instance).__module__}.{type(instance).__name__}"
