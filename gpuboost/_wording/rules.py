"""A forest as a list of readable rules."""

from __future__ import annotations

import re
from collections.abc import Container, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from gpuboost._ensemble.forest import LEAF, Forest
from gpuboost._ensemble.model import Model
from gpuboost._wording.conditions import Allowed, Wording

_CLASSES_SHOWN = 3
_RULES_SHOWN = 30
_WIDEST_PADDING = 48


@dataclass(frozen=True, eq=False)
class Rule:
    """One leaf or one stump, with all its repeats.

    Attributes
    ----------
    condition : str
        A missing value fails it unless it says otherwise.
    votes : ndarray of shape (n_classes,)
        What a row that meets the condition adds to `model.votes`; for a regressor, the one prediction.
    otherwise : ndarray or None
        For a stump, the same for the other rows.
    missing : ndarray or None
        For repeats of a stump that send a missing value different ways, the same for that value.
    weight : float
        The total weight of the learners.
    rounds : tuple of int
        Their positions in `model.estimators_`.
    """

    condition: str
    votes: np.ndarray
    otherwise: np.ndarray | None
    missing: np.ndarray | None
    weight: float
    rounds: tuple[int, ...]
    classes: np.ndarray | None = field(repr=False)

    def __str__(self) -> str:
        return "  ".join(filter(None, self._cells()))

    def _cells(self) -> list[str]:
        return [
            "always" if self.condition == "always" else f"if {self.condition}",
            f"then {outcome(self.votes, self.classes)}",
            "" if self.otherwise is None else f"else {outcome(self.otherwise, self.classes)}",
            "" if self.missing is None else f"if missing {outcome(self.missing, self.classes)}",
            f"(weight {self.weight:.3g})" if self.classes is None else "",
            f"({len(self.rounds)} rounds)" if len(self.rounds) > 1 else "",
        ]


def outcome(votes: np.ndarray, classes: np.ndarray | None, separator: str = ", ") -> str:
    """Return a leaf's prediction, or its highest vote and the most telling others."""
    if classes is None:
        return f"{votes[0]:.6g}"
    # Only differences count. Against the lower middle vote, two classes read as the winner's lead.
    leads = votes - (np.sort(votes)[(len(votes) - 1) // 2] if len(votes) > 1 else 0)
    telling = sorted(np.flatnonzero(leads), key=lambda label: (label != leads.argmax(), -abs(leads[label])))
    shown = sorted(telling[:_CLASSES_SHOWN], key=lambda label: -leads[label])
    parts = [f"{class_name(classes[label])} {leads[label]:+.3g}" for label in shown]
    return separator.join(parts + ["..."] * (len(telling) > len(shown))) or "no vote"


def class_name(label: Any) -> str:
    """A bare number would read as a quantity."""
    return f"class {label}" if re.fullmatch(r"[-+.\de]*\d", str(label)) else str(label)


class Rules(list):
    """A list of `Rule`s that prints as aligned lines; a prompt or a notebook shows the first few."""

    def __getitem__(self, index: Any) -> Any:
        chosen = super().__getitem__(index)
        return Rules(chosen) if isinstance(index, slice) else chosen

    def __str__(self) -> str:
        rows = [rule._cells() for rule in self]
        widths = [min(max(map(len, column)), _WIDEST_PADDING) for column in zip(*rows, strict=True)]
        return "\n".join(
            "  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True) if width).rstrip()
            for row in rows
        )

    def __repr__(self) -> str:
        rest = len(self) - _RULES_SHOWN
        return str(self[:_RULES_SHOWN]) + (f"\n... and {rest:,} more; print() shows all" if rest > 0 else "")


def rules_of(model: Model, may_be_missing: Container[int] | None = None) -> Rules:
    forest = model.forest("rules")
    wording = Wording(model.reader, forest, may_be_missing)
    merges = not model.rule.takes_median
    groups: dict[Any, tuple[dict[int, Allowed], list[int]]] = {}
    for node, allowed in _paths(forest):
        if forest.feature[node] == LEAF:
            key: Any = frozenset(allowed.items())
        else:
            key = (
                forest.feature[node],
                forest.set_of(node) if forest.is_category[node] else forest.threshold[node],
            )
        groups.setdefault(key if merges else node, (allowed, []))[1].append(node)
    outputs = forest.outputs(model.rule.n_outputs)
    made = [_merged(model, wording, outputs, allowed, np.array(nodes)) for allowed, nodes in groups.values()]
    return Rules(rule for rule, _ in sorted(made, key=lambda pair: -pair[1]))


def _paths(forest: Forest) -> Iterator[tuple[int, dict[int, Allowed]]]:
    """Yield the root of each stump and every leaf of the other trees, with the values that reach it."""
    for root, depth in zip(forest.tree_start[:-1].tolist(), forest.depth.tolist(), strict=True):
        waiting: list[tuple[int, dict[int, Allowed]]] = [(root, {})]
        while waiting:
            node, allowed = waiting.pop()
            feature, left = int(forest.feature[node]), int(forest.left_node[node])
            if feature == LEAF or depth == 1:
                yield node, allowed
                continue
            for child in (left + 1, left):
                narrowed = allowed.get(feature, Allowed()).after(forest, node, child == left)
                waiting.append((child, allowed | {feature: narrowed}))


def _merged(
    model: Model, wording: Wording, outputs: np.ndarray, allowed: dict[int, Allowed], nodes: np.ndarray
) -> tuple[Rule, float]:
    """Return the one rule of like leaves or like stumps, and its influence."""
    forest = model.forest("rules")
    rounds, left = forest.tree_of_node[nodes], forest.left_node[nodes]  # a leaf is its own left child
    weight = float(model.weights[rounds].sum())
    factors = model.weights[rounds] / (weight if model.classes is None else 1.0)
    sides = [left]
    if (feature := int(forest.feature[nodes[0]])) != LEAF:
        missing_left = forest.missing_left[nodes]
        shown = nodes[missing_left.argmin()]  # "or missing" only if every repeat sends it left
        allowed = {feature: Allowed().after(forest, shown, True)}
        sides.append(left + 1)
        is_shown = feature in wording.may_be_missing or forest.threshold[shown] == np.inf
        if is_shown and missing_left.any() and not missing_left.all():
            sides.append(left + ~missing_left)
    votes = [factors @ outputs[side] for side in sides]
    size = [weight if model.classes is None else np.ptp(side) for side in votes[:2]]
    influence = float(np.dot(size, [forest.cover[side[0]] for side in sides[:2]]))
    then, otherwise, missing = votes + [None] * (3 - len(votes))
    where = tuple(rounds.tolist())
    return Rule(wording.condition(allowed), then, otherwise, missing, weight, where, model.classes), influence
