"""What must not change a model."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from oracle_cases import (
    assert_finite,
    assert_identical,
    assert_same_model,
    assert_same_rounds,
    booster,
    every_algorithm,
    problem,
    scores,
    splits_of,
)

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning", "ignore::gpuboost.BoostingWarning")

N_SEEDS = 4


@pytest.fixture(params=["numpy", "numba"])
def cpu(request, use_backend):
    use_backend(request.param)


def fit(algorithm, X, y, weight=None, **settings):
    return booster(algorithm, **{"n_estimators": 6, "max_depth": 2} | settings).fit(X, y, weight)


@every_algorithm
@pytest.mark.parametrize("max_bins", [4, 256])
def test_weights_equal_repeats(cpu, algorithm, max_bins):
    for seed in range(N_SEEDS):
        X, y = problem(algorithm, seed, 60, levels=[None, 9][seed % 2], missing=0.1 * (seed // 2))
        weight = np.random.default_rng(seed).integers(0, 4, len(y))
        weighted = fit(algorithm, X, y, weight, max_bins=max_bins)
        repeated = fit(algorithm, X.repeat(weight, axis=0), y.repeat(weight), max_bins=max_bins)
        assert_same_model(weighted, repeated, X)
        assert_allclose(weighted.feature_importances_, repeated.feature_importances_, atol=1e-9)
        if algorithm != "R2":
            assert_allclose(weighted.predict_proba(X), repeated.predict_proba(X), atol=1e-7)


@every_algorithm
@pytest.mark.parametrize("factor", [1e-300, 3.0, 1e307])
def test_the_scale_of_the_weights(algorithm, factor):
    X, y = problem(algorithm)
    weight = np.random.default_rng(0).uniform(0.5, 2, len(y))
    scaled, plain = (fit(algorithm, X, y, w, max_bins=16) for w in (weight * factor, weight))
    assert_same_model(scaled, plain, X)


@every_algorithm
def test_rows_without_weight_leave_no_trace(cpu, algorithm):
    X, y = problem(algorithm)
    # They bring a class, an outlier, missing values and extreme ones of their own.
    X[:5], X[5:10], y[:10] = np.nan, 1e9, -1e300 if algorithm == "R2" else -1
    settings = {"max_bins": 8} | ({"keep_best": True} if algorithm == "R2" else {})
    weighted = fit(algorithm, X, y, np.arange(len(y)) >= 10, **settings)
    without = fit(algorithm, X[10:], y[10:], **settings)
    assert splits_of(weighted) == splits_of(without)
    assert_same_rounds(weighted, without)
    assert_allclose(weighted.predict(X), without.predict(X), rtol=1e-8)


@every_algorithm
def test_row_order(cpu, algorithm):
    for seed in range(N_SEEDS):
        X, y = problem(algorithm, seed, levels=[None, 9][seed % 2], missing=0.1)
        order = np.random.default_rng(seed).permutation(len(y))
        assert_same_model(fit(algorithm, X[order], y[order], max_bins=8), fit(algorithm, X, y, max_bins=8), X)


@every_algorithm
def test_column_order(cpu, algorithm):
    X, y = problem(algorithm, n_rows=300, n_features=40)
    order = np.random.default_rng(0).permutation(40)
    plain, shuffled = (fit(algorithm, rows, y, max_bins=8, max_depth=1) for rows in (X, X[:, order].copy()))
    assert_same_rounds(plain, shuffled)
    assert_allclose(plain.feature_importances_[order], shuffled.feature_importances_)


@every_algorithm
@pytest.mark.parametrize("transform", [np.exp, lambda x: x**3 * 1e-30, lambda x: x + 1e6])
def test_increasing_transforms(algorithm, transform):
    X, y = problem(algorithm, missing=0.1)
    plain, moved = (fit(algorithm, rows, y, max_bins=16) for rows in (X, transform(X)))
    assert_array_equal(scores(plain, X), scores(moved, transform(X)))


@every_algorithm
@pytest.mark.parametrize("max_bins", [5, None])
def test_sparse_equals_dense(backend, algorithm, max_bins):
    X, y = problem(algorithm, n_features=6, missing=0.05)
    X[np.abs(X) < [0.3, 0.8, 1.2, 0, 9, 1]] = 0
    X[:, 5], X[0] = np.abs(X[:, 5]), 0
    weight = np.arange(len(y)) % 4
    sparse = scipy.sparse.csr_array(X)
    sparse.data[::17] = 0  # stored zeros
    X = sparse.toarray()
    dense_model, sparse_model = (
        fit(algorithm, rows, y, weight, max_bins=max_bins, n_estimators=4) for rows in (X, sparse)
    )
    assert_same_model(sparse_model, dense_model, X)
    assert_array_equal(scores(sparse_model, sparse), scores(sparse_model, X))


def read_only(X):
    X = X.copy()
    X.flags.writeable = False
    return X


FORMS = {
    "Fortran": np.asfortranarray,
    "strided": lambda X: X.repeat(2, axis=1)[:, ::2],
    "reversed": lambda X: X[::-1].copy()[::-1],
    "read-only": read_only,
    "unaligned": lambda X: np.frombuffer(b"-" + X.tobytes(), offset=1).reshape(X.shape),
    "list": np.ndarray.tolist,
}
DTYPES = ["u1", "i1", "u2", "i4", "i8", "u8", "f2", "f4", "g", ">f8", ">i2", "O"]
FORMS |= {dtype: lambda X, dtype=dtype: X.astype(dtype) for dtype in DTYPES}
# Each form that reaches numba compiles its own kernels, so it gets those that differ in kind.
COMPILED_FORMS = ["strided", "u1", ">f8", "g"]


@pytest.mark.parametrize(
    ("name", "form"), [*(("numpy", form) for form in FORMS), *(("numba", form) for form in COMPILED_FORMS)]
)
def test_any_form_of_array(use_backend, name, form):
    use_backend(name)
    X, y = problem("MH", levels=40)
    X += 20
    for max_bins in (8, 256):
        model = fit("MH", FORMS[form](X), y, max_bins=max_bins)
        assert_identical(model, fit("MH", X, y, max_bins=max_bins), X)
        assert_array_equal(model.votes(FORMS[form](X)), model.votes(X))


def test_booleans(cpu):
    X, y = problem("SAMME")
    assert_identical(fit("SAMME", X > 0, y), fit("SAMME", (X > 0) * 1.0, y), X > 0)


@every_algorithm
def test_frames_equal_arrays(algorithm):
    X, y = problem(algorithm, levels=6)
    X[::7, 3] = np.nan
    columns = {
        "text": np.array(list("abcdef"))[X[:, 0].astype(int) + 3].tolist(),
        "integer": X[:, 1].astype(np.int16),
        "date": X[:, 2].astype(np.int64).astype("datetime64[D]").astype("datetime64[us]"),
        "gaps": [None if np.isnan(x) else x for x in X[:, 3]],
    }
    expected = scores(fit(algorithm, X, y, categorical_features=[0]), X)
    models = [fit(algorithm, library.DataFrame(columns), library.Series(y)) for library in (pd, pl)]
    assert splits_of(models[0]) == splits_of(models[1])
    for model in models:
        assert model.feature_names_in_.tolist() == list(columns)
        for library in (pd, pl):
            assert_array_equal(scores(model, library.DataFrame(dict(reversed(columns.items())))), expected)


@every_algorithm
def test_the_callers_arrays_are_unchanged(backend, algorithm):
    X, y = problem(algorithm, missing=0.1)
    arrays = X, y, np.arange(len(y)) % 3.0
    copies = [array.copy() for array in arrays]
    model = booster(algorithm, n_estimators=3, max_bins=8, early_stopping=True, random_state=0).fit(*arrays)
    model.score(*arrays)
    list(model.staged_sample_weights(*arrays))
    for array, copy in zip(arrays, copies, strict=True):
        assert_array_equal(array, copy)


def awkward_case(algorithm, seed):
    rng = np.random.default_rng(seed)
    n_rows = rng.integers(2, 30)
    X = rng.choice([0, -0.0, 1, 2, -1e308, 1e308, 5e-324, np.inf, -np.inf, np.nan], size=(n_rows, 2))
    y = rng.choice([0, 1, 1e-9, 1e9] if algorithm == "R2" else [0, 1, 1, 2], n_rows)
    weight = np.append(1, rng.choice([0, 1e-300, 1e-20, 1, 1, 1e20], n_rows - 1))
    settings = {
        "max_depth": [1, 3, None][rng.integers(3)],
        "learning_rate": [1e-9, 1, 1, 50][rng.integers(4)],
        "max_bins": [2, 3, None][rng.integers(3)],
        "min_samples_leaf": [1, 1, 3][rng.integers(3)],
        "max_features": [None, 1][rng.integers(2)],
        "random_state": 0,
    }
    return X, y, [None, weight][rng.integers(2)], settings


@every_algorithm
def test_nothing_is_ever_nan(cpu, algorithm):
    refusals = []
    for seed in range(20):
        X, y, weight, settings = awkward_case(algorithm, seed)
        try:
            model = fit(algorithm, X, y, weight, **settings)
        except ValueError as error:
            refusals.append(str(error))
        else:
            kept = slice(None) if weight is None else weight > 0
            assert_finite(model, X[kept], y[kept])
    assert len(refusals) < 5
    assert all("no better than chance" in message for message in refusals)


@pytest.mark.parametrize("wrap", [np.asarray, scipy.sparse.csr_array])
def test_sampled_quantiles_keep_rare_values_of_a_feature_with_few(cpu, wrap):
    rng = np.random.default_rng(0)
    X = np.column_stack([rng.normal(size=130_000), 2.0 * rng.integers(0, 100, 130_000)])
    y = X[:, 1] > 99
    X[:40, 1], y[:40] = 1000 + np.arange(40), np.arange(40) < 39  # values of one row each
    X[40, 1], y[40] = 98.5, True
    model = booster("SAMME", n_estimators=3).fit(wrap(X), y)
    assert {tree[1] for tree in splits_of(model) if tree and tree[0] == 1} == {98.25, 1038.5}
