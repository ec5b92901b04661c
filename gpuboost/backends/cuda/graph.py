"""Capturing a round as a CUDA graph, and replaying it with one launch.

The last kernel of a round appends its results to a ring buffer, at a counter that lives on the
device. So the host launches many rounds, and then reads them all at once.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from itertools import repeat
from typing import Any

import cupy
import numpy as np
from cupyx import jit

from gpuboost._arrays import Array, map_arrays, to_host
from gpuboost._errors import is_out_of_memory, warn_caller
from gpuboost.backends.base import Steps
from gpuboost.backends.cuda.jit import absent, device_rawkernel, int64, launch_blocks, rawkernel, xp

_MOST_STEPS_AHEAD = 64
_MOST_RING_BYTES = 1 << 24
_PARTS = 10  # the arrays that `append` takes
_BLOCK_BYTES, _MOST_BLOCKS = 1 << 10, 64  # for each of them


class GraphSteps(Steps):
    """Runs the first step as it is, which compiles its kernels, and replays the later ones."""

    def __init__(self, step: Callable[[], Any], free_bytes: Callable[[], int]) -> None:
        super().__init__(step)
        self._free_bytes = free_bytes
        self._counters, self._n_collected = xp.zeros(_PARTS * _MOST_BLOCKS, dtype=xp.int64), 0
        self._ring: Array = None
        self._graph: Any = None
        self._memory: list[Any] | None = None  # of the graph's temporaries, once a capture has been tried

    def start(self, most: int) -> None:
        if self._ring is None:
            return self._run()
        if self._memory is None:
            self._capture()
        for _ in range(min(most, len(self._ring))):
            self._run() if self._graph is None else self._graph.launch()
        return None

    def collect(self) -> list[Any]:
        if self._ring is None or (n_done := int(to_host(self._counters)[0])) == self._n_collected:
            return []
        ring = to_host(self._ring).view(self._record)[:, 0]
        records = ring[np.arange(self._n_collected, n_done) % len(ring)]
        results = list(_unpacked(self._names, records))
        self._n_collected = n_done
        return results

    def _run(self) -> None:
        parts: list[Array] = []

        def name(array: Array) -> np.str_:
            parts.append(array)
            return np.str_(len(parts))

        names = map_arrays(name, self._step())
        if self._ring is None:
            self._names = names
            self._record = np.dtype([(str(k), part.dtype, part.shape) for k, part in enumerate(parts, 1)])
            capacity = max(1, min(_MOST_STEPS_AHEAD, _MOST_RING_BYTES // self._record.itemsize))
            self._ring = xp.zeros((capacity, self._record.itemsize), dtype=xp.uint8)
        flat = [part.ravel().view(xp.uint8) for part in parts]
        n_blocks = _PARTS * min(-(-max(map(len, flat)) // _BLOCK_BYTES), _MOST_BLOCKS)
        for first in range(0, len(flat), _PARTS):
            some = (flat[first:] + [absent(xp.uint8)] * _PARTS)[:_PARTS]
            launch_blocks(append, n_blocks, self._ring, self._counters, sum(map(len, flat[:first])), *some)

    def _capture(self) -> None:
        """Capturing runs nothing. Where it fails, as for a rule that reads a value, steps run as they are."""
        memory: list[Any] = []
        self._memory = memory
        shared = cupy.get_default_memory_pool()
        if shared.free_bytes() > cupy.cuda.runtime.memGetInfo()[0]:
            shared.free_all_blocks()  # it holds the first step's temporaries
        room = self._free_bytes()

        def allocate(size: int) -> Any:
            if size + sum(block.size for block in memory) > room:
                raise MemoryError
            # A pool frees idle blocks when it runs short, although the graph has their addresses.
            memory.append(cupy.cuda.Memory(size))
            return cupy.cuda.MemoryPointer(memory[-1], 0)

        stream, pool = cupy.cuda.Stream(non_blocking=True), cupy.cuda.MemoryPool(allocate)
        try:
            with stream, cupy.cuda.using_allocator(pool.malloc):
                stream.begin_capture()
                try:
                    self._run()
                finally:
                    graph = stream.end_capture()
            self._graph = graph
        except Exception as error:
            memory.clear()
            if not is_out_of_memory(error):
                warn_caller(f"A round could not be recorded as a CUDA graph, so it is slower: {error}")


def _unpacked(names: Any, records: np.ndarray) -> Iterable[Any]:
    """Return `names` for each record, with its fields in the place of their names."""
    if isinstance(names, tuple | list):
        items = zip(*(_unpacked(name, records) for name in names), strict=True)
        return map(getattr(names, "_make", type(names)), items if names else repeat((), len(records)))
    return records[names] if isinstance(names, np.str_) else repeat(names, len(records))


@device_rawkernel
def _copy(number: int, part: Array, ring: Array, row: int, start: int) -> int:
    block, n_threads = int64(jit.blockIdx.x), int64(jit.blockDim.x)
    if block % _PARTS == number:
        first = block // _PARTS * n_threads + int64(jit.threadIdx.x)
        for place in range(first, len(part), int64(jit.gridDim.x) // _PARTS * n_threads):
            ring[row, start + place] = part[place]
    return start + len(part)


@rawkernel
def append(
    ring: Array, counters: Array, start: int,
    a: Array, b: Array, c: Array, d: Array, e: Array, f: Array, g: Array, h: Array, i: Array, j: Array,
) -> None:  # fmt: skip
    """Copy bytes into the ring's current row from `start` on. Each block counts the full rows for itself."""
    row = counters[jit.blockIdx.x] % len(ring)
    end = _copy(2, c, ring, row, _copy(1, b, ring, row, _copy(0, a, ring, row, start)))
    end = _copy(5, f, ring, row, _copy(4, e, ring, row, _copy(3, d, ring, row, end)))
    end = _copy(8, i, ring, row, _copy(7, h, ring, row, _copy(6, g, ring, row, end)))
    end = _copy(9, j, ring, row, end)
    jit.syncthreads()
    if jit.threadIdx.x == 0 and end == ring.shape[1]:
        counters[jit.blockIdx.x] += 1
