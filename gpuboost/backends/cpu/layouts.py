"""Second copies of dense codes, made where they repay their memory."""

from __future__ import annotations

import numpy as np

from gpuboost._layout.bins import Bins
from gpuboost._layout.codes import SparseCodes
from gpuboost.backends.cpu import histogram_kernels as kernels
from gpuboost.backends.threads import map_on_threads

NO_LISTS = SparseCodes(np.empty(0, np.int64), np.empty(0, np.uint32), np.empty(0, np.uint32))

_MOST_COPIED_BYTES = 1 << 29
_MOST_LISTED_SHARE = 0.28  # four bytes each, so the lists take about as much memory as the codes
_LEAST_CELLS_TO_LIST = 1 << 20
_PART_CELLS = 1 << 14  # a part's histogram stays near the core


def copy_columns(panels: np.ndarray, n_threads: int) -> np.ndarray | None:
    """Return the codes by feature, or None where routing is a small part of a round."""
    n_panels, n_rows, width = panels.shape
    if n_panels > 4 or not 0 < panels.nbytes <= _MOST_COPIED_BYTES:
        return None
    columns = np.empty((n_panels, width, n_rows), panels.dtype)

    def copy(first: int) -> None:
        columns[:, :, first : first + 8192] = panels[:, first : first + 8192].transpose(0, 2, 1)

    map_on_threads(copy, range(0, n_rows, 8192), n_threads)
    return columns.reshape(-1, n_rows)


def list_unusual_codes(panels: np.ndarray, bins: Bins, n_threads: int) -> SparseCodes:
    """Return the codes other than each feature's usual one, as in images and one-hot columns, if few.

    `row_start` goes through all the rows for each part of the features.
    """
    n_panels, n_rows, width = panels.shape
    if n_panels == 1 or not _LEAST_CELLS_TO_LIST <= panels.size <= _MOST_COPIED_BYTES:
        return NO_LISTS
    sample = (
        panels[:, :: -(-n_rows // 128)].transpose(0, 2, 1).reshape(n_panels * width, -1)[: bins.n_features]
    )
    usual = np.sort(sample, axis=1, kind="stable")[:, sample.shape[1] // 2].copy()  # a majority is the median
    share = np.mean(sample != usual[:, None])
    if share > _MOST_LISTED_SHARE:
        return NO_LISTS
    wanted_parts = n_threads * -(-bins.n_cells // (_PART_CELLS * n_threads))
    panels_per_part = -(-n_panels // max(1, min(wanted_parts, int(share * bins.n_features) // 16)))
    starts = np.zeros(n_rows * -(-n_panels // panels_per_part) + 1, np.int64)

    def fill(cells: np.ndarray) -> None:
        def fill_rows(first: int) -> None:
            rows = first, min(first + 1024, n_rows)
            scratch = np.empty(panels_per_part * width + 1, np.uint32)
            kernels.list_cells(panels, usual, bins.cell_start, panels_per_part, *rows, starts, cells, scratch)

        map_on_threads(fill_rows, range(0, n_rows, 1024), n_threads)

    fill(NO_LISTS.cells)
    cells = np.empty(np.cumsum(starts, out=starts)[-1] + 1, np.uint32)  # never empty, which means counting
    fill(cells)
    return SparseCodes(starts, cells, (bins.cell_start[:-1] + usual).astype(np.uint32))
