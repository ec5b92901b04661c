"""What a case gives back: rows, each a figure and its target."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from bench.settings import Settings
from bench.timing import Timing


@dataclass(frozen=True)
class Row:
    value: float | None  # None: a ratio with nothing to compare against
    unit: str = ""
    at_least: float | None = None
    at_most: float | None = None
    label: str = ""  # tells the rows of one case apart
    note: str = ""
    timings: Sequence[Timing] = ()  # ours, what it is compared with, then the rest

    @property
    def met(self) -> bool | None:
        if self.value is None or (self.at_least is None and self.at_most is None):
            return None
        lowest = -math.inf if self.at_least is None else self.at_least
        highest = math.inf if self.at_most is None else self.at_most
        return bool(lowest <= self.value <= highest)


Case = Callable[[Settings], Iterable[Row]]
SPEEDUP = "x as fast"
SLOWDOWN = "x the time"


def speedup(timings: Sequence[Timing], target: float | None, label: str = "", note: str = "") -> Row:
    """Compare the first of `timings` with the fastest peer among them."""
    ours, *others = timings
    others.sort(key=lambda timing: (not timing.peer, timing.median))
    ratio = others[0].median / ours.median if others and others[0].peer else None
    return Row(ratio, SPEEDUP, at_least=target, label=label, note=note, timings=(ours, *others))


def slowdown(timings: Sequence[Timing], limit: float | None, label: str = "", note: str = "") -> Row:
    """Compare the first of `timings` with the second."""
    ratio = timings[0].median / timings[1].median if len(timings) > 1 else None
    return Row(ratio, SLOWDOWN, at_most=limit, label=label, note=note, timings=timings)
