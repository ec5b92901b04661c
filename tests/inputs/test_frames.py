"""pandas and polars frames as X."""

import datetime as dt
import json
from dataclasses import asdict
from decimal import Decimal

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_array_equal
from reading import dense, read_training_table

from gpuboost._inputs.read import read_table
from gpuboost._inputs.schema import Schema
from gpuboost._inputs.table import ArrayTable, ColumnTable, SparseTable

pd = pytest.importorskip("pandas")
pl = pytest.importorskip("polars")

NAN = np.nan
NOON = dt.datetime(2024, 3, 1, 12)
MIXED = {
    "count": [3, None, 1],
    "flag": [True, None, False],
    "size": [0.1, None, np.inf],
    "price": [Decimal("1.10"), None, Decimal("2.35")],
    "city": ["b", None, "a"],
    "day": [dt.date(1970, 1, 2), None, dt.date(1970, 1, 1)],
    "moment": [NOON, None, NOON],
    "wait": [dt.timedelta(seconds=1), None, dt.timedelta(0)],
    "clock": [dt.time(0, 1), None, dt.time(0)],
}


@pytest.fixture(params=[pd.DataFrame, pl.DataFrame], ids=["pandas", "polars"])
def frame(request):
    return request.param


def arrow_backed(data):
    return pytest.importorskip("pyarrow").table(data).to_pandas(types_mapper=pd.ArrowDtype)


@pytest.mark.parametrize(
    "build",
    [
        pd.DataFrame,
        pl.DataFrame,
        lambda data: pd.DataFrame(data).convert_dtypes(),
        lambda data: pd.DataFrame(data, dtype=object),
        arrow_backed,
    ],
    ids=["pandas", "polars", "nullable", "object", "arrow"],
)
def test_every_library_gives_the_same_table(build):
    table, schema = read_training_table(build(MIXED))
    kinds = {5: "datetime", 6: "datetime", 7: "duration", 8: "time"}
    assert schema == Schema(9, tuple(MIXED), {4: ("a", "b")}, kinds)
    json.dumps(asdict(schema))
    noon = 1_709_294_400e6
    expected = [
        [3, 1, 0.1, 1.1, 1, 86_400e6, noon, 1e6, 60e6],
        [NAN] * 9,
        [1, 0, np.inf, 2.35, 0, 0, noon, 0, 0],
    ]
    assert_array_equal(dense(table), expected)
    assert_array_equal(dense(read_table(build(MIXED)[1:2], schema, "Model")), [[NAN] * 9])


def test_one_dtype_is_one_array(frame):
    table, _ = read_training_table(frame({"a": np.ones(3, "f4"), "b": np.ones(3, "f4")}))
    assert isinstance(table, ArrayTable)
    assert table.values.dtype == np.float32


def test_large_frames_are_not_copied(frame, monkeypatch):
    monkeypatch.setattr("gpuboost._inputs.frames._MAX_COPY_BYTES", 0)
    X = frame({"a": np.arange(9.0), "b": np.arange(9.0)})
    table, _ = read_training_table(X)
    first = table.values if isinstance(table, ArrayTable) else table.columns[0]
    assert np.shares_memory(first, X["a"].to_numpy())


def test_columns_keep_their_dtypes(frame):
    table, _ = read_training_table(frame({"a": np.ones(2, "u1"), "b": np.ones(2, "f4"), "c": ["x", "y"]}))
    assert isinstance(table, ColumnTable)
    assert [column.dtype for column in table.columns] == [np.uint8, np.float32, np.int8]


@pytest.mark.parametrize("unit", ["ms", "us", "ns"])
def test_units_and_time_zones_do_not_matter(unit):
    utc = pd.Series([NOON, None]).dt.as_unit(unit).dt.tz_localize("UTC")
    zoned = pl.Series([NOON, None], dtype=pl.Datetime(unit, "UTC")).dt.convert_time_zone("Asia/Tokyo")
    for X in (pd.DataFrame({"t": utc.dt.tz_convert("Asia/Tokyo")}), pl.DataFrame({"t": zoned})):
        assert_array_equal(dense(read_training_table(X)[0]), [[1_709_294_400e6], [NAN]])


@pytest.mark.parametrize(
    "X",
    [
        pd.DataFrame({"c": pd.Categorical(["b", None, "a"], categories=["z", "b", "a"])}),
        pl.DataFrame({"c": pl.Series(["b", None, "a"], dtype=pl.Enum(["z", "b", "a"]))}),
        pl.DataFrame({"c": pl.Series(["b", None, "a"], dtype=pl.Categorical)}),
    ],
)
def test_categories_are_matched_by_value(X, frame):
    table, schema = read_training_table(X)
    assert schema.categories == {0: ("a", "b")}
    assert_array_equal(dense(table), [[1], [NAN], [0]])
    assert_array_equal(dense(read_table(frame({"c": ["z", "b"]}), schema, "Model")), [[-1], [1]])


def test_number_categories(frame):
    X = pd.DataFrame({"c": pd.Categorical([5, 1])})
    _, schema = read_training_table(X)
    assert_array_equal(dense(read_table(frame({"c": [5.0, None]}), schema, "Model")), [[1], [NAN]])
    assert read_training_table(frame({"c": [1.0, 5.0]}), ["c"])[1] == schema
    assert_array_equal(dense(read_training_table(X, None)[0]), [[5], [1]])


def test_intervals_are_categories():
    _, schema = read_training_table(pd.DataFrame({"c": pd.cut([1, 3], [0, 2, 4])}))
    assert schema.categories == {0: ("(0, 2]", "(2, 4]")}


def test_unlisted_text_is_refused(frame):
    with pytest.raises(ValueError, match="'c' of X holds text but is not in categorical_features"):
        read_training_table(frame({"c": ["a"]}), None)


def test_columns_are_matched_by_name(frame):
    table, schema = read_training_table(frame({"a": [1], "b": [2]}))
    assert_array_equal(dense(read_table(frame({"b": [2], "a": [1]}), schema, "Model")), dense(table))
    with pytest.raises(ValueError, match=r"unseen at fit time:\n- B\n.*now missing:\n- b\n"):
        read_table(frame({"a": [1], "B": [2]}), schema, "Model")
    with pytest.warns(UserWarning, match="X does not have valid feature names, but Model"):
        read_table(np.ones((1, 2)), schema, "Model")
    with pytest.warns(UserWarning, match="X has feature names, but Model"):
        read_table(frame({"a": [1]}), Schema(1), "Model")


def test_pandas_names():
    assert read_training_table(pd.DataFrame([[1, "x"]], columns=[1, 0]))[1] == Schema(
        2, None, {1: ("x",)}, labels=("1", "0")
    )
    assert read_training_table(pd.DataFrame([[1, 2]], columns=["a", 0]))[1].names == ("a", "0")
    nested = pd.DataFrame([[1, "x"]], columns=pd.MultiIndex.from_tuples([("a", "b"), ("a", "c")]))
    assert read_training_table(nested)[1] == Schema(2, None, {1: ("x",)}, labels=("('a', 'b')", "('a', 'c')"))
    with pytest.raises(ValueError, match="'a' 2 times"):
        read_training_table(pd.DataFrame([[1, 2]], columns=["a", "a"]))


@pytest.mark.parametrize(("before", "after"), [(1, "1"), ("a", 1), (NOON, 1), (1, NOON), (NOON, "2024")])
def test_a_changed_kind_is_refused_but_nulls_are_not(frame, before, after):
    _, schema = read_training_table(frame({"c": [before]}))
    with pytest.raises(ValueError, match=r"'c' of X holds .* when Model was fitted"):
        read_table(frame({"c": [after]}), schema, "Model")
    for null in (None, NAN):
        assert_array_equal(dense(read_table(frame({"c": [null]}), schema, "Model")), [[NAN]])


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ([f"{i / 7:.2f}" for i in range(50)] + ["?"] * 200, r"numbers held as text.*'\?'"),
        ([f"{i},5" for i in range(50)], "numbers held as text"),
        ([f" $1,{i:03}.00" for i in range(50)], "numbers held as text"),
        ([f"2024-01-{i:02} 10:00" for i in range(1, 30)], "dates or times held as text"),
        ([f"{i}.03.2024" for i in range(1, 30)], "dates or times held as text"),
        ([f"user{i}" for i in range(300)], "an identifier"),
    ],
)
def test_suspicious_text_is_refused_unless_listed(frame, values, message):
    with pytest.raises(ValueError, match=f"'c' of X looks like {message}"):
        read_training_table(frame({"c": values}))
    assert len(read_training_table(frame({"c": values}), ["c"])[1].categories[0]) == len(set(values))


@pytest.mark.parametrize(
    "values",
    [
        ["1", "2", "3", "4+"],
        [f"name{i}" for i in range(100)],
        [f"town{i}" for i in range(3000)] * 3,
        pd.Categorical([str(i) for i in range(100)]),
    ],
)
def test_plausible_categories_are_accepted(values):
    assert len(read_training_table(pd.DataFrame({"c": values}))[1].categories[0]) == len(set(values))


def test_nullable_integers_that_float64_merges_are_refused():
    values = [2**53, None, 2**53 + 1]
    for X in (pd.DataFrame({"id": pd.array(values, "Int64")}), pl.DataFrame({"id": values})):
        with pytest.raises(ValueError, match="'id' of X has 2 distinct values"):
            read_training_table(X)


def test_sparse_frames():
    table, _ = read_training_table(pd.DataFrame(np.eye(3)).astype(pd.SparseDtype(float, 0)))
    assert isinstance(table, SparseTable)
    assert_array_equal(dense(table), np.eye(3))
    X = pd.DataFrame.sparse.from_spmatrix(scipy.sparse.eye(3))
    assert_array_equal(dense(read_training_table(X)[0]), X.to_numpy())


def test_nested_values_are_refused(frame):
    with pytest.raises(TypeError, match="'c' of X cannot be read"):
        read_training_table(frame({"c": [[1, 2], [3, 4]]}))


def test_empty_frames_are_refused(frame):
    with pytest.raises(ValueError, match=r"0 sample\(s\)"):
        read_training_table(frame({"a": []}))
