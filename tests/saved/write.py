"""Writes a small model of each kind, with its predictions, for later releases to open.

Run `python tests/saved/write.py` when the format gets a new version, and keep the older folders.
"""

import json
import pickle
from pathlib import Path

import numpy as np
import pandas as pd

from gpuboost import AdaBoostClassifier, AdaBoostRegressor, DecisionStump
from gpuboost._saving.state import FORMAT_VERSION
from gpuboost.vision import HaarClassifier

METHODS = ("predict", "decision_function", "predict_proba")


def scrambled(*shape):
    """Return numbers in [0, 1) by integer arithmetic, which no release of NumPy will change."""
    return (np.arange(np.prod(shape), dtype=np.int64) ** 3 * 7919 % 1009 / 1009).reshape(shape)


def inputs(name):
    if name == "haar":
        return scrambled(40, 4, 5)
    a, b, c = scrambled(3, 40)
    city = [["Oslo", "Łódź", "Bern", None][int(4 * value)] for value in b]
    day = np.datetime64("2020-01-01") + (365 * c).astype("m8[D]")
    return pd.DataFrame({"size": np.where(a < 0.2, np.nan, a), "city": city, "day": day})


def fit_models():
    X, score = inputs("table"), scrambled(3, 40).sum(axis=0)
    two, three = score > 1.5, np.array(["low", "mid", "high"])[np.digitize(score, [1.2, 1.8])]
    few = {"n_estimators": 4}
    models = {
        "discrete": AdaBoostClassifier(class_weight={True: 2.0}, **few).fit(X, two),
        "samme": AdaBoostClassifier(algorithm="SAMME", max_depth=2, **few).fit(X, three),
        "samme_r": AdaBoostClassifier(algorithm="SAMME.R", **few).fit(X, three),
        "mh": AdaBoostClassifier(**few).fit(X[:30], three[:30], X_val=X[30:], y_val=three[30:]),
        "median": AdaBoostRegressor(max_depth=2, keep_best=False, **few).fit(X, score),
        "mean": AdaBoostRegressor(max_depth=2, aggregate="mean", loss="square", **few).fit(X, score),
        "gentle": AdaBoostClassifier(algorithm="GENTLE", weighting="mada", **few).fit(X, three),
        "stump": DecisionStump().fit(X, two),
        "haar": HaarClassifier(normalize=True, **few).fit(inputs("haar"), two),
    }
    return models | {"tree": models["median"].estimators_[1]}


def results(model, X):
    return {method: getattr(model, method)(X).tolist() for method in METHODS if hasattr(model, method)}


if __name__ == "__main__":
    folder = Path(__file__).with_name(f"v{FORMAT_VERSION}")
    folder.mkdir(exist_ok=True)
    for name, model in fit_models().items():
        model.save(folder / f"{name}.gpuboost")
        (folder / f"{name}.pickle").write_bytes(pickle.dumps(model, protocol=4))
        (folder / f"{name}.json").write_text(json.dumps(results(model, inputs(name))) + "\n")
