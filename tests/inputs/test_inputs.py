"""Arrays, sparse matrices and tensors as X."""

import subprocess
import sys

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_array_equal
from reading import dense, read_training_table

from gpuboost._inputs.read import read_table
from gpuboost._inputs.schema import Schema
from gpuboost._inputs.table import ArrayTable, SparseTable
from gpuboost._inputs.tensors import return_like
from gpuboost._limits import MAX_CATEGORIES, MAX_ROWS

NAN = np.nan
GRID = np.arange(12).reshape(4, 3)


@pytest.mark.parametrize("dtype", ["?", "u1", "i8", "u8", "f2", ">f4", "f8", np.longdouble])
def test_real_arrays_are_not_copied(dtype):
    X = GRID.astype(dtype)[::-1, ::2]
    X.flags.writeable = False
    table, schema = read_training_table(X)
    assert schema == Schema(2)
    assert table.values is X
    assert read_table(X, schema, "Model").values is X


@pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")
def test_subclasses_become_plain_views(tmp_path):
    np.save(tmp_path / "x.npy", GRID)
    for X in (np.load(tmp_path / "x.npy", mmap_mode="r"), np.matrix(GRID), np.ma.array(GRID, mask=False)):
        table, _ = read_training_table(X)
        assert type(table.values) is np.ndarray
        assert np.shares_memory(table.values, X)


@pytest.mark.parametrize(
    "X",
    [
        [[1, None], [NAN, 2.5]],
        np.array([[1.0, None], [None, 2.5]], object),
        np.ma.array([[1, 7], [7, 2.5]], mask=[[0, 1], [1, 0]]),
    ],
)
def test_every_way_to_say_missing(X):
    table, schema = read_training_table(X)
    assert schema == Schema(2)
    assert_array_equal(dense(table), [[1, NAN], [NAN, 2.5]])


def test_a_list_keeps_its_numbers_beside_text():
    table, schema = read_training_table([[1.5, "b"], [np.inf, "a"], [3, NAN]])
    assert schema.categories == {1: ("a", "b")}
    assert_array_equal(dense(table), [[1.5, 1], [np.inf, 0], [3, NAN]])


@pytest.mark.parametrize("dtype", ["U", "S", "T", object])
def test_string_arrays_are_categories(dtype):
    table, schema = read_training_table(np.array([["b"], ["a"]], dtype))
    assert schema.categories == {0: ("a", "b")}
    assert_array_equal(dense(table), [[1], [0]])


@pytest.mark.parametrize("unit", ["D", "s", "us", "ns"])
def test_dates_are_microseconds(unit):
    table, schema = read_training_table(np.array([["1969-12-31"], ["NaT"]], f"M8[{unit}]"))
    assert schema.kinds == {0: "datetime"}
    assert_array_equal(dense(table), [[-86_400e6], [NAN]])
    with pytest.raises(ValueError, match="Column 0 of X holds number values, but held datetime"):
        read_table(np.ones((1, 1)), schema, "Model")


@pytest.mark.parametrize("wrap", [np.array, scipy.sparse.csr_array])
@pytest.mark.parametrize("listed", [[0], [True, False]])
def test_listed_numbers_are_matched_by_value(wrap, listed):
    X = wrap(np.array([[7, 1], [-2, 0], [0, 3]]))
    table, schema = read_training_table(X, listed)
    assert schema.categories == {0: (-2, 0, 7)}
    assert_array_equal(dense(table), [[2, 1], [0, 0], [1, 3]])
    later = read_table(wrap(np.array([[7.0, 1], [NAN, 2], [5, 0]])), schema, "Model")
    assert_array_equal(dense(later), [[2, 1], [NAN, 2], [-1, 0]])
    assert X[0, 0] == 7


@pytest.mark.parametrize("listed", ["auto", 1, [3], [-1], [0.5], [True], ["a"]])
def test_bad_categorical_features(listed):
    with pytest.raises(ValueError, match="categorical_features"):
        read_training_table(GRID, listed)


@pytest.mark.parametrize(
    ("X", "message"),
    [
        (np.ones(3), "Reshape your data"),
        (np.ones((2, 2, 2)), r"X.reshape\(-1, 4\)"),
        (None, "Expected 2D array"),
        (np.ones((0, 3)), r"0 sample\(s\)"),
        (np.ones((3, 0)), r"0 feature\(s\) \(shape=\(3, 0\)\) while a minimum of 1 is required."),
        (GRID * 1j, "Complex data not supported"),
        (np.broadcast_to(0.0, (MAX_ROWS + 1, 3)), "limit is 2,147,483,647"),
    ],
)
def test_bad_arrays(X, message):
    with pytest.raises(ValueError, match=message):
        read_training_table(X)
    with pytest.raises(ValueError, match=message):
        read_table(X, Schema(3), "Model")


def test_wrong_width():
    with pytest.raises(ValueError, match="X has 3 features, but Model is expecting 4 features as input"):
        read_table(GRID, Schema(4), "Model")


@pytest.mark.parametrize("item", [{"a": 1}, object()])
def test_other_objects_are_refused(item):
    with pytest.raises(TypeError, match=r"Column 1 .*argument must be .* string.* number"):
        read_training_table(np.array([[1, item]], object))


def test_too_many_categories():
    with pytest.raises(ValueError, match="65,001 categories, and the limit is 65,000"):
        read_training_table(np.arange(MAX_CATEGORIES + 1)[:, None], [0])


@pytest.mark.parametrize(
    "X",
    [
        np.array([[2**53], [2**53 + 1]]),
        np.array([[2**64 - 1], [2**64 - 2]], np.uint64),
        [[2**70], [2**70 + 1]],
        scipy.sparse.csr_array(np.array([[2**63 - 1], [2**63 - 2]])),
        np.array([[2**60], [2**60 + 1]], "M8[ns]"),
    ],
)
def test_values_that_float64_merges_are_refused(X):
    with pytest.raises(ValueError, match="Column 0 of X has 2 distinct values, but float64"):
        read_training_table(X)


def test_large_integers_that_stay_apart_are_accepted():
    assert isinstance(read_training_table(np.array([[2**60 + 1], [2**61 + 1]]))[0], ArrayTable)
    assert read_training_table([[2**60], [2**60 + 1]], [0])[1].categories == {0: (2**60, 2**60 + 1)}


@pytest.mark.parametrize("form", ["csr", "csc", "coo", "lil", "dok", "dia", "bsr"])
@pytest.mark.parametrize("wrap", [scipy.sparse.csr_array, scipy.sparse.csr_matrix])
def test_sparse_formats(wrap, form):
    table, _ = read_training_table(wrap(GRID).asformat(form))
    assert isinstance(table, SparseTable)
    assert table.matrix.format == "csr"
    assert_array_equal(dense(table), GRID)


def test_untidy_sparse_input_is_left_as_it_was():
    X = scipy.sparse.csr_matrix(([1.0, 2.0, 3.0], [2, 0, 2], [0, 3]), shape=(1, 3))
    table, _ = read_training_table(X)
    assert (table.matrix.indices.tolist(), table.matrix.data.tolist()) == ([0, 2], [2, 4])
    assert (X.indices.tolist(), X.data.tolist(), X.indptr.tolist()) == ([2, 0, 2], [1, 2, 3], [0, 3])


def test_torch_tensors():
    torch = pytest.importorskip("torch")
    X = torch.tensor(GRID, dtype=torch.float32, requires_grad=True)
    table, schema = read_training_table(X)
    assert np.shares_memory(table.values, X.detach().numpy())
    assert_array_equal(read_table(X.bfloat16(), schema, "Model").values, GRID)
    assert return_like(GRID, X) is GRID


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "int32"])
def test_jax_arrays(dtype):
    jax = pytest.importorskip("jax")
    X = jax.device_put(GRID.astype(dtype), jax.devices("cpu")[0])
    assert_array_equal(read_training_table(X)[0].values, GRID)
    assert return_like(GRID, X) is GRID


def test_arrays_load_no_other_library():
    code = (
        "import sys; import gpuboost; gpuboost.DecisionStump().fit([[1, 'a']], [0]);"
        "assert not {'cupy', 'torch', 'jax', 'gpuboost._inputs.frames'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
