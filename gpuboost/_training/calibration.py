"""Probabilities for every round of a classifier, from its own training rows. See docs/algorithms.md.

Part of the lead that the votes give the rows' own classes is overfitting. The labels are smoothed towards
the prior by that share, the *doubt*, and the temperature is the one with the least log-loss on them.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from gpuboost._arrays import Array, Namespace, to_host
from gpuboost._boosting.classification import top_class
from gpuboost._ensemble.foreign import Estimators, OnePerClass
from gpuboost._ensemble.forest import LEAF, Forest
from gpuboost._ensemble.model import Model, leaning
from gpuboost._training.sample import Dataset, Sample
from gpuboost._training.sketch import Census, Sketch, census_of, odds_at, sketch_of, thinned_sketch

_CAUTION = 1.5
_FACTORS = np.exp2(np.arange(-12, 13) / 3)
_FACTOR_SPREAD = 0.5  # how far the log of the best factor tends to be from 0
_MOST_FOLLOWED_VOTES, _VOTES_AT_ONCE = 1 << 14, 1 << 22


def calibrated(model: Model, train: Dataset, weight_unit: float) -> Model:
    """Return the model with a temperature and a weight of the prior for each round; a regression as it is."""
    if model.classes is None:
        return model
    census = census_of(train, len(model.classes), weight_unit)
    model = replace(model, prior=census.totals / census.totals.sum())
    # Rounds 1, 2, 4, ... and the last; those between are interpolated.
    stages = np.append(2 ** np.arange((len(model) - 1).bit_length()), len(model)) - 1
    sketch = sketch_of(train, replace(model, scores_few_rows=True), census, stages)
    behind = sketch.behind()
    own, by_prior = sketch.mean_behind(behind, model.prior)
    lead, optimism = np.maximum(by_prior - own, 0.0), _optimism(model, sketch, stages, census.n_counted)
    overfitted = np.divide(optimism, lead, out=np.ones(len(stages)), where=optimism < lead)
    power = 2 + 0.3 * np.log(len(model.classes) / 2)
    doubt = np.minimum(1 / census.n_counted + _CAUTION * overfitted**power, 1.0)
    found = _match_labels(model, sketch, behind, own + doubt * lead, doubt)
    rounds = np.log1p(np.arange(len(model)))
    sharpness, prior_weight = (np.interp(rounds, rounds[stages], values) for values in found)
    return replace(model, rounds=model.rounds | {"temperature": 1 / sharpness, "prior_weight": prior_weight})


def tuned(model: Model, validation: Dataset, census: Census) -> Model:
    """Return the model with its temperatures times the factor that validation rows support."""
    # As in Platt scaling, doubt the labels a little, or rows that are all right would ask for certainty.
    sums = np.sum(validation.map(_log_loss_sums, model, 1 / (census.n_counted + 2)), axis=0)
    losses = sums / census.totals.sum() * census.n_counted + (np.log(_FACTORS) / _FACTOR_SPREAD) ** 2 / 2
    temperature = model.rounds["temperature"] * _FACTORS[losses.argmin()]
    return replace(model, rounds=model.rounds | {"temperature": temperature})


def least_log_losses(model: Model, data: Dataset, census: Census, first: int) -> np.ndarray:
    """Return the rows' summed log-loss after each round from `first` on, at its own best temperature."""
    n_classes, losses = len(census.counts), []
    strides = census.strides(np.clip(_MOST_FOLLOWED_VOTES // n_classes, 1000, 4000))
    prior, doubt = census.totals / census.totals.sum(), 1 / (census.n_counted + 2)
    step = max(_VOTES_AT_ONCE // (n_classes * (-(-census.counts // strides)).sum()), 1)
    for top in range(first, len(model), step):
        sketch = thinned_sketch(data, model, strides, range(top, min(top + step, len(model))))
        own, by_prior = sketch.mean_behind(behind := sketch.behind(), prior)
        sharpness = sketch.sharpness(behind, wanted := own + doubt * (by_prior - own))
        losses.append(np.log(odds_at(behind, sharpness).sum(axis=0)) @ sketch.share + sharpness * wanted)
    return np.concatenate(losses) * census.n_counted / strides[census.counts > 0].min()


def swings(outputs: np.ndarray, leaf_weights: np.ndarray, leaf_start: np.ndarray) -> np.ndarray:
    """Return how far each learner moves a row's votes from the mean row's, as a root mean square."""
    first, sizes = leaf_start[:-1], np.diff(leaf_start)
    totals = np.maximum(np.add.reduceat(leaf_weights, first), 1e-300)  # a draw may be empty
    share = leaf_weights / np.repeat(totals, sizes)
    centred = outputs - np.repeat(np.add.reduceat(outputs * share[:, None], first), sizes, axis=0)
    return np.sqrt(np.add.reduceat(share * np.ptp(centred, axis=1) ** 2, first))


def _match_labels(
    model: Model, sketch: Sketch, behind: np.ndarray, wanted: np.ndarray, doubt: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return each stage's inverse temperature, and its weight of the prior.

    That is the doubt, or as much more as keeps the rare classes from being overrated.
    """
    logs, prior = model.log_prior.astype(np.float32), np.exp(model.log_prior)
    differences = logs[:, None, None] - logs[top_class(sketch.votes.reshape(len(logs), -1).T)].reshape(
        behind.shape[1:]
    )
    rarity = np.maximum(1 / len(prior) - prior - 1e-9, 0)
    sharpness, weight, stages = np.empty(len(doubt)), doubt.copy(), np.arange(len(doubt))
    while len(stages):
        own, offsets = behind.take(stages, axis=1), differences.take(stages, axis=1)
        offsets *= weight[stages, None].astype(np.float32)
        sharpness[stages] = sketch.sharpness(own, wanted[stages], offsets)
        odds = odds_at(own, sharpness[stages], offsets)
        is_overrated = rarity / prior @ (odds / odds.sum(axis=0) @ sketch.share) > 1.2 * rarity.sum()
        stages = stages[is_overrated & (weight[stages] < 1)]
        weight[stages] = np.minimum(weight[stages] + 0.2, 1.0)
    return sharpness, weight


def _optimism(model: Model, sketch: Sketch, stages: np.ndarray, n_rows: float) -> np.ndarray:
    """Return the lead that the rounds up to each stage would give their rows by fitting noise alone."""
    n_classes, n_stages, n_sketched = sketch.votes.shape
    exponents = model.rule.row_exponents(
        sketch.votes.reshape(n_classes, -1).T, np.tile(sketch.target, n_stages), 1.0, 0.0
    )
    logs = np.nan_to_num(model.rule.log_weights(exponents)).reshape(-1, n_stages, n_sketched)
    weight = np.exp(logs - logs.max(axis=(0, 2), keepdims=True)).sum(axis=0)  # (n_stages, n_sketched)
    at_stages = weight @ sketch.share / np.sqrt(weight**2 @ sketch.share)
    evenness = np.interp(np.arange(len(model)), np.append(-1, stages), np.append(1.0, at_stages))
    # A perfect learner outvotes the others on all rows, however few it was fitted to.
    evenness = np.where(model.rounds["error"] == 0, (1 + evenness) / 2, evenness)
    noise = model.weights * _swings_of(model) * np.sqrt(_free_choices(model) / n_rows) * evenness
    return np.cumsum(noise)[stages]


def _swings_of(model: Model) -> np.ndarray:
    """A converted or older model has no record of them."""
    if "swing" in model.rounds or not isinstance(forest := model.learners, Forest):
        return model.rounds.get("swing", model.rounds["spread"])
    leaf_weights = forest.cover * (forest.feature == LEAF)
    return swings(forest.outputs(model.rule.n_outputs), leaf_weights, forest.tree_start)


def _free_choices(model: Model) -> np.ndarray:
    """Return each learner's splits, or else its features. A tree that repeats an earlier one has none."""
    if isinstance(forest := model.learners, Estimators):
        parts = (each.estimators_[0] if isinstance(each, OnePerClass) else each for each in forest)
        n_features = model.schema.n_features
        return np.array(
            [part.tree_.node_count // 2 if hasattr(part, "tree_") else n_features for part in parts]
        )
    marks = np.rint(forest.cover**2 * 2**36) * np.sqrt(forest.feature + 2.0)
    first = np.unique(np.add.reduceat(marks, forest.tree_start[:-1]), return_index=True)[1]
    return np.diff(forest.tree_start) // 2 * np.bincount(first, minlength=len(forest))


def _log_loss_sums(sample: Sample, model: Model, doubt: float) -> np.ndarray:
    def of_block(xp: Namespace, rows: slice, runs: Iterator[Array]) -> list[float]:
        votes, labels = to_host(next(runs)[:, 0, :]), sample.target[rows]
        scaled = (votes - votes.max(axis=0)) / model.rounds["temperature"][-1]
        logs, sums = model.rounds["prior_weight"][-1] * model.log_prior, []
        offsets = logs[:, None] - logs[votes.argmax(axis=0)]
        for factor in _FACTORS:
            logits = leaning(np, scaled / factor, offsets)
            wanted = (1 - doubt) * logits[labels, np.arange(len(labels))] + doubt * (model.prior @ logits)
            sums.append((np.log(np.exp(logits).sum(axis=0)) - wanted) @ sample.row_weights[rows])
        return sums

    return np.sum(model.map_stages(sample.table, len(model) - 1, of_block), axis=0)
