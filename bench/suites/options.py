"""The options beyond plain stumps and trees, at three sizes and in three forms, on untuned data."""

from functools import partial

import numpy as np
import pandas as pd
import scipy.sparse

from bench import datasets
from bench.comparisons import Call, Fit
from bench.datasets import Source, ledger, variant
from bench.libraries import Shape
from bench.results import Case

SIZES = {"2k": 2000, "100k": 100_000, "1m": 1_000_000}
TREES = Shape(50, depth=3)


def with_categories(X: np.ndarray) -> pd.DataFrame:
    """Turn every third amount into 100 categories whose order says nothing."""
    names = np.random.default_rng(0).permutation([f"shop {code}" for code in range(100)])
    codes = (np.log(X[:, :12:3]) * 10 + 50).clip(0, 99).astype(int)
    columns = {f"x{3 * at}": pd.Categorical(names[own], sorted(names)) for at, own in enumerate(codes.T)}
    return datasets.pandas_frame(X).assign(**columns)


def cases_on(source: Source) -> dict[str, Case]:
    return {
        "gentle": Fit(source, Shape(50, depth=3, algorithm="GENTLE")),
        "weighting": Fit(source, Shape(100, weighting="logistic")),
        "best-first": Fit(source, Shape(30, depth=30, algorithm="GENTLE", leaves=31)),
        "subsample": Fit(source, Shape(50, depth=6, algorithm="GENTLE", subsample=0.1)),
        "scoring": Fit(source, TREES, method="fit_by_auc"),
        "apply": Call(source, TREES, "apply"),
    }


def cases_of_size(rows: int) -> dict[str, Case]:
    source = partial(ledger, rows=rows)
    return cases_on(source) | {
        "apply": Call(source, TREES, "apply", rows=rows),
        "gentle-10-classes": Fit(partial(source, classes=10), Shape(10, depth=3, algorithm="GENTLE")),
        "sets": Fit(variant(source, with_categories), TREES),
    }


FORMS = {"pandas": datasets.pandas_frame, "sparse": scipy.sparse.csr_matrix}
GROUPS = {size: cases_of_size(rows) for size, rows in SIZES.items()} | {
    name: cases_on(variant(partial(ledger, rows=100_000), form)) for name, form in FORMS.items()
}
CASES = {f"{name}/{group}": case for group, cases in GROUPS.items() for name, case in cases.items()}
