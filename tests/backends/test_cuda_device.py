"""Whole fits on a real GPU."""

import pickle
import subprocess
import sys

import numpy as np
import pytest
from cuda_cases import ALGORITHMS, KINDS, assert_same_model, make_problem, scores
from numpy.testing import assert_array_equal
from sklearn.base import clone

from gpuboost import AdaBoostClassifier
from gpuboost.vision import HaarClassifier

pytestmark = pytest.mark.gpu
N_ROWS = 3000


@pytest.fixture
def cupy():
    import cupy

    return cupy


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_the_model_is_that_of_the_cpu_and_the_same_in_every_run(cupy, algorithm, kind):
    model, X, y, weight = make_problem(algorithm, kind, N_ROWS, n_estimators=4 if kind == "deep" else 8)
    first, second = (clone(model).set_params(device="cuda").fit(X, y, weight) for _ in range(2))
    assert first.device_.startswith("cuda:")
    assert_same_model(first, model.set_params(device="cpu").fit(X, y, weight))
    for name, values in first.history_.items():
        assert_array_equal(second.history_[name], values, name)
    dense = X.toarray() if kind == "sparse" else X
    assert_array_equal(scores(second, cupy.asarray(dense)).get(), scores(first, X))


@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("dtype", ["uint8", "int64", "float16", "float32"])
def test_cupy_in_and_out(cupy, dtype, order):
    model, X, y, weight = make_problem("MH", "weights", N_ROWS)
    X = np.abs(40 * X).astype(dtype, order=order)
    expected = clone(model).fit(X, y, weight)
    assert_same_model(model.fit(*map(cupy.asarray, (X, y, weight))), expected)
    assert model.device_.startswith("cuda:")
    for name in ("predict", "predict_proba", "decision_function"):
        found = getattr(model, name)(cupy.asarray(X))
        assert isinstance(found, cupy.ndarray)
        np.testing.assert_allclose(found.get(), getattr(model, name)(X), atol=1e-12)


@pytest.mark.parametrize("on_own_stream", [False, True])
def test_torch_in_and_out(on_own_stream):
    torch = pytest.importorskip("torch")
    if not torch.cuda.is_available():
        pytest.skip("needs a CUDA build of PyTorch")
    model, X, y, _ = make_problem("SAMME", "trees", N_ROWS)
    expected = clone(model).fit(X, y)
    with torch.cuda.stream(torch.cuda.Stream() if on_own_stream else torch.cuda.default_stream()):
        source, labels = torch.tensor(X, device="cuda"), torch.tensor(y, device="cuda")
        tensor = torch.zeros_like(source)
        torch.cuda._sleep(200_000_000)  # so the table is still unwritten unless the fit waits for it
        found = model.fit(tensor.copy_(source), labels).predict(tensor)
        assert found.device == tensor.device
        assert_array_equal(found.cpu().numpy(), expected.predict(X))
    assert_same_model(model, expected)


def test_a_pickle_loads_without_cupy(cupy):
    model, X, y, _ = make_problem("MH", "trees", N_ROWS)
    votes = model.fit(cupy.asarray(X), y).votes(cupy.asarray(X)).get()
    script = """
import importlib.abc, pickle, sys

class NoCuPy(importlib.abc.MetaPathFinder):
    def find_spec(self, name, *arguments):
        if name.startswith("cupy"):
            raise ModuleNotFoundError(name)

sys.meta_path.insert(0, NoCuPy())
model, X, votes = pickle.load(sys.stdin.buffer)
assert (model.votes(X) == votes).all()
"""
    subprocess.run([sys.executable, "-c", script], input=pickle.dumps((model, X, votes)), check=True)


@pytest.mark.huge
def test_a_table_of_more_than_2_to_the_31_cells(cupy):
    """Only the last column varies, so the model must be that of this column alone."""
    n_rows, n_features = 2_200_000, 1024
    rng = np.random.default_rng(0)
    column = rng.integers(0, 256, (n_rows, 1), dtype=np.uint8)
    y = np.sin(column[:, 0] / 20) + rng.normal(size=n_rows) > 0
    X = cupy.zeros((n_rows, n_features), dtype=np.uint8)
    X[:, -1:] = cupy.asarray(column)
    assert X.size > 2**31
    model = AdaBoostClassifier(n_estimators=5).fit(X, y)
    expected = AdaBoostClassifier(n_estimators=5, device="cpu").fit(column, y)
    np.testing.assert_allclose(model.estimator_weights_, expected.estimator_weights_, rtol=1e-9)
    assert_array_equal(model.predict(X).get(), expected.predict(column))


@pytest.mark.parametrize("normalize", [False, True])
def test_haar_features(cupy, normalize):
    rng = np.random.default_rng(0)
    images, y = rng.integers(0, 256, (500, 5, 6), dtype=np.uint8), rng.integers(0, 2, 500)
    expected = HaarClassifier(n_estimators=10, normalize=normalize, device="cpu").fit(images, y)
    model = clone(expected).set_params(device="cuda").fit(cupy.asarray(images), y)
    assert_same_model(model, expected)
    assert_array_equal(model.predict(cupy.asarray(images)).get(), expected.predict(images))
