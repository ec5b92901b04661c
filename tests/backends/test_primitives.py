"""The numba primitives against the portable ones, with thresholds lowered so that threads are used."""

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from oracle_cases import assert_identical, assert_same_model, booster, every_algorithm, problem
from reading import read_training_table

from gpuboost._binning.binner import Binner
from gpuboost._binning.plan import BinPlan
from gpuboost._binning.row_order import RowOrder
from gpuboost._boosting import grow
from gpuboost._boosting.regression import R2
from gpuboost._layout.codes import RowData
from gpuboost.backends import cpu
from gpuboost.backends.base import LocalRows
from gpuboost.backends.cpu import CpuBackend
from gpuboost.backends.portable import Backend
from gpuboost.backends.threads import map_on_threads
from gpuboost.rules import rule_for

pytestmark = pytest.mark.filterwarnings("ignore::gpuboost.BoostingWarning")

AWKWARD = [0.0, -0.0, 1.0, -1.0, 2.5, np.inf, -np.inf, np.nan, -np.nan]
BLOCKS = {
    "last bits": lambda rng, shape: (
        rng.choice([-1, 0, 1], shape) * (1 + rng.integers(0, 999, shape) * 2.0**-52)
    ),
    "awkward": lambda rng, shape: rng.choice(AWKWARD, shape),
    "subnormal": lambda rng, shape: rng.choice([*AWKWARD, 5e-324, -5e-324, 1e308], shape),
    "every bit used": lambda rng, shape: rng.normal(size=shape),
    "float32 values": lambda rng, shape: rng.normal(size=shape).astype(np.float32).astype(np.float64),
    "around the limit": lambda rng, shape: rng.integers(0, 1 + np.arange(shape[1]), shape) / 4,
    "int64": lambda rng, shape: rng.choice([-(2**63), -(2**53), -1, 0, 3, 2**53 - 1, 2**62], shape),
    "all missing": lambda rng, shape: np.full(shape, np.nan),
}


@pytest.fixture(autouse=True)
def _threads_for_small_inputs(monkeypatch):
    monkeypatch.setattr(cpu, "_CELLS_PER_TASK", 256)
    monkeypatch.setattr(cpu.rows, "ADDITIONS_PER_THREAD", 1)
    monkeypatch.setattr(cpu.histograms, "ADDITIONS_PER_THREAD", 1)
    monkeypatch.setattr(cpu.histograms, "_MOST_VECTOR_VALUES", 1000)
    monkeypatch.setattr(cpu.layouts, "_LEAST_CELLS_TO_LIST", 1)
    monkeypatch.setattr(cpu.layouts, "_PART_CELLS", 200)
    monkeypatch.setattr(cpu.rows, "_ROUTED_ROWS_PER_THREAD", 1)
    monkeypatch.setattr(LocalRows, "block_rows", 128)


@pytest.mark.parametrize("kind", BLOCKS)
@pytest.mark.parametrize("most", [2, 7, 16])
def test_few_values(kind, most):
    rng = np.random.default_rng(0)
    block, position = BLOCKS[kind](rng, (300, 37)), rng.choice([-1, 0, 0], 300).astype(np.int32)
    for backend in (Backend(), CpuBackend(3)):
        counts, values, has_missing = backend.few_values(block, position, most)
        for j, x in enumerate(block[position >= 0].T.astype(np.float64)):
            distinct = np.unique(x[~np.isnan(x)])
            assert has_missing[j] == np.isnan(x).any()
            assert min(counts[j], most + 1) == min(len(distinct), most + 1)
            if len(distinct) <= most:
                assert_array_equal(values[j, : counts[j]], distinct)


@pytest.mark.parametrize("kind", BLOCKS)
@pytest.mark.parametrize("n_rows", [1, 128, 257])
def test_sort_columns(kind, n_rows):
    rng = np.random.default_rng(0)
    block, columns = BLOCKS[kind](rng, (300, 40)), np.delete(np.arange(40), [0, 5])
    rows = np.sort(rng.choice(300, n_rows, replace=False))
    cells = block[rows][:, columns].T
    for backend in (Backend(), CpuBackend(3)):
        # A row's mass is its number, so it shows where the row went.
        values, mass = backend.sort_columns(block, rows, columns, np.arange(n_rows))
        order = mass.astype(int).reshape(cells.shape)
        assert_array_equal(values, np.sort(cells).ravel())
        assert_array_equal(values, np.take_along_axis(cells, order, axis=1).ravel())
        assert (np.sort(order) == np.arange(n_rows)).all()


# rows, features, max_bins, sparse
LAYOUTS = {
    "one panel": (9000, 5, 32, False),
    "three panels": (200, 70, 256, False),
    "no column copy": (200, 140, 8, False),
    "mostly zeros": (3000, 130, 8, False),
    "uint16": (700, 3, None, False),
    "uint32": (66_000, 2, None, False),
    "sparse": (2000, 9, 16, True),
}


def stored_rows(backend, layout, rule, is_weighted):
    n_rows, n_features, max_bins, is_sparse = LAYOUTS[layout]
    X, y = problem("SAMME", n_rows=n_rows, n_features=n_features, n_classes=max(rule.n_labels, 2))
    y %= rule.n_labels
    X[::9, ::3], X[:, -1] = np.nan, np.round(X[:, -1])
    if layout == "mostly zeros":
        X[np.abs(X) < 1.25] = 0
    if is_sparse:
        X = scipy.sparse.csr_array(np.where(np.abs(X) < 1, 0, X))
    table, schema = read_training_table(X, None if is_sparse else [n_features - 1])
    rng, order = (
        np.random.default_rng(0),
        RowOrder.of(backend, y, rule.n_labels, np.arange(n_rows) % 500 != 3),
    )
    categories = {feature: len(values) for feature, values in schema.categories.items()}
    bins, codes = Binner(backend, BinPlan(max_bins, categories), [table], order, y, None).bin()
    weights = np.exp2(rng.uniform(-5, 40, (len(rule.channel_of), order.n_rows)))
    multiplicity = rng.integers(1, 9, order.n_rows) if is_weighted else None
    data = RowData(codes, order.label_start, rule.channel_of, weights, None, multiplicity)
    return bins, backend.rows(bins, data)


def training_steps(backend, *arguments):
    """Bin, then grow a random tree and reweight; yield every result by name."""
    bins, rows = stored_rows(backend, *arguments)
    rng, cells, n_channels = np.random.default_rng(1), backend.cells(bins), rows.n_channels
    yield "edges", bins.edges
    root = rows.histogram(None, n_channels)
    yield "root", root.copy()
    n_leaves = 1
    for depth in range(6):
        planes = rng.integers(n_channels, size=(n_leaves, 2))
        parents = None if depth < 4 else rng.permutation(n_leaves)[: n_leaves // 2]
        candidates = rng.integers(bins.n_candidates, size=n_leaves)
        candidates[1:2] = bins.n_candidates  # no split
        splits, left = cells.cut(root, planes, candidates)
        yield "splits", splits
        yield "left", left
        splits = splits if parents is None else splits[: len(parents)]
        yield "counts", rows.split(parents, splits, n_leaves)
        yield "leaf", rows.leaf.copy()
        n_leaves += len(splits)
        if depth in (0, 5):
            yield "planes", rows.histogram(rng.integers(-1, 4, (n_leaves, n_channels)), 4)
            factors, scale = (
                rng.choice([1, 1, 1e-200, 0.3, 7], (n_leaves, n_channels)),
                rng.random(n_channels),
            )
            yield "squares", rows.reweight(factors, scale, root)
            yield "weights", rows.weights.copy()
            yield "reweighted", root.copy()
    for features in ((0, bins.n_features), (1, 2)):
        yield "left sums", cells.left_sums(root, planes[:2], rng.random((2, 2)), *features)
    assert_array_equal(root, rows.histogram(None, n_channels))


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(
    ("rule", "is_weighted"),
    [
        (rule_for("SAMME", 3), False),
        (rule_for("MH", 3), True),
        (rule_for("MH", 5), False),
        (R2("linear"), False),
    ],
    ids=["SAMME", "MH", "five lanes", "two lanes"],
)
def test_training_primitives(layout, rule, is_weighted):
    expected = list(training_steps(Backend(), layout, rule, is_weighted))
    for n_jobs in (1, 3):
        found = training_steps(CpuBackend(n_jobs), layout, rule, is_weighted)
        for (name, result), (_, wanted) in zip(found, expected, strict=True):
            if name == "squares":  # the one sum of floats
                assert_allclose(result, wanted, rtol=1e-12)
            else:
                assert_array_equal(result, wanted, err_msg=name)


@every_algorithm
@pytest.mark.parametrize(
    ("n_rows", "n_features", "wrap"),
    [(5000, 4, np.asarray), (150, 70, np.asarray), (900, 8, scipy.sparse.csr_array)],
)
def test_any_thread_count_gives_the_same_bits(use_backend, algorithm, n_rows, n_features, wrap):
    X, y = problem(algorithm, n_rows=n_rows, n_features=n_features, missing=0.02)
    X, models = wrap(np.where(np.abs(X) < 0.5, 0, X)), []
    for backend in (Backend(), *(CpuBackend(n_jobs) for n_jobs in (1, 2, 3, 5))):
        use_backend(backend).search_cells = 2000
        models.append(booster(algorithm, n_estimators=3, max_depth=2, max_bins=20).fit(X, y))
    assert_same_model(models[0], models[1], X)
    for model in models[2:]:
        assert_identical(model, models[1], X)


@every_algorithm
@pytest.mark.parametrize("settings", [{}, {"min_samples_leaf": 5}, {"max_features": 3, "random_state": 0}])
def test_blocks_and_batches_do_not_change_the_trees(use_backend, monkeypatch, algorithm, settings):
    X, y = problem(algorithm, n_rows=200, n_classes=5, levels=7, missing=0.05)
    X = np.hstack([X, np.zeros((len(X), 2)), X])  # every split ties with one in a later block

    def fit(search_cells, runs_ahead=False):
        backend = use_backend(CpuBackend(2))
        backend.search_cells, backend.runs_ahead = search_cells, runs_ahead
        return booster(algorithm, n_estimators=2, max_depth=5, **settings).fit(X, y)

    whole = fit(1 << 30)
    assert_same_model(fit(1 << 30, runs_ahead=True), whole, X)
    assert_identical(fit(2000), whole, X)
    monkeypatch.setattr(grow, "_BATCH_CELLS", 500)
    assert_identical(fit(100), whole, X)


def test_threads_nest_and_pass_on_errors():
    def products(i):
        return map_on_threads(lambda j: i * j, range(4), 3)

    assert_array_equal(map_on_threads(products, range(9), 3), np.outer(range(9), range(4)))
    with pytest.raises(ZeroDivisionError):
        map_on_threads(lambda i: 1 / (i - 5), range(9), 3)


@pytest.mark.parametrize("dtype", [np.uint8, np.float32, np.float64])
@pytest.mark.parametrize("n_rare", [0, 3000])  # with so many rare values, the hash tables overflow
def test_recurring_values_are_weighed_exactly(dtype, n_rare):
    rng = np.random.default_rng(0)
    block = (rng.poisson([0.1, 3, 40] * 12, (12_000, 36)) - 2).astype(dtype)
    if dtype != np.uint8:
        block[:n_rare, 34] = rng.normal(size=n_rare)
        block[::5, 1:4] = np.nan, -0.0, -np.inf
    rows, columns = np.flatnonzero(rng.random(len(block)) < 0.8), np.arange(1, 35)
    mass = rng.integers(0, 2**40, len(rows))
    found = CpuBackend().distinct_values(block, rows, columns, mass)
    for place, values in enumerate(block[rows][:, columns].T):
        own, distinct = slice(*found.starts[place : place + 2]), np.unique(values[values == values])
        assert found.values[own].tolist() == distinct.tolist()
        assert found.mass[own].tolist() == [mass[values == value].sum() for value in distinct]
