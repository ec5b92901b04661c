import pickle
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.model_selection import GridSearchCV

import gpuboost
from gpuboost import AdaBoostClassifier
from gpuboost._images import table as _table
from gpuboost._images.window import Window
from gpuboost._inputs.shards import Part, Shard
from gpuboost.vision import HaarClassifier, HaarFeatures


def bars(n=80, n_classes=2, seed=0, shape=(5, 4)):
    """Return noisy images whose class is the row that is brighter."""
    rng = np.random.default_rng(seed)
    images, labels = rng.integers(0, 200, (n, *shape), dtype=np.uint8), np.arange(n) % n_classes
    images[np.arange(n), labels] += 40
    return images, labels


def assert_same_model(model, other):
    assert_array_equal(model._model.learners.feature, other._model.learners.feature)
    assert_array_equal(model._model.learners.threshold, other._model.learners.threshold)
    assert_allclose(model.estimator_weights_, other.estimator_weights_, rtol=1e-9)


def test_it_equals_boosting_on_the_whole_matrix(backend, monkeypatch):
    monkeypatch.setattr(_table, "_MOST_BLOCK_FEATURES", 50)
    (images, labels), unseen = bars(), bars(seed=1)[0]
    haar = HaarFeatures().fit(images)
    model = HaarClassifier(n_estimators=4).fit(images, labels)
    expected = AdaBoostClassifier(n_estimators=4).fit(haar.transform(images), labels)
    assert_same_model(model, expected)
    assert_array_equal(model.predict_proba(unseen), expected.predict_proba(haar.transform(unseen)))


@pytest.mark.parametrize(
    "parameters",
    [
        {"max_bins": 8, "min_weight_fraction_leaf": 0.3, "class_weight": {0: 3}},
        {"max_bins": None, "max_depth": 2, "min_samples_leaf": 3, "algorithm": "SAMME.R"},
        {"max_features": 0.3, "learning_rate": 0.5, "algorithm": "SAMME", "criterion": "entropy"},
        {"early_stopping": True, "validation_fraction": 0.3, "n_iter_no_change": 2},
    ],
)
@pytest.mark.parametrize("validates", [False, True])
def test_parameters_weights_and_validation_act_as_on_the_matrix(parameters, validates):
    (images, labels), (unseen, unseen_labels) = bars(n_classes=3), bars(n_classes=3, seed=1)
    weight, window = np.arange(80) % 4, {"normalize": True, "feature_types": ["type-3-y", "type-2-y"]}
    haar = HaarFeatures(**window).fit(images)

    def fit(model, read):
        validation = {"X_val": read(unseen), "y_val": unseen_labels, "sample_weight_val": weight}
        model.set_params(n_estimators=8, random_state=0, **parameters)
        return model.fit(read(images), labels, weight, **(validation if validates else {}))

    model, expected = fit(HaarClassifier(**window), np.asarray), fit(AdaBoostClassifier(), haar.transform)
    assert_same_model(model, expected)
    np.testing.assert_equal(model.history_, expected.history_)
    assert_array_equal(
        list(model.staged_predict_proba(unseen)), list(expected.staged_predict_proba(haar.transform(unseen)))
    )


def test_it_has_every_parameter_of_the_classifier_that_applies():
    expected = AdaBoostClassifier().get_params() | {"feature_types": None, "normalize": False}
    del expected["estimator"], expected["categorical_features"]
    assert HaarClassifier().get_params() == expected


def test_it_finds_a_planted_feature():
    images, labels = bars(300, shape=(6, 6))
    images //= 2
    images[:, 2:4, 1:5] = 120
    images[labels == 1, 2:4, 1:3] -= 20
    images[labels == 1, 2:4, 3:5] += 20
    images[:, 2:4, 1:5] += bars(300, seed=1, shape=(2, 4))[0] // 4
    model = HaarClassifier(n_estimators=1).fit(images, labels)
    assert model.window_shape_ == (6, 6)
    assert model.rectangles(model.feature_importances_.argmax()) == [(2, 1, 2, 2, -1), (2, 3, 2, 2, 1)]


def test_prediction_computes_only_the_chosen_features(monkeypatch):
    images, labels = bars()
    model = HaarClassifier(n_estimators=5).fit(images, labels)
    computed, corners = [], Window.corners
    monkeypatch.setattr(Window, "corners", lambda self, f: computed.extend(f) or corners(self, f))
    model.predict(images)
    assert computed == np.flatnonzero(model.feature_importances_).tolist()


def test_a_fit_never_holds_the_whole_matrix(use_backend, monkeypatch):
    use_backend("numba")
    monkeypatch.setattr(_table, "_BLOCK_CELLS", 1 << 17)
    images, labels = bars(2000, shape=(10, 10))
    model = HaarClassifier(n_estimators=2, max_bins=16, n_jobs=2).fit(images[:, :3], labels)  # compiles
    tracemalloc.start()
    model.fit(images, labels)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 3 * len(images) * model.n_features_in_


def test_copies_and_single_learners_still_read_images(tmp_path):
    images, labels = bars()
    model = HaarClassifier(n_estimators=4, normalize=True, feature_types=("type-4", "type-2-y"))
    model.fit(images, labels).save(tmp_path / "model")
    loaded = gpuboost.load(tmp_path / "model")
    for copy in (loaded, pickle.loads(pickle.dumps(model)), model.truncate(4)):
        assert_array_equal(copy.votes(images), model.votes(images))
        assert copy.describe_feature(30) == model.describe_feature(30)
        assert_array_equal(copy.estimators_[0].predict(images), next(model.staged_predict(images)))
    loaded.set_params(warm_start=True, n_estimators=7).fit(images, labels)
    assert_same_model(loaded, model.set_params(n_estimators=7).fit(images, labels))


def test_a_fitted_model_ignores_changed_parameters_and_cannot_resume_with_them():
    images, labels = bars()
    model = HaarClassifier(n_estimators=3, warm_start=True).fit(images, labels)
    votes = model.votes(images)
    with pytest.raises(ValueError, match="same window"):
        model.fit(images.transpose(0, 2, 1), labels)
    with pytest.raises(ValueError, match="same window"):
        model.set_params(normalize=True).fit(images, labels)
    assert_array_equal(model.votes(images), votes)


def test_grid_search_takes_images():
    search = GridSearchCV(HaarClassifier(n_estimators=5), {"feature_types": ["type-2-x", "type-2-y"]}, cv=2)
    assert search.fit(*bars(200)).best_params_ == {"feature_types": "type-2-y"}


def test_bad_input_is_refused_at_once():
    images, labels = bars()
    with pytest.raises(MemoryError, match=r"480 x 640 images need .* GB"):
        HaarClassifier().fit(np.zeros((2, 480, 640), np.uint8), [0, 1])
    with pytest.raises(ValueError, match="X_val has 4 x 4 images"):
        HaarClassifier().fit(images, labels, X_val=images[:, 1:], y_val=labels)
    model = HaarClassifier(n_estimators=2).fit(images, labels)
    with pytest.raises(ValueError, match=r"\(n, height, width\)"):
        model.predict(HaarFeatures().fit_transform(images))
    with pytest.raises(ValueError, match="NaN"):
        model.predict(images * np.nan)


@pytest.mark.gpu
def test_the_gpu_computes_features_of_host_and_device_images():
    import cupy

    images, labels = bars(300, shape=(8, 7))
    expected = HaarClassifier(n_estimators=6, device="cpu").fit(images, labels)
    for X in (images, cupy.asarray(images)):
        model = HaarClassifier(n_estimators=6, device="cuda").fit(X, labels)
        model._read_training_tables(Shard(part := Part(X)), None, None)
        assert isinstance(next(part.table.blocks()), cupy.ndarray)
        assert_same_model(model, expected)
        assert isinstance(model.predict(X), type(X))
        assert_array_equal(cupy.asnumpy(model.predict(X)), expected.predict(images))
