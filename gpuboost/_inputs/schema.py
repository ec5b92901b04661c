"""What a model remembers of the columns that it was fitted on."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TypeAlias

Category: TypeAlias = str | int | float | bool


@dataclass(frozen=True)
class Schema:
    """The training columns, in plain Python values; both dicts are keyed by column index."""

    n_features: int
    names: tuple[str, ...] | None = None
    # The values that occur in each categorical column, sorted, with numbers before text. Those that a
    # warm start first met follow, so that earlier trees keep their meaning.
    categories: dict[int, tuple[Category, ...]] = field(default_factory=dict)
    # "datetime", "duration" or "time", for the columns that are read as microseconds.
    kinds: dict[int, str] = field(default_factory=dict)
    # A frame's column labels as text, where none is a string: matched like names, but not shown.
    labels: tuple[str, ...] | None = None
    # The columns that had no value at all, and so have no type yet.
    empty: tuple[int, ...] = ()

    def describe(self, feature: int) -> str:
        """Return how a message refers to a column: by its name if it has one."""
        return f"Column {self.names[feature] if self.names else feature!r} of X"
