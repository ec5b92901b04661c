"""What only a fresh process shows: imports, forks, and an install that cannot be written to."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import gpuboost
from gpuboost.backends import host_memory

PACKAGE = Path(gpuboost.__file__).parent


def run(code, folder=PACKAGE.parent, **variables):
    environment = os.environ | variables | {"PYTHONPATH": os.pathsep.join(map(str, [folder, PACKAGE.parent]))}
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


def test_a_fit_in_a_thread_outlives_the_main_one():
    code = """
import threading, numpy as np, gpuboost
gpuboost.use_compiled_kernels()
X = np.random.default_rng(0).normal(size=(12_000, 64))

def fit():
    threading.main_thread().join()
    y = X[:, 0] > 0
    print(gpuboost.AdaBoostClassifier(n_estimators=3, n_jobs=2).fit(X, y).score(X, y) > 0.99)

threading.Thread(target=fit).start()
"""
    assert run(code) == ["True"]


def test_a_damaged_or_full_cache_is_passed_over(tmp_path):
    (tmp_path / "own.py").write_text(
        "from gpuboost.backends.cpu.jit import kernel\n\n@kernel\ndef double(x):\n    return 2 * x\n"
    )
    code = """
import importlib, pathlib, resource, signal, own

def call():
    double = importlib.reload(own).double
    return double(4), sum(double.stats.cache_hits.values())

print(call(), call())
for suffix, content in ("nbi", b""), ("nbc", b"damaged"):
    next(pathlib.Path().rglob(f"*.{suffix}")).write_bytes(content)
    print(call(), call())
signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))
print(own.double(0.5))
"""
    assert run(code, tmp_path, NUMBA_CACHE_DIR=str(tmp_path)) == [*["(8, 0) (8, 1)"] * 3, "1.0"]


@pytest.mark.skipif(sys.platform != "linux", reason="sets an address limit")
def test_the_memory_check_obeys_ulimit():
    code = """
import resource, numpy as np, psutil, gpuboost
X = np.arange(100_000.0)[:, None]
resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + 10**9, -1))
try:
    gpuboost.AdaBoostClassifier().fit(X, X[:, 0] % 2000)
except ValueError as error:
    print("at least 1.6 GB" in str(error))
"""
    assert run(code) == ["True"]


def test_the_memory_check_obeys_a_container(tmp_path, monkeypatch):
    monkeypatch.setattr(host_memory, "CONTAINER_LIMITS", [tmp_path / "absent", tmp_path / "limit"])
    (tmp_path / "limit").write_text("max\n")
    assert host_memory.free_host_bytes() > 1 << 20
    (tmp_path / "limit").write_text("1048576\n")
    assert host_memory.free_host_bytes() == 0
