"""Peak memory of a fit, each in a process of its own."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import scipy.sparse

from bench import datasets
from bench.comparisons import describe
from bench.datasets import Dataset, Source
from bench.libraries import Ours, Shape
from bench.memory import MB, in_child, peak_private_bytes, peak_since, reset_peak
from bench.results import Row
from bench.settings import Settings

STUMPS = Shape(50)
BLOCK_ROWS = 100_000


def bytes_beyond_input(settings: Settings, data: Dataset, shape: Shape) -> int:
    Ours(settings).fit(data, shape)  # loads the kernels, which are no part of a fit's memory
    start = reset_peak()
    Ours(settings).fit(data, shape)
    return peak_since(start)


def samme_bound(settings: Settings, source: Source) -> Iterator[Row]:
    data = source(settings)
    n_rows, n_features = data.X.shape
    histograms = data.n_classes * n_features * 256 * 8
    bound = 2.5 * n_rows * n_features + 48 * n_rows + histograms
    used = in_child(bytes_beyond_input, settings, data, STUMPS)
    note = f"{describe(data, STUMPS)}; beyond the input, against 2.5 B a cell, 48 B a row and the histograms"
    yield Row(used / MB, " MB", at_most=bound / MB, note=note)


def process_bytes_for_sparse(settings: Settings, n_rows: int, n_features: int, per_row: int) -> int:
    rng = np.random.default_rng(0)
    band = n_features // per_row  # one entry from each band keeps a row's columns distinct and sorted
    columns = rng.integers(band, size=(n_rows, per_row), dtype=np.int32)
    y = (columns[:, 0] < band // 2).astype(np.int64)
    columns += band * np.arange(per_row, dtype=np.int32)
    values, row_starts = rng.random(columns.size, np.float32), per_row * np.arange(n_rows + 1, dtype=np.int32)
    X = scipy.sparse.csr_array((values, columns.ravel(), row_starts), shape=(n_rows, n_features))
    reset_peak()
    Ours(settings).fit(Dataset(X, y, None, None), STUMPS)
    return peak_since(0)


def sparse(settings: Settings) -> Iterator[Row]:
    n_rows, n_features, per_row = settings.scaled(1_000_000), settings.scaled(100_000), 20
    used = in_child(process_bytes_for_sparse, settings, n_rows, n_features, per_row)
    note = f"{n_rows:,} x {n_features:,} with {n_rows * per_row:,} non-zeros; the whole process"
    yield Row(used / MB, " MB", at_most=2000, note=note)


def private_bytes_for_file(settings: Settings, path: Path, y: np.ndarray) -> int:
    data = Dataset(np.memmap(path, np.float32, "r").reshape(len(y), -1), y, None, None)
    return peak_private_bytes(lambda: Ours(settings).fit(data, replace(STUMPS, trees=10)))


def memory_mapped(settings: Settings) -> Iterator[Row]:
    n_rows, rng, labels = settings.scaled(10_000_000), np.random.default_rng(0), []
    with TemporaryDirectory() as folder:
        path = Path(folder) / "features.float32"
        with path.open("wb") as file:
            for start in range(0, n_rows, BLOCK_ROWS):
                block = rng.random((min(BLOCK_ROWS, n_rows - start), 100), np.float32)
                block.tofile(file)
                labels.append(block[:, :4].sum(axis=1) > 2)
        used = in_child(private_bytes_for_file, settings, path, np.concatenate(labels))
        note = f"a {path.stat().st_size / 1e9:.2g} GB file of {n_rows:,} x 100; the process's private memory"
    yield Row(used / MB, " MB", at_most=2000, note=note)


CASES = {
    "tall": partial(samme_bound, source=datasets.tall),
    "wide": partial(samme_bound, source=datasets.wide),
    "mnist10": partial(samme_bound, source=datasets.mnist10_float32),
    "sparse": sparse,
    "memory-mapped": memory_mapped,
}
