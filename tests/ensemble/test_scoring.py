"""Every way of scoring a forest against a plain walk of its trees."""

import numpy as np
import oracle
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracle_cases import booster, problem

import gpuboost._ensemble.model
from gpuboost import AdaBoostClassifier
from gpuboost._ensemble.forest import LEAF, Forest
from gpuboost._ensemble.scoring import ForestScorer
from gpuboost._inputs.table import ArrayTable

# trees, depth, features, distinct thresholds
SHAPES = {
    "stumps as steps": (30, 1, 2, 9),
    "stumps as trees": (2, 1, 9, 9),
    "constants": (3, 0, 2, 9),
    "shallow": (12, 3, 4, 9),
    "deep": (4, 10, 4, 30),
    "many thresholds": (8, 9, 2, 5000),
}


def random_forest(rng, shape, n_outputs, width):
    """Return one set of trees as a `Forest` and as the oracle's nodes. Feature 0 holds categories."""
    n_trees, max_depth, n_features, n_thresholds = shape
    thresholds = np.append(rng.normal(size=n_thresholds), np.inf)
    records, roots, tree_start, sets = [], [], [0], []
    for _ in range(n_trees):
        nodes = [(oracle.Node(np.zeros(n_outputs)), 0)]
        for node, depth in nodes:
            column, value, left = 0, np.zeros(width), 0
            if depth < max_depth and rng.random() < 0.9:
                node.feature, node.missing_left = rng.integers(n_features), rng.random() < 0.5
                node.is_category = node.feature == 0
                members = rng.permutation(100)[: rng.integers(60) * node.is_category]
                node.threshold = sorted(members) if node.is_category else rng.choice(thresholds)
                node.children, left = tuple(oracle.Node(np.zeros(n_outputs)) for _ in "LR"), len(nodes)
                nodes += [(child, depth + 1) for child in node.children]
            else:
                column, value = rng.integers(n_outputs - width + 1), rng.integers(-20, 20, width) / 7
                node.value[column : column + width] = value
            threshold, members = (0.0, node.threshold) if node.is_category else (node.threshold, [])
            test = node.feature if left else LEAF, threshold, node.is_category, node.missing_left
            records.append((*test, left, column, value, 0.0, 0.0, len(members)))
            sets += members
        roots.append(nodes[0][0])
        tree_start.append(len(records))
    fields = [np.array(field) for field in zip(*records, strict=True)]
    fields = [field.astype(np.int32) if field.dtype.kind == "i" else field for field in fields]
    X = rng.choice([*thresholds, *np.nextafter(thresholds, np.inf), -np.inf], (700, n_features))
    X[:, 0] = rng.integers(-1, 103, len(X))
    X[rng.random(X.shape) < 0.1] = np.nan
    return Forest(np.array(tree_start), *fields, np.array(sets, np.uint16)), roots, X


def on_host(array):
    return array.get() if hasattr(array, "get") else np.array(array)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize(("n_outputs", "width"), [(2, 1), (3, 3)])
def test_sums(backend, shape, n_outputs, width):
    rng = np.random.default_rng(0)
    forest, trees, X = random_forest(rng, SHAPES[shape], n_outputs, width)
    weights = rng.uniform(0.1, 2, len(trees))
    expected = oracle.Ensemble(trees, weights=weights).staged_votes(X).transpose(0, 2, 1)
    scorer = ForestScorer(forest, weights, n_outputs, backend)
    scorer._block_rows = 650
    sums = on_host(scorer.sums(ArrayTable(X), lambda sums: sums).T)
    staged = [on_host(stage) for stage in scorer.staged_sums(ArrayTable(X), range(1, len(forest)))]
    assert_allclose(staged, expected[1:], atol=1e-11)
    assert_array_equal(sums, staged[-1])
    assert_array_equal(on_host(scorer.sums(ArrayTable(X[:1]), lambda sums: sums)).T, sums[:, :1])


@pytest.mark.parametrize("shape", ["stumps as trees", "constants", "shallow", "deep"])
@pytest.mark.parametrize("has_ties", [False, True])
def test_running_medians(backend, shape, has_ties):
    rng = np.random.default_rng(0)
    forest, trees, X = random_forest(rng, SHAPES[shape], 1, 1)
    X, weights = X[:300], np.ones(len(trees)) if has_ties else rng.lognormal(size=len(trees))
    expected = oracle.Ensemble(trees, weights=weights).staged_values(X, "median")
    scorer = ForestScorer(forest, weights, 1, backend)
    for first, last in ((0, len(trees)), (1, 2), (len(trees) - 1, len(trees))):
        assert_array_equal(on_host(scorer.medians(ArrayTable(X), first, last)), expected[first:last])


@pytest.mark.parametrize("aggregate", ["median", "mean"])
def test_stages_equal_truncated_models(monkeypatch, aggregate):
    monkeypatch.setattr(gpuboost._ensemble.model, "_STAGED_VALUES", 1)
    X, y = problem("R2")
    model = booster("R2", n_estimators=20, aggregate=aggregate).fit(X, y)
    shorter = [model.truncate(n) for n in range(1, 21)]
    assert_allclose(list(model.staged_predict(X)), [m.predict(X) for m in shorter], atol=1e-12)
    assert_allclose(list(model.staged_score(X, y)), [m.score(X, y) for m in shorter])


def test_a_later_stage_is_one_pass_however_many_blocks_the_rows_take(use_backend, monkeypatch):
    X = np.random.default_rng(0).normal(size=(400, 3))
    backend = use_backend("numpy")
    backend.predict_cells = 1
    stages = AdaBoostClassifier(n_estimators=5).fit(X, X.sum(axis=1) > 0).staged_predict(X)
    next(stages)
    passes, add_trees = [], backend.add_trees
    monkeypatch.setattr(backend, "add_trees", lambda *arguments: passes.append(add_trees(*arguments)))
    assert len(list(stages)) == len(passes) == 4
