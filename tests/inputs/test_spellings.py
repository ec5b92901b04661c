"""Values that are one thing in another spelling or dtype, and columns that change between fits."""

import datetime as dt
import enum
import pickle
import re

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_array_equal
from oracle_cases import booster, every_algorithm

import gpuboost
from gpuboost import AdaBoostClassifier, explain

pytestmark = pytest.mark.filterwarnings("error", "ignore:X does not have valid feature names")

Colour = enum.Enum("Colour", "RED BLUE")


def frame(values, dtype=None):
    return pd.DataFrame({"c": pd.Series(values, dtype=dtype)})


def fit_on(values, dtype=None, **parameters):
    """Return a model that knows each of `values` as a class of its own."""
    model = AdaBoostClassifier(n_estimators=1, max_depth=None, **parameters)
    return model.fit(frame(values, dtype), range(len(values)))


@pytest.mark.parametrize(
    ("trained", "later"),
    [
        (["Oslo", "Bern", "New York"], ["oslo ", "BERN", " new\u00a0 york"]),
        (["Malm\u00f6", "Gie\u00dfen", "x"], ["Malmo\u0308", "GIESSEN", "X"]),
        (["1", "2", "007"], [1, 2, 7]),
        (["1", "2.5", "other"], ["1.0", 2.5, "Other"]),
        ([1, 2, 2**60 + 1], ["1", " 2", str(2**60 + 1)]),
        (["True", "False"], [True, False]),
        (np.float32([0.1, 0.2, 0.3]), [0.1, 0.2, 0.3]),
        (pd.cut([1, 3, 5], [0, 2, 4, 6]), list(pd.cut([1, 3, 5], [0.0, 2.0, 4.0, 6.0]))),
    ],
)
def test_a_value_is_the_category_that_it_plainly_is(trained, later):
    model = fit_on(trained, "category")
    assert model.predict(frame(later)).tolist() == list(range(len(later)))
    assert model.predict(frame(later[1:2])).tolist() == [1]


def test_other_values_stay_unseen():
    model = fit_on(["1", "2", "Oslo"], "category")
    assert_array_equal(model.votes(frame(["Osla", "12"])), model.votes(frame([9, 9])))


@pytest.mark.parametrize(
    "values",
    [
        pd.cut([1, 3, 5], [0, 2, 4, 6]),
        pd.period_range("2020-01", periods=3, freq="M"),
        pd.date_range("2020-01-01", periods=3, tz="Asia/Tokyo"),
        [dt.date(2020, 1, day) for day in (1, 2, 3)],
        [(0, 1), (0, 2), (1, 1)],
        list(Colour),
        [True, False],
    ],
    ids=lambda values: type(values[0]).__name__,
)
def test_categories_match_outside_their_dtype(values):
    model, expected = fit_on(values, "category"), list(range(len(values)))
    for X in (frame(list(values)), frame(list(values), object), frame(values, "category").to_numpy()):
        assert model.predict(X).tolist() == expected


@pytest.mark.parametrize(("trained", "later"), [(["Oslo", "OSLO", "Bern"], "oslo"), (["1", "01", "2"], 1)])
def test_two_that_could_be_meant_are_named(trained, later):
    with pytest.warns(UserWarning, match="Column 'c' of X has .* different categories"):
        model = fit_on(trained)
    assert model.predict(frame(trained)).tolist() == [0, 1, 2]
    with pytest.warns(
        UserWarning, match=f"'c' of X has {later!r}, which could mean {trained[1]!r} or {trained[0]!r}"
    ):
        assert_array_equal(model.votes(frame([later])), model.votes(frame(["unseen"])))


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ([3, "3", 4], "3 and '3'"),
        ([1.5, 2.5, "?"], r"numbers, such as 1.5, and also \['\?'\]"),
        (["1.5", "2.5", "N/A"], r"numbers, such as '1.5', and also \['N/A'\]"),
    ],
)
def test_mixed_columns_are_named(values, message):
    with pytest.warns(UserWarning, match="Column 'c' of X has") as caught:
        fit_on(values, object)
    assert any(re.search(message, str(each.message)) for each in caught)


@pytest.mark.parametrize("y", [["Yes", "yes ", "no"], np.array(["1", "1.0", "2"]), [b"no", b"NO", b"x"]])
def test_labels_in_two_spellings_are_named(y):
    with pytest.warns(UserWarning, match="y has .* different classes") as caught:
        AdaBoostClassifier().fit([[0], [1], [2]], y)
    assert all(repr(label) in str(caught[0].message) for label in np.array(y)[:2].tolist())


@pytest.mark.parametrize(
    "call",
    [
        lambda: fit_on(["Oslo", "OSLO"]),
        lambda: fit_on([1.5, 2.5, "?"], object),
        lambda: AdaBoostClassifier().fit([[0], [1]], ["Yes", "yes"]),
        lambda: AdaBoostClassifier().fit([[0], [1]], [[0], [1]]),
        lambda: fit_on(["a", "b"]).predict(frame(["c", "d"] * 10)),
        lambda: fit_on([1, 2]).score([[1]], [0]),
        lambda: explain.margins(fit_on([1, 2]), [[1]], [0]),
    ],
)
def test_a_warning_points_at_the_callers_line(call):
    with pytest.warns(UserWarning, match=r"\b[Xy]\b") as caught:
        call()
    assert {each.filename for each in caught} == {__file__}


def test_what_is_plausibly_meant_gets_no_warning():
    assert AdaBoostClassifier().fit([[0], [1]], ["a", "A"]).n_classes_ == 2
    assert fit_on(["1", "2", "3+"]).n_classes_ == 3
    assert fit_on([1, 2, "?"], object, categorical_features=["c"]).n_classes_ == 3


@pytest.mark.parametrize(
    "empty",
    [np.full(40, np.nan), [None] * 40, pd.array([None] * 40, "Int64"), np.full(40, "NaT", "M8[s]")],
    ids=["NaN", "None", "NA", "NaT"],
)
@pytest.mark.parametrize("later", ["text", dt.datetime(2020, 1, 1), 1.5])
def test_a_column_that_was_empty_may_hold_anything(empty, later, tmp_path):
    X, y = pd.DataFrame({"a": np.arange(40.0), "b": empty}), np.arange(40) > 9
    model = AdaBoostClassifier().fit(X, y, X_val=X.assign(b=later), y_val=y)
    model.save(tmp_path / "model")
    assert_array_equal(gpuboost.load(tmp_path / "model").predict(X.assign(b=later)), y)
    with pytest.raises(ValueError, match="'a' of X holds text"):
        model.predict(X.assign(a="text"))


def test_one_late_value_gives_a_column_its_type():
    X = np.full((5000, 2), np.nan)
    X[-1, 0] = 1
    model = AdaBoostClassifier().fit(X, ~np.isnan(X[:, 0]))
    assert model.predict([[1, "text"]]).tolist() == [True]
    with pytest.raises(ValueError, match="Column 0 of X holds text"):
        model.predict([["text", 1]])


@every_algorithm
@pytest.mark.parametrize("names", [("b", "d", "a", "c"), (20, 40, 10, 30)])
def test_a_warm_start_learns_new_categories(algorithm, names, tmp_path):
    rng = np.random.default_rng(0)
    kind = np.r_[rng.integers(2, size=200), rng.integers(4, size=200)]
    y = (kind % 2) ^ (rng.random(400) < 0.05)
    X = pd.DataFrame({"c": pd.Categorical(np.array(names)[kind]), "x": rng.integers(3, size=400)})
    model = booster(algorithm, n_estimators=2, max_depth=3, warm_start=True).fit(X[:200], y[:200])
    first = model.truncate(len(model))
    model.set_params(n_estimators=30).fit(X[200:][["x", "c"]], y[200:])

    assert_array_equal(model.truncate(len(first)).predict(X), first.predict(X))
    assert np.mean((model.predict(X) > 0.5) == kind % 2) > 0.95
    assert any(
        repr(names[2]) in rule.condition or repr(names[3]) in rule.condition for rule in explain.rules(model)
    )
    model.save(tmp_path / "model")
    for twin in (gpuboost.load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        assert_array_equal(twin.predict(X), model.predict(X))


@pytest.mark.parametrize("values", [["u", "v"], [1.5, 2.5]])
def test_a_warm_start_learns_a_column_that_was_empty(values):
    y = np.arange(40) % 2
    X = pl.DataFrame({"a": y ^ (np.arange(40) < 10), "b": [None] * 40})
    model = AdaBoostClassifier(n_estimators=1, warm_start=True).fit(X, y)
    X = X.with_columns(b=pl.Series(values * 20))
    assert model.set_params(n_estimators=5).fit(X, y).score(X, y) == 1
