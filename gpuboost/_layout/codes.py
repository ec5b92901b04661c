"""How binned rows are stored."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from gpuboost._arrays import Array


class DenseCodes(NamedTuple):
    """Feature f of row i is `panels[f // width, i, f % width]`.

    A panel's histograms fit a cache, and its rows lie side by side in memory.
    """

    panels: Array  # (n_panels, n_rows, width), unsigned


class SparseCodes(NamedTuple):
    """Rows as ascending lists of histogram cells; a feature that is not listed is zero."""

    row_start: np.ndarray  # (n_rows + 1,) int64
    cells: np.ndarray  # uint32
    zero_cell: np.ndarray  # (n_features,) uint32


class RowData(NamedTuple):
    """The training rows in stored order. Per-row arrays are on the host or on the device already."""

    codes: DenseCodes | SparseCodes
    label_start: np.ndarray  # (n_labels + 1,) int64
    channel_of: np.ndarray  # (n_lanes, n_labels) int64
    weights: Array  # (n_lanes, n_rows) float64
    state: Array | None  # (n, n_rows) float64, for a rule's own use
    multiplicity: Array | None  # (n_rows,) int64: what a row counts for, if not 1
    lots: Array | None = None  # (n_rows,) float64, if trees are grown on drawn rows
    repeats: Array | None = None  # (n_rows,) float64: how many observations a row is, if not 1


class CodedTrees(NamedTuple):
    """Trees that test codes, for prediction. A leaf is its own left child and sends everything left."""

    tree_start: Array  # (n_trees + 1,) int64
    depth: Array  # (n_trees,) int64
    # (n_nodes, 5) int32: feature, lowest and highest code to go left, one more such code, left child.
    # Where the highest is `A_SET`, the lowest is the set's first word in `sets`.
    tests: Array
    sets: Array  # int64: a bit for each code
    column: Array  # (n_nodes,) int32: the first output that a leaf adds to
    value: Array  # (n_nodes, width) float64
