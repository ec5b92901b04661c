"""Data on a GPU, in any form and on a device that is not current, gives the answers of the host's."""

import matplotlib.pyplot as plt
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression

from gpuboost import AdaBoostClassifier, AdaBoostRegressor, DecisionStump, explain, plot
from gpuboost._arrays import to_host
from gpuboost._inputs.read import read_table
from gpuboost._training.watchers import ProgressBar
from gpuboost.model_selection import cross_validate_rounds
from gpuboost.vision import HaarClassifier, HaarFeatures

plt.switch_backend("Agg")

RNG = np.random.default_rng(0)
X = RNG.integers(0, 9, (60, 4))
VALUES = X[:, 0] + X[:, 1] + RNG.normal(size=60)
Y = (VALUES > 8).astype(int)
WEIGHTS = RNG.uniform(1, 2, 60)
IMAGES = RNG.random((60, 3, 3))


class OnlyDLPack:
    def __init__(self, array):
        self._array = array

    def __dlpack__(self, **options):
        return self._array.__dlpack__(**options)

    def __dlpack_device__(self):
        return self._array.__dlpack_device__()


class OnlyCudaInterface:
    def __init__(self, array):
        self._array, self.__cuda_array_interface__ = array, array.__cuda_array_interface__


@pytest.fixture
def cupy():
    import cupy

    return cupy


@pytest.fixture
def elsewhere(cupy):
    """A function that puts an array on GPU 1, while GPU 0 is current."""

    def put(array):
        with cupy.cuda.Device(1):
            return cupy.asarray(array)

    with cupy.cuda.Device(0):
        yield put
        assert cupy.cuda.Device().id == 0


def classifier(**parameters):
    return AdaBoostClassifier(n_estimators=3, **parameters)


def regressor(**parameters):
    return AdaBoostRegressor(n_estimators=3, max_depth=1, **parameters)


def drawn(axes):
    """Return the lines and images in a picture, and close it."""
    found = [line.get_xydata() for ax in np.ravel(axes) for line in ax.lines]
    found += [image.get_array() for ax in np.ravel(axes) for image in ax.images]
    plt.close("all")
    return np.concatenate([np.ravel(each) for each in found])


def fitted():
    return classifier().fit(X, Y)


def haar():
    return HaarClassifier(n_estimators=2, normalize=True)


def warm_started(on):
    model = classifier(warm_start=True).fit(on(X), on(Y))
    return model.set_params(n_estimators=5).fit(on(X), on(Y)).estimator_weights_


CALLS = {
    "fit": lambda on: classifier().fit(on(X), on(Y), on(WEIGHTS)).estimator_weights_,
    "fit on the CPU": lambda on: classifier(device="cpu").fit(on(X), Y).estimator_weights_,
    "categories": lambda on: classifier(categorical_features=[0]).fit(on(X), Y).votes(on(X)),
    "X_val": lambda on: classifier().fit(X, Y, X_val=on(X), y_val=on(Y)).predict_proba(X),
    "early stopping": lambda on: classifier(early_stopping=True, random_state=0).fit(on(X), Y).votes(X),
    "warm start": warm_started,
    "stump": lambda on: DecisionStump().fit(on(X), Y).predict(on(X)),
    "any learner": lambda on: classifier(estimator=LogisticRegression()).fit(on(X), Y).votes(on(X)),
    "predict": lambda on: fitted().predict(on(X)),
    "predict_log_proba": lambda on: fitted().predict_log_proba(on(X)),
    "apply": lambda on: fitted().apply(on(X)),
    "staged_votes": lambda on: list(fitted().staged_votes(on(X))),
    "staged_margins": lambda on: list(explain.staged_margins(fitted(), on(X), on(Y))),
    "staged_predict": lambda on: list(fitted().staged_predict(on(X))),
    "staged_predict_proba": lambda on: list(fitted().staged_predict_proba(on(X))),
    "staged_score": lambda on: list(fitted().staged_score(on(X), on(Y), on(WEIGHTS))),
    "staged_sample_weights": lambda on: list(fitted().staged_sample_weights(on(X), on(Y))),
    "score": lambda on: fitted().score(on(X), on(Y)),
    "median": lambda on: regressor().fit(on(X), on(VALUES)).predict(on(X)),
    "staged median": lambda on: list(regressor().fit(X, VALUES).staged_predict(on(X))),
    "staged mean": lambda on: list(regressor(aggregate="mean").fit(X, VALUES).staged_predict(on(X))),
    "R2": lambda on: regressor().fit(X, VALUES).score(on(X), on(VALUES)),
    "rules": lambda on: [rule.votes for rule in explain.rules(fitted(), on(X))],
    "shap_values": lambda on: explain.shap_values(fitted(), on(X))[0],
    "margins": lambda on: explain.margins(fitted(), on(X), on(Y)),
    "suspect_labels": lambda on: explain.suspect_labels(fitted(), on(X), on(Y)),
    "learning_curve": lambda on: drawn(plot.learning_curve(fitted(), on(X), on(Y))),
    "sample_weights": lambda on: drawn(plot.sample_weights(fitted(), on(X), on(Y))),
    "shape_functions": lambda on: drawn(plot.shape_functions(fitted(), on(X))),
    "misclassified": lambda on: drawn(plot.misclassified(fitted(), on(X), on(Y))),
    "cross_validate_rounds": lambda on: (
        cross_validate_rounds(classifier(), on(X), on(Y), sample_weight=on(WEIGHTS), cv=2).scores
    ),
    "HaarFeatures": lambda on: HaarFeatures().fit_transform(on(IMAGES)),
    "HaarClassifier": lambda on: haar().fit(on(IMAGES), Y, X_val=on(IMAGES), y_val=Y).votes(on(IMAGES)),
}


def assert_same_as_on_the_host(call, put):
    found, expected = CALLS[call](put), CALLS[call](np.asarray)
    assert_allclose([*map(to_host, found)] if type(found) is list else to_host(found), expected, atol=1e-9)


@pytest.mark.gpu
@pytest.mark.two_gpus
@pytest.mark.filterwarnings("error:.*[Pp]eer access")
@pytest.mark.parametrize("call", CALLS)
def test_every_call_works_on_a_gpu_that_is_not_current(elsewhere, call):
    assert_same_as_on_the_host(call, elsewhere)


@pytest.mark.gpu
@pytest.mark.two_gpus
@pytest.mark.parametrize("wrap", [OnlyDLPack, OnlyCudaInterface])
def test_answers_stay_on_the_gpu_of_the_data(elsewhere, wrap):
    model = classifier().fit(wrap(elsewhere(X)), Y)
    assert model.device_ == "cuda:1"
    assert model.predict(wrap(elsewhere(X))).device.id == 1


@pytest.mark.gpu
@pytest.mark.two_gpus
@pytest.mark.parametrize("data_is_there", [True, False])
def test_an_interrupt_keeps_the_rounds_of_a_gpu_that_is_not_current(elsewhere, monkeypatch, data_is_there):
    def interrupt(self, n_done):
        raise KeyboardInterrupt

    expected, model = fitted(), classifier(device="cuda:1")
    monkeypatch.setattr(ProgressBar, "__call__", interrupt)
    with pytest.raises(KeyboardInterrupt):
        model.fit(elsewhere(X) if data_is_there else X, Y)
    assert model.stop_reason_ == "interrupted"
    assert_allclose(model.estimator_weights_, expected.estimator_weights_[: len(model)])


@pytest.mark.gpu
@pytest.mark.parametrize("wrap", [OnlyDLPack, OnlyCudaInterface])
@pytest.mark.parametrize("call", CALLS)
def test_a_gpu_array_needs_only_one_protocol(cupy, call, wrap):
    assert_same_as_on_the_host(call, lambda array: wrap(cupy.asarray(array)))


@pytest.mark.parametrize("call", CALLS)
def test_a_host_array_needs_only_dlpack(call):
    assert_same_as_on_the_host(call, OnlyDLPack)


@pytest.mark.parametrize("library", ["numpy", pytest.param("cupy", marks=pytest.mark.gpu)])
def test_bfloat16_is_read_exactly(library):
    bfloat16, xp = pytest.importorskip("ml_dtypes").bfloat16, pytest.importorskip(library)
    narrow = (X / 7).astype(bfloat16)
    expected = regressor().fit(narrow.astype(float), narrow[:, 0].astype(float))
    model = clone(expected).fit(xp.asarray(narrow), xp.asarray(narrow[:, 0].copy()))
    assert_allclose(to_host(model.predict(xp.asarray(narrow))), expected.predict(narrow.astype(float)))
    images = narrow.reshape(-1, 2, 2)
    features = HaarFeatures().fit_transform
    assert_array_equal(to_host(features(xp.asarray(images))), features(images.astype(float)))


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_reading_keeps_subnormal_values(cupy, dtype):
    tiny = (X * 1e-39).astype(getattr(pytest.importorskip("ml_dtypes"), dtype, dtype))
    schema = classifier(categorical_features=[3]).fit(tiny, Y)._model.schema
    table = read_table(cupy.asarray(tiny)[::-1], schema, "Model")
    assert_array_equal(
        to_host(table.take(np.arange(60)[::-1]).values), np.c_[tiny[:, :3].astype("f4"), X[:, 3]]
    )


@pytest.mark.gpu
@pytest.mark.parametrize("normalize", [False, True])
def test_haar_features_keep_subnormal_pixels(cupy, normalize):
    images, features = (IMAGES * 1e-39).astype(np.float32), HaarFeatures(normalize=normalize).fit_transform
    assert features(images).all()
    assert_allclose(features(cupy.asarray(images)).get(), features(images), rtol=1e-12)


@pytest.mark.gpu
def test_an_empty_column_is_found_on_the_gpu(cupy):
    table = np.c_[X, np.full(60, np.nan), np.r_[np.full(59, np.nan), 1]]
    assert classifier().fit(cupy.asarray(table), Y)._model.schema.empty == (4,)
