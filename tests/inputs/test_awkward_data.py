"""Data on which a reasonable-looking implementation goes quietly wrong."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_array_equal
from sklearn.datasets import load_digits

import gpuboost
from gpuboost import AdaBoostClassifier, AdaBoostRegressor


def test_default_bins_resolve_a_tail_of_the_target():
    X = np.random.default_rng(0).normal(size=(50_000, 2))
    y = 100.0 * (X[:, 0] > np.quantile(X[:, 0], 0.9993))
    assert AdaBoostRegressor(n_estimators=1).fit(X, y).score(X, y) > 0.95


def test_one_huge_target_leaves_the_other_rows_their_splits(backend):
    X = np.random.default_rng(0).normal(size=(300, 2))
    y = np.append(1e9, X[1:, 0])
    predicted = AdaBoostRegressor(n_estimators=1, max_depth=8, max_bins=None).fit(X, y).predict(X)
    assert np.mean((predicted - y)[1:] ** 2) < 0.05


@pytest.mark.parametrize("algorithm", ["MH", "SAMME.R"])
@pytest.mark.parametrize("seed", range(3))
def test_drawing_the_feature_just_fitted_does_not_end_the_fit(algorithm, seed):
    rng = np.random.default_rng(0)
    X = np.c_[rng.integers(0, 2, (1000, 2)), rng.normal(size=1000)]
    y = np.digitize(X[:, 2] + X[:, 0] + 0.3 * rng.normal(size=1000), [0, 1])
    model = AdaBoostClassifier(algorithm=algorithm, n_estimators=15, max_features=1, random_state=seed)
    assert len(model.fit(X, y)) == 15


@pytest.mark.parametrize("search_cells", [1 << 8, 1 << 20])
def test_a_node_draws_on_past_features_that_are_constant_in_it(backend, monkeypatch, search_cells):
    monkeypatch.setattr(backend, "search_cells", search_cells)
    X, y = (part[:40, ...] for part in load_digits(return_X_y=True))
    model = AdaBoostClassifier(
        algorithm="SAMME", n_estimators=1, max_depth=None, max_features=1, random_state=0
    )
    assert model.fit(X[:, :24], y).score(X[:, :24], y) == 1


@pytest.mark.parametrize(
    "columns", [range(4), [7, 3, 9, 1], pd.MultiIndex.from_product([["a", "b"], ["x", "y"]])]
)
def test_columns_are_matched_by_labels_that_are_not_strings(columns, tmp_path):
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(200, 4)), columns=columns)
    AdaBoostClassifier(n_estimators=5).fit(frame, frame.sum(axis=1) > frame.iloc[:, 3]).save(
        tmp_path / "model"
    )
    model = gpuboost.load(tmp_path / "model")
    assert not hasattr(model, "feature_names_in_")
    assert_array_equal(model.votes(frame.iloc[:, ::-1]), model.votes(frame.to_numpy()))
    with pytest.raises(ValueError, match="unseen at fit time:\n- 10"):
        model.predict(frame.set_axis(range(10, 14), axis=1))


def test_a_column_with_none_of_its_categories_is_reported():
    frame = pd.DataFrame({"colour": ["red", "blue"] * 10})
    model = AdaBoostClassifier().fit(frame, [0, 1] * 10)
    with pytest.warns(UserWarning, match="'colour'.*none of its training categories"):
        model.predict("dark " + frame)


def test_a_lazy_frame_is_told_to_collect():
    with pytest.raises(TypeError, match=r"collect\(\)"):
        AdaBoostClassifier().fit(pl.LazyFrame({"x": [0, 1]}), [0, 1])
