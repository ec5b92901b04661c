"""Scanning and grouping, against OpenCV."""

import tracemalloc

import cv2
import numpy as np
import pytest
from cascades import opencv_boxes, portrait, random_detector, rows, stock
from PIL import Image

from gpuboost._images import grouping, pyramid
from gpuboost.backends.cpu import CpuBackend
from gpuboost.vision import CascadeDetector, _finding

FACE = portrait()
KINDS = ["stumps", "trees", "tilted", "lbp"]


@pytest.fixture
def scan_on(monkeypatch):
    return lambda backend: monkeypatch.setattr(_finding, "choose_backend", lambda *arguments: backend)


@pytest.fixture(autouse=True)
def _compiled(scan_on):
    scan_on(CpuBackend(2))


@pytest.fixture(scope="module")
def faces():
    return CascadeDetector.from_opencv(stock("frontalface_default"))


@pytest.mark.parametrize("name", ["frontalface_default", "frontalface_alt2", "smile", "lefteye_2splits"])
def test_stock_cascades_give_opencvs_boxes(name):
    detector = CascadeDetector.from_opencv(stock(name))
    picture = cv2.resize(FACE, None, fx=2, fy=2)
    for min_neighbors in (0, 1):
        expected = opencv_boxes(stock(name), picture, 1.1, min_neighbors)
        assert expected
        assert rows(detector.detect(picture, min_neighbors=min_neighbors)[0]) == expected


def test_the_old_layout_gives_opencvs_boxes():
    path, picture = stock("license_plate_rus_16stages"), np.full((90, 260), 70, np.uint8)
    picture[30:60, 60:200] = 230
    cv2.putText(picture, "A123BC77", (64, 54), cv2.FONT_HERSHEY_SIMPLEX, 0.8, 0, 2)
    expected = opencv_boxes(path, picture, 1.05, 0)
    assert expected
    assert rows(CascadeDetector.from_opencv(path).detect(picture, 1.05, 0)[0]) == expected


@pytest.mark.parametrize("kind", KINDS)
def test_every_backend_gives_opencvs_hits(backend, scan_on, kind, tmp_path, monkeypatch):
    detector = random_detector(kind, np.random.default_rng(0))
    detector.to_opencv(path := tmp_path / "cascade.xml")
    picture = FACE[20:61, :].copy()
    picture[:15, :30] = 9
    compiled = detector.detect(picture, 1.5, 0)
    monkeypatch.setattr(pyramid, "_STRIP_PIXELS", 1)
    monkeypatch.setattr(pyramid, "_LEAST_STRIP_WINDOWS", 1)
    monkeypatch.setattr(type(backend), "predict_cells", 8000)
    scan_on(backend)
    boxes, scores = detector.detect(picture, 1.5, 0)
    assert len(boxes) > 20
    assert rows(boxes) == opencv_boxes(path, picture, 1.5, 0)
    np.testing.assert_allclose(scores, compiled[1], rtol=1e-12)


@pytest.mark.parametrize("seed", range(24))
def test_random_scans_give_opencvs_boxes(seed, tmp_path, monkeypatch):
    rng = np.random.default_rng(seed)
    monkeypatch.setattr(grouping, "_PAIRS_AT_ONCE", 500)
    random_detector(KINDS[seed % 4], rng).to_opencv(path := tmp_path / "cascade.xml")
    detector = CascadeDetector.from_opencv(path)
    picture = np.ascontiguousarray(FACE[: rng.integers(14, 80), : rng.integers(14, 150)])
    least, factor = tuple(rng.integers(0, 25, 2).tolist()), float(rng.choice([1.1, 1.26, 2.0]))
    for min_size, max_size in (None, None), (least, (25, 30)):
        for min_neighbors in (0, 1, 4):
            boxes, _ = detector.detect(picture, factor, min_neighbors, min_size, max_size)
            assert rows(boxes) == opencv_boxes(path, picture, factor, min_neighbors, 0, min_size, max_size)


def test_sums_that_wrap_give_opencvs_boxes(faces):
    picture = np.full((300, 2600), 255, np.uint8)
    picture[-128:, -150:] = FACE
    boxes, _ = faces.detect(picture, 1.3, 0)
    assert len(boxes)
    assert rows(boxes) == opencv_boxes(stock("frontalface_default"), picture, 1.3, 0)


def test_the_face_comes_first(faces):
    boxes, scores = faces.detect(FACE, min_neighbors=0)
    assert boxes.dtype.kind == "i"
    assert (np.diff(scores) <= 0).all()
    x, y, width, height = faces.detect(FACE)[0][0]
    assert np.hypot(x + width / 2 - 72, y + height / 2 - 57) < 6


FORMS = {
    "float64 to 1": FACE / 255,
    "float16 to 1": (FACE / 255).astype(np.float16),
    "float32 to 255": FACE.astype(np.float32),
    "uint16": FACE.astype(np.uint16) * 257,
    "big-endian": FACE.astype(">i4"),
    "Fortran": np.asfortranarray(FACE),
    "strided": np.repeat(FACE[::-1], 2, axis=1)[::-1, ::2],
    "one channel": FACE[..., None],
    "grey and alpha": np.dstack([FACE, 255 - FACE]),
    "RGBA floats": np.dstack([FACE, FACE, FACE, 255 - FACE]) / 255,
    "lists": FACE.tolist(),
    "Pillow": Image.fromarray(FACE),
    "palette": Image.fromarray(FACE).convert("P").remap_palette(list(range(256))[::-1]),
}


@pytest.mark.parametrize("form", FORMS)
def test_other_forms_give_the_same_boxes(faces, form):
    np.testing.assert_equal(faces.detect(FORMS[form], 1.2, 0), faces.detect(FACE, 1.2, 0))


def test_colour_is_made_grey_as_opencv_does(faces):
    colour = np.dstack([FACE, FACE // 2, np.random.default_rng(0).integers(0, 256, FACE.shape, np.uint8)])
    found = faces.detect(colour, 1.2, 0)
    assert len(found[0])
    np.testing.assert_equal(found, faces.detect(cv2.cvtColor(colour, cv2.COLOR_RGB2GRAY), 1.2, 0))


@pytest.mark.gpu
def test_a_picture_on_the_gpu_is_scanned_there(faces, monkeypatch):
    import cupy

    expected = faces.detect(FACE[20:100, 30:115], 1.3, 0)
    monkeypatch.undo()
    monkeypatch.setattr(CpuBackend, "scan", None)
    boxes, scores = faces.detect(cupy.asarray(FORMS["RGBA floats"])[20:100, 30:115], 1.3, 0)
    assert len(boxes)
    np.testing.assert_array_equal(boxes, expected[0])
    np.testing.assert_allclose(scores, expected[1], rtol=1e-12)


def test_a_list_gives_a_result_for_each(faces):
    pictures = [FACE, FACE[:20], np.dstack([FACE.T] * 3)]
    np.testing.assert_equal(faces.detect(pictures), [faces.detect(picture) for picture in pictures])
    assert faces.detect([]) == []


@pytest.mark.parametrize("picture", [np.full((60, 60), 7.0), FACE[:23], FACE[:, :1], FACE[:0], FACE[:0] / 1])
def test_nothing_gives_empty_arrays(faces, picture):
    boxes, scores = faces.detect(picture)
    assert (boxes.shape, boxes.dtype.kind, scores.shape) == ((0, 4), "i", (0,))


@pytest.mark.parametrize(
    ("picture", "options", "message"),
    [
        (np.where(FACE > 9, FACE, np.nan), {}, "NaN"),
        (FACE / 127.5 - 1, {}, "unclear what is white"),
        (FACE / 50, {}, "unclear what is white"),
        (FACE.astype(np.uint16) * 16, {}, "unclear what is white"),
        (np.stack([FACE] * 3), {}, "as a list"),
        (FACE[0], {}, "must have shape"),
        ("face.png", {}, "array of real"),
        (None, {}, "array of real"),
        (np.broadcast_to(0.0, (20_000, 20_000)), {}, "limits"),
        ([FACE, FACE * 1j], {}, r"image\[1\]"),
        (FACE, {"scale_factor": 1}, "scale_factor"),
        (FACE, {"min_neighbors": -1}, "min_neighbors"),
        (FACE, {"min_size": (1, 2, 3)}, "min_size"),
        (FACE, {"min_size": 50, "max_size": 40}, "larger than max_size"),
    ],
)
def test_bad_input_is_named(faces, picture, options, message):
    with pytest.raises(ValueError, match=message):
        faces.detect(picture, **options)


def test_a_scan_needs_less_memory_than_an_integral_image(faces):
    picture = np.zeros((2500, 1000), np.uint8)
    faces.detect(FACE)
    tracemalloc.start()
    faces.detect(picture, 2.0)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4 * picture.size


@pytest.mark.parametrize("scale", [np.float32(1), np.uint16(257)])
def test_a_dark_frame_of_whole_levels_is_empty(faces, scale):
    assert faces.detect(portrait() // 25 * scale)[0].shape == (0, 4)


@pytest.mark.parametrize("scale", [32, 64])
def test_13_and_14_bits_are_refused(faces, scale):
    with pytest.raises(ValueError, match="unclear what is white"):
        faces.detect(portrait() * np.uint16(scale))


def test_a_zero_side_lifts_the_whole_largest_size(faces):
    assert rows(faces.detect(portrait(), max_size=(0, 40))[0]) == rows(faces.detect(portrait())[0])


@pytest.mark.parametrize("seed", range(5))
def test_many_boxes_are_grouped_as_opencv_does(seed):
    rng = np.random.default_rng(seed)
    boxes = np.hstack(
        [rng.integers(0, 300, (4000, 2)), np.tile(rng.choice([20, 22, 24, 45, 110], (4000, 1)), 2)]
    )
    assert rows(grouping.group(boxes, np.zeros(4000), 1)[0]) == rows(
        cv2.groupRectangles(boxes.tolist(), 1, 0.2)[0]
    )
