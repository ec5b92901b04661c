"""The order in which training rows are stored: by label, without the rows that are left out."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from gpuboost._arrays import Array, namespace_of, to_host
from gpuboost.backends.portable import Backend

QUANTILE_ROWS = 100_000


@dataclass(frozen=True)
class RowOrder:
    """Each label's rows side by side, so that a round can pass over the labels it leaves alone."""

    position: Array  # (n_source_rows,) int32, NumPy or CuPy: where a row is stored, or -1
    label_start: np.ndarray  # (n_labels + 1,)
    sampled: np.ndarray  # the source rows that quantiles are taken from, ascending

    @classmethod
    def of(cls, backend: Backend, labels: np.ndarray, n_labels: int, kept: np.ndarray | None) -> RowOrder:
        if kept is not None:
            labels = np.where(kept, labels, np.min_scalar_type(n_labels).type(n_labels))
        source, position, label_start = backend.order_rows(labels, n_labels)
        if label_start[-1] > QUANTILE_ROWS:
            # Every label gets the same quota, so that a rare one is seen whole.
            quota, rng = max(QUANTILE_ROWS // n_labels, 100), np.random.default_rng(0)
            places = [
                start + (np.arange(count) if count <= quota else rng.choice(count, quota, replace=False))
                for start, count in zip(label_start[:-1], np.diff(label_start), strict=True)
            ]
            source = source.take(namespace_of(source).asarray(np.concatenate(places)))
        return cls(position, label_start, np.sort(to_host(source)))

    @property
    def n_rows(self) -> int:
        return int(self.label_start[-1])

    def stored(self, values: np.ndarray) -> Array:
        """Return per-row `values` (rows on the last axis) in stored order, where `position` is."""
        xp = namespace_of(self.position)
        kept = slice(None) if self.n_rows == len(self.position) else self.position >= 0
        result = xp.empty((*values.shape[:-1], self.n_rows), dtype=values.dtype)
        result[..., self.position[kept]] = xp.asarray(values)[..., kept]
        return result
