"""OpenCV's files and our own: what comes back, and what is refused."""

import pickle
import re
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from cascades import opencv_boxes, portrait, random_detector, stock

import gpuboost
from gpuboost._saving.container import pack, read_sections, unpack
from gpuboost.backends.cpu import CpuBackend
from gpuboost.vision import CascadeDetector, _finding

PICTURE = portrait()[30:70, 40:90].copy()


@pytest.fixture
def path(tmp_path):
    random_detector("tilted", np.random.default_rng(0)).to_opencv(path := tmp_path / "cascade.xml")
    return path


def test_a_stock_cascade_survives_rewriting(path):
    CascadeDetector.from_opencv(stock("frontalface_alt2")).to_opencv(path)
    expected = opencv_boxes(stock("frontalface_alt2"), portrait(), 1.1, 0)
    assert expected
    assert opencv_boxes(path, portrait(), 1.1, 0) == expected


@pytest.mark.parametrize("kind", ["stumps", "tilted", "lbp"])
def test_saving_and_pickling_keep_the_results(kind, path):
    detector = random_detector(kind, np.random.default_rng(0), n_jobs=1, hit_rate=0.9)
    detector.save(path)
    for copy in gpuboost.load(path), pickle.loads(pickle.dumps(detector)):
        assert (copy.get_params(), copy.stop_reason_) == (detector.get_params(), "imported")
        np.testing.assert_equal(copy.detect(PICTURE, 1.5, 0), detector.detect(PICTURE, 1.5, 0))
    assert b"_images" not in pickle.dumps(detector)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("HAAR", "HOG", "featureType is HOG"),
        ("BOOST", "SVM", "stageType is SVM"),
        ("opencv_storage", "svg", "not <svg>"),
        (r"(?s)</stages>.*", "", "damaged"),
        (r"(?s)<stages>.*</stages>", "<stages/>", "at least one stage"),
        (r"(?s)<weakClassifiers>.*?</weakClassifiers>", "<weakClassifiers/>", "no empty list of trees"),
        (r"(<internalNodes>\S+ \S+) \d+", r"\1 99", "feature 99 is out of range"),
        (r"(<internalNodes>\S+ \S+) \d+", r"\1 -1", "feature -1 is out of range"),
        (r"<internalNodes>\S+", "<internalNodes>-9", "leaf 9 is out of range"),
        (r"<internalNodes>\S+", "<internalNodes>3", "children to follow their parent"),
        (r"<leafValues>\S+", "<leafValues>", "values in <internalNodes>"),
        (r"<leafValues>\S+", "<leafValues>nan", "finite"),
        (r"<stageThreshold>[^<]+", "<stageThreshold>1e99", "finite"),
        (r"<_>\d+ ", "<_>13 ", "within the window"),
        (r"<_>\d+ ", "<_>0 ", "within the window"),  # a tilted rectangle reaches to the left
        (r"<_>\d+ ", "<_>4294967298 ", "damaged"),
        (r"<stageNum>\d+", "<stageNum>77", "stageNum does not match"),
        (r"<width>\d+", "<width>100000", "3 to 256"),
        (r"<height>\d+</height>", "", "expected <height>"),
        (r"\?>", '?><!DOCTYPE a [<!ENTITY b "c">]>', "DTDForbidden"),
    ],
)
def test_a_damaged_file_is_refused(path, old, new, message):
    path.write_text(re.sub(old, new, path.read_text()))
    with pytest.raises(ValueError, match=message):
        CascadeDetector.from_opencv(path)


def test_any_changed_number_is_refused_or_safe(path, monkeypatch):
    """The kernels check their indices in tests."""
    monkeypatch.setattr(_finding, "choose_backend", lambda *arguments: CpuBackend(1))
    rng, n_run = np.random.default_rng(0), 0
    for text in path.read_text(), Path(stock("license_plate_rus_16stages")).read_text():
        numbers = list(re.finditer(r"(?<=[> ])-?\d+(?=[ <])", text))
        for found in rng.choice(numbers, 40):
            number = rng.choice([-1, 0, 1, 2, 7, 12, 64, 2**31 - 1])
            path.write_text(f"{text[: found.start()]}{number}{text[found.end() :]}")
            with suppress(ValueError):
                CascadeDetector.from_opencv(path).detect(np.hstack([PICTURE] * 2), 1.5)
                n_run += 1
    assert 10 < n_run < 70


@pytest.mark.parametrize("name", ["boxes", "children", "n_nodes", "n_trees", "height"])
def test_a_model_file_with_a_wrong_index_is_refused(path, name):
    CascadeDetector.from_opencv(path).save(path)
    content = unpack(*read_sections(path))
    content["cascade"]["stages"][name] += 300
    path.write_bytes(pack(content))
    with pytest.raises(ValueError, match="damaged"):
        gpuboost.load(path)


@pytest.mark.parametrize(
    ("name", "old", "new", "message"),
    [
        ("frontalface_alt2", r"<internalNodes>\s*0 1 ", "<internalNodes>1 1 ", "one parent"),
        (
            "license_plate_rus_16stages",
            r"<left_val>[^<]*</left_val>",
            "<left_node>0</left_node>",
            "to follow",
        ),
    ],
)
def test_links_that_make_no_tree_are_refused(path, name, old, new, message):
    path.write_text(re.sub(old, new, Path(stock(name)).read_text(), count=1))
    with pytest.raises(ValueError, match=message):
        CascadeDetector.from_opencv(path)
