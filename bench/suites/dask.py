"""Sharded rows on two single-threaded Dask workers, on this machine."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import psutil

from bench import datasets
from bench.comparisons import describe, fitter
from bench.datasets import Dataset
from bench.libraries import Library, LightGBM, Ours, Shape, XGBoost, peers
from bench.results import Row, slowdown, speedup
from bench.settings import Settings
from bench.timing import Contender, race

LOOPBACK = "127.0.0.1"
WORKERS = 2
STUMPS, FEW_STUMPS = Shape(200), Shape(20)


def sharded(client: Any, data: Dataset) -> tuple[Any, Any]:
    """Return X and y as Dask arrays that are already on the workers, an equal share on each."""
    import dask.array as da

    def spread(array: np.ndarray) -> Any:
        shares = zip(np.array_split(array, WORKERS), sorted(client.nthreads()), strict=True)
        return da.concatenate(
            [
                da.from_delayed(client.scatter(share, workers=[worker], hash=False), share.shape, share.dtype)
                for share, worker in shares
            ]
        )

    return spread(data.X), spread(data.y)


def distributed_estimator(library: Library, data: Dataset, shape: Shape) -> Any:
    if isinstance(library, XGBoost):
        from xgboost.collective import Config
        from xgboost.dask import DaskXGBClassifier

        return DaskXGBClassifier(coll_cfg=Config(tracker_host_ip=LOOPBACK), **library.options(data, shape))
    if isinstance(library, LightGBM):
        from lightgbm import DaskLGBMClassifier

        return DaskLGBMClassifier(tree_learner="data", **library.options(data, shape))
    import gpuboost.dask

    return library.estimator(data, shape, package=gpuboost.dask)


def bytes_sent(run: Callable[[], Any]) -> int:
    """Return the bytes that cross this machine's network interfaces, headers included, during `run`."""
    before = psutil.net_io_counters().bytes_sent
    run()
    return psutil.net_io_counters().bytes_sent - before


def two_workers(settings: Settings) -> Iterator[Row]:
    import dask.array as da
    from distributed import Client, LocalCluster

    data, per_worker = datasets.huge(settings), replace(settings, threads=1)
    addresses = {"host": LOOPBACK, "dashboard_address": f"{LOOPBACK}:0"}
    with (
        LocalCluster(n_workers=WORKERS, threads_per_worker=1, memory_limit=0, **addresses) as cluster,
        Client(cluster) as client,
    ):
        shards = sharded(client, data)

        def contender(library: Library, shape: Shape) -> Contender:
            brief = distributed_estimator(library, data, replace(shape, trees=2))
            return Contender(
                f"{library.module}.dask",
                run=partial(distributed_estimator(library, data, shape).fit, *shards),
                warm_up=partial(brief.fit, *shards),
                score=lambda model: data.score(model.predict(da.from_array(data.X_test)).compute()),
                peer=not isinstance(library, Ours),
                in_process=False,
            )

        threaded = Ours(replace(settings, threads=WORKERS))
        contenders = [
            contender(Ours(per_worker), STUMPS),
            contender(Ours(per_worker), FEW_STUMPS),
            fitter(threaded, data, STUMPS, name="two threads"),
            *(contender(library, STUMPS) for library in peers(per_worker, data, (XGBoost, LightGBM))),
        ]
        ours, brief, local, *rivals = race(contenders, settings)
        few_bytes, all_bytes = (bytes_sent(each.run) for each in (contenders[1], contenders[0]))
    yield speedup([ours, *rivals], 3, "peers", describe(data, STUMPS))
    yield slowdown([ours, local], 1.5, "one process")
    more_rounds = STUMPS.trees - FEW_STUMPS.trees
    per_round = (ours.median - brief.median) / more_rounds
    set_up = brief.median - FEW_STUMPS.trees * per_round
    yield Row(1000 * per_round, " ms", label="a round", note=f"after {set_up:.2g} s of set-up")
    per_worker_round = (all_bytes - few_bytes) / more_rounds / WORKERS
    yield Row(per_worker_round / 1000, " kB", label="a round's traffic", note="per worker, both ways")


CASES = {"two-workers": two_workers}
