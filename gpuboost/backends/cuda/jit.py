"""Declaring and launching CUDA kernels that are written in Python, and the helpers that they share.

Kernels are compiled in cupyx.jit's "numpy" mode, where literals, loop counters and Python
arguments have 64 bits; its default mode silently narrows them to 32. Every kernel strides over its
work, so that any grid is right. An empty array stands for an argument that is absent.
"""

from __future__ import annotations

import warnings
from typing import Any

import array_api_compat.cupy
import cupy
import numpy as np
from cupyx import jit

from gpuboost._arrays import Array, Namespace
from gpuboost._layout import scalars
from gpuboost._layout.bins import A_SET, FIRST_WORD

xp: Namespace = array_api_compat.cupy

THREADS = 256  # in a block
MOST_BLOCKS = 2048  # of threads that take items; enough to fill a card
SHARED_CELLS = 6100  # of 8 bytes: nearly the 48 KB of shared memory that a block gets without asking

# In a kernel these are casts.
float64: Any = np.float64
int32: Any = np.int32
int64: Any = np.int64
uint32: Any = np.uint32
uint64: Any = np.uint64

with warnings.catch_warnings():
    warnings.simplefilter("ignore", FutureWarning)  # cupyx.jit calls itself experimental
    rawkernel = jit.rawkernel(mode="numpy")
    device_rawkernel = jit.rawkernel(mode="numpy", device=True)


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
    return xp.empty((0,) * ndim, dtype=dtype)


def launch(kernel: Any, n_items: int, *arguments: Any, shared_cells: int = 0) -> None:
    """Run a kernel whose threads each take whole items."""
    launch_blocks(kernel, min(-(-n_items // THREADS), MOST_BLOCKS), *arguments, shared_cells=shared_cells)


def launch_blocks(
    kernel: Any, n_tasks: int, *arguments: Any, shared_cells: int = 0, threads: int = THREADS
) -> None:
    """Run a kernel whose blocks each take whole tasks."""
    kernel((min(max(n_tasks, 1), 1 << 20),), (threads,), arguments, shared_mem=8 * shared_cells)


@device_rawkernel
def first_item() -> int:
    return int64(jit.blockIdx.x) * int64(jit.blockDim.x) + int64(jit.threadIdx.x)


@device_rawkernel
def item_stride() -> int:
    return int64(jit.gridDim.x) * int64(jit.blockDim.x)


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
