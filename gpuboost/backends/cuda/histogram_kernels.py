"""CUDA kernels that add listed rows into histograms.

Dense codes come as 64-bit `words`, (n_panels, n_rows, n_words), of `bits` bits each. Sparse ones come
as `row_start` and `cells`, and count as one panel. Atomics take no int64, so `sums` is a uint64 view,
in which signed sums come out right.
"""

from __future__ import annotations

from cupyx import jit

from gpuboost._arrays import Array
from gpuboost._layout.bins import FIRST_CELL, N_CODES
from gpuboost.backends.cuda.jit import (
    bisect,
    device_rawkernel,
    first_item,
    int32,
    int64,
    item_stride,
    rawkernel,
    uint32,
    uint64,
)

_LEAST_SHARED = 256  # a shorter list is added straight to global memory
_LOW_WORD = (1 << 32) - 1


@device_rawkernel
def clear_shared(words: Array, size: int) -> None:
    for cell in range(int64(jit.threadIdx.x), size, int64(jit.blockDim.x)):
        words[cell] = uint32(0)
        words[size + cell] = uint32(0)


@device_rawkernel
def add_shared(words: Array, size: int, cell: int, units: int) -> None:
    """Add as two words with a carry: shared memory has native atomics only for 32 bits."""
    low = units & _LOW_WORD
    carry = (int64(jit.atomic_add(words, cell, uint32(low))) + low) >> 32
    high = ((units >> 32) + carry) & _LOW_WORD
    if high != 0:
        jit.atomic_add(words, size + cell, uint32(high))


@device_rawkernel
def flush_shared(words: Array, size: int, cell: int, sums: Array, row: int, column: int) -> None:
    total = (uint64(words[size + cell]) << uint64(32)) | uint64(words[cell])
    if total != uint64(0):
        jit.atomic_add(sums, (row, column), total)


@device_rawkernel
def code_in(word: int, place: int, bits: int) -> int:
    return int64((word >> uint64(place * bits)) & uint64((1 << bits) - 1))


@rawkernel
def add_listed(
    words: Array, bits: int, row_start: Array, cells: Array, layout: Array,
    starts: Array, sizes: Array, rows: Array, units: Array, chunk: int, n_tasks: int, size: int, sums: Array,
) -> None:  # fmt: skip
    """A task is one panel of a chunk of the list. Plane p has `sizes[p]` entries from `starts[p]` on.

    Without `rows` an entry is its own row, and without `units` it adds 1.
    """
    shared, offsets = jit.shared_memory(uint32, None), jit.shared_memory(int32, 16)
    thread, n_threads = int64(jit.threadIdx.x), int64(jit.blockDim.x)
    n_panels, n_words, per_word = len(words), words.shape[2], 64 // bits
    for task in range(int64(jit.blockIdx.x), n_tasks, int64(jit.gridDim.x)):
        panel, low = task % n_panels, task // n_panels * chunk
        first = panel * n_words * per_word
        n_features = min(n_words * per_word, len(layout) - 1 - first)
        for plane in range(
            bisect(starts, 0, len(starts), low + 1) - 1, bisect(starts, 0, len(starts), low + chunk)
        ):
            start, stop = max(low, starts[plane]), min(low + chunk, starts[plane] + sizes[plane])
            in_shared = size > 0 and stop - start >= _LEAST_SHARED  # the same in every thread
            if in_shared:
                clear_shared(shared, size)
                if (
                    thread < n_features
                ):  # a cell apart, so that the features' first bins lie in different banks
                    offsets[thread] = layout[first + thread, FIRST_CELL] - layout[first, FIRST_CELL] + thread
                jit.syncthreads()
            total = 0
            for entry in range(start + thread, stop, n_threads):
                row = int64(rows[entry]) if len(rows) > 0 else entry
                value = units[entry] if len(units) > 0 else 1
                total += value
                if len(row_start) > 0:
                    for listed in range(row_start[row], row_start[row + 1]):
                        jit.atomic_add(sums, (plane, int64(cells[listed])), uint64(value))
                    continue
                # Neighbouring threads start on different features, or a common value would make them collide.
                for word_step in range(n_words):
                    which = (word_step + (thread >> 3)) & (n_words - 1)
                    word = words[panel, row, which]
                    for step in range(per_word):
                        place = (step + thread) & (per_word - 1)
                        feature, code = which * per_word + place, code_in(word, place, bits)
                        if feature >= n_features:
                            continue
                        if in_shared:
                            add_shared(shared, size, int64(offsets[feature]) + code, value)
                        else:
                            jit.atomic_add(
                                sums, (plane, layout[first + feature, FIRST_CELL] + code), uint64(value)
                            )
            if panel == 0 and total != 0:
                jit.atomic_add(sums, (plane, 0), uint64(total))
            if in_shared:
                jit.syncthreads()
                for feature in range(n_features):
                    cell = layout[first + feature, FIRST_CELL]
                    for code in range(thread, layout[first + feature, N_CODES], n_threads):
                        flush_shared(shared, size, int64(offsets[feature]) + code, sums, plane, cell + code)
                jit.syncthreads()


@rawkernel
def fill_zero_cells(histogram: Array, layout: Array, zero_cell: Array) -> None:
    """Give each feature's zero what its other cells leave of the plane's total."""
    n_features = len(zero_cell)
    for item in range(first_item(), len(histogram) * n_features, item_stride()):
        plane, feature = item // n_features, item % n_features
        rest = histogram[plane, 0]
        for cell in range(layout[feature, FIRST_CELL], layout[feature + 1, FIRST_CELL]):
            rest -= histogram[plane, cell]
        histogram[plane, int64(zero_cell[feature])] += rest
