"""CUDA kernels that add listed rows into histograms.

Plane p's list has `sizes[p]` entries from `starts[p]` on. Without `rows` an entry is its own row, and without
`units` it adds 1. Dense codes come as 64-bit `words`, (n_panels, n_rows, n_words), of `bits` bits each.
Atomics take no int64, so `sums` is a uint64 view, in which signed sums come out right.
"""

from __future__ import annotations

from functools import cache

from cupyx import jit

from gpuboost._arrays import Array
from gpuboost._layout.bins import FIRST_CELL, N_CODES
from gpuboost.backends.cuda.jit import (
    bisect,
    device_rawkernel,
    ends_warp,
    first_item,
    int32,
    int64,
    item_stride,
    rawkernel,
    uint32,
    uint64,
    warp_running_sum,
)

PANEL_WIDTH = 16  # so many features of 256 bins fit in shared memory
_LEAST_SHARED = 128  # a shorter list is added straight to global memory


@device_rawkernel
def clear_shared(words: Array, size: int) -> None:
    for cell in range(int64(jit.threadIdx.x), size, int64(jit.blockDim.x)):
        words[cell] = uint32(0)
        words[size + cell] = uint32(0)


@device_rawkernel
def add_shared(words: Array, size: int, cell: int, units: int) -> None:
    """Add as two words with a carry: shared memory has native atomics only for 32 bits."""
    low = jit.atomic_add(words, cell, uint32(units))
    jit.atomic_add(words, size + cell, uint32((units + int64(low)) >> 32))


@device_rawkernel
def flush_shared(words: Array, size: int, cell: int, sums: Array, row: int, column: int) -> None:
    total = (uint64(words[size + cell]) << uint64(32)) | uint64(words[cell])
    if total != uint64(0):
        jit.atomic_add(sums, (row, column), total)


@device_rawkernel
def _code_in(word: int, place: int, bits: int) -> int:
    return int64((word >> uint64(place * bits)) & uint64((1 << bits) - 1))


@cache
def dense_adder(bits: int) -> rawkernel:
    """Return the kernel for one size of code, which it needs to know to unroll its loops."""
    per_word, n_words = 64 // bits, PANEL_WIDTH * bits // 64

    @device_rawkernel
    def add_row(
        words: Array, panel: int, row: int, entry: int, value: int, shared: Array, n_codes: int
    ) -> None:
        """Shared memory has a code's features side by side, and one more code for all those above.

        Neighbouring entries start on different features, so at most two of a warp meet in a bank.
        """
        size = int32((n_codes + 1) * PANEL_WIDTH)
        for word_step in jit.range(n_words, unroll=True):
            which = word_step ^ ((entry & (PANEL_WIDTH - 1)) // per_word)
            word = words[panel, row, which]
            for step in jit.range(per_word, unroll=True):
                place = step ^ (entry & (per_word - 1))
                code = min(uint32(_code_in(word, place, bits)), uint32(n_codes))
                add_shared(shared, size, int32(code * PANEL_WIDTH + which * per_word + place), value)

    @rawkernel
    def add_dense(
        words: Array, layout: Array, starts: Array, sizes: Array, rows: Array, units: Array,
        chunk: int, n_tasks: int, n_codes: int, n_shared_codes: int, sums: Array,
    ) -> None:  # fmt: skip
        """A task is one panel of a chunk of the lists. The first codes go through shared memory."""
        shared = jit.shared_memory(uint32, None)
        thread, n_threads = int64(jit.threadIdx.x), int64(jit.blockDim.x)
        for task in range(int64(jit.blockIdx.x), n_tasks, int64(jit.gridDim.x)):
            panel, low = task % len(words), task // len(words) * chunk
            first = panel * PANEL_WIDTH
            n_features = min(PANEL_WIDTH, len(layout) - 1 - first)
            plane = bisect(starts, 0, len(starts), low + 1) - 1
            while plane < len(starts) and starts[plane] < low + chunk:
                start, stop = max(low, starts[plane]), min(low + chunk, starts[plane] + sizes[plane])
                n_shared, total = n_shared_codes if stop - start >= _LEAST_SHARED else 0, 0
                if n_shared > 0:  # the same in every thread
                    clear_shared(shared, (n_shared + 1) * PANEL_WIDTH)
                    jit.syncthreads()
                for entry in range(start + thread, stop, n_threads):
                    row = int64(rows[entry]) if len(rows) > 0 else entry
                    value = units[entry] if len(units) > 0 else 1
                    total += value
                    if n_shared > 0:
                        add_row(words, panel, row, entry, value, shared, n_shared)
                    for feature in range(n_features if n_shared < n_codes else 0):
                        code = _code_in(words[panel, row, feature // per_word], feature % per_word, bits)
                        if code >= n_shared:
                            jit.atomic_add(
                                sums, (plane, layout[first + feature, FIRST_CELL] + code), uint64(value)
                            )
                if panel == 0 and stop > start:
                    total = warp_running_sum(total)
                    if ends_warp() and total != 0:
                        jit.atomic_add(sums, (plane, 0), uint64(total))
                if n_shared > 0:
                    _flush_panel(shared, n_shared, layout, first, n_features, sums, plane)
                plane += 1

    return add_dense


@device_rawkernel
def _flush_panel(
    shared: Array, n_codes: int, layout: Array, first: int, n_features: int, sums: Array, plane: int
) -> None:
    """A warp takes 8 codes of 4 features: few banks to wait for, and few sectors of `sums`."""
    jit.syncthreads()
    thread = int64(jit.threadIdx.x)
    feature = (thread >> 3) & (PANEL_WIDTH - 1)
    if feature < n_features:
        cell, stop = layout[first + feature, FIRST_CELL], min(n_codes, layout[first + feature, N_CODES])
        for code in range((thread >> 7 << 3) + (thread & 7), stop, int64(jit.blockDim.x >> 4)):
            flush_shared(
                shared, (n_codes + 1) * PANEL_WIDTH, code * PANEL_WIDTH + feature, sums, plane, cell + code
            )
    jit.syncthreads()


@rawkernel
def add_sparse(
    row_start: Array,
    cells: Array,
    starts: Array,
    sizes: Array,
    rows: Array,
    units: Array,
    length: int,
    sums: Array,
) -> None:
    for entry in range(first_item(), length, item_stride()):
        plane = bisect(starts, 0, len(starts), entry + 1) - 1
        if entry < starts[plane] + sizes[plane]:
            row = int64(rows[entry]) if len(rows) > 0 else entry
            value = uint64(units[entry] if len(units) > 0 else 1)
            jit.atomic_add(sums, (plane, 0), value)
            for listed in range(row_start[row], row_start[row + 1]):
                jit.atomic_add(sums, (plane, int64(cells[listed])), value)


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
