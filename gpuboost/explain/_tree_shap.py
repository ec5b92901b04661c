"""Path-dependent TreeSHAP in O(nodes x depth) a row.

For a leaf and a feature on its path, let `share` be the part of the training rows that pass the
path's tests of that feature, and `passes` 1 if this row does and else 0. With
`factor(t) = share * (1 - t) + passes * t`, the leaf gives the feature

    value * (passes - share) * integral from 0 to 1 of the product of the other features' factors.

The integrand is a polynomial, so a few Gauss-Legendre points give it exactly. One walk of the tree
multiplies the factors on the way down and adds up the leaves on the way back.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from gpuboost._ensemble.scoring import ForestScorer
from gpuboost._layout.bins import A_SET
from gpuboost.backends.cpu.jit import goes_left, helper, in_set, kernel

_TILE_ROWS = 256
_LEAST_SHARE = 1e-150  # keeps the factors of a branch that no training row took from dividing 0 by 0


def write_tree_shap(
    scorer: ForestScorer, codes: np.ndarray, used: np.ndarray, outs: list[np.ndarray]
) -> None:
    """Write the (n_rows, n_scores) values of the scorer's features `used` into `outs`."""
    forest, (n_used, n_rows) = scorer.forest, codes.shape
    levels, n_scores = int(forest.depth.max()) + 1, scorer.n_outputs
    points, weights = np.polynomial.legendre.leggauss(min(levels, n_used + 1) // 2)
    trees = (
        forest.tree_start.copy(),
        scorer.tests,
        scorer.sets,
        np.maximum(forest.cover, _LEAST_SHARE),
        forest.value,
    )
    for top in range(0, n_rows, _TILE_ROWS):
        tile = np.ascontiguousarray(codes[:, top : top + _TILE_ROWS], np.int32)
        width = tile.shape[1]
        out = np.zeros((n_used, n_scores, width))
        # Level 0 is the root, and also stands for "this feature has not been tested".
        path, earlier = np.zeros((2, levels), np.int64)
        share, passes = np.ones(levels), np.ones((levels, width))
        product = np.ones((levels, len(points), width))
        sums = np.empty((levels, len(points), n_scores, width))
        _walk(tile, *trees, (points + 1) / 2, weights / 2, path, earlier, share, passes, product, sums, out)
        for feature, values in zip(used, outs, strict=True):
            values[top : top + width] = out[feature].T


@kernel
def _walk(
    codes: Any,  # (n_used, n_rows) int32
    tree_start: Any,
    tests: Any,  # as in CodedTrees
    sets: Any,
    cover: Any,
    value: Any,  # (n_nodes, n_scores)
    points: Any,
    weights: Any,
    path: Any,  # scratch from here to `sums`, by level: the node
    earlier: Any,  # the last level above that a test of the same feature led to
    share: Any,
    passes: Any,
    product: Any,  # of all the factors down to the node, at each point
    sums: Any,  # of value * product over the leaves below the node
    out: Any,  # (n_used, n_scores, n_rows), added to
) -> None:
    for tree in range(len(tree_start) - 1):
        level, path[0] = 0, tree_start[tree]
        while True:
            node = path[level]
            if tests[node, 4] != node:
                level += 1
                path[level] = tests[node, 4]
            else:
                _start_sums(value[node], product[level], sums[level])
                while level > 0:
                    feature, is_left = tests[path[level - 1], 0], tests[path[level - 1], 4] == path[level]
                    _leave(level, earlier[level], is_left, points, weights, share, passes, sums, out[feature])
                    if is_left:
                        break
                    level -= 1
                if level == 0:
                    break
                path[level] += 1
            _enter(level, codes, tests, sets, cover, points, path, earlier, share, passes, product)


@helper
def _enter(
    level: int,
    codes: Any,
    tests: Any,
    sets: Any,
    cover: Any,
    points: Any,
    path: Any,
    earlier: Any,
    share: Any,
    passes: Any,
    product: Any,
) -> None:
    """Put the factor of the feature that leads to `path[level]` in the place of its earlier one."""
    node, parent = path[level], path[level - 1]
    feature, low, high, also = tests[parent, 0], tests[parent, 1], tests[parent, 2], tests[parent, 3]
    before = level - 1
    while before > 0 and tests[path[before - 1], 0] != feature:
        before -= 1
    earlier[level], share[level] = before, max(share[before] * cover[node] / cover[parent], _LEAST_SHARE)
    code, now, then, is_left = codes[feature], passes[level], passes[before], tests[parent, 4] == node
    if high == A_SET:
        for row in range(len(code)):
            now[row] = then[row] * (in_set(code[row], sets[low + (code[row] >> 6)], also) == is_left)
    else:
        for row in range(len(code)):
            now[row] = then[row] * (goes_left(code[row], low, high, also) == is_left)
    for point in range(len(points)):
        t, above, here = points[point], product[level - 1, point], product[level, point]
        new, old = share[level] * (1 - t), share[before] * (1 - t)
        passing, just_failed, failed = (new + t) / (old + t), new / (old + t), new / old
        for row in range(len(code)):
            not_passing = just_failed if then[row] > 0 else failed
            here[row] = above[row] * (passing if now[row] > 0 else not_passing)


@helper
def _start_sums(value: Any, product: Any, sums: Any) -> None:
    for point in range(len(product)):
        for score in range(len(value)):
            leaf, factors, out = value[score], product[point], sums[point, score]
            for row in range(len(out)):
                out[row] = leaf * factors[row]


@helper
def _leave(
    level: int,
    before: int,
    is_left: bool,
    points: Any,
    weights: Any,
    share: Any,
    passes: Any,
    sums: Any,
    out: Any,
) -> None:
    """Credit a feature for the leaves below `level`, less what its earlier test will credit for them."""
    now, then = passes[level], passes[before]
    for point in range(len(points)):
        t = points[point]
        # (passes - share) / factor; for a row that fails, the share cancels.
        old = (1 - share[before]) / (share[before] * (1 - t) + t)
        passing = weights[point] * ((1 - share[level]) / (share[level] * (1 - t) + t) - old)
        just_failed = weights[point] * (-1 / (1 - t) - old)
        for score in range(len(out)):
            below, above, credit = sums[level, point, score], sums[level - 1, point, score], out[score]
            for row in range(len(credit)):
                credit[row] += below[row] * (passing * now[row] + just_failed * (then[row] - now[row]))
            for row in range(len(credit)):
                above[row] = below[row] if is_left else above[row] + below[row]
