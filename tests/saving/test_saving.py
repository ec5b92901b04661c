import copy
import datetime as dt
import io
import json
import os
import pickle
import stat
from dataclasses import asdict
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pandas as pd
import pytest
import sklearn
from sklearn.exceptions import NotFittedError
from sklearn.naive_bayes import GaussianNB
from sklearn.tree import DecisionTreeClassifier

from gpuboost import AdaBoostClassifier, AdaBoostRegressor, DecisionStump, load
from gpuboost._saving import container
from tests.saved.write import fit_models, inputs, results

pytestmark = pytest.mark.filterwarnings("ignore::gpuboost.BoostingWarning")
posix_only = pytest.mark.skipif(os.name != "posix", reason="needs POSIX files")

SAVED = sorted((Path(__file__).parents[1] / "saved").glob("v*/*.json"))
KINDS = sorted({path.stem for path in SAVED})
X = np.random.default_rng(0).normal(size=(80, 4))
y = (X[:, 0] + X[:, 1] * X[:, 2] > 0).astype(int)


@pytest.fixture(scope="module")
def models():
    return fit_models()


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model"


@pytest.fixture
def reloaded(path):
    def save_and_load(model):
        model.save(path)
        return load(str(path))

    return save_and_load


def unpickled(model):
    return pickle.loads(pickle.dumps(model))


@pytest.fixture(params=["file", "pickle", "deepcopy"])
def round_trip(request, reloaded):
    return {"file": reloaded, "pickle": unpickled, "deepcopy": copy.deepcopy}[request.param]


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_comes_back_exactly(kind, models, round_trip):
    model, twin = models[kind], round_trip(models[kind])
    assert (type(twin), twin.get_params()) == (type(model), model.get_params())
    assert results(twin, inputs(kind)) == results(model, inputs(kind))
    before, after = model._model.__getstate__(), twin._model.__getstate__()
    np.testing.assert_equal(asdict(after.pop("learners")), asdict(before.pop("learners")))
    assert (
        len({(type(rule), *rule.identity.values()) for rule in (after.pop("rule"), before.pop("rule"))}) == 1
    )
    np.testing.assert_equal(after, before)


@pytest.mark.parametrize("suffix", [".gpuboost", ".pickle"])
@pytest.mark.parametrize("expected", SAVED, ids=lambda path: f"{path.parent.name}-{path.stem}")
def test_models_of_earlier_releases_open(expected, suffix):
    file = expected.with_suffix(suffix)
    model = load(file) if suffix == ".gpuboost" else pickle.loads(file.read_bytes())
    found = results(model, inputs(file.stem))
    for method, values in json.loads(expected.read_text()).items():
        is_real = np.array(values).dtype.kind == "f"
        assert found[method] == (pytest.approx(np.array(values), rel=1e-9) if is_real else values)


def test_every_kind_has_a_saved_model(models):
    assert sorted(models) == KINDS


def test_a_learner_of_images_still_reads_images(models, round_trip):
    stump = models["haar"].estimators_[0]
    assert results(round_trip(stump), inputs("haar")) == results(stump, inputs("haar"))


@pytest.mark.parametrize(
    "labels",
    [
        np.array(["1", "ü\0x"], object),
        np.array(["", "日本"], "<U9"),
        np.array(["a", "b"], np.dtypes.StringDType()),
        np.array([b"a", b"\xff"]),
        np.array([False, True]),
        np.array(["2020-01-01", "2021-01-01"], "M8[D]"),
        np.array(["2020-01-01", "2021-01-01"], "M8[s]"),
        np.array([1, 2], "m8[h]"),
        np.array([2**63, 2**64 - 1], np.uint64),
        np.array([-1, 2**80], object),
        np.array([1, 2], ">i2"),
        np.array([1, 2], np.float16),
    ],
    ids=lambda labels: str(labels.dtype),
)
def test_labels_keep_their_dtype(labels, round_trip):
    model = AdaBoostClassifier(n_estimators=2).fit(X, labels[y])
    model.set_params(class_weight={labels[0]: 2, labels.tolist()[1]: np.float32(3)})
    twin = round_trip(model)
    np.testing.assert_array_equal(twin.predict(X), model.predict(X), strict=True)
    assert repr(twin.class_weight) == repr(model.class_weight)


@pytest.mark.filterwarnings("ignore:Column .* of X has")  # it mixes numbers and text on purpose
def test_thresholds_categories_and_names(round_trip):
    values = [True, 2**70, 0.1, np.inf, "", "0.1", "\ud800", None]
    frame = pd.DataFrame({'{"tuple": 1}\n': pd.Series(values, dtype=object), "x": [0.1] * 7 + [np.nan]})
    model = DecisionStump().fit(frame.iloc[[*range(7), 0]].assign(x=frame.x.to_numpy()), [0] * 7 + [1])
    twin = round_trip(model)
    assert twin.threshold_ == np.inf
    assert repr(twin._model.schema) == repr(model._model.schema)


@pytest.mark.parametrize(
    "parameters",
    [
        {"categorical_features": np.array([False] * 4), "n_estimators": np.int16(3), "warm_start": np.True_},
        {"categorical_features": ("a", "b"), "learning_rate": np.float32(0.1), "max_features": 1.0},
        {"class_weight": {dt.date(2020, 1, 1): 1, (1, "a"): 2, None: 3}, "n_jobs": 1},
        {"estimator": DecisionTreeClassifier(max_depth=2, criterion="entropy", random_state=3)},
    ],
)
def test_parameters(parameters, round_trip):
    model = AdaBoostClassifier(n_estimators=2).fit(X, y).set_params(**parameters)
    assert repr(round_trip(model).get_params()) == repr(model.get_params())


def test_warm_start_and_random_state_go_on_identically(round_trip):
    settings = {"max_features": 2, "warm_start": True, "random_state": np.random.RandomState(1)}
    model = AdaBoostClassifier(n_estimators=4, **settings).fit(X, y)
    twin = round_trip(model)
    assert twin.random_state.normal() == model.random_state.normal()
    np.testing.assert_equal(*(each.set_params(n_estimators=9).fit(X, y).history_ for each in (twin, model)))


class Subclass(AdaBoostRegressor):
    def __init__(self, n_estimators=3, client=None):
        super().__init__(n_estimators=n_estimators, loss="square")
        self.client = client


def test_a_subclass_is_saved_as_its_base_and_pickled_as_itself(reloaded):
    model = Subclass(client=Path("anything")).fit(X, X[:, 0])
    model.note = "mine"
    plain, twin = reloaded(model), unpickled(model)
    assert (type(plain), plain.n_estimators, plain.loss) == (AdaBoostRegressor, 3, "square")
    assert (type(twin), twin.client, twin.note) == (Subclass, Path("anything"), "mine")
    assert results(plain, X) == results(twin, X) == results(model, X)


def test_unfitted(path):
    twin = unpickled(AdaBoostClassifier(max_depth=4))
    assert twin.max_depth == 4
    with pytest.raises(NotFittedError):
        twin.save(path)


def test_metadata_requests_survive():
    with sklearn.config_context(enable_metadata_routing=True):
        model = AdaBoostClassifier(n_estimators=2).set_fit_request(sample_weight="mass").fit(X, y)
        routing = unpickled(model).get_metadata_routing()
        assert routing.consumes("fit", ["mass", "sample_weight"]) == {"mass"}
        assert str(routing) == str(model.get_metadata_routing())


def test_callbacks_survive():
    callback = pytest.importorskip("sklearn.callback")
    model = AdaBoostClassifier(n_estimators=2).set_callbacks(callback.ProgressBar())
    for each in (unpickled(model.fit(X, y)), copy.copy(model)):
        assert [type(item) for item in each._skl_callbacks] == [callback.ProgressBar]


def test_a_shallow_copy_shares_the_model_and_nothing_changes_the_original(models):
    model = models["mh"]
    twin = copy.copy(model).set_params(n_estimators=99)
    model.__getstate__().clear()
    assert (twin._model, model.n_estimators) == (model._model, 4)


@pytest.mark.parametrize("kind", KINDS)
def test_pickles_name_no_private_module(kind, models):
    modules = []

    class Recorder(pickle.Unpickler):
        def find_class(self, module, name):
            modules.append(module)
            return super().find_class(module, name)

    Recorder(io.BytesIO(pickle.dumps(models[kind]))).load()
    (module,) = (module for module in modules if module.startswith("gpuboost"))
    assert "._" not in module


def test_a_newer_pickle_is_refused(models):
    state = models["stump"].__getstate__()
    with pytest.raises(ValueError, match="format version 99"):
        DecisionStump().__setstate__(state | {"_saved_model": (99, "another layout")})


@pytest.mark.parametrize("algorithm", ["SAMME", "MH"])
def test_foreign_learners_need_pickle(algorithm, path):
    model = AdaBoostClassifier(GaussianNB(), algorithm=algorithm, n_estimators=3).fit(X, y + (X[:, 3] > 1))
    assert results(unpickled(model), X) == results(model, X)
    assert b"gpuboost._" not in pickle.dumps(model)
    with pytest.raises(ValueError, match="needs pickle"):
        model.save(path)


@pytest.mark.parametrize(
    ("parameters", "message"), [({"estimator": GaussianNB()}, "use pickle"), ({"max_depth": 0}, "max_depth")]
)
def test_what_could_not_be_loaded_is_not_saved(parameters, message, models, path):
    with pytest.raises(ValueError, match=message):
        copy.copy(models["mh"]).set_params(**parameters).save(path)
    assert not path.exists()


@pytest.mark.parametrize("failure", [OSError(28, "No space left on device"), KeyboardInterrupt()])
def test_a_failed_save_leaves_the_old_file(failure, models, path, monkeypatch):
    models["stump"].save(path)
    monkeypatch.setattr(container, "fsync", Mock(side_effect=failure))
    with pytest.raises(type(failure)):
        models["mh"].save(path)
    assert type(load(path)) is DecisionStump
    assert list(path.parent.iterdir()) == [path]


@posix_only
def test_permissions_and_links(models, path):
    plain, link = path.with_name("plain"), path.with_name("link")
    plain.touch()
    models["mh"].save(path)
    assert path.stat().st_mode == plain.stat().st_mode
    path.chmod(0o600)
    link.symlink_to(path)
    models["stump"].save(link)
    assert (link.is_symlink(), stat.S_IMODE(path.stat().st_mode)) == (True, 0o600)
    assert type(load(path)) is DecisionStump


def test_bad_destinations(models, path):
    with pytest.raises(FileNotFoundError, match="inner"):
        models["stump"].save(path / "inner")
    with pytest.raises(ValueError, match="not a regular file"):
        models["stump"].save(path.parent)
