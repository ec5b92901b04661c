"""The one runner: contenders take turns against the clock."""

import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import compress
from typing import Any

from bench import memory
from bench.settings import Settings

CLOSE_RIVAL = 1.5  # a peer further than this behind the fastest is not repeated
SHORTEST_READING = 0.05  # seconds; a quicker call is looped
SETTLE = 0.02  # seconds for the last contender's threads to stop spinning


@dataclass(frozen=True)
class Contender:
    name: str
    run: Callable[[], Any]
    warm_up: Callable[[], Any] | None = None  # None: one run
    score: Callable[[Any], float] | None = None  # of what `run` returns
    peer: bool = False
    factor: float = 1.0  # the whole job as a multiple of what `run` does; both beyond `shorter`, if given
    shorter: Callable[[], Any] | None = None  # has the set-up of `run`, which is then counted once
    in_process: bool = True  # whether our memory is the contender's


@dataclass
class Timing:
    name: str
    peer: bool = False
    extrapolated: bool = False
    seconds: list[float] = field(default_factory=list)
    peak_bytes: int | None = None  # beyond the input
    score: float | None = None

    @property
    def median(self) -> float:
        return statistics.median(self.seconds)

    @property
    def spread(self) -> float:
        """Half of the range of the readings, relative to their median."""
        return (max(self.seconds) - min(self.seconds)) / 2 / self.median


def clock(call: Callable[[], Any], settings: Settings) -> tuple[float, Any]:
    """Return the seconds that `call` takes, the GPU's work included, and its result."""
    wait_for_device(settings)
    start = time.perf_counter()
    result = call()
    wait_for_device(settings)
    return time.perf_counter() - start, result


def wait_for_device(settings: Settings) -> None:
    if settings.device == "cuda":
        import cupy

        cupy.cuda.runtime.deviceSynchronize()


def take_reading(contender: Contender, timing: Timing, settings: Settings) -> None:
    first = not timing.seconds
    start = memory.reset_peak() if first and contender.in_process else None
    time.sleep(SETTLE)
    seconds, result = clock(contender.run, settings)
    if first:
        timing.peak_bytes = memory.peak_since(start)
    calls = 1
    while seconds < SHORTEST_READING:
        seconds += clock(contender.run, settings)[0]
        calls += 1
    start_up = min(clock(contender.shorter, settings)[0], seconds / calls) if contender.shorter else 0.0
    timing.seconds.append(start_up + contender.factor * (seconds / calls - start_up))
    if first and contender.score:
        timing.score = contender.score(result)


def worth_repeating(timings: list[Timing], settings: Settings) -> list[bool]:
    """Ours and its close rivals get the same number of readings, until one of them has used up the budget."""
    fastest = min((timing.seconds[0] for timing in timings if timing.peer), default=0.0)
    is_close = [not timing.peer or timing.seconds[0] <= CLOSE_RIVAL * fastest for timing in timings]
    has_time = all(sum(timing.seconds) <= settings.budget for timing in compress(timings, is_close))
    return [close and has_time for close in is_close]


def race(contenders: Sequence[Contender], settings: Settings) -> list[Timing]:
    """Warm everyone up, then time them in turn, so that a busy spell on the machine slows them all."""
    timings = [Timing(each.name, each.peer, extrapolated=each.factor != 1) for each in contenders]
    for contender in contenders:
        (contender.warm_up or contender.run)()
    for repeat in range(settings.repeats):
        chosen = worth_repeating(timings, settings) if repeat else [True] * len(timings)
        for contender, timing in compress(zip(contenders, timings, strict=True), chosen):
            take_reading(contender, timing, settings)
    return timings
