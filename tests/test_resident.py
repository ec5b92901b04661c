"""Between read-backs, rounds neither wait for the device nor upload to it. Runs on the CPU stand-in."""

import numpy as np
import pytest
from cuda_arrays import TransferError, no_transfers, xp
from cuda_stand_in import ALGORITHMS, assert_same_model, make_problem, stand_in
from sklearn.base import clone

from gpuboost import AdaBoostClassifier, AdaBoostRegressor
from gpuboost._boosting.grow import RESIDENT_DEPTH
from gpuboost._training.loop import Booster


@pytest.fixture(autouse=True)
def batches(monkeypatch):
    """Forbid transfers in resident rounds, and list how many each batch ran.

    The stand-in's kernels and arrays fail on any index out of bounds.
    """
    fit_rounds, sizes = Booster._fit_rounds, []

    def guarded(booster, *arguments):
        if not booster.is_resident:
            return fit_rounds(booster, *arguments)
        with no_transfers(), np.errstate(invalid="raise", divide="raise", over="raise"):
            fit_rounds(booster, *arguments)
        for pending in booster._pending:
            assert all(np.isfinite(part.get()).all() for part in pending.verdict)
        assert np.isfinite(booster.weights.rows.weights.get()).all()
        return sizes.append(len(booster._pending))

    monkeypatch.setattr(Booster, "_fit_rounds", guarded)
    with stand_in():
        yield sizes


def fit_on_both(model, X, y, weight=None):
    expected = clone(model).set_params(device="cpu").fit(X, y, weight)
    assert_same_model(model.set_params(device="cuda").fit(X, y, weight), expected)
    return model


@pytest.mark.parametrize(
    ("kind", "depth"), [("missing", RESIDENT_DEPTH), ("sparse", 2), ("min_samples_leaf", 2), ("weights", 1)]
)
@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_rounds_make_no_transfer(batches, algorithm, kind, depth):
    fit_on_both(*make_problem(algorithm, kind, max_depth=depth, n_estimators=2))
    assert batches == [2]


def test_a_long_fit_reads_back_once_a_batch(batches):
    fit_on_both(*make_problem("discrete", "stumps", n_estimators=40))
    assert batches == [32, 8]


@pytest.mark.parametrize("depth", [1, 2])
@pytest.mark.parametrize("learning_rate", [1.0, 50.0])
@pytest.mark.parametrize("algorithm", ["SAMME", "SAMME.R", "MH", "R2"])
def test_rounds_after_a_perfect_learner_are_harmless(batches, algorithm, learning_rate, depth):
    X, y = np.arange(8.0)[:, None], np.repeat([0, 1], [3, 5])
    model = AdaBoostRegressor() if algorithm == "R2" else AdaBoostClassifier(algorithm=algorithm)
    fit_on_both(model.set_params(max_depth=depth, learning_rate=learning_rate), X, y)
    assert (model.stop_reason_, len(model), batches) == ("perfect_fit", 1, [32])


@pytest.mark.parametrize("algorithm", ["SAMME", "SAMME.R", "MH", "R2"])
def test_rounds_after_a_learner_no_better_than_chance_are_harmless(batches, algorithm):
    X, y = np.repeat([[0.0], [1.0]], 4, axis=0), np.array([0, 0, 0, 1, 0, 1, 1, 1])
    model = AdaBoostRegressor() if algorithm == "R2" else AdaBoostClassifier(algorithm=algorithm)
    fit_on_both(model.set_params(max_depth=2), X, y)
    assert (model.stop_reason_, batches) == ("no_better_than_chance", [32])
    assert len(model) < 5


def test_a_table_with_nothing_to_split_on():
    fit_on_both(AdaBoostClassifier(n_estimators=4), np.ones((4, 2)), [0, 1, 1, 1])


@pytest.mark.parametrize(
    "transfer", [float, bool, lambda a: a.get(), lambda a: a[a > 0], lambda a: xp.asarray([1.0]), xp.nonzero]
)
def test_the_guard_notices_a_transfer(transfer):
    with no_transfers(), pytest.raises(TransferError):
        transfer(xp.ones(()))
