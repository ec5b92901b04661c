"""The real CUDA backend on the stand-ins for CuPy, and the problems that the CUDA tests share."""

import importlib.util
import pkgutil
import sys
from contextlib import contextmanager
from functools import cache
from types import ModuleType

import cuda_arrays
import cuda_threads
import numpy as np
import pytest
import scipy.sparse

from gpuboost import AdaBoostClassifier, AdaBoostRegressor, backends

MODULES = [m.name for m in pkgutil.iter_modules(backends.__path__, "gpuboost.backends.") if ".cuda" in m.name]

_cupyx = ModuleType("cupyx")
_cupyx.jit = cuda_threads.jit
_STAND_INS = {"cupy": cuda_arrays.cupy, "cupyx": _cupyx, "array_api_compat.cupy": cuda_arrays.xp}


def _install(patch, modules):
    for name, module in modules.items():
        patch.setitem(sys.modules, name, module)
        package, _, attribute = name.rpartition(".")
        if package:
            patch.setattr(sys.modules[package], attribute, module, raising=False)


@cache
def _backend_modules():
    """Copies of the backend's modules that are bound to the stand-ins."""
    specs = {name: importlib.util.find_spec(name) for name in MODULES}
    modules = {name: importlib.util.module_from_spec(spec) for name, spec in specs.items()}
    with pytest.MonkeyPatch.context() as patch:
        _install(patch, _STAND_INS | modules)
        # Each after those that it imports.
        for name in sorted(
            MODULES, key=lambda name: ("_jit" not in name, "_kernels" not in name, -len(name))
        ):
            specs[name].loader.exec_module(modules[name])
    return modules


@contextmanager
def stand_in(small=True):
    """Make CuPy the stand-in, and yield the backend of its first device.

    `small` shrinks blocks, grids and runs, so that a few dozen rows make every loop go round.
    """
    modules = _backend_modules()
    with pytest.MonkeyPatch.context() as patch:
        _install(patch, _STAND_INS | modules)
        if small:
            sizes = {"THREADS": 4, "_WARP": 3, "MOST_BLOCKS": 3, "_RUN_ROWS": 16, "_PANEL_WIDTH": 3}
            for module in modules.values():
                for name in sizes.keys() & vars(module).keys():
                    patch.setattr(module, name, sizes[name])
        yield backends.cuda_backend("cuda:0")


def backend_module(name):
    return _backend_modules()[f"gpuboost.backends.{name}"]


ALGORITHMS = ["discrete", "SAMME", "SAMME.R", "MH", "R2"]
# A kind of problem -> the estimator's parameters.
KINDS = {
    "stumps": {},
    "trees": {"max_depth": 3},
    "deep": {"max_depth": 7, "n_estimators": 2},
    "quantiles": {"max_bins": 8, "max_depth": 2},
    "exact": {"max_bins": None},
    "missing": {"max_depth": 2},
    "categories": {"max_depth": 2, "categorical_features": [2]},
    "sparse": {"max_depth": 2},
    "weights": {"max_depth": 2},
    "min_samples_leaf": {"max_depth": 2, "min_samples_leaf": 7},
    "max_features": {"max_depth": 2, "max_features": 2, "random_state": 0},
}


def make_problem(algorithm, kind, n_rows=60, **parameters):
    """Return an estimator, and X, y and sample_weight on the host."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n_rows, 4))
    X[:, 1], X[:, 2], X[:, 3] = X[:, 1].round(1), rng.integers(0, 4, n_rows), X[:, 3].round()
    signal = X[:, 0] + X[:, 1] * X[:, 3] + 2 * (X[:, 2] == 1) + rng.normal(size=n_rows)
    if kind in ("missing", "categories"):
        X[rng.random(X.shape) < 0.15] = np.nan
    if kind == "sparse":
        X = scipy.sparse.csr_array(X * (rng.random(X.shape) < 0.6))
    weight = rng.integers(0, 4, n_rows) * 0.7 if kind == "weights" else None
    parameters = {"n_estimators": 4, "max_depth": 1} | KINDS[kind] | parameters
    if algorithm == "R2":
        return AdaBoostRegressor(**parameters), X, signal, weight
    y = np.digitize(signal, [0.5] if algorithm == "discrete" else [-0.3, 1.2])
    return AdaBoostClassifier(algorithm=algorithm.replace("discrete", "SAMME"), **parameters), X, y, weight


def assert_same_model(found, expected):
    """The same splits, and weights within 1e-9."""
    for name in ("tree_start", "feature", "threshold", "is_category", "missing_left", "left", "column"):
        np.testing.assert_array_equal(*(getattr(m._model.learners, name) for m in (found, expected)), name)
    for name in ("value", "cover"):
        np.testing.assert_allclose(*(getattr(m._model.learners, name) for m in (found, expected)), 1e-9, 1e-9)
    for name, values in expected.history_.items():
        np.testing.assert_allclose(found.history_[name], values, rtol=1e-9, atol=1e-12, err_msg=name)
    assert found.stop_reason_ == expected.stop_reason_


def scores(model, X):
    return model.votes(X) if isinstance(model, AdaBoostClassifier) else model.predict(X)
