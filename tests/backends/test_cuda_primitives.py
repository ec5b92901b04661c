"""Each CUDA primitive against the portable one."""

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_array_equal

from gpuboost import backends
from gpuboost._arrays import to_host
from gpuboost._binning.row_order import RowOrder
from gpuboost._binning.sparse import sparse_codes
from gpuboost._layout.bins import A_SET, Bins
from gpuboost._layout.codes import RowData
from gpuboost.backends.portable import Backend

PORTABLE = Backend()


pytestmark = pytest.mark.gpu


@pytest.fixture
def cuda():
    return backends.cuda_backend("cuda")


def make_bins(n_bins, has_missing):
    """Bins that hold the integers from 0 on, one each."""
    edges = np.concatenate([[*np.arange(n - 1) + 0.5, np.inf] for n in n_bins])
    return Bins(edges, np.array(n_bins), np.array(has_missing), np.zeros(len(n_bins), bool))


def make_rows(backend, n_bins, is_sparse, n_rows, has_multiplicity):
    """Rows with an empty label, two lanes, and weights of either sign that carry between words."""
    rng = np.random.default_rng(0)
    bins = make_bins(n_bins, [1, 0, 0, 1, 0])
    X = rng.integers(0, n_bins, (n_rows, 5)) * (rng.random((n_rows, 5)) < 0.6).astype(float)
    X[(rng.random(X.shape) < 0.2) & (bins.has_missing > 0)] = np.nan
    order = RowOrder.of(PORTABLE, rng.choice([0, 0, 1, 3], n_rows), 4, rng.random(n_rows) < 0.9)
    if is_sparse:
        codes = sparse_codes(scipy.sparse.csr_array(X), bins, order, Backend())
    else:
        codes = backend.empty_codes(order.n_rows, 5, int(bins.n_codes.max()))
        backend.assign_codes(
            backend.readable(X), np.arange(5), bins, codes, 0, backend.xp.asarray(order.position)
        )
    weights = np.exp2(rng.uniform(-3, 50, (2, order.n_rows)))
    multiplicity = rng.integers(1, 2**31 + 1, order.n_rows) if has_multiplicity else None
    channel_of = np.array([[0, 1, 1, 2], [3, 3, 4, 0]])
    return bins, backend.rows(
        bins, RowData(codes, order.label_start, channel_of, weights, None, multiplicity)
    )


def run_rows(backend, n_levels, *table):
    """Yield the result of every step of growing a random tree and reweighting, twice over."""
    rng, on_device = np.random.default_rng(1), backend.xp.asarray
    bins, rows = make_rows(backend, *table)
    histogram = rows.histogram(None, 5)
    for _ in range(2):
        n_leaves = 1
        for level in range(n_levels):
            parents = rng.permutation(n_leaves)[: n_leaves - 1] if level == 2 else None
            splits = rng.choice(bins.candidate_splits(), n_leaves if parents is None else len(parents))
            if level % 2 == 0:  # some are sets
                splits = np.hstack(
                    [splits, rng.integers(-(2**63), 2**63, (len(splits), bins.n_codes.max() // 64 + 1))]
                )
                splits[::2, 2] = A_SET
            yield rows.split(None if parents is None else on_device(parents), on_device(splits), n_leaves)
            n_leaves += len(splits)
        for n_planes in (3, 300):
            yield rows.histogram(on_device(rng.integers(-1, n_planes, (n_leaves, 5))), n_planes)
        yield from (leaf for leaf in rows.map(lambda xp, block: block.leaf))
        factors = rng.choice([1.0, 1.0, 0.3, 1.7, 1e-200], (n_leaves, 5))
        yield rows.reweight(on_device(factors), on_device(rng.random(5)), histogram)
        yield from (histogram, rows.weights)
    rows.weights[1, :] = -rows.weights[1, :]  # as a regression's second lane may be
    yield rows.histogram(None, 5)


def assert_same_rows(cuda, *case):
    for found, expected in zip(run_rows(cuda, *case), run_rows(PORTABLE, *case), strict=True):
        assert found.dtype == expected.dtype
        assert_array_equal(to_host(found), expected if expected.ndim else pytest.approx(expected, rel=1e-13))


@pytest.mark.parametrize(
    ("n_bins", "is_sparse", "n_levels"),
    [
        pytest.param([5, 1, 64, 3, 9], False, 1, id="stump"),
        pytest.param([5, 1, 64, 3, 9], False, 3, id="shared"),
        pytest.param([5, 1, 7000, 3, 9], False, 3, id="too many cells for shared memory"),
        pytest.param([5, 1, 64, 3, 9], False, 11, id="too many leaves for shared memory"),
        pytest.param([5, 1, 64, 3, 9], True, 3, id="sparse"),
    ],
)
@pytest.mark.parametrize(("n_rows", "has_multiplicity"), [(70, True), (2500, True), (2500, False)])
def test_routing_histograms_and_reweighting(cuda, n_bins, is_sparse, n_levels, n_rows, has_multiplicity):
    assert_same_rows(cuda, n_levels, n_bins, is_sparse, n_rows, has_multiplicity)


def assert_same_cells(cuda, n_bins=(4, 1, 40, 1, 3, 2)):
    rng = np.random.default_rng(0)
    bins = make_bins(n_bins, [1, 0, 0, 1, 1, 0])
    histogram = rng.integers(-(2**50), 2**50, (5, bins.n_cells))
    histogram[:3, bins.cell_start[0]] = 0  # so some nodes have seen no missing value
    candidates = np.unique(np.linspace(0, bins.n_candidates, 100).astype(np.int64))
    planes, scale = rng.integers(0, 5, (len(candidates), 2)), rng.random((3, 2))
    planes[:2] = [[0, 1], [2, 4]]

    def results(backend):
        cells, on_device = backend.cells(bins), backend.xp.asarray
        yield from cells.cut(*map(on_device, (histogram, planes, candidates)))
        for features in [(0, 6), (2, 5)]:
            yield cells.left_sums(*map(on_device, (histogram, planes[:3], scale)), *features)

    for found, expected in zip(results(cuda), results(PORTABLE), strict=True):
        assert_array_equal(to_host(found), expected, strict=True)


@pytest.mark.parametrize("most_bins", [40, 1100])
def test_left_sums_and_cuts(cuda, most_bins):
    assert_same_cells(cuda, (4, 1, most_bins, 1, 3, 2))


@pytest.mark.parametrize(
    "dtype", ["bool", "uint8", "int16", "int64", "uint64", "float16", "float32", "float64"]
)
def test_strided_tables_of_any_dtype(cuda, dtype):
    rng = np.random.default_rng(0)
    table = rng.integers(0, [2, 1, 3, 1, 8, 1, 9, 1, 99, 1], (80, 10)).astype(dtype)
    if table.dtype.kind == "f":
        table[:, 2] = rng.choice([np.nan, -np.inf, np.inf, 0.0, -0.0, -1.5, 1.5, np.finfo(dtype).max], 80)
        table[:, 0] = np.nan
    position = RowOrder.of(PORTABLE, rng.integers(0, 2, 40), 2, rng.random(40) < 0.8).position
    table[::-2][position < 0] = 111  # a value that only left-out rows have
    bins, columns = make_bins([7, 1, 300, 2], [0, 1, 0, 1]), np.array([4, 0, 2, 1])

    def results(backend):
        block, places = backend.readable(table)[::-2, ::2], backend.xp.asarray(position)
        counts, values, has_missing = backend.few_values(block, places, 8)
        yield from (np.minimum(counts, 9), has_missing)
        yield values[(np.arange(8) < counts[:, None]) & (counts[:, None] <= 8)]
        for n_rows, where in [(40, None), (position.max() + 1, places)]:
            codes = backend.empty_codes(int(n_rows), 6, 300, width=3)
            backend.assign_codes(block, columns, bins, codes, 2, where)
            yield np.hstack(to_host(codes.panels))[:, 2:]
        # The same bins with other columns must not meet a stale upload.
        backend.assign_codes(block, np.array([3, 1, 4, 0]), bins, codes, 2, places)
        yield np.hstack(to_host(codes.panels))[:, 2:]

    for found, expected in zip(results(cuda), results(PORTABLE), strict=True):
        assert_array_equal(found, expected, strict=True)
