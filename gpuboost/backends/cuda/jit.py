"""Declaring and launching CUDA kernels that are written in Python, and the helpers that they share.

Kernels are compiled in cupyx.jit's "numpy" mode, where literals, loop counters and Python
arguments have 64 bits; its default mode silently narrows them to 32. Every kernel strides over its
work, so that any grid is right. An empty array stands for an argument that is absent.
"""

from __future__ import annotations

import warnings
from collections.abc import Callable
from typing import Any

import array_api_compat.cupy
import cupy
import numpy as np
from cupyx import jit

from gpuboost._arrays import Array, Namespace
from gpuboost._layout import scalars
from gpuboost._layout.bins import A_SET, FIRST_WORD

xp: Namespace = array_api_compat.cupy

WARP = 32
THREADS = 256  # in a block
MOST_BLOCKS = 2048  # of threads that take items; enough to fill a card
SHARED_CELLS = 6100  # of 8 bytes: nearly the 48 KB of shared memory that a block gets without asking
_ALL_LANES = (1 << WARP) - 1

# In a kernel these are casts.
float64: Any = np.float64
int32: Any = np.int32
int64: Any = np.int64
uint32: Any = np.uint32
uint64: Any = np.uint64

with warnings.catch_warnings():
    warnings.simplefilter("ignore", FutureWarning)  # cupyx.jit calls itself experimental
    _jit_kernel = jit.rawkernel(mode="numpy")
    device_rawkernel = jit.rawkernel(mode="numpy", device=True)


class rawkernel:  # noqa: N801  # cupyx.jit warns of a decorator by any other name
    """Decorates a kernel. cupyx.jit takes 0.2 ms to find its code for each call, so the code is kept here."""

    def __init__(self, function: Callable[..., None]) -> None:
        self._function = function
        self._compiled: dict[tuple, Callable[..., None]] = {}

    def __call__(self, grid: tuple[int], block: tuple[int], arguments: tuple, shared_bytes: int) -> None:
        signature = cupy.cuda.get_device_id(), *map(_type_of, arguments)
        if compiled := self._compiled.get(signature):
            compiled(grid, block, arguments, shared_bytes)
        else:
            (first := _jit_kernel(self._function))(grid, block, arguments, shared_bytes)
            ((self._compiled[signature], _),) = first._cache.values()


def _type_of(argument: Any) -> Any:
    if isinstance(argument, cupy.ndarray):
        return argument.dtype, argument.ndim, argument._c_contiguous, argument._index_32_bits
    return type(argument)


goes_left, in_set, split_of = map(device_rawkernel, (scalars.goes_left, scalars.in_set, scalars.split_of))


@device_rawkernel
def split_sends_left(splits: Array, slot: int, code: int) -> bool:
    if splits[slot, 2] == A_SET:
        return in_set(code, splits[slot, FIRST_WORD + (code >> 6)], splits[slot, 3])
    return goes_left(code, splits[slot, 1], splits[slot, 2], splits[slot, 3])


@device_rawkernel
def _whole(weight: float) -> int:
    return int64(cupy.floor(weight))


units_of, multiplied = map(device_rawkernel, scalars.weight_formulas(_whole, cupy.maximum))


def absent(dtype: Any, ndim: int = 1) -> Array:
    return cupy.empty((0,) * ndim, dtype)


def launch(kernel: rawkernel, n_items: int, *arguments: Any, shared_cells: int = 0) -> None:
    """Run a kernel whose threads each take whole items."""
    launch_blocks(kernel, min(-(-n_items // THREADS), MOST_BLOCKS), *arguments, shared_cells=shared_cells)


def launch_blocks(
    kernel: rawkernel, n_tasks: int, *arguments: Any, shared_cells: int = 0, threads: int = THREADS
) -> None:
    """Run a kernel whose blocks each take whole tasks."""
    kernel((min(max(n_tasks, 1), 1 << 20),), (threads,), arguments, 8 * shared_cells)


@device_rawkernel
def first_item() -> int:
    return int64(jit.blockIdx.x) * int64(jit.blockDim.x) + int64(jit.threadIdx.x)


@device_rawkernel
def item_stride() -> int:
    return int64(jit.gridDim.x) * int64(jit.blockDim.x)


@device_rawkernel
def warp_running_sum(value: Any) -> Any:
    """Return the sum over the lanes of a warp up to this one, in a fixed order. All lanes must call it."""
    for step in jit.range(5, unroll=True):
        earlier = jit.shfl_up_sync(_ALL_LANES, value, uint32(1 << step))
        if jit.threadIdx.x & (WARP - 1) >= 1 << step:
            value += earlier
    return value


@device_rawkernel
def ends_warp() -> bool:
    return jit.threadIdx.x & (WARP - 1) == WARP - 1


@device_rawkernel
def block_running_sum(value: int, partial: Array) -> tuple[int, int]:
    """Return the sum over the threads of a block up to this one, and over all. `partial` is shared."""
    reached, own_warp, total = warp_running_sum(value), int64(jit.threadIdx.x >> 5), 0
    jit.syncthreads()
    if ends_warp():
        partial[own_warp] = reached
    jit.syncthreads()
    for warp in range(int32(jit.blockDim.x >> 5)):
        reached += partial[warp] if warp < own_warp else 0
        total += partial[warp]
    return reached, total


@device_rawkernel
def bisect(values: Array, start: int, stop: int, value: Any) -> int:
    """Return the first place in `start` to `stop` whose entry is not below `value`, or `stop`."""
    low, high = int64(start), int64(stop)
    while low < high:
        middle = (low + high) >> 1
        if values[middle] < value:
            low = middle + 1
        else:
            high = middle
    return low


@device_rawkernel
def run_of(starts: Array, place: int) -> int:
    """Return the run that holds `place`, given where the runs start and the last ends."""
    return bisect(starts, 1, len(starts), place + 1) - 1
