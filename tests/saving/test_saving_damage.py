"""Damaged files. They are taken apart and sealed again here from docs/model-format.md alone."""

import hashlib
import json
import pickle
import random
import struct
from pathlib import Path

import numpy as np
import pytest

from gpuboost import AdaBoostClassifier, load
from tests.saved.write import inputs, results

FOLDER = Path(__file__).parents[1] / "saved"
FILES = sorted((int(path.parent.name[1:]), path.stem) for path in FOLDER.glob("v*/*.gpuboost"))
TRIALS = 80


def read(kind, version=1):
    return (FOLDER / f"v{version}" / f"{kind}.gpuboost").read_bytes()


def split(raw):
    n_header = struct.unpack_from("<Q", raw, 16)[0]
    return json.loads(raw[32 : 32 + n_header]), bytearray(raw[32 + n_header : -32])


def seal(header, data, version=1):
    text = header if isinstance(header, bytes) else json.dumps(header).encode()
    body = b"\x89gpuboost\r\n\x1a" + struct.pack("<IQQ", version, len(text), len(data)) + text + data
    return body + hashlib.sha256(body).digest()


def places(node):
    """Yield (container, key) for every value under a JSON node."""
    for key in node if isinstance(node, dict) else range(len(node)) if isinstance(node, list) else ():
        yield node, key
        yield from places(node[key])


def pair(header, name):
    return next(node for node, key in places(header) if key == 0 and node[0] == name)


def view(data, dtype, shape, offset):
    return np.frombuffer(data, dtype, np.prod(shape), offset)


@pytest.fixture
def load_bytes(tmp_path):
    def write_and_load(raw):
        (path := tmp_path / "model").write_bytes(raw)
        try:
            return load(path)
        finally:
            path.unlink()  # some file systems flush a file that is overwritten

    return write_and_load


def test_every_truncation_and_flipped_byte_is_refused(load_bytes):
    raw = read("stump")
    assert load_bytes(seal(*split(raw))).n_features_in_ == 3
    for size in range(len(raw)):
        with pytest.raises(ValueError, match="truncated"):
            load_bytes(raw[:size])
        with pytest.raises(ValueError, match=r"damaged|not a gpuboost model|format version"):
            load_bytes(raw[:size] + bytes([raw[size] ^ 1 << size % 8]) + raw[size + 1 :])


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda raw: raw + b"\n", "damaged"),
        (lambda raw: pickle.dumps([1]), "open a pickle with pickle"),
        (lambda raw: seal(*split(raw), version=99), "format version 99.*newer gpuboost"),
        (lambda raw: seal(b"[" * 100_000, b""), "damaged"),
        (lambda raw: seal(b"9" * 100_000, b""), "damaged"),
        (lambda raw: seal(split(raw)[0], split(raw)[1] + b"more"), "after the last array"),
    ],
)
def test_other_files(make, message, load_bytes):
    with pytest.raises(ValueError, match=message):
        load_bytes(make(read("stump")))


@pytest.mark.parametrize(
    ("kind", "name", "index", "value", "message"),
    [
        ("samme", "left", 0, 0, "children to follow"),
        ("samme", "left", 0, 2**31 - 1, "children to follow"),
        ("samme", "left", 0, 2, "one path"),
        ("samme", "left", -1, 1, "no children"),
        ("samme", "tree_start", 1, 0, "follow one another"),
        ("samme", "feature", 0, 3, "own features"),
        ("samme", "feature", 0, -2, "own features"),
        ("samme", "column", -1, 3, "own outputs"),
        ("mh", "column", -1, 1, "own outputs"),
        ("samme", "threshold", 0, np.nan, "NaN threshold"),
        ("samme", "threshold", slice(None), 3, "listed categories"),
        ("samme", "threshold", slice(None), 0.5, "listed categories"),
        ("samme", "is_category", slice(None), False, "categorical features alone"),
        ("samme", "value", -1, 0, "vote of 1"),
        ("median", "value", -1, np.nan, "finite leaf"),
        ("median", "weight", 1, -1, "not negative"),
        ("median", "weight", slice(None), 0, "some weight"),
        ("samme", "classes", slice(None), "low", "distinct classes"),
    ],
)
def test_broken_arrays_under_a_right_checksum(kind, name, index, value, message, load_bytes):
    header, data = split(read(kind))
    view(data, *pair(header, name)[1]["array"])[index] = value
    with pytest.raises(ValueError, match=message):
        load_bytes(seal(header, data))


@pytest.mark.parametrize(
    ("name", "index", "value", "message"),
    [
        ("members", -1, 5, "listed categories"),
        ("members", -1, 0, "rising order"),
        ("set_size", 0, -1, "sets of categories alone"),
        ("set_size", 1, 1, "sets of categories alone"),
        ("set_size", 0, 2**31 - 1, "as many members"),
    ],
)
def test_broken_sets_under_a_right_checksum(name, index, value, message, load_bytes, tmp_path):
    model = AdaBoostClassifier(categorical_features=[0]).fit(np.c_[0:5], [0, 1, 0, 1, 0])
    model.save(tmp_path / "sets")
    header, data = split((tmp_path / "sets").read_bytes())
    view(data, *pair(header, name)[1]["array"])[index] = value
    with pytest.raises(ValueError, match=message):
        load_bytes(seal(header, data, version=2))


def twister(key, position):
    state = {"dict": [["key", [key] * 624], ["pos", position]]}
    return {"RandomState": {"dict": [["bit_generator", "MT19937"], ["state", state]]}}


@pytest.mark.parametrize(
    ("kind", "name", "value", "message"),
    [
        ("mh", "class", "Path", "one of gpuboost's estimators"),
        ("mh", "class", "AdaBoostRegressor", "damaged"),
        ("mh", "estimator", {"GaussianNB": {"dict": []}}, "known kind of value"),
        ("mh", "classes", {"array": ["|O", [3], 0]}, "plain dtype"),
        ("mh", "classes", {"array": ["<f8", [10**15], 0]}, "each array to follow"),
        ("mh", "n_jobs", "all", "n_jobs"),
        ("mh", "random_state", twister(1, 10**6), "Mersenne"),
        ("mh", "random_state", twister(0, 0), "Mersenne"),
        ("haar", "height", 3, "window with the model's features"),
        ("haar", "height", 10**12, "height and width"),
        ("haar", "window", None, "window of a HaarClassifier"),
        ("tree", "class", "DecisionStump", "model of a DecisionStump"),
    ],
)
def test_broken_fields_under_a_right_checksum(kind, name, value, message, load_bytes):
    header, data = split(read(kind))
    pair(header, name)[1] = value
    with pytest.raises(ValueError, match=message):
        load_bytes(seal(header, data))


def mutate(header, data, rng):
    spots = list(places(header))
    arrays = [view(data, *node[key]) for node, key in spots if key == "array" and 0 not in node[key][1]]
    node, key = rng.choice(spots)
    match rng.randrange(6):
        case 0:
            data[rng.randrange(len(data))] ^= 1 << rng.randrange(8)
        case 1 | 2:
            array = rng.choice(arrays)
            floats = [np.nan, np.inf, -np.inf, 1e308, 5e-324] if array.dtype.kind == "f" else [2**31 - 1]
            place = rng.randrange(len(array))
            array[place] = np.array(rng.choice([-2, -1, 0, 1, 2, 3, 5, rng.choice(array), *floats]))
        case 3:
            node[key] = rng.choice([None, True, -1, 0, 1, 2, 2**31, 2**70, 0.5, "", "MH", "R2", [], {}, [[]]])
        case 4:
            other, other_key = rng.choice(spots)
            node[key] = json.loads(json.dumps(other[other_key]))
        case 5:
            del node[key]


@pytest.mark.filterwarnings("ignore::RuntimeWarning", "ignore:X (has|does not have valid) feature names")
@pytest.mark.parametrize(("version", "kind"), FILES)
def test_whatever_loads_can_be_scored(version, kind, load_bytes, use_backend):
    """The portable backend checks its indices, so it goes first, and the kernels must agree with it."""
    X, rng, n_scored = inputs(kind), random.Random(kind), 0
    for _ in range(TRIALS):
        header, data = split(read(kind, version))
        mutate(header, data, rng)
        try:
            model = load_bytes(seal(header, data, version))
            model._read(X)  # the columns may no longer be those of X
        except ValueError:
            continue
        use_backend("numpy")
        expected = results(model, X)
        use_backend("numba")
        found = results(model, X)
        if np.abs(model._model.learners.value).max() < 1e300:  # beyond that, sums overflow
            np.testing.assert_equal(found, expected)
        assert len(model.feature_importances_) == model.n_features_in_
        if hasattr(model, "staged_predict"):
            assert len(list(model.staged_predict(X))) == len(model)
        n_scored += 1
    assert 0.05 * TRIALS < n_scored < 0.7 * TRIALS
