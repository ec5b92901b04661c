"""The CUDA backend: CuPy arrays, and kernels written in Python. Work goes to the current stream."""

from __future__ import annotations

from functools import cache

import cupy
import numpy as np

from gpuboost._arrays import to_host
from gpuboost._layout.bins import Bins
from gpuboost._layout.codes import RowData
from gpuboost.backends.base import Rows
from gpuboost.backends.cuda.binning import CudaBinning
from gpuboost.backends.cuda.predict import CudaPrediction
from gpuboost.backends.cuda.rows import CudaRows
from gpuboost.backends.cuda.scan import CudaScanning
from gpuboost.backends.cuda.search import CudaCells
from gpuboost.backends.portable.search import Cells


class CudaBackend(CudaBinning, CudaPrediction, CudaScanning):
    def cells(self, bins: Bins) -> Cells:
        return CudaCells(bins)

    def rows(self, bins: Bins, data: RowData) -> Rows:
        return CudaRows(self.device, bins, data)


def open_device(index: int | None) -> CudaBackend:
    """Return the backend of a device, or of the current one. Raises CuPy's error if it cannot be used."""
    return _open(cupy.cuda.Device(index).id)


@cache
def _open(index: int) -> CudaBackend:
    backend = CudaBackend(index)
    with backend.activated():
        # A device can be counted and yet lack the compiler or its headers.
        if to_host(backend.order_rows(np.array([1, 2, 0], np.uint8), 2)[1]).tolist() != [1, -1, 0]:
            raise RuntimeError("a test kernel gave a wrong result")
    return backend
