"""The arguments of `fit`, in parts that are read one by one.

Whatever depends on all rows is found in three steps: each shard summarises its parts, the caller
merges the summaries, and each shard applies the result. A local fit has one shard of one part.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from gpuboost._inputs.columns import Column

GIVEN, HELD_OUT = "given", "held out"


@dataclass
class Part:
    """Some rows as given, and what has been read of them so far."""

    X: Any
    y: Any = None
    weight: Any = None
    number: int = 0
    first_row: int = 0
    source: Any = None
    columns: dict[int, Column] = field(default_factory=dict)
    table: Any = None
    classes: Any = None  # those that occur in this part


class Shard:
    """The parts in one process. `gpuboost.dask` has the same two calls for many shards at once."""

    def __init__(self, *parts: Part) -> None:
        self.parts = parts
        self.samples: dict[str, dict[int, Any]] = {GIVEN: {}, HELD_OUT: {}}  # by part; none is empty

    def ask(self, function: Callable[..., list], *arguments: Any) -> list[Any]:
        """Return the lists `function(shard, *arguments)` of all shards, joined; it must change nothing."""
        return function(self, *arguments)

    change = ask  # for a function that changes the shards
