import re

import matplotlib.pyplot as plt
import numpy as np
import pytest
from sklearn.datasets import load_digits

from examples import mnist, noisy_labels
from gpuboost import backends


@pytest.fixture(autouse=True)
def leave_no_trace(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(backends, "_work_done", 0.0)  # the demo switches the process to numba
    monkeypatch.setattr(backends, "_side_work_done", 0.0)
    yield
    plt.close("all")


def accuracy_of(library, printed):
    return float(re.search(rf"{library} +\d+ +([\d.]+)%", printed)[1])


def test_the_demo_learns_real_digits(capsys, tmp_path):
    mnist.main(["--rounds", "10"])
    printed = capsys.readouterr().out
    assert printed.startswith("MNIST 0 against 1: 700 training and 300 test images")
    assert float(re.search(r"10 Gentle trees of depth 6: ([\d.]+)%", printed)[1]) > 80
    assert "Device: cpu" in printed
    assert min(accuracy_of("gpuboost", printed), accuracy_of("scikit-learn", printed)) >= 99
    for name in "learning_curve", "misclassified":
        assert plt.imread(tmp_path / "output" / f"{name}.png").std() > 0.01


def test_the_demo_reads_a_file_and_copes_with_no_mistake(capsys):
    X, y = load_digits(return_X_y=True)
    np.savez("digits.npz", x_train=X.reshape(-1, 8, 8), y_train=y, x_test=X[:200], y_test=y[:200])
    mnist.main(["--npz", "digits.npz", "--digits", "7", "4", "--device", "cpu", "--no-sklearn"])
    printed = capsys.readouterr().out
    assert "MNIST 4 against 7" in printed
    assert accuracy_of("gpuboost", printed) == 100
    assert "least sure" in printed


def test_openml_gets_the_standard_split(monkeypatch):
    rows = np.arange(70_000)
    answer = rows[:, None], (rows % 10).astype(str).astype(object)
    monkeypatch.setattr("sklearn.datasets.fetch_openml", lambda *arguments, **options: answer)
    _, X_test, _, y_test = mnist.load(mnist.make_parser().parse_args(["--openml"]))
    np.testing.assert_array_equal(X_test[:, 0], rows[60_000:])
    np.testing.assert_array_equal(y_test, rows[60_000:] % 10)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [("--digits 3 3", "two different"), ("--npz none.npz", "none.npz"), ("--npz part.npz", "no X_test")],
)
def test_the_demo_explains_bad_options(capsys, arguments, cause):
    np.savez("part.npz", X_train=[0])
    with pytest.raises(SystemExit, match="1"):
        mnist.main(arguments.split())
    assert cause in capsys.readouterr().err


def test_dropping_the_suspects_helps(capsys):
    noisy_labels.main(n_estimators=40)
    before, found, after = map(float, re.findall(r"([\d.]+)%", capsys.readouterr().out))
    assert found >= 70
    assert after > before
