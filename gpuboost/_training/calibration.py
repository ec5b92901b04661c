"""Probabilities for every round of a classifier. See docs/algorithms.md.

Part of the lead that the votes give the training rows' own classes is overfitting. The labels are smoothed
towards the prior by that share, the *doubt*, and the temperature is the one with the least log-loss on them.
On a small table, the rows that a pilot fit has not seen count for more than that estimate.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gpuboost._arrays import Array, Namespace, to_host
from gpuboost._boosting.classification import top_class
from gpuboost._ensemble.foreign import Estimators, OnePerClass
from gpuboost._ensemble.forest import LEAF, Forest
from gpuboost._ensemble.model import Model, leaning
from gpuboost._training.pilot import Pilot, Trial
from gpuboost._training.sample import Dataset, Sample
from gpuboost._training.sketch import Census, Sketch, census_of, odds_at, sketch_of, thinned_sketch

_CAUTION, _MOST_DOUBT = 1.5, 0.9
_WORTH_IN_ROWS = 5  # of that estimate, against a trial's unseen rows outside the commonest class
_RARE, _MOST_OVERRATING = 0.8, 1.15  # a class is rare below this part of an even share
_FEW_STUMPS = 100
_LEAST_SHARE = 1e-12  # of a sketched row; it keeps the solver's float32 ratios finite
_CHOICES_PER_MEMBER = 0.2  # of a set of categories, after its first
_FACTORS = np.exp2(np.arange(-12, 13) / 3)
_FACTOR_SPREAD = 0.5  # how far the log of the best factor tends to be from 0
_MOST_FOLLOWED_VOTES, _VOTES_AT_ONCE = 1 << 14, 1 << 22


class Evidence(NamedTuple):
    sketch: Sketch
    lag: np.ndarray  # at each stage, how far behind the winners the sketched rows' classes would be if new
    doubt: np.ndarray


def calibrated(model: Model, train: Dataset, weight_unit: float, pilot: Pilot | None = None) -> Model:
    """Return the model with a temperature and a weight of the prior for each round; a regression as it is."""
    if model.classes is None:
        return model
    census = census_of(train, len(model.classes), weight_unit)
    model, stages = replace(model, prior=census.totals / census.totals.sum()), solved_stages(model)
    sketch = _sketch(train, model, census, stages)
    evidence = doubted(model, sketch, stages, _evenness(model, sketch, stages), census.n_counted)
    if pilot is not None and _needs_trial(model) and (trial := pilot.trial(model, census)):
        evidence = _with_unseen_rows(evidence, trial, model.prior, stages, weight_unit)
    return at_stages(model, stages, evidence)


def continued(start: Model, model: Model) -> Model:
    """Return a warm start on other rows, with the probabilities of its earlier rounds put back.

    Later rounds move from there to their own values as far as they make up the variance of the votes.
    """
    variance = np.cumsum((model.weights * _swings_of(model)) ** 2)
    kept = variance[len(start) - 1] / np.maximum(variance[len(start) :], 1e-300)

    def joined(earlier: np.ndarray, own: np.ndarray) -> np.ndarray:
        return np.append(earlier, kept * earlier[-1] + (1 - kept) * own[len(start) :])

    rounds = {
        "temperature": 1 / joined(1 / start.rounds["temperature"], 1 / model.rounds["temperature"]),
        "prior_weight": joined(start.rounds["prior_weight"], model.rounds["prior_weight"]),
    }
    rounds["temperature"][: len(start)] = start.rounds["temperature"]  # to the last bit
    return replace(
        model, prior=model.prior if start.prior is None else start.prior, rounds=model.rounds | rounds
    )


def solved_stages(model: Model) -> np.ndarray:
    """Return rounds 1, 2, 4, ... and the last; those between are interpolated."""
    return np.append(2 ** np.arange((len(model) - 1).bit_length()), len(model)) - 1


def doubted(
    model: Model,
    sketch: Sketch,
    stages: np.ndarray,
    evenness: np.ndarray,
    n_rows: float,
    lenience: float = 0.0,
) -> Evidence:
    """Compare the training rows' lead with the one that fitting noise alone would give them."""
    lag, lead = _lag_and_lead(sketch, model.prior)
    noise = model.weights * _swings_of(model) * np.sqrt(_free_choices(model) / n_rows) * evenness
    optimism = np.cumsum(noise)[stages]
    overfitted = np.divide(optimism, lead, out=np.ones(len(stages)), where=optimism < lead)
    power = 2 + lenience + 0.3 * np.log(len(model.classes) / 2)
    doubt = np.minimum(1 / n_rows + _CAUTION * overfitted**power, _MOST_DOUBT)
    return Evidence(sketch, lag + doubt * lead, doubt)


def at_stages(model: Model, stages: np.ndarray, evidence: Evidence) -> Model:
    """Return the model with the probabilities that the evidence on those stages supports."""
    found, rounds = _match_labels(model, *evidence), np.log1p(np.arange(len(model)))
    sharpness, prior_weight = (np.interp(rounds, rounds[stages], values) for values in found)
    return replace(model, rounds=model.rounds | {"temperature": 1 / sharpness, "prior_weight": prior_weight})


def tuned(model: Model, validation: Dataset, census: Census, first: int) -> Model:
    """Multiply the temperatures from round `first` on by the factor that validation rows support."""
    # As in Platt scaling, doubt the labels a little, or rows that are all right would ask for certainty.
    sums = np.sum(validation.map(_log_loss_sums, model, 1 / (census.n_counted + 2)), axis=0)
    losses = sums / census.totals.sum() * census.n_counted + (np.log(_FACTORS) / _FACTOR_SPREAD) ** 2 / 2
    temperature = model.rounds["temperature"].copy()
    temperature[first:] *= _FACTORS[losses.argmin()]
    return replace(model, rounds=model.rounds | {"temperature": temperature})


def least_log_losses(model: Model, data: Dataset, census: Census, first: int) -> np.ndarray:
    """Return the rows' summed log-loss after each round from `first` on, at its own best temperature."""
    n_classes, losses = len(census.counts), []
    strides = census.strides(np.clip(_MOST_FOLLOWED_VOTES // n_classes, 1000, 4000))
    prior, doubt = census.totals / census.totals.sum(), 1 / (census.n_counted + 2)
    step = max(_VOTES_AT_ONCE // (n_classes * (-(-census.counts // strides)).sum()), 1)
    for top in range(first, len(model), step):
        sketch = thinned_sketch(data, model, strides, range(top, min(top + step, len(model))))
        sketch = sketch._replace(share=np.maximum(sketch.share, _LEAST_SHARE))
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


def _sketch(data: Dataset, model: Model, census: Census, stages: np.ndarray) -> Sketch:
    """Return a sketch in which the classes have their shares of the prior."""
    sketch = sketch_of(data, replace(model, scores_few_rows=True), census, stages)
    share = np.maximum(sketch.share, _LEAST_SHARE)
    share *= np.exp(model.log_prior)[sketch.target] / np.bincount(sketch.target, share)[sketch.target]
    return sketch._replace(share=share / share.sum())


def _lag_and_lead(sketch: Sketch, prior: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return how far the rows' classes are behind the winners, and ahead of a draw from the prior."""
    own, by_prior = sketch.mean_behind(sketch.behind(), prior)
    return own, np.maximum(by_prior - own, 0.0)


def _needs_trial(model: Model) -> bool:
    """For a few of the default algorithms' stumps on numbers, a trial proved no better than the estimate."""
    if not isinstance(forest := model.learners, Forest):
        return False  # another estimator may be slow or random
    are_few_stumps = len(forest) <= _FEW_STUMPS and forest.depth.max() <= 1 and not forest.is_category.any()
    return not (are_few_stumps and model.rule.name in ("SAMME", "MH"))


def _with_unseen_rows(
    estimate: Evidence, trial: Trial, prior: np.ndarray, stages: np.ndarray, weight_unit: float
) -> Evidence:
    """Add the trial's unseen rows, with its votes scaled so that its training rows lead as the model's do."""
    fitted = replace(trial.model, prior=prior)
    own_stages, place = np.unique(np.minimum(stages, len(fitted) - 1), return_inverse=True)
    census = census_of(trial.unseen, len(prior), weight_unit)
    seen = _sketch(trial.seen, fitted, census_of(trial.seen, len(prior), weight_unit), own_stages)
    unseen = _sketch(trial.unseen, fitted, census, own_stages)
    lead, own_lead = _lag_and_lead(estimate.sketch, prior)[1], _lag_and_lead(seen, prior)[1][place]
    scale = np.divide(lead, own_lead, out=np.ones(len(stages)), where=np.minimum(lead, own_lead) > 1e-9)
    kept = _WORTH_IN_ROWS / (_WORTH_IN_ROWS + census.n_counted * (1 - prior.max()))
    earlier = estimate.sketch._replace(share=kept * estimate.sketch.share)
    added = Sketch(unseen.votes[:, place] * scale[:, None], unseen.target, (1 - kept) * unseen.share)
    lag, lead = _lag_and_lead(added, prior)
    both = Sketch(*(np.concatenate(parts, axis=-1) for parts in zip(earlier, added, strict=True)))
    return Evidence(both, kept * estimate.lag + lag + lead / (census.n_counted + 2), kept * estimate.doubt)


def _match_labels(
    model: Model, sketch: Sketch, wanted: np.ndarray, doubt: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return each stage's inverse temperature, and its weight of the prior.

    That is the doubt, or as much more as keeps the rare classes from being overrated.
    """
    logs, prior, behind = model.log_prior.astype(np.float32), np.exp(model.log_prior), sketch.behind()
    winners = top_class(sketch.votes.reshape(len(logs), -1).T).reshape(behind.shape[1:])
    differences = logs[:, None, None] - logs[winners]
    rarity = np.maximum(_RARE / len(prior) - prior - 1e-9, 0)
    sharpness, weight, stages = np.empty(len(doubt)), doubt.copy(), np.arange(len(doubt))
    while len(stages):
        own, offsets = behind.take(stages, axis=1), differences.take(stages, axis=1)
        offsets *= weight[stages, None].astype(np.float32)
        sharpness[stages] = sketch.sharpness(own, wanted[stages], offsets)
        odds = odds_at(own, sharpness[stages], offsets)
        is_overrated = (
            rarity / prior @ (odds / odds.sum(axis=0) @ sketch.share) > _MOST_OVERRATING * rarity.sum()
        )
        stages = stages[is_overrated & (weight[stages] < 1)]
        weight[stages] = np.minimum(weight[stages] + 0.2, 1.0)
    return sharpness, weight


def _evenness(model: Model, sketch: Sketch, stages: np.ndarray) -> np.ndarray:
    """Return the root of the effective share of the rows, under each round's boosting weights."""
    n_classes, n_stages, n_sketched = sketch.votes.shape
    exponents = model.rule.row_exponents(
        sketch.votes.reshape(n_classes, -1).T, np.tile(sketch.target, n_stages), 1.0, 0.0
    )
    logs = np.nan_to_num(model.rule.log_weights(exponents)).reshape(-1, n_stages, n_sketched)
    weight = np.exp(logs - logs.max(axis=(0, 2), keepdims=True)).sum(axis=0)  # (n_stages, n_sketched)
    solved = weight @ sketch.share / np.sqrt(weight**2 @ sketch.share)
    evenness = np.interp(np.arange(len(model)), np.append(-1, stages), np.append(1.0, solved))
    # A perfect learner outvotes the others on all rows, however few it was fitted to.
    return np.where(model.rounds["error"] == 0, (1 + evenness) / 2, evenness)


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
    members = np.add.reduceat(np.maximum(forest.set_size - 1, 0), forest.tree_start[:-1])
    choices = np.diff(forest.tree_start) // 2 + _CHOICES_PER_MEMBER * members
    return choices * np.bincount(first, minlength=len(forest))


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
