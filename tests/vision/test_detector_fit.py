"""Training a cascade."""

import numpy as np
import pytest
from cascades import clutter, opencv_boxes, rows, spots
from PIL import Image
from sklearn.exceptions import NotFittedError

from gpuboost import backends, plot
from gpuboost.vision import CascadeDetector, _stages

SMALL = {"n_stages": 3, "n_windows": 200, "n_jittered": 200, "n_features": 100, "random_state": 0}
RNG = np.random.default_rng(0)
SPOTS, BACKGROUNDS = spots(RNG), [clutter(RNG), clutter(RNG, 40, 30)]


def fit(positives=SPOTS, backgrounds=BACKGROUNDS, **parameters):
    return CascadeDetector(**SMALL | parameters).fit(positives, backgrounds)


def xml_of(detector, folder):
    detector.to_opencv(folder / "cascade.xml")
    return (folder / "cascade.xml").read_text()


@pytest.fixture(scope="module", autouse=True)
def _uncompiled():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(backends, "_compiled_backend", lambda n_jobs: backends.Backend())
        yield


@pytest.fixture(scope="module")
def fitted():
    return fit()


def test_a_new_object_is_found_at_another_size_as_opencv_finds_it(fitted, tmp_path):
    rng = np.random.default_rng(1)
    picture = clutter(rng, 60, 90)
    picture[30:48, 50:74] = np.kron(spots(rng, 1)[0], np.ones((2, 2), np.uint8))
    (x, y, width, height), *_ = fitted.detect(picture)[0]
    assert np.hypot(x + width / 2 - 62, y + height / 2 - 39) < 3
    fitted.to_opencv(path := tmp_path / "cascade.xml")
    for min_neighbors in (0, 3):
        assert rows(fitted.detect(picture, 1.1, min_neighbors)[0]) == opencv_boxes(
            path, picture, 1.1, min_neighbors
        )


def test_the_recorded_hit_rates_are_what_opencv_sees(tmp_path):
    faint = (
        spots(np.random.default_rng(2), 300) // 2
        + clutter(np.random.default_rng(3), 2700, 12).reshape(-1, 9, 12) // 2
    )
    detector = fit(faint, n_jittered=0, hit_rate=0.9, false_alarm_rate=0.3, slack=0)
    history = detector.history_
    assert (detector.n_stages_, detector.stop_reason_) == (3, "n_stages")
    assert history["hit_rate"].min() >= 0.9
    assert history["false_alarm_rate"].max() <= 0.3
    detector.to_opencv(path := tmp_path / "cascade.xml")
    n_found = sum(len(opencv_boxes(path, window, 2, 0)) for window in faint)
    assert n_found == round(300 * history["hit_rate"].prod()) < 300


def test_brightness_does_not_matter(fitted):
    picture = BACKGROUNDS[0]
    found = fitted.detect(picture, min_neighbors=0)
    assert len(found[0])
    np.testing.assert_equal(fitted.detect(picture + 50, min_neighbors=0), found)


def test_slack_only_adds_hits():
    strict, loose = (rows(fit(slack=slack).detect(BACKGROUNDS[0], 1.1, 0)[0]) for slack in (0, 3))
    assert set(map(tuple, strict)) < set(map(tuple, loose))


def test_the_seed_decides_whatever_the_form_of_the_data(fitted, tmp_path):
    colour = np.stack([SPOTS] * 3, axis=-1) / 255
    again = fit(list(colour), (each.astype(np.uint16) * 257 for each in BACKGROUNDS), n_jobs=2)
    assert xml_of(again, tmp_path) == xml_of(fitted, tmp_path) != xml_of(fit(random_state=1), tmp_path)


@pytest.mark.gpu
def test_a_gpu_fits_the_same_cascade(tmp_path):
    cpu, gpu = (fit(n_stages=2, n_windows=60, device=device) for device in ("cpu", "cuda"))
    assert xml_of(gpu, tmp_path) == xml_of(cpu, tmp_path)


def test_running_out_of_negatives_ends_the_fit():
    detector = fit(backgrounds=[BACKGROUNDS[0][:14, :14]], n_stages=50)
    assert detector.stop_reason_ == "out_of_negatives"
    assert len(detector.history_["hit_rate"]) == detector.n_stages_ < 50


def test_a_stage_that_rejects_nothing_ends_the_fit():
    detector = fit(n_stages=50, n_jittered=0, hit_rate=1, max_stumps=1, n_features=20)
    assert detector.stop_reason_ == "no_progress"
    assert detector.history_["false_alarm_rate"].max() < 1


@pytest.mark.parametrize(("error", "n_stages"), [(KeyboardInterrupt, 2), (MemoryError, 1)])
def test_only_ctrl_c_replaces_the_model_by_the_finished_stages(monkeypatch, error, n_stages):
    detector, train, calls = fit(n_stages=1), _stages.StageTrainer.train, iter([False, False, True])

    def failing(*arguments):
        if next(calls):
            raise error
        return train(*arguments)

    monkeypatch.setattr(_stages.StageTrainer, "train", failing)
    with pytest.raises(error):
        detector.set_params(n_stages=5).fit(SPOTS, BACKGROUNDS)
    assert (detector.n_stages_, detector.stop_reason_ == "interrupted") == (n_stages, n_stages == 2)


def test_progress_is_shown(capsys):
    fit(n_stages=2, verbose=True)
    assert "2/2" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"positives": SPOTS[0]}, "n, height, width"),
        ({"positives": SPOTS[:0]}, "one or more windows"),
        ({"positives": SPOTS[:, :2]}, "5 to 256"),
        ({"positives": [SPOTS[0], SPOTS[1, 1:]]}, "different shapes"),
        ({"positives": SPOTS // 20}, "positive is too flat"),
        ({"backgrounds": BACKGROUNDS[0]}, "list of pictures"),
        ({"backgrounds": []}, "must have a picture"),
        ({"backgrounds": [BACKGROUNDS[0][:5], np.zeros((50, 50))]}, "must have a picture"),
        ({"backgrounds": [BACKGROUNDS[0], "wall.png"]}, r"backgrounds\[1\]"),
        ({"hit_rate": 99}, "hit_rate"),
    ],
)
def test_bad_input_is_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        fit(**arguments)


@pytest.mark.parametrize("name", ["n_windows", "n_jittered"])
def test_a_fit_that_is_too_large_is_refused(name):
    with pytest.raises(MemoryError, match=name):
        fit(**{name: 10**12})


def test_an_unfitted_detector_says_so():
    with pytest.raises(NotFittedError):
        CascadeDetector().detect(BACKGROUNDS[0])


def test_boxes_are_drawn_where_they_are():
    from matplotlib.figure import Figure

    ax = plot.detections(BACKGROUNDS[0] / 255, [[3, 5, 20, 10]], [1.52], ax=Figure().subplots())
    assert ax.patches[0].get_bbox().bounds == (3, 5, 20, 10)
    assert ax.texts[0].get_text() == "1.5"
    np.testing.assert_array_equal(ax.images[0].get_array(), BACKGROUNDS[0])
    with pytest.raises(ValueError, match="boxes must have shape"):
        plot.detections(BACKGROUNDS[0], [3, 5, 20, 10])


@pytest.mark.parametrize(
    "form",
    [
        lambda index, each: each / 255 if index % 2 else each,
        lambda index, each: np.dstack([each] * 3) if index % 2 else each.astype(np.uint16) * 257,
        lambda index, each: Image.fromarray(each).convert("P").remap_palette(list(range(256))[::-1]),
    ],
)
def test_listed_positives_may_differ_in_form(fitted, form, tmp_path):
    positives = (form(index, each) for index, each in enumerate(SPOTS))
    assert xml_of(fit(positives), tmp_path) == xml_of(fitted, tmp_path)


def test_flat_positives_are_counted():
    with pytest.warns(UserWarning, match=f"20 of {len(SPOTS) + 20} positives are too flat"):
        fit(np.concatenate([SPOTS, SPOTS[:20] // 50]), n_stages=1)


def test_one_colour_picture_is_not_taken_for_many():
    picture = np.dstack([BACKGROUNDS[0]] * 3)
    with pytest.raises(ValueError, match="5 to 256"):
        fit(picture)
    with pytest.raises(ValueError, match=r"pass \[picture\]"):
        fit(backgrounds=picture)
