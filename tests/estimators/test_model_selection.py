import numpy as np
import pytest
from sklearn.datasets import load_diabetes, load_wine
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV

from gpuboost import AdaBoostClassifier, AdaBoostRegressor
from gpuboost.model_selection import cross_validate_rounds


@pytest.mark.parametrize(
    ("estimator", "load"),
    [
        (AdaBoostClassifier(n_estimators=6), load_wine),
        (AdaBoostRegressor(n_estimators=6, keep_best=False), load_diabetes),
    ],
)
def test_scores_equal_a_grid_search_over_rounds(estimator, load):
    X, y = load(return_X_y=True, as_frame=True)
    search = GridSearchCV(estimator, {"n_estimators": range(1, 7)}, cv=3).fit(X, y)
    result = cross_validate_rounds(estimator, X, y, cv=3)
    np.testing.assert_allclose(result.scores.mean(axis=0), search.cv_results_["mean_test_score"], atol=1e-12)
    assert result.best_n_estimators == search.best_params_["n_estimators"]


def test_takes_one_fit_per_fold_and_pads_a_fit_that_ends_early(monkeypatch):
    fits, fit = [], AdaBoostClassifier.fit
    monkeypatch.setattr(AdaBoostClassifier, "fit", lambda self, *data: fits.append(1) or fit(self, *data))
    y = np.arange(40) % 2
    result = cross_validate_rounds(AdaBoostClassifier(), y[:, None], y.astype(str), sample_weight=y + 1, cv=4)
    assert len(fits) == 4
    assert result.best_n_estimators == 1
    np.testing.assert_array_equal(result.scores, np.ones((4, 50)))


def test_refuses_other_estimators():
    with pytest.raises(TypeError, match="Ridge"):
        cross_validate_rounds(Ridge(), [[0], [1]], [0, 1])
