"""Fresh processes, with an empty kernel cache and with a full one."""

import os
import subprocess
import sys
from collections.abc import Iterator
from functools import partial
from tempfile import TemporaryDirectory, mkdtemp

from bench.libraries import Ours, ScikitAdaBoost
from bench.results import Row, slowdown
from bench.settings import Settings
from bench.timing import Contender, race

SMALL_FIT = """
from {package} import AdaBoostClassifier
from sklearn.datasets import load_breast_cancer

X, y = load_breast_cancer(return_X_y=True)
print((AdaBoostClassifier().fit(X[:450], y[:450]).predict(X[450:]) == y[450:]).mean())
"""

FIRST_FIT_DELAY = """
from timeit import repeat
from gpuboost import AdaBoostClassifier
from sklearn.datasets import make_classification

X, y = make_classification({rows}, 28, random_state=0)
X = X.astype("float32")
first, second = repeat(lambda: AdaBoostClassifier(device="cpu").fit(X, y), repeat=2, number=1)
print(first - second)
"""


def printed_by(script: str, kernel_cache: str) -> float:
    environment = os.environ | {"NUMBA_CACHE_DIR": kernel_cache}
    return float(subprocess.check_output([sys.executable, "-c", script], env=environment))


def small_fit(settings: Settings) -> Iterator[Row]:
    fresh_process = partial(Contender, score=float, in_process=False)
    ours, theirs = SMALL_FIT.format(package=Ours.module), SMALL_FIT.format(package="sklearn.ensemble")
    with TemporaryDirectory() as cache:
        contenders = [
            fresh_process("empty cache", lambda: printed_by(ours, mkdtemp(dir=cache))),
            fresh_process("full cache", lambda: printed_by(ours, cache)),
        ]
        if not settings.only_ours:
            contenders.append(
                fresh_process(ScikitAdaBoost.name, lambda: printed_by(theirs, cache), peer=True)
            )
        empty, full, *peer = race(contenders, settings)
    for timing in (empty, full):
        yield slowdown([timing, *peer], 1.25, timing.name, "import, fit 50 stumps on 450 x 30, predict")


def first_large_fit(settings: Settings) -> Iterator[Row]:
    rows = settings.scaled(500_000)
    with TemporaryDirectory() as cache:
        for label, limit in [("empty cache", 5), ("full cache", None)]:
            delay = printed_by(FIRST_FIT_DELAY.format(rows=rows), cache)
            yield Row(delay, " s", at_most=limit, label=label, note=f"first fit less second, {rows:,} x 28")


CASES = {"small": small_fit, "compile-wait": first_large_fit}
