"""Where the bins go, on columns and weights that could mislead them."""

import numpy as np
import pytest
import scipy.sparse
from oracle_cases import splits_of
from sklearn.base import clone

from gpuboost import AdaBoostClassifier


@pytest.mark.parametrize(("n_heavy", "weight"), [(4, 1e6), (20, 1e9)])
def test_heavy_rows_do_not_take_the_bins(n_heavy, weight):
    X = np.random.default_rng(0).normal(size=(6000, 5))
    y, weights = (X**2).sum(axis=1) > 4.35, np.where(np.arange(2000) < n_heavy, weight, 1)
    binned, exact = (
        AdaBoostClassifier(n_estimators=500, max_bins=max_bins)
        .fit(X[:2000], y[:2000], weights)
        .score(X[2000:], y[2000:])
        for max_bins in (256, None)
    )
    assert binned > exact - 0.02


@pytest.mark.parametrize("n_rows", [40_000, 130_000])
def test_a_columns_bins_depend_on_it_alone(n_rows):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n_rows, 4))
    X[rng.random(n_rows) < 0.5, 1], X[5, 1], X[:, 3] = 0, np.nan, X[:, 3].round()
    y = np.sin(3 * X[:, 1]) + X[:, 0] / 3 + X[:, 3] / 3 + rng.normal(size=n_rows) > 0
    model = AdaBoostClassifier(n_estimators=15)
    assert splits_of(clone(model).fit(scipy.sparse.csr_array(X), y)) == splits_of(model.fit(X, y))
    alone, beside_noise = (clone(model).set_params(n_estimators=5).fit(X[:, 1:end], y) for end in (2, 3))
    assert splits_of(alone) == splits_of(beside_noise)
