"""What only a fresh process shows: imports, forks, and an install that cannot be written to."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import gpuboost

PACKAGE = Path(gpuboost.__file__).parent


def run(code, folder=PACKAGE.parent, **variables):
    environment = os.environ | variables | {"PYTHONPATH": str(folder)}
    result = subprocess.run(
        [sys.executable, "-c", code], cwd=folder, env=environment, capture_output=True, text=True, timeout=280
    )
    assert result.returncode == 0, result.stderr
    return result.stdout.splitlines()


def test_importing_and_a_small_fit_load_nothing_heavy():
    code = """
import sys, numpy as np, gpuboost
heavy = {"cupy", "numba", "matplotlib"}
print(heavy & set(sys.modules))
X = np.random.default_rng(0).normal(size=(1000, 20))
for model in gpuboost.AdaBoostClassifier(), gpuboost.AdaBoostRegressor():
    model.fit(X, X.sum(axis=1) > 0).predict(X)
print(heavy & set(sys.modules))
"""
    assert run(code) == ["set()", "set()"]


def test_grid_searches_after_a_threaded_fit():
    code = """
import threading, joblib, numpy as np, gpuboost
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

gpuboost.use_compiled_kernels()
X = np.random.default_rng(0).normal(size=(12_000, 64))
y = X[:, :3].sum(axis=1) > 0
model = gpuboost.AdaBoostClassifier(n_estimators=3, n_jobs=2)
model.fit(X, y).predict(X)
assert any(thread.name.startswith("gpuboost") for thread in threading.enumerate())
pipeline, grid = make_pipeline(StandardScaler(), model), {"adaboostclassifier__max_depth": [1, 2]}
for name in "sequential", "threading", "multiprocessing", "loky":
    with joblib.parallel_config(name):
        search = GridSearchCV(pipeline, grid, cv=2, n_jobs=2, refit=False, error_score="raise").fit(X, y)
    print(search.cv_results_["mean_test_score"].tolist())
"""
    sequential, *parallel = run(code)
    assert parallel == [sequential] * 3


def test_an_install_with_nowhere_to_cache(tmp_path):
    # Permissions do not bind root, but nobody can make a folder where a file stands.
    shutil.copytree(PACKAGE, tmp_path / "gpuboost", ignore=shutil.ignore_patterns("__pycache__"))
    blocked = tmp_path / "gpuboost" / "backends" / "cpu" / "__pycache__"
    blocked.touch()
    code = """
import numpy as np, gpuboost
model = gpuboost.AdaBoostClassifier().fit([[0], [1]], [0, 1])
gpuboost.use_compiled_kernels()
print(model.predict([[0.2], [0.8]]).tolist())
from gpuboost.backends.cpu.binning import assign_codes
print(len(assign_codes.signatures), assign_codes.stats.cache_path)
"""
    homes = dict.fromkeys(["HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"], str(blocked))
    assert run(code, tmp_path, **homes) == ["[0, 1]", "1 None"]
