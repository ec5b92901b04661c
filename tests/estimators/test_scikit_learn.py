"""scikit-learn's own checks and AdaBoost tests, run on our estimators."""

import inspect
from functools import partial

import pytest
import sklearn.ensemble
from oracle_cases import CLASSIFIERS
from sklearn.ensemble.tests import test_weight_boosting as shipped
from sklearn.utils.estimator_checks import parametrize_with_checks

from gpuboost import AdaBoostClassifier, AdaBoostRegressor, BoostingWarning, DecisionStump
from gpuboost.backends.portable import Backend

pytestmark = pytest.mark.filterwarnings("ignore::gpuboost.BoostingWarning")

OURS = {
    "AdaBoostClassifier": partial(AdaBoostClassifier, algorithm="SAMME"),
    "AdaBoostRegressor": partial(AdaBoostRegressor, keep_best=False),
}
# Their last line compares the learners' seeds. The built-in trees draw nothing, and have none.
END_ON_SEEDS = {"test_iris", "test_diabetes"}
NOT_FOR_US = {
    "test_sample_weights_infinite",  # our own warning is tested below
    "test_deprecated_algorithm",  # scikit-learn 1.7 warns of its `algorithm`, which we keep
}


@pytest.fixture(autouse=True)
def _no_compiler(use_backend):
    use_backend(Backend())  # the checks pass many dtypes and layouts, and numba would compile for each


@parametrize_with_checks(
    [
        *(AdaBoostClassifier(algorithm=algorithm, n_estimators=5) for algorithm in CLASSIFIERS),
        AdaBoostClassifier(weighting="logistic", n_estimators=5),
        AdaBoostClassifier(weighting="mada", algorithm="SAMME", n_estimators=5),
        AdaBoostClassifier(max_leaf_nodes=3, max_depth=None, n_estimators=5),
        AdaBoostRegressor(max_leaf_nodes=5, n_estimators=5),
        AdaBoostRegressor(n_estimators=5),
        DecisionStump(),
    ]
)
def test_estimator_checks(estimator, check):
    check(estimator)


def shipped_cases():
    for name, test in vars(shipped).items():
        if not name.startswith("test_") or name in NOT_FOR_US:
            continue
        cases = [
            {"global_random_seed": 0} if "global_random_seed" in inspect.signature(test).parameters else {}
        ]
        for mark in getattr(test, "pytestmark", []):
            if mark.name == "parametrize":
                names = mark.args[0].replace(",", " ").split()
                rows = [row if len(names) > 1 else [row] for row in mark.args[1]]
                cases = [case | dict(zip(names, row, strict=True)) for case in cases for row in rows]
        yield from (pytest.param(test, case, id=f"{name}-{i}") for i, case in enumerate(cases))


@pytest.mark.parametrize(("test", "arguments"), list(shipped_cases()))
def test_shipped_adaboost_tests(monkeypatch, test, arguments):
    for name, ours in OURS.items():
        monkeypatch.setattr(shipped, name, ours)
    theirs = tuple(getattr(sklearn.ensemble, name) for name in OURS)
    arguments = {k: OURS[type(v).__name__]() if isinstance(v, theirs) else v for k, v in arguments.items()}
    if test.__name__ in END_ON_SEEDS:
        with pytest.raises(AttributeError, match="no attribute 'random_state'"):
            test(**arguments)
    else:
        test(**arguments)


def test_where_scikit_learn_overflows_we_warn_of_divergence():
    with pytest.warns(BoostingWarning, match="diverges"):
        OURS["AdaBoostClassifier"](n_estimators=30, learning_rate=23.0).fit(
            shipped.iris.data, shipped.iris.target
        )
