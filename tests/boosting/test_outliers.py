"""Regression targets with extreme values."""

import sys

import numpy as np
import pytest

from gpuboost import AdaBoostRegressor

X = np.random.default_rng(0).normal(size=(200, 3))
CLEAN = 10 + X[:, 0] + np.random.default_rng(1).normal(size=200) / 10


@pytest.mark.filterwarnings("ignore::gpuboost.BoostingWarning")
@pytest.mark.parametrize("outlier", [1e12, -3e10])
def test_an_outlier_is_no_perfect_fit(backend, outlier):
    y, is_outlier = CLEAN.copy(), X[:, 1] == X[:, 1].max()
    y[is_outlier] = outlier
    model = AdaBoostRegressor(max_depth=4, n_estimators=5, keep_best=False).fit(X, y)
    assert (model.stop_reason_, len(model)) == ("n_estimators", 5)
    assert model.score(X[~is_outlier], y[~is_outlier]) > 0.9


@pytest.mark.parametrize(
    ("ends", "message"),
    [
        ([sys.float_info.max, -sys.float_info.max], "limit is 1e"),
        ([1e305, 0], "limit is 1e"),
        ([1e18, 9], "outliers"),
    ],
)
def test_what_cannot_be_fitted_is_refused(ends, message):
    with pytest.raises(ValueError, match=message):
        AdaBoostRegressor().fit(X, np.append(ends, CLEAN[2:]))


def test_the_largest_targets_that_are_taken():
    y = np.where(X[:, 0] > 0, 1e300, -1e300)
    for aggregate in ("median", "mean"):
        np.testing.assert_allclose(AdaBoostRegressor(aggregate=aggregate).fit(X, y).predict(X), y)
