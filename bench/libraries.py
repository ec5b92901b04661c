"""gpuboost and its peers behind one interface, with their hyperparameters matched."""

import pickle
from collections.abc import Callable
from dataclasses import dataclass, replace
from importlib.util import find_spec
from itertools import islice
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import scipy.sparse
from sklearn import ensemble, tree

import gpuboost
from bench.datasets import Dataset, on_host
from bench.settings import Settings

# AdaBoost's rate of 1, with no penalty, is too bold a step for a gradient booster.
BOOSTER_RATE = 0.5
BOOSTER_L2 = 1.0

Predictor = Callable[[Any], Any]


@dataclass(frozen=True)
class Shape:
    """The ensemble that everyone is asked to fit."""

    trees: int
    depth: int = 1
    algorithm: Any = "SAMME"
    keep_best: bool = False
    weighting: Any = "exponential"
    leaves: int | None = None  # grown best first
    subsample: float | None = None

    def booster_rounds(self, data: Dataset) -> int:
        """A booster grows a tree per class per round; an MH or Gentle tree does the work of such a round."""
        if data.n_classes <= 2 or self.algorithm in ("MH", "GENTLE"):
            return self.trees
        return max(self.trees // data.n_classes, 1)


@dataclass(frozen=True)
class Library:
    """The defaults are scikit-learn's conventions; a library overrides what it does otherwise, or faster."""

    settings: Settings
    name: ClassVar[str]
    module: ClassVar[str]

    def estimator(self, data: Dataset, shape: Shape) -> Any:
        raise NotImplementedError

    def accepts(self, data: Dataset) -> bool:
        return True

    def placed(self, data: Dataset) -> Dataset:
        """Return `data` on a device that this library reads from."""
        return data

    def fit(self, data: Dataset, shape: Shape, **fit_options: Any) -> Any:
        return self.estimator(data, shape).fit(
            data.X, data.y, sample_weight=data.sample_weight, **fit_options
        )

    def fit_validated(self, data: Dataset, shape: Shape, by_auc: bool = False) -> Any:
        """Fit with early stopping, too patient to end the fit, so that everyone grows every tree."""
        model = self.estimator(data, shape).set_params(early_stopping=True, n_iter_no_change=shape.trees)
        if by_auc:
            model.set_params(scoring="roc_auc")
        return model.fit(data.X, data.y, X_val=data.X_test, y_val=data.y_test)

    def fit_by_auc(self, data: Dataset, shape: Shape) -> Any:
        return self.fit_validated(data, shape, by_auc=True)

    def fit_resumed(self, data: Dataset, shape: Shape) -> Any:
        """Fit half of the trees, then the rest."""
        half = replace(shape, trees=shape.trees // 2)
        return self.resume(self.fit(data, half), data, half)

    def resume(self, model: Any, data: Dataset, more: Shape) -> Any:
        longer = self.estimator(data, replace(more, trees=2 * more.trees)).get_params()
        return model.set_params(**longer | {"warm_start": True}).fit(data.X, data.y)

    def predict(self, model: Any, X: Any) -> Any:
        return model.predict(X)

    def predict_after(self, model: Any, X: Any, rounds: int) -> Any:
        return next(islice(model.staged_predict(X), rounds - 1, None))

    def predictor(self, model: Any, call: str) -> Predictor | None:
        """Return the fastest documented way to get what the method `call` gives, if there is one."""
        return getattr(model, call, None)

    def save_and_load(self, model: Any, folder: Path) -> Any:
        path = folder / "model.pickle"
        path.write_bytes(pickle.dumps(model))
        return pickle.loads(path.read_bytes())


class Ours(Library):
    name = module = "gpuboost"

    def estimator(self, data: Dataset, shape: Shape, package: Any = gpuboost) -> Any:
        options = self.options | {"n_estimators": shape.trees, "max_depth": shape.depth}
        options |= {"max_leaf_nodes": shape.leaves, "subsample": shape.subsample, "random_state": 0}
        if data.regression:
            return package.AdaBoostRegressor(keep_best=shape.keep_best, **options)
        return package.AdaBoostClassifier(algorithm=shape.algorithm, weighting=shape.weighting, **options)

    @property
    def options(self) -> dict[str, Any]:
        return {"device": self.settings.device, "n_jobs": self.settings.threads, "verbose": False}

    def predictor(self, model: Any, call: str) -> Predictor | None:
        if call == "shap_values":
            from gpuboost.explain import shap_values

            return lambda X: shap_values(model, X)
        return super().predictor(model, call)

    def save_and_load(self, model: Any, folder: Path) -> Any:
        model.save(folder / "model.gpuboost")
        return gpuboost.load(folder / "model.gpuboost")


def booster_options(settings: Settings, data: Dataset, shape: Shape) -> dict[str, Any]:
    """Return the hyperparameters that XGBoost and LightGBM name alike."""
    return {
        "n_estimators": shape.booster_rounds(data),
        "max_depth": shape.depth,
        "learning_rate": BOOSTER_RATE,
        "reg_lambda": BOOSTER_L2,
        "n_jobs": settings.threads,
        "subsample": shape.subsample or 1.0,
    }


def native_predictor(
    call: str, scores: Predictor, probabilities: Predictor, shap: Predictor, leaves: Predictor
) -> Predictor | None:
    """Pick a booster's low-level call. It gives scores in place of labels, which spares it some work."""
    by_call = dict.fromkeys(["predict", "decision_function", "votes"], scores)
    by_call |= dict.fromkeys(["predict_proba", "predict_log_proba"], probabilities)
    return (by_call | {"shap_values": shap, "apply": leaves}).get(call)


class XGBoost(Library):
    name, module = "XGBoost", "xgboost"

    def options(self, data: Dataset, shape: Shape) -> dict[str, Any]:
        return booster_options(self.settings, data, shape) | {
            "max_leaves": shape.leaves or 0,
            "grow_policy": "lossguide" if shape.leaves else "depthwise",
            "max_bin": 256,
            "min_child_weight": 0,
            "tree_method": "hist",
            "enable_categorical": True,
            "device": self.settings.device,
        }

    def estimator(self, data: Dataset, shape: Shape) -> Any:
        from xgboost import XGBClassifier, XGBRegressor

        return (XGBRegressor if data.regression else XGBClassifier)(**self.options(data, shape))

    def accepts(self, data: Dataset) -> bool:
        return data.y.dtype.kind in "iuf"

    def fit_validated(self, data: Dataset, shape: Shape, by_auc: bool = False) -> Any:
        model = self.estimator(data, shape)
        model.set_params(early_stopping_rounds=shape.trees, eval_metric="auc" if by_auc else None)
        return model.fit(data.X, data.y, eval_set=[(data.X_test, data.y_test)], verbose=False)

    def resume(self, model: Any, data: Dataset, more: Shape) -> Any:
        return self.fit(data, more, xgb_model=model.get_booster())

    def predict_after(self, model: Any, X: Any, rounds: int) -> Any:
        return model.predict(X, iteration_range=(0, rounds))

    def predictor(self, model: Any, call: str) -> Predictor | None:
        from xgboost import DMatrix

        booster = model.get_booster()
        return native_predictor(
            call,
            scores=lambda X: booster.inplace_predict(X, predict_type="margin", validate_features=False),
            probabilities=lambda X: booster.inplace_predict(X, validate_features=False),
            shap=lambda X: booster.predict(DMatrix(X), pred_contribs=True),
            leaves=lambda X: booster.predict(DMatrix(X, enable_categorical=True), pred_leaf=True),
        )

    def save_and_load(self, model: Any, folder: Path) -> Any:
        from xgboost import Booster

        model.get_booster().save_model(folder / "model.ubj")
        return Booster(model_file=folder / "model.ubj")


class LightGBM(Library):
    name, module = "LightGBM", "lightgbm"

    def options(self, data: Dataset, shape: Shape) -> dict[str, Any]:
        return booster_options(self.settings, data, shape) | {
            "num_leaves": shape.leaves or 2**shape.depth,
            "subsample_freq": int(shape.subsample is not None),
            "max_bin": 255,
            "min_child_samples": 20,  # its default; at our 1 it is five times slower on sparse text
            "verbose": -1,
        }

    def estimator(self, data: Dataset, shape: Shape) -> Any:
        from lightgbm import LGBMClassifier, LGBMRegressor

        return (LGBMRegressor if data.regression else LGBMClassifier)(**self.options(data, shape))

    def fit_validated(self, data: Dataset, shape: Shape, by_auc: bool = False) -> Any:
        from lightgbm import early_stopping

        model = self.estimator(data, shape).set_params(metric="auc" if by_auc else None)
        stopping = early_stopping(shape.trees, verbose=False)
        return model.fit(data.X, data.y, eval_set=[(data.X_test, data.y_test)], callbacks=[stopping])

    def resume(self, model: Any, data: Dataset, more: Shape) -> Any:
        return self.fit(data, more, init_model=model.booster_)

    def predict_after(self, model: Any, X: Any, rounds: int) -> Any:
        return model.predict(X, num_iteration=rounds)

    def predictor(self, model: Any, call: str) -> Predictor | None:
        booster = model.booster_
        return native_predictor(
            call,
            scores=lambda X: booster.predict(X, raw_score=True),
            probabilities=booster.predict,
            shap=lambda X: booster.predict(X, pred_contrib=True),
            leaves=lambda X: booster.predict(X, pred_leaf=True),
        )

    def save_and_load(self, model: Any, folder: Path) -> Any:
        from lightgbm import Booster

        model.booster_.save_model(folder / "model.txt")
        return Booster(model_file=folder / "model.txt")


class HistGradientBoosting(Library):
    name, module = "scikit-learn HGB", "sklearn"

    def estimator(self, data: Dataset, shape: Shape) -> Any:
        regressor, classifier = (
            ensemble.HistGradientBoostingRegressor,
            ensemble.HistGradientBoostingClassifier,
        )
        return (regressor if data.regression else classifier)(
            max_iter=shape.booster_rounds(data),
            max_depth=shape.depth,
            max_leaf_nodes=shape.leaves,
            min_samples_leaf=1,
            learning_rate=BOOSTER_RATE,
            l2_regularization=BOOSTER_L2,
            early_stopping=False,
            random_state=0,
        )

    def accepts(self, data: Dataset) -> bool:
        return not scipy.sparse.issparse(data.X)


class PyBoost(Library):
    name, module = "Py-Boost", "py_boost"

    def placed(self, data: Dataset) -> Dataset:
        return data.moved(on_host)

    def fit(self, data: Dataset, shape: Shape, **fit_options: Any) -> Any:
        from py_boost import GradientBoosting

        model = GradientBoosting(
            {0: "mse", 2: "bce"}.get(data.n_classes, "crossentropy"),
            ntrees=shape.trees,  # one tree serves every class
            max_depth=shape.depth,
            max_bin=256,
            min_data_in_leaf=1,
            lr=BOOSTER_RATE,
            lambda_l2=BOOSTER_L2,
            verbose=shape.trees + 1,
        )
        model.fit(data.X, data.y)
        return model, data.n_classes

    def predict(self, model: Any, X: Any) -> Any:
        booster, n_classes = model
        outputs = booster.predict(X)  # (n_rows, n_outputs)
        if n_classes > 2:
            return outputs.argmax(axis=1)
        return outputs[:, 0] > 0.5 if n_classes else outputs[:, 0]

    def predictor(self, model: Any, call: str) -> Predictor | None:
        return model[0].predict if call == "predict" else None


class ScikitAdaBoost(Library):
    name, module = "scikit-learn AdaBoost", "sklearn"

    def estimator(self, data: Dataset, shape: Shape) -> Any:
        learner = tree.DecisionTreeClassifier(max_depth=shape.depth)
        return ensemble.AdaBoostClassifier(learner, n_estimators=shape.trees, random_state=0)


class OpenCV(Library):
    name, module = "OpenCV", "cv2"

    def accepts(self, data: Dataset) -> bool:
        return data.n_classes == 2

    def fit(self, data: Dataset, shape: Shape, **fit_options: Any) -> Any:
        import cv2

        model = cv2.ml.Boost_create()
        model.setBoostType(cv2.ml.BOOST_DISCRETE)
        model.setWeakCount(shape.trees)
        model.setMaxDepth(shape.depth)
        model.setMinSampleCount(1)
        model.setWeightTrimRate(0)  # by default it leaves the lightest rows out of each round
        model.train(np.asarray(data.X, np.float32), cv2.ml.ROW_SAMPLE, data.y.astype(np.int32))
        return model

    def predict(self, model: Any, X: Any) -> Any:
        return model.predict(np.asarray(X, np.float32))[1].ravel()


class Mlpack(Library):
    """Stumps only. It may take over the arrays that it is given, so it gets copies."""

    name = module = "mlpack"

    def fit(self, data: Dataset, shape: Shape, **fit_options: Any) -> Any:
        from mlpack import adaboost_train

        X, y = data.X.astype(np.float64), data.y.astype(np.intp)
        return adaboost_train(training=X, labels=y, iterations=shape.trees, tolerance=1e-300)["output_model"]

    def predict(self, model: Any, X: Any) -> Any:
        from mlpack import adaboost_classify

        return adaboost_classify(input_model=model, test=X.astype(np.float64))["predictions"]


BOOSTERS = {"cpu": (XGBoost, LightGBM, HistGradientBoosting), "cuda": (XGBoost, PyBoost)}
ADABOOSTS = (ScikitAdaBoost, OpenCV, Mlpack)
Kinds = tuple[type[Library], ...]


def peers(settings: Settings, data: Dataset, kinds: Kinds | None = None) -> list[Library]:
    """Return those of `kinds`, by default the device's boosters, that are installed and can take `data`."""
    if settings.only_ours:
        return []
    libraries = (kind(settings) for kind in kinds or BOOSTERS[settings.device] if find_spec(kind.module))
    return [library for library in libraries if library.accepts(data)]
