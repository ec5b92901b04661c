"""Labels, regression targets and sample weights."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn.exceptions import DataConversionWarning

from gpuboost._inputs.targets import match_labels, read_labels, read_values, read_weights


@pytest.mark.parametrize(
    "y",
    [
        [3, 1, 3],
        ["b", "a", "b"],
        [True, False],
        [True, True],
        [-1.0, 1.0],
        [1e300, -1e300],
        [0, 1000, 5],
        [-(2**63), 2**63 - 1],
        np.array([127, -128, 0], np.int8),
        np.array([30_000, -30_000], np.int16),
        np.array([2**64 - 1, 2**64 - 3], np.uint64),
        np.array([2, 1], ">i4"),
        np.array([4096, 1], np.float16),
        np.array(["b", "a"]),
        np.array(["b", "a"], object),
        np.array(["2024-01-02", "2024-01-01"], "M8[D]"),
        np.arange(300)[::-1],
        np.r_[np.zeros(70_000, int), 2, 1],
        np.r_[np.zeros(70_000, int), 10**9],
    ],
)
def test_labels_agree_with_numpy(y):
    classes, codes = read_labels(y, len(y))
    expected_classes, expected_codes = np.unique(y, return_inverse=True)
    assert_array_equal(classes, expected_classes)
    assert classes.dtype.kind == expected_classes.dtype.kind
    assert classes.dtype.itemsize == expected_classes.dtype.itemsize
    assert_array_equal(codes, expected_codes)
    assert codes.dtype == np.min_scalar_type(len(classes) - 1)
    assert_array_equal(match_labels(y, classes, len(y)), codes)


@pytest.mark.parametrize("library", ["pandas", "polars"])
@pytest.mark.parametrize("values", [["b", "a", "b"], [5, 2, 5], [True, False, True]])
def test_series_and_frames(library, values):
    module = pytest.importorskip(library)
    classes, codes = read_labels(module.Series(values), 3)
    assert classes[codes].tolist() == values
    with pytest.warns(DataConversionWarning, match="A column-vector y was passed"):
        assert_array_equal(read_labels(module.DataFrame({"y": values}), 3)[1], codes)
    with pytest.raises(ValueError, match="missing values in 1 of 4 rows, first at row 3"):
        read_labels(module.Series([*values, None]), 4)
    assert_array_equal(read_weights(module.DataFrame({"w": [1, 2]}), 2), [1, 2])


def test_pandas_extension_labels():
    pd = pytest.importorskip("pandas")
    unused = pd.Categorical([5, 2], categories=[9, 5, 2])
    for y in (unused, pd.Series(unused), pd.Series([5, 2], dtype="Int64"), pd.Index([5, 2])):
        assert_array_equal(read_labels(y, 2)[0], np.array([2, 5]), strict=True)


@pytest.mark.parametrize("library", ["torch", "jax.numpy"])
def test_tensors(library):
    y = pytest.importorskip(library).asarray([2, 1])
    assert_array_equal(read_labels(y, 2)[1], [1, 0])
    assert_array_equal(read_values(y, 2), [2, 1])
    assert_array_equal(read_weights(y, 2), [2, 1])


@pytest.mark.parametrize(
    ("y", "message"),
    [
        (None, "requires y to be passed, but the target y is None"),
        ([1, 2, 3], "y has 3 entries but X has 2 rows"),
        (np.eye(2), "y should be a 1d array.*Multi-output"),
        ([1, np.nan], "Input y contains NaN"),
        (["a", np.nan], "Input y contains NaN"),
        ([1, None], "Input y contains NaN"),
        (np.ma.array([1, 2], mask=[0, 1]), "Input y contains NaN"),
        ([1, np.inf], "Input y contains infinity"),
        ([1j, 2], "Complex data not supported"),
    ],
)
@pytest.mark.parametrize("read", [read_labels, read_values])
def test_bad_targets(read, y, message):
    with pytest.raises(ValueError, match=message):
        read(y, 2)


@pytest.mark.parametrize(
    ("y", "message"),
    [
        ([0.5, 1], "Unknown label type: y is continuous"),
        (np.array(["a", 1], dtype=object), "Unknown label type: y holds both numbers and text"),
        (np.arange(10_001), "10,001 classes, and the limit is 10,000"),
    ],
)
def test_bad_labels(y, message):
    with pytest.raises(ValueError, match=message):
        read_labels(y, len(y))


def test_labels_are_matched_by_value():
    assert_array_equal(
        match_labels([5.0, 3.0], np.array([2, 5]), 2), np.array([1, -1], np.int32), strict=True
    )
    assert_array_equal(match_labels(["5"], np.array([2, 5]), 1), [-1])


def test_values():
    assert_array_equal(read_values(np.array([1, 2.5], object), 2), np.array([1, 2.5]), strict=True)
    with pytest.raises(ValueError, match="y_val holds text"):
        read_values(["1"], 1, "y_val")


def test_weights():
    given = np.array([0.0, 2.0])
    assert not np.shares_memory(read_weights(given, 2), given)
    assert_array_equal(read_weights(3, 2), np.array([3.0, 3.0]), strict=True)
    assert read_weights(None, 2) is None


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        ([-1], r"sample_weight.shape == \(1,\), expected \(2,\)"),
        (np.ones((2, 1)), r"sample_weight.shape == \(2, 1\)"),
        ([1, -1], "Negative values in data passed to `sample_weight`: 1 of 2 rows"),
        ([1, np.nan], "sample_weight contains NaN or missing values in 1 of 2 rows"),
        ([1, np.inf], "sample_weight contains infinity in 1 of 2 rows"),
    ],
)
def test_bad_weights(weights, message):
    with pytest.raises(ValueError, match=message):
        read_weights(weights, 2)
