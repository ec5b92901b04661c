"""The examples, at a small size. resnet_features.py downloads a network, so it is not run here."""

import runpy
from pathlib import Path

EXAMPLES = Path(__file__).parents[2] / "examples"


def run(name, **sizes):
    return runpy.run_path(str(EXAMPLES / f"{name}.py"))["main"](**sizes)


def test_faces(capsys):
    assert run("faces", n_estimators=10, pixel_step=3) > 0.85
    assert capsys.readouterr().out.count("type-") == 3


def test_find_faces(tmp_path):
    boxes = run("find_faces", path=tmp_path / "found.png", n_stages=8, n_windows=400)
    assert abs(boxes[0] - [175, 70, 95, 95]).max() < 30
    assert (tmp_path / "found.png").read_bytes().startswith(b"\x89PNG")


def test_ten_digits():
    accuracy = run("ten_digits", n_estimators=15, n_train=500, depths=[1])
    assert accuracy["MH", 1] > 0.6
    assert accuracy["MH", 1] > max(accuracy["SAMME", 1], accuracy["SAMME.R", 1])
    assert min(accuracy.values()) > 0.2


def test_hog_and_lbp():
    accuracy = run("hog_and_lbp", n_estimators=10, n_folds=2)
    assert len(accuracy) == 3
    assert min(accuracy.values()) > 0.75


def test_stacking():
    assert run("stacking", n_estimators=10) > 0.92


def test_regression():
    r2 = run("regression", n_estimators=15, n_rows=600)
    one_tree = r2.pop("one tree")
    assert min(r2.values()) > one_tree + 0.05
