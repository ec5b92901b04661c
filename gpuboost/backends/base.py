"""What every backend is built on: a processor, and the training rows as a round sees them."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple, TypeVar

import numpy as np

from gpuboost._arrays import Array, Namespace, map_arrays, to_host
from gpuboost._errors import FitTooLargeError, GpuTooSmallError
from gpuboost._layout.bins import Bins
from gpuboost._layout.codes import RowData, SparseCodes
from gpuboost._layout.runs import label_runs
from gpuboost.backends.host_memory import free_host_bytes

Result = TypeVar("Result")
_NO_CONTEXT = nullcontext()
_BYTES_ALWAYS_FREE = 1 << 28


class Steps:
    """Runs a step again and again, and hands its results to the host."""

    def __init__(self, step: Callable[[], Any]) -> None:
        self._step = step
        self._results: list[Any] = []

    def start(self, most: int) -> None:
        """Set off at least one step, and at most `most`."""
        self._results.append(self._step())

    def collect(self) -> list[Any]:
        """Wait for the steps that have been started, and return their results."""
        results, self._results = self._results, []
        return results


class Processor:
    """Where a backend runs, and in blocks of what size."""

    device = "cpu"
    runs_ahead = False  # whether waiting for a result is slow enough to avoid
    search_cells = 1 << 17  # the size of the blocks that the score matrix is computed in
    sort_cells = 1 << 17  # the size of the blocks of columns that are sorted together
    predict_cells = 1 << 20  # the size of the blocks of rows that are predicted together
    stage_cells = 1 << 17  # the size of the blocks of votes whose losses are taken together

    def __init__(self, xp: Namespace = np) -> None:
        self.xp = xp

    def map(self, function: Callable[[Any], Result], items: Iterable[Any]) -> list[Result]:
        """Return `function` of each item, perhaps computed on several threads."""
        return [function(item) for item in items]

    def replayable(self, step: Callable[[], Any], has_fixed_shapes: bool) -> Steps:
        """Prepare to repeat `step`, which keeps its state in arrays and writes to them in place."""
        return Steps(step if self.xp is np else lambda: map_arrays(to_host, step()))

    def upload(self, array: Array) -> Array:
        """Return a host array on this device, to be kept for later calls."""
        return self.xp.asarray(array)

    def activated(self) -> AbstractContextManager:
        """Return a context in which new arrays are made on this backend's device."""
        return _NO_CONTEXT

    def require_memory(self, n_bytes: int, job: str, remedy: str) -> None:
        if n_bytes > _BYTES_ALWAYS_FREE and n_bytes > (free := self.free_bytes()):
            raise (FitTooLargeError if self.device == "cpu" else GpuTooSmallError)(
                f"{job} at least {n_bytes / 1e9:,.1f} GB of memory on {self.device}, and "
                f"{free / 1e9:,.1f} GB is free. {remedy}"
            )

    def free_bytes(self) -> int:
        return free_host_bytes()


class Block(NamedTuple):
    """Writable views of a run of rows with one label."""

    label: int
    channels: Array  # (n_lanes,): where the weights of that label count
    leaf: Array  # (n_rows,) int32
    weights: Array  # (n_lanes, n_rows) float64
    state: Array  # (n, n_rows) float64, for a rule's own use; None if it keeps none
    lot: Array  # (n_rows,) float64, for drawing rows; None if the fit draws none
    repeats: Array | None  # as in `RowData`


class Rows(ABC):
    """Each row has a label, a leaf and master weights, which count as odd whole numbers of units."""

    device = "cpu"
    has_lots: bool
    n_channels: int
    n_additions: int  # what adding every row to a histogram takes

    ranks_codes = False  # whether it has the next two, as `CpuRows` defines them
    leaf_sizes: Callable[[int], np.ndarray]
    ranked_histogram: Callable[[np.ndarray, np.ndarray, np.ndarray, Bins], tuple[Array, np.ndarray]]

    @abstractmethod
    def split(self, parents: Array | None, splits: Array, n_leaves: int) -> Array:
        """Move the rows of leaf `parents[i]` that go right at `splits[i]` to leaf `n_leaves + i`.

        `parents=None` splits every leaf, and with `n_leaves=1` starts a new tree. Returns the
        rows' multiplicities summed by (leaf, label).
        """

    @abstractmethod
    def histogram(self, plane_of: Array | None, n_planes: int) -> Array:
        """Return (n_planes, n_cells) int64: each weight added to plane `plane_of[leaf, channel]`.

        -1 leaves a weight out. `plane_of=None` adds every weight to the plane of its channel.
        """

    @abstractmethod
    def draw(self, is_drawn: Callable[..., Array], weights_of: Callable[..., Array], *arguments: Any) -> None:
        """Make `histogram` take only some rows, with other weights. Both functions are called as in `map`."""

    @abstractmethod
    def totals(self, n_leaves: int) -> Array:
        """Return (n_leaves, n_channels) int64: the weight of all the rows. One leaf stands for all."""

    @abstractmethod
    def reweight(self, factors: Array, scale: Array, histogram: Array | None) -> Array:
        """Multiply each weight by `factors[leaf, channel]`, and add its change in units to any `histogram`.

        Returns the sum over rows of the square of the sum over lanes of `weight * scale[channel]`.
        """

    @abstractmethod
    def map(self, function: Callable[..., Any], *arguments: Any) -> list[Any]:
        """Return `function(xp, block, *arguments)` for blocks that do not depend on the thread count."""


class LocalRows(Rows):
    """Rows in the memory of one device."""

    block_rows = 1 << 16

    def __init__(self, xp: Namespace, bins: Bins, data: RowData) -> None:
        self.xp, self.bins, self.codes, self.label_start = xp, bins, data.codes, data.label_start
        n_lanes, self.n_rows = data.weights.shape
        self.n_labels = data.channel_of.shape[1]
        self.n_channels = int(data.channel_of.max()) + 1
        codes = data.codes
        n_entries = len(codes.cells) if isinstance(codes, SparseCodes) else self.n_rows * bins.n_features
        self.n_additions = n_lanes * n_entries
        self.channel_of, self.weights = xp.asarray(data.channel_of), xp.asarray(data.weights)
        self.multiplicity = None if data.multiplicity is None else xp.asarray(data.multiplicity)
        state, lots, repeats = map_arrays(xp.asarray, (data.state, data.lots, data.repeats))
        self.leaf = xp.zeros(self.n_rows, dtype=xp.int32)
        self.has_lots = lots is not None
        self.drawn: Any = None  # which rows were drawn last, and their weights
        runs = label_runs(self.label_start, self.block_rows).tolist()
        self._block_rows = [slice(start, stop) for _, start, stop in runs]
        self.blocks = [
            Block(
                label,
                self.channel_of[:, label],
                self.leaf[rows],
                self.weights[:, rows],
                None if state is None else state[:, rows],
                None if lots is None else lots[rows],
                None if repeats is None else repeats[rows],
            )
            for (label, _, _), rows in zip(runs, self._block_rows, strict=True)
        ]

    def map(self, function: Callable[..., Any], *arguments: Any) -> list[Any]:
        return [function(self.xp, block, *arguments) for block in self.blocks]

    def draw(self, is_drawn: Callable[..., Array], weights_of: Callable[..., Array], *arguments: Any) -> None:
        if self.drawn is None:
            self.drawn = self.xp.empty(self.n_rows, dtype=self.xp.bool), self.xp.empty_like(self.weights)
        for block, rows in zip(self.blocks, self._block_rows, strict=True):
            self.drawn[0][rows] = is_drawn(self.xp, block, *arguments)
            self.drawn[1][:, rows] = weights_of(self.xp, block, *arguments)
