"""AdaBoost from its definitions, in plain float64. It shares no code with the package.

`X` is a float array with NaN for a missing value, and labels are 0 to K - 1.
"""

from dataclasses import dataclass, field
from itertools import accumulate, pairwise

import numpy as np

TIE = 1e-12
MH_SMOOTHING, SAMME_R_SMOOTHING = 1e-8, 1e-5


@dataclass
class Node:
    value: np.ndarray
    feature: int | None = None
    threshold: float | tuple = 0.0  # or the categories that go left
    is_category: bool = False
    missing_left: bool = False
    children: tuple = ()
    gain: float = 0.0

    def predict(self, X):
        values = np.tile(self.value, (len(X), 1))
        if self.children:
            left = goes_left(X[:, self.feature], self.threshold, self.is_category, self.missing_left)
            values[left] = self.children[0].predict(X[left])
            values[~left] = self.children[1].predict(X[~left])
        return values

    def splits(self):
        """Return the splits as nested tuples, with None for a leaf."""
        if not self.children:
            return None
        test = self.feature, self.threshold, self.is_category, self.missing_left
        return *test, *(child.splits() for child in self.children)


def goes_left(x, threshold, is_category, missing_left):
    return np.where(np.isnan(x), missing_left, np.isin(x, threshold) if is_category else x <= threshold)


def categories_in(x):
    return np.unique(x[~np.isnan(x)]).tolist()


def excesses(task, rows, x, groups):
    """Return (n_groups, n_outcomes): the outcomes' sums beyond the node's mean, and their weights."""
    part, weight = task.outcomes(rows)
    sums = [task.outcomes(rows & np.isin(x, group)) for group in groups]
    return np.array([p - w * part / weight for p, w in sums]), np.array([w for _, w in sums])


@dataclass
class Trees:
    """Grows trees on one table by trying every split."""

    X: np.ndarray
    max_depth: int = 1
    min_samples_leaf: int = 1
    categorical: tuple = ()
    min_weight_fraction_leaf: float = 0.0
    max_leaf_nodes: int | None = None
    repeats: np.ndarray | float = 1.0  # the number of rows that each stands for

    def _tests(self, task, rows):
        """Yield (feature, threshold, is_category, missing_left) in the order that breaks ties."""
        for feature, x in enumerate(self.X.T):
            values, is_category = np.unique(x[~np.isnan(x)]).tolist(), feature in self.categorical
            if is_category:
                groups = self._groups(task, rows, x, self._pool(task, rows, x))
                thresholds = [tuple(sorted(members)) for members in accumulate(groups)]
            else:
                thresholds = [*((a + b) / 2 for a, b in pairwise(values)), np.inf]
            sides = (False, True) if np.isnan(x).any() else (False,)
            yield from ((feature, t, is_category, side) for t in thresholds for side in sides)

    def _pool(self, task, rows, x):
        """Return the node's categories that are too rare to be placed alone."""
        present = categories_in(x[rows])
        if len(categories_in(x)) <= max(32, np.sum(self.repeats * np.ones(len(x))) / 1000) or not present:
            return []
        excess, weight = excesses(task, rows, x, [[category] for category in present])
        explained, by_chance = excess**2 / weight, task.by_chance(rows, self.repeats)
        true_variance = (explained.sum(axis=0) - (len(present) - 1) * by_chance) / weight.sum(axis=0)
        is_best = explained.sum(axis=1) >= explained.sum(axis=1).max() * (1 - 1e-9)
        is_alone = (true_variance >= 0.3 * by_chance / weight).any(axis=1) | (is_best & (is_best.sum() <= 8))
        return [category for category, alone in zip(present, is_alone, strict=True) if not alone]

    def _groups(self, task, rows, x, pool):
        """Return the node's categories, each alone or in the pool, in the order of their mean outcome."""
        groups = [[c] for c in categories_in(x[rows]) if c not in pool] + [pool] * bool(pool)
        if not groups:
            return []
        excess, weight = excesses(task, rows, x, groups)
        means = excess / weight.sum(axis=1, keepdims=True)
        covariance = excess.T @ means
        first = np.argmax(np.diag(covariance) >= np.diag(covariance).max() * (1 - 1e-9))
        along = means @ covariance[first] / (covariance[first, first] + 1e-300)
        return [
            groups[g]
            for g in np.argsort((along / (np.abs(along).max() + 1e-4) * 2**24).round(), kind="stable")
        ]

    def grow(self, task):
        tree = self._node(task, np.ones(len(self.X), dtype=bool), 0)
        if self.max_leaf_nodes:
            cut_back(tree, self.max_leaf_nodes, task)
        is_constant = not np.ptp(tree.predict(self.X), axis=0).any()
        return Node(tree.predict(self.X[:1])[0]) if is_constant else tree

    def _is_heavy(self, task, rows):
        return (
            not self.min_weight_fraction_leaf
            or task.weights[rows].sum() >= self.min_weight_fraction_leaf - TIE
        )

    def _node(self, task, rows, depth):
        leaf = Node(task.value(rows))
        if depth == self.max_depth or (depth and task.is_pure(rows)):
            return leaf
        found = [
            (task.cost(rows & left) + task.cost(rows & ~left), test, left)
            for test in self._tests(task, rows)
            for left in [goes_left(self.X[:, test[0]], *test[1:])]
            if min(np.count_nonzero(rows & left), np.count_nonzero(rows & ~left)) >= self.min_samples_leaf
            and self._is_heavy(task, rows & left)
            and self._is_heavy(task, rows & ~left)
        ]
        if not found:
            return leaf
        least = min(cost for cost, _, _ in found)
        if depth and not task.is_worth_splitting(task.cost(rows) - least):
            return leaf
        tolerance = task.tolerance(task.cost(rows) - least)
        (feature, threshold, is_category, missing_left), left = next(
            (test, left) for cost, test, left in found if cost <= least + tolerance
        )
        halves = rows & left, rows & ~left
        children = tuple(self._node(task, half, depth + 1) for half in halves)
        x, lead = self.X[:, feature], task.weights[halves[0]].sum() - task.weights[halves[1]].sum()
        # New categories go right, which is the side of the pool, or else the heavier one.
        if is_category and (pool[0] in threshold if (pool := self._pool(task, rows, x)) else lead >= -TIE):
            threshold = tuple(c for c in categories_in(x[rows]) if c not in threshold)
            missing_left, children, lead = not missing_left, children[::-1], -lead
        if not np.isnan(x[rows]).any():  # a missing value will join the heavier half
            missing_left = bool(lead >= -TIE)
        return Node(
            leaf.value, feature, threshold, is_category, missing_left, children, task.cost(rows) - least
        )


def cut_back(tree, n_leaves, task):
    """Leave what best-first growth would: split the leaf that gains most, the oldest among equals."""
    leaves = [tree]
    while len(leaves) < n_leaves and (gains := [leaf.gain for leaf in leaves if leaf.children]):
        least = max(gains) - task.tolerance(max(gains))
        place = next(k for k, leaf in enumerate(leaves) if leaf.children and leaf.gain >= least)
        leaves += leaves.pop(place).children
    for leaf in leaves:
        leaf.children = ()


WEIGHTINGS = {
    "exponential": lambda margins: np.exp(-margins),
    "logistic": lambda margins: 1 / (1 + np.exp(margins)),
    "mada": lambda margins: np.minimum(1, np.exp(-margins)),
}


def is_per_label(algorithm, n_classes):
    return algorithm == "MH" or (algorithm == "GENTLE" and n_classes > 2)


def _entropy(mass):
    return -sum(m * np.log(m / sum(mass)) for m in mass if m)


IMPURITIES = {
    "error": lambda mass: sum(mass) - max(mass),
    "gini": lambda mass: sum(mass) - sum(m * m for m in mass) / sum(mass),
    "entropy": _entropy,
    "Z": lambda mass: 2 * np.sqrt(mass[0] * mass[1]),
}


class ClassTask:
    """What a tree is fitted to: one K-class problem, or for MH K two-class problems at once."""

    def __init__(self, algorithm, criterion, own, weights):
        self.algorithm, self.impurity, self.weights = algorithm, IMPURITIES[criterion], weights
        if is_per_label(algorithm, own.shape[1]):
            self.mass = np.stack([weights * ~own, weights * own], axis=2)
        else:
            self.mass = (weights * own)[:, None, :]

    def cost(self, rows, impurity=None):
        return sum(map(impurity or self.impurity, self.mass[rows].sum(axis=0).tolist()))

    def outcomes(self, rows):
        mass = self.mass[rows].sum(axis=0)
        return mass[:, 0] if len(mass) > 1 else mass[0], mass.sum(axis=1)

    def by_chance(self, rows, repeats):
        total = self.mass.sum(axis=0)
        share, mean = total / total.sum(axis=1, keepdims=True), np.divide(*self.outcomes(rows))
        row_size = ((self.mass**2).T / repeats).T.sum(axis=0) / total
        return np.average(row_size, axis=1, weights=share * (1 - share) ** 2) * (mean * (1 - mean) + TIE)

    def is_pure(self, rows):
        return self.cost(rows, IMPURITIES["error"]) <= TIE

    def is_worth_splitting(self, gain):
        return True

    def tolerance(self, gain):
        return TIE

    def value(self, rows):
        mass = self.mass[rows].sum(axis=0)
        if self.algorithm == "MH":
            return np.log((mass[:, 1] + MH_SMOOTHING) / (mass[:, 0] + MH_SMOOTHING)) / 2
        if self.algorithm == "GENTLE":
            mean = (mass[:, 1] - mass[:, 0]) / mass.sum(axis=1)
            return mean if len(mean) > 1 else np.array([-mean[0], mean[0]])
        n_classes = mass.shape[1]
        if self.algorithm == "SAMME":
            return np.eye(n_classes)[np.argmax((mass[0] >= mass.max() - TIE) & (mass[0] > 0))]
        logs = np.log(mass[0] + SAMME_R_SMOOTHING)
        return (n_classes - 1) * (logs - logs.mean())


@dataclass
class RegressionTask:
    y: np.ndarray
    weights: np.ndarray

    def value(self, rows):
        return np.array([self.weights[rows] @ self.y[rows] / self.weights[rows].sum()])

    def cost(self, rows):
        return self.weights[rows] @ (self.y[rows] - self.value(rows)) ** 2

    def outcomes(self, rows):
        return np.array([self.weights[rows] @ self.y[rows]]), np.array([self.weights[rows].sum()])

    def by_chance(self, rows, repeats):
        return ((self.weights * (self.y - self.weights @ self.y)) ** 2 / repeats).sum()

    def is_pure(self, rows):
        return not np.ptp(self.y[rows])

    def is_worth_splitting(self, gain):
        return gain > 1e-15 * self.y.var()

    def tolerance(self, gain):
        return 1e-10 * abs(gain) + 1e-15 * self.y.var()


@dataclass
class Ensemble:
    """A perfect learner, whose weight the papers leave infinite, is not recorded."""

    trees: list = field(default_factory=list)
    errors: list = field(default_factory=list)
    weights: list = field(default_factory=list)
    row_weights: list = field(default_factory=list)  # after each round
    stop_reason: str = "n_estimators"

    def add(self, tree, error, weight, row_weights):
        self.trees.append(tree)
        self.errors.append(error)
        self.weights.append(weight)
        self.row_weights.append(row_weights)

    def stopped(self, reason):
        self.stop_reason = reason
        return self

    def staged_votes(self, X):
        return np.cumsum([w * tree.predict(X) for w, tree in zip(self.weights, self.trees, strict=True)], 0)

    def staged_values(self, X, aggregate):
        if aggregate == "mean":
            return self.staged_votes(X)[:, :, 0] / np.cumsum(self.weights)[:, None]
        values = np.hstack([tree.predict(X) for tree in self.trees])
        stages = range(1, len(self.trees) + 1)
        return np.array([[weighted_median(row[:n], self.weights[:n]) for row in values] for n in stages])


def weighted_median(values, weights):
    """Return the lowest value with at least half of the weight at or below it."""
    reached = 0.0
    for value, weight in sorted(zip(values, weights, strict=True)):
        reached += weight
        if reached >= sum(weights) / 2:
            return value
    raise ValueError("no values")


def boost_classes(
    trees, y, algorithm, criterion, n_rounds, learning_rate=1.0, sample_weight=None, weighting="exponential"
):
    """Gentle AdaBoost (Friedman, Hastie and Tibshirani),
    SAMME and SAMME.R (Zhu, Rosset, Zou and Hastie), and real AdaBoost.MH (Schapire and Singer)."""
    ensemble, n_classes = Ensemble(), y.max() + 1
    own = y[:, None] == np.arange(n_classes)
    per_label = is_per_label(algorithm, n_classes)
    weights = np.ones((len(y), n_classes if per_label else 1))
    weights *= 1.0 if sample_weight is None else sample_weight[:, None]
    weights /= weights.sum()
    start, margins = weights, np.zeros(weights.shape)
    for _ in range(n_rounds):
        tree = trees.grow(ClassTask(algorithm, criterion, own, weights))
        h = tree.predict(trees.X)
        wrong = (h > 0) != own if per_label else (h.argmax(axis=1) != y)[:, None]
        if not wrong.any():
            return ensemble.stopped("perfect_fit")
        error = weights[wrong].sum()
        if algorithm == "SAMME":
            weight = learning_rate * (np.log((1 - error) / error) + np.log(n_classes - 1))
            exponent, fails = wrong - (1 - 1 / n_classes), error >= 1 - 1 / n_classes - TIE
        else:
            if per_label:
                exponent = -np.where(own, 1, -1) * h
            else:
                exponent = -(np.where(own, 1, -1 / (n_classes - 1)) * h).sum(axis=1)[:, None] / n_classes
            weight, fails = learning_rate, (weights * np.exp(exponent)).sum() >= 1 - TIE
        if fails:
            return ensemble.stopped("no_better_than_chance")
        margins -= weight * exponent
        weights = start * WEIGHTINGS[weighting](margins)
        weights /= weights.sum()
        ensemble.add(tree, error, weight, weights.sum(axis=1))
    return ensemble


def boost_values(trees, y, loss, n_rounds, learning_rate=1.0, sample_weight=None):
    """AdaBoost.R2 (Drucker), with the weights given to the trees."""
    ensemble = Ensemble()
    weights = np.ones(len(y)) if sample_weight is None else sample_weight
    weights = weights / weights.sum()
    for _ in range(n_rounds):
        tree = trees.grow(RegressionTask(y, weights))
        residual = np.abs(tree.predict(trees.X)[:, 0] - y)
        if residual.max() < 1e-13:
            return ensemble.stopped("perfect_fit")
        share = residual / residual.max()
        losses = {"linear": share, "square": share**2, "exponential": 1 - np.exp(-share)}[loss]
        error = weights @ losses
        if error >= 0.5 - TIE:
            return ensemble.stopped("no_better_than_chance")
        beta = error / (1 - error)
        weights = weights * beta ** (learning_rate * (1 - losses))
        weights /= weights.sum()
        ensemble.add(tree, error, learning_rate * np.log(1 / beta), weights)
    return ensemble
