import numpy as np
import pytest
from sklearn.datasets import load_digits, make_friedman1
from sklearn.linear_model import RidgeClassifier

from gpuboost import AdaBoostClassifier, AdaBoostRegressor
from gpuboost.explain import margins, staged_margins, suspect_labels


def noisy_digits(digits):
    X, y = load_digits(return_X_y=True)
    X, y = X[np.isin(y, digits)], np.searchsorted(digits, y[np.isin(y, digits)])
    flipped = np.random.default_rng(0).choice(len(y), 15, replace=False)
    y[flipped] = (y[flipped] + 1) % len(digits)
    return X, np.array(list("abc"))[y], flipped


def test_two_class_margins_are_the_textbook_ones():
    X, y, _ = noisy_digits([3, 8])
    model = AdaBoostClassifier(n_estimators=20).fit(X, y)
    signs = [np.where(stump.predict(X) == y, 1, -1) for stump in model]
    np.testing.assert_allclose(margins(model, X, y), np.average(signs, 0, model.alphas_), atol=1e-12)
    stages = np.cumsum(signs * model.alphas_[:, None], axis=0) / np.cumsum(model.alphas_)[:, None]
    np.testing.assert_allclose(list(staged_margins(model, X, y)), stages, atol=1e-12)


@pytest.mark.parametrize("algorithm", ["SAMME", "SAMME.R", "MH"])
def test_a_margin_is_negative_where_the_model_is_wrong(algorithm):
    X, y, _ = noisy_digits([1, 3, 8])
    model = AdaBoostClassifier(n_estimators=10, algorithm=algorithm).fit(X, y)
    found = margins(model, X, y)
    np.testing.assert_array_equal(found < 0, model.predict(X) != y)
    assert 0.1 < np.abs(found).max() < 1
    shorter = [margins(model.truncate(n), X, y) for n in range(1, 11)]
    np.testing.assert_allclose(list(staged_margins(model, X, y)), shorter, atol=1e-12)


@pytest.mark.parametrize("digits", [[3, 8], [1, 3, 8]])
@pytest.mark.parametrize(
    "settings",
    [
        {"algorithm": "SAMME"},
        {"algorithm": "SAMME.R"},
        {"algorithm": "MH"},
        {"estimator": RidgeClassifier(), "n_estimators": 5},
    ],
)
def test_flipped_labels_lead_the_suspects(settings, digits):
    X, y, flipped = noisy_digits(digits)
    suspects = suspect_labels(AdaBoostClassifier(**settings).fit(X, y), X, y)
    np.testing.assert_array_equal(np.sort(suspects), np.arange(len(y)))
    assert np.isin(suspects[:15], flipped).mean() >= 0.7


def test_trees_that_learn_every_label_by_heart_still_point_to_many():
    X, y, flipped = noisy_digits([1, 3, 8])
    model = AdaBoostClassifier(max_depth=3, n_estimators=20).fit(X, y)
    assert model.score(X, y) == 1
    assert np.isin(suspect_labels(model, X, y)[:15], flipped).mean() >= 0.4  # chance is 3%


def test_suspects_are_found_from_a_sample_of_the_neighbours(monkeypatch):
    monkeypatch.setattr("gpuboost.explain._margins._MOST_COMPARED", 150)
    X, y, flipped = noisy_digits([3, 8])
    assert np.isin(suspect_labels(AdaBoostClassifier().fit(X, y), X, y)[:15], flipped).mean() >= 0.7


def test_a_regressors_shifted_targets_lead_the_suspects():
    X, y = make_friedman1(400, random_state=0)
    y[:10] += 25
    assert np.mean(suspect_labels(AdaBoostRegressor().fit(X, y), X, y)[:10] < 10) >= 0.9


def test_one_class_has_full_margins_and_no_preferred_suspect():
    X, y = np.arange(30)[:, None], np.ones(30, int)
    model = AdaBoostClassifier().fit(X, y)
    np.testing.assert_allclose(margins(model, X, y), 1)
    np.testing.assert_array_equal(suspect_labels(model, X, y), np.arange(30))


def test_bad_input_names_the_cause():
    X, y = [[0], [1]], [0, 1]
    with pytest.raises(ValueError, match="needs a classifier"):
        margins(AdaBoostRegressor().fit(X, y), X, y)
    with pytest.raises(ValueError, match="not among the training classes"):
        suspect_labels(AdaBoostClassifier().fit(X, y), X, [0, 2])
