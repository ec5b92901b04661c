"""The order in which training rows are stored: by label, without the rows that are left out."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from gpuboost._layout.runs import starts_of

QUANTILE_ROWS = 100_000


@dataclass(frozen=True)
class RowOrder:
    """Each label's rows side by side, so that a round can pass over the labels it leaves alone."""

    position: np.ndarray  # (n_source_rows,) int32: where a row is stored, or -1
    label_start: np.ndarray  # (n_labels + 1,)
    sampled: np.ndarray  # the source rows that quantiles are taken from, ascending

    @classmethod
    def of(cls, labels: np.ndarray, n_labels: int, kept: np.ndarray | None) -> RowOrder:
        order = np.argsort(labels, kind="stable")
        if kept is not None:
            order = order[kept[order]]
        position = np.full(len(labels), -1, np.int32)
        position[order] = np.arange(len(order), dtype=np.int32)
        in_order = labels[order]
        ends = np.searchsorted(in_order, np.arange(n_labels, dtype=labels.dtype), side="right")
        label_start = starts_of(np.diff(ends, prepend=0))
        if len(order) > QUANTILE_ROWS:
            # Every label gets the same quota, so that a rare one is seen whole.
            quota, rng = max(QUANTILE_ROWS // n_labels, 100), np.random.default_rng(0)
            groups = np.split(order, label_start[1:-1])
            order = np.concatenate(
                [g if len(g) <= quota else rng.choice(g, quota, replace=False) for g in groups]
            )
        return cls(position, label_start, np.sort(order))

    @property
    def n_rows(self) -> int:
        return int(self.label_start[-1])

    def stored(self, values: np.ndarray) -> np.ndarray:
        """Return per-row `values` (rows on the last axis) in stored order."""
        # Rows that are left out land in a spare last place.
        result = np.empty((*values.shape[:-1], self.n_rows + 1), values.dtype)
        result[..., self.position] = values
        return np.ascontiguousarray(result[..., :-1])
