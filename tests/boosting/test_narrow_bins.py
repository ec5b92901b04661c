"""Small nodes are searched on their own codes and drawn features, and get the splits of the full search."""

import numpy as np
import pytest
from cuda_cases import assert_same_model
from sklearn.base import clone

from gpuboost import AdaBoostClassifier, AdaBoostRegressor
from gpuboost._boosting import batches, siblings
from gpuboost.backends.cpu.rows import CpuRows

SETTINGS = {
    "exact": {"max_bins": None},
    "binned": {"max_bins": 40},
    "few features": {"max_features": 2, "max_bins": 100},
    "many features": {"max_features": 6},
    "large leaves": {"min_samples_leaf": 3, "max_features": 1},
    "drawn rows": {"subsample": 0.5, "max_features": 2},
    "categories": {"categorical_features": [1, 2], "max_features": 2},
    "best first": {"max_leaf_nodes": 60},
}


def awkward_table(rng, n_rows):
    X = rng.normal(size=(n_rows, 9))
    X[:, 1], X[:, 2], X[:, 3], X[:, 4] = rng.integers(0, 50, n_rows), X[:, 2] > 1, X[:, 3].round(1), 7
    signal = X[:, 0] * X[:, 3] + X[:, 1] % 3 + rng.normal(size=n_rows)
    X[:, 5:7][rng.random((n_rows, 2)) < [0.3, 0.9]] = np.nan
    return X, signal + np.isnan(X[:, 5])


@pytest.fixture
def widths(monkeypatch):
    """The widths of the narrow bins that have been used. No batch is too small for them."""
    monkeypatch.setattr(batches, "_CELLS_PER_BATCH", 0)
    seen, ranked_histogram = set(), CpuRows.ranked_histogram

    def noting(*arguments):
        seen.add(int(arguments[-1].n_bins[0]))
        return ranked_histogram(*arguments)

    monkeypatch.setattr(CpuRows, "ranked_histogram", noting)
    return seen


@pytest.mark.parametrize("name", SETTINGS)
@pytest.mark.parametrize("algorithm", ["SAMME", "GENTLE", "R2"])
def test_narrow_bins_change_no_split(use_backend, widths, algorithm, name):
    rng = np.random.default_rng(len(name))
    X, signal = awkward_table(rng, 400)
    model = AdaBoostRegressor() if algorithm == "R2" else AdaBoostClassifier(algorithm=algorithm)
    model.set_params(n_estimators=3, max_depth=11, random_state=0, **SETTINGS[name])
    y, weight = signal if algorithm == "R2" else np.digitize(signal, [0.5, 2]), rng.random(len(X)) ** 3
    use_backend("numpy")
    expected = clone(model).fit(X, y, weight)
    use_backend("numba")
    assert_same_model(model.fit(X, y, weight), expected)
    assert widths


@pytest.mark.parametrize("name", SETTINGS)
@pytest.mark.parametrize(
    ("algorithm", "backend_name"), [("SAMME", "numba"), ("GENTLE", "numba"), ("R2", "numpy")]
)
def test_subtracting_from_a_parent_changes_no_split(use_backend, monkeypatch, algorithm, backend_name, name):
    X, signal = awkward_table(np.random.default_rng(len(name)), 2500)
    model = AdaBoostRegressor() if algorithm == "R2" else AdaBoostClassifier(algorithm=algorithm)
    model.set_params(n_estimators=2, max_depth=7, random_state=0, **SETTINGS[name])
    y = signal if algorithm == "R2" else np.digitize(signal, [0.5, 2])
    use_backend(backend_name)
    monkeypatch.setattr(siblings, "_ADDITIONS_PER_PLANE", 1 << 40)
    expected = clone(model).fit(X, y)
    monkeypatch.setattr(siblings.Siblings, "_cost", lambda self, n_planes: n_planes)
    assert_same_model(model.fit(X, y), expected)


def test_best_first_adds_up_the_smaller_halves_only(use_backend, monkeypatch):
    X, signal = awkward_table(np.random.default_rng(0), 40_000)
    shares, histogram = [], CpuRows.histogram

    def noting(rows, plane_of, n_planes):
        shares.append(plane_of is not None and (plane_of[rows.leaf] >= 0).any(axis=1).mean())
        return histogram(rows, plane_of, n_planes)

    monkeypatch.setattr(CpuRows, "histogram", noting)
    use_backend("numba")
    AdaBoostRegressor(n_estimators=1, max_depth=None, max_leaf_nodes=8, max_bins=16).fit(X, signal)
    assert 0 < max(shares) <= 0.5


def test_the_cells_of_an_exact_deep_tree_follow_its_rows(use_backend, monkeypatch):
    X, y = awkward_table(np.random.default_rng(0), 10_000)
    n_cells, best_splits = [], batches._best_splits
    monkeypatch.setattr(
        batches, "_best_splits", lambda *given: n_cells.append(given[1].size) or best_splits(*given)
    )
    use_backend("numba")
    AdaBoostRegressor(n_estimators=1, max_depth=14, max_bins=None).fit(X, y)
    assert 0 < sum(n_cells) < 14 * 10 * X.size
