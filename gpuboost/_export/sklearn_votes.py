"""Votes like those of a scikit-learn classifier's training rows, from the class weights in its leaves.

Under the boosting weights a tree says little about those before it, so each is drawn on its own.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from gpuboost._ensemble.model import Model
from gpuboost._training.calibration import at_stages, doubted, solved_stages
from gpuboost._training.sketch import Sketch

_SIMULATED_ROWS = 1024


def calibrated_without_rows(model: Model, fitted: Any) -> Model:
    stages, n_rows = solved_stages(model), fitted.estimators_[0].tree_.n_node_samples[0]
    sketch, evenness = _simulated(fitted, model, stages), np.array([*map(_evenness, fitted.estimators_)])
    # Simulated margins spread more than real ones, which already is a kind of doubt.
    return at_stages(model, stages, doubted(model, sketch, stages, evenness, n_rows, lenience=1.0))


def _simulated(fitted: Any, model: Model, stages: np.ndarray) -> Sketch:
    classes = np.flatnonzero(model.prior)
    classes = classes[:: -(-len(classes) // _SIMULATED_ROWS)]
    per_class, rng = _SIMULATED_ROWS // len(classes), np.random.default_rng(0)
    target = np.repeat(classes, per_class)
    quantiles = np.tile((np.arange(per_class) + 0.5) / per_class, (len(classes), 1))
    votes = np.zeros((len(model.prior), len(stages), len(target)))
    for index, estimator in enumerate(fitted.estimators_):
        tree = estimator.tree_
        mass = (tree.value[:, 0] * tree.weighted_n_node_samples[:, None])[tree.children_left < 0]
        named = mass.argmax(axis=1)
        order = np.argsort(named, kind="stable")
        reached, drawn = np.cumsum(mass[order][:, classes], axis=0).T, rng.permuted(quantiles, axis=1)
        leaves = np.concatenate(
            [np.searchsorted(own, at * own[-1]) for own, at in zip(reached, drawn, strict=True)]
        )
        stage = np.searchsorted(stages, index)
        votes[named[order][leaves], stage, np.arange(len(target))] += model.weights[index]
    return Sketch(np.cumsum(votes, axis=1), target, model.prior[target] / model.prior[target].sum())


def _evenness(estimator: Any) -> float:
    """Return the effective share of the rows, if those in one leaf weighed the same.

    They do not, so this is nearer to the root of that share.
    """
    tree = estimator.tree_
    counts, weights = (
        own[tree.children_left < 0] for own in (tree.n_node_samples, tree.weighted_n_node_samples)
    )
    return weights.sum() ** 2 / (weights**2 / counts).sum() / counts.sum()
