"""A fitted estimator <-> a model file: its class, its parameters and its model's state."""

from __future__ import annotations

from importlib import import_module
from os import PathLike
from pathlib import Path
from typing import Any

from sklearn.base import ClassifierMixin, RegressorMixin

from gpuboost._errors import require
from gpuboost._saving.container import pack, read_sections, unpack, write_atomically
from gpuboost._saving.state import model_from, state_of

# The only classes that a file can name.
_MODULES = {
    "AdaBoostClassifier": "gpuboost.classifier",
    "AdaBoostRegressor": "gpuboost.regressor",
    "CascadeDetector": "gpuboost.vision",
    "DecisionStump": "gpuboost.stump",
    "FittedTree": "gpuboost.stump",
    "HaarClassifier": "gpuboost.vision",
}
_SINGLE_LEARNERS = ("DecisionStump", "FittedTree")
# What well-formed JSON of the wrong shape raises on its way into a model.
_MALFORMED = (ValueError, TypeError, LookupError, AttributeError, OverflowError, RecursionError)


def save(estimator: Any, path: str | PathLike[str]) -> None:
    model = estimator._fitted_model()
    model.forest("A model file", "It needs pickle or joblib.")
    save_with(estimator, path, model=state_of(model))


def save_with(estimator: Any, path: str | PathLike[str], **fitted: Any) -> None:
    """Write the estimator's class and parameters, and then its `fitted` state."""
    kind: Any = next(base for base in type(estimator).__mro__ if _is_listed(base))
    names = [name for name in kind._get_param_names() if hasattr(estimator, name)]
    parameters = {name: getattr(estimator, name) for name in names}
    content = {"class": kind.__name__, "parameters": parameters, **fitted}
    packed = pack(content)
    _estimator_from(content)  # never replace a good file by one that `load` would refuse
    write_atomically(Path(path), packed)


def load(path: str | PathLike[str]) -> Any:
    """Return the fitted estimator that `save` wrote to `path`. No code in the file is run.

    Raises
    ------
    ValueError
        If the file is truncated, damaged, in a newer format or not a model file.

    Examples
    --------
    >>> import pathlib, tempfile, gpuboost
    >>> model = gpuboost.AdaBoostClassifier().fit([[0], [1]], ["no", "yes"])
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     model.save(path := pathlib.Path(folder, "model.gpuboost"))
    ...     gpuboost.load(path).predict([[1]]).tolist()
    ['yes']
    """
    sections = read_sections(Path(path))
    try:
        return _estimator_from(unpack(*sections))
    except _MALFORMED as error:
        raise ValueError(
            f"{path} is damaged, or was written by a newer gpuboost ({type(error).__name__}: {error})."
        ) from error


def _is_listed(kind: type) -> bool:
    return ".".join(kind.__module__.split(".")[:2]) == _MODULES.get(kind.__name__)


def _estimator_from(content: dict[str, Any]) -> Any:
    name, parameters = content["class"], content["parameters"]
    require(name in _MODULES, "one of gpuboost's estimators")
    estimator = getattr(import_module(_MODULES[name]), name)(**parameters)
    if name not in _SINGLE_LEARNERS:
        estimator._validate_params()
    if name == "CascadeDetector":
        return estimator._restore(content["cascade"])
    require("estimators" not in content["model"], "built-in trees")
    model = model_from(content["model"], parameters.get("n_jobs"))
    other_task = ClassifierMixin if model.classes is None else RegressorMixin
    require(not isinstance(estimator, other_task), f"the model of a {name}")
    require(name not in _SINGLE_LEARNERS or len(model) == 1, "a single tree")
    require(name != "HaarClassifier" or not model.reader.takes_columns, "the window of a HaarClassifier")
    if name == "DecisionStump":
        require(model.rule.one_class_per_leaf and content["model"]["trees"]["tree_start"][1] <= 3, "a stump")
    return estimator._holding(model)
