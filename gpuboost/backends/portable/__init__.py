"""The primitives in plain array API code: the oracle for the tuned backends, and their interface.

A backend only moves and adds up data. The module docstrings of `bins` and `_boosting.weights` define the
words used here.
"""

from __future__ import annotations

from gpuboost._layout.bins import Bins
from gpuboost._layout.codes import RowData
from gpuboost.backends.base import Rows
from gpuboost.backends.portable.binning import Binning
from gpuboost.backends.portable.predict import Prediction
from gpuboost.backends.portable.rows import PortableRows
from gpuboost.backends.portable.scan import Scanning
from gpuboost.backends.portable.search import Cells


class Backend(Binning, Prediction, Scanning):
    """Binning and prediction primitives, and the makers of the training ones."""

    def cells(self, bins: Bins) -> Cells:
        return Cells(self.xp, bins)

    def rows(self, bins: Bins, data: RowData) -> Rows:
        return PortableRows(self.xp, bins, data)
