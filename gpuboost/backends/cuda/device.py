"""One GPU: entering it, its free memory, and moving arrays to it."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

import cupy

from gpuboost._arrays import Array
from gpuboost.backends.base import Steps
from gpuboost.backends.cuda.graph import GraphSteps
from gpuboost.backends.cuda.jit import xp
from gpuboost.backends.portable import Backend


class Gpu(Backend):
    runs_ahead = True
    search_cells = 1 << 27  # one block, and so no wait, up to 260,000 features of 256 bins and two classes

    def __init__(self, index: int) -> None:
        super().__init__(xp)
        self.index, self.device = index, f"cuda:{index}"

    def activated(self) -> AbstractContextManager:
        return cupy.cuda.Device(self.index)

    def free_bytes(self) -> int:
        with self.activated():
            free, total = cupy.cuda.runtime.memGetInfo()
            pool = getattr(cupy.cuda.get_allocator(), "__self__", None)
            if not isinstance(pool, cupy.cuda.MemoryPool):
                return total  # another library's pool, such as RMM's, hides how much of it is free
            return min(free + pool.free_bytes(), (pool.get_limit() or total) - pool.used_bytes())

    def affordable(self, most_cells: int, bytes_each: int) -> int:
        """Return how many cells to work on at a time, so that half of the free memory stays free."""
        return max(1 << 12, min(most_cells, self.free_bytes() // (2 * bytes_each)))

    def upload(self, array: Array) -> Array:
        return cupy.asarray(array, blocking=True)  # a later call may be on another stream

    def readable(self, block: Array) -> Array:
        if isinstance(block, cupy.ndarray) and block.device.id != self.index:
            with block.device:  # CuPy copies only compact arrays between GPUs, and waits for neither
                block = cupy.ascontiguousarray(block)
                cupy.cuda.get_current_stream().synchronize()
            block, source = cupy.asarray(block), block
            cupy.cuda.get_current_stream().synchronize()
            del source
        return super().readable(block)

    def replayable(self, step: Callable[[], Any], has_fixed_shapes: bool) -> Steps:
        return GraphSteps(step, self.free_bytes) if has_fixed_shapes else super().replayable(step, False)
