"""Sharded fits against the fit of one machine."""

import gc
import os
import pickle
import signal
import time

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from distributed import Client, LocalCluster, wait
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression

import gpuboost
import gpuboost._training.fit
import gpuboost.dask
from gpuboost._training.watchers import ProgressBar
from gpuboost.dask import AdaBoostClassifier, AdaBoostRegressor, ShardLostError

N_ROWS = 600
RNG = np.random.default_rng(0)
X = RNG.integers(0, 40, (N_ROWS, 5)).astype(float)
VALUES = X[:, 0] + X[:, 1] * (X[:, 2] > 20) + RNG.normal(0, 8, N_ROWS)
TWO, FOUR = (VALUES > 30).astype(int), np.digitize(VALUES, [15, 30, 45])
WEIGHTS = RNG.uniform(0.1, 3, N_ROWS) * (np.arange(N_ROWS) >= 100)
X[RNG.random(N_ROWS) < 0.1, 1] = np.nan
UNEVEN = (0, 100, 1, 0, 349, 150)


def start_cluster(n_workers):
    loopback = {
        "host": "127.0.0.1",
        "dashboard_address": "127.0.0.1:0",
        "scheduler_kwargs": {"dashboard": False},
    }
    return LocalCluster(n_workers=n_workers, threads_per_worker=1, silence_logs=50, **loopback)


@pytest.fixture(scope="module")
def client():
    settings = {
        "distributed.worker.profile.enabled": False,  # it keeps frames alive, and whatever they refer to
        "distributed.deploy.lost-worker-timeout": "1h",  # or a worker that is killed twice may be given up
    }
    with dask.config.set(settings), start_cluster(3) as cluster, Client(cluster) as client:
        yield client


def dealt(client, array, sizes=(200, 200, 200), n_workers=3):
    """Return `array` in blocks that are dealt out to the workers in turn, and can be recomputed."""
    client.wait_for_workers(n_workers, timeout=60)
    workers, blocks = sorted(client.nthreads())[:n_workers], []
    for number, block in enumerate(np.split(array, np.cumsum(sizes)[:-1])):
        future = client.submit(
            np.copy, block, workers=[workers[number % n_workers]], allow_other_workers=True, pure=False
        )
        wait(future)
        blocks.append(da.from_delayed(future, block.shape, block.dtype))
    return da.concatenate(blocks)


def frame_of(parts):
    with dask.config.set({"dataframe.convert-string": False}):
        return dd.from_map(lambda n: parts[n], range(len(parts)), meta=parts[0][:0], enforce_metadata=False)


def ordinary(estimator):
    parameters = {name: value for name, value in estimator.get_params(deep=False).items() if name != "client"}
    return getattr(gpuboost, type(estimator).__name__)(**parameters)


def assert_same(found, expected):
    for name in ("feature", "threshold", "left", "missing_left", "set_size", "members"):
        np.testing.assert_array_equal(*(getattr(each._model.learners, name) for each in (found, expected)))
    np.testing.assert_allclose(found._model.learners.value, expected._model.learners.value, atol=1e-8)
    assert found.history_.keys() == expected.history_.keys()
    for name, values in expected.history_.items():
        np.testing.assert_allclose(found.history_[name], values, rtol=1e-9, atol=1e-9)
    if found.stop_reason_ != "interrupted":  # it may have lost the rows that probabilities come from
        for name in expected._model.rounds.keys() & {"temperature", "prior_weight"}:
            np.testing.assert_allclose(found._model.rounds[name], expected._model.rounds[name], rtol=1e-4)
    assert found._model.schema == expected._model.schema
    np.testing.assert_array_equal(found._model.classes, expected._model.classes, strict=True)


def leftovers(client):
    """Return the tasks that the scheduler knows, and the number of shards in the workers' memory."""

    def count_shards():
        return sum(type(each).__name__ == "Shard" for each in gc.get_objects())

    tasks = client.run_on_scheduler(lambda dask_scheduler: set(dask_scheduler.tasks))
    return tasks, sum(client.run(count_shards).values())


def assert_nothing_left(client, tasks_before):
    deadline = time.monotonic() + 10
    while (found := leftovers(client))[0] - tasks_before or found[1]:
        assert time.monotonic() < deadline, (found[0] - tasks_before, found[1])
        time.sleep(0.05)


@pytest.fixture
def at_round(monkeypatch):
    """A function that has `action` called once, when a fit has finished the given round."""

    def arrange(number, action):
        actions = {number: action}

        class Hook(ProgressBar):
            def __call__(self, n_done):
                actions.pop(n_done, lambda: None)()

        monkeypatch.setattr(gpuboost._training.fit, "ProgressBar", Hook)

    return arrange


@pytest.mark.parametrize(("n_workers", "sizes"), [(1, (600,)), (1, UNEVEN), (2, UNEVEN), (3, (50,) * 12)])
def test_any_workers_and_chunks_give_the_model_of_one_machine(client, n_workers, sizes):
    order = np.argsort(FOUR, kind="stable")  # so that workers lack classes
    model = AdaBoostClassifier(n_estimators=15)
    model.fit(dealt(client, X[order], sizes, n_workers), dealt(client, FOUR[order], sizes, n_workers))
    assert_same(model, ordinary(model).fit(X, FOUR))


@pytest.mark.parametrize("weight", [np.ceil(WEIGHTS), np.append(np.ceil(WEIGHTS[:-1]), 0.5)])
def test_all_shards_decide_which_categories_are_rare(client, weight):
    model = AdaBoostClassifier(n_estimators=6, max_depth=2, categorical_features=[0, 1, 3])
    model.fit(dealt(client, X), dealt(client, FOUR), dealt(client, weight))
    assert_same(model, ordinary(model).fit(X, FOUR, weight))


@pytest.mark.parametrize(
    ("model", "y"),
    [
        (AdaBoostClassifier(), TWO),
        (
            AdaBoostClassifier(algorithm="SAMME", max_depth=6, min_samples_leaf=5, class_weight="balanced"),
            FOUR,
        ),
        (AdaBoostClassifier(algorithm="SAMME.R", max_depth=2, class_weight={0: 0, 2: 3}), FOUR),
        (AdaBoostClassifier(max_depth=3, max_features=2, random_state=0, categorical_features=[1]), FOUR),
        (AdaBoostRegressor(), VALUES),
        (AdaBoostRegressor(loss="square", aggregate="mean", max_bins=None, keep_best=False), VALUES),
    ],
)
def test_every_algorithm_with_weights_chunked_otherwise_and_a_warm_start(client, model, y):
    # The first worker's rows all weigh nothing.
    data = dealt(client, X, (100, 200, 300)), da.from_array(y, 77), da.from_array(WEIGHTS, 250)
    model = clone(model).set_params(n_estimators=6, warm_start=True)
    expected = ordinary(model)
    assert_same(model.fit(*data), expected.fit(X, y, WEIGHTS))
    assert_same(
        model.set_params(n_estimators=10).fit(*data), expected.set_params(n_estimators=10).fit(X, y, WEIGHTS)
    )


def test_unknown_chunk_sizes_split_columns_and_labels_in_memory(client):
    keep, labels = X[:, 0] > 3, np.array(["no", "yes"])[TWO]
    blocks = da.from_array(X, (170, 2))
    model = AdaBoostClassifier(n_estimators=8).fit(blocks[blocks[:, 0] > 3], labels[keep])
    assert_same(model, ordinary(model).fit(X[keep], labels[keep]))


@pytest.mark.parametrize(
    ("model", "y"),
    [
        (AdaBoostClassifier(class_weight="balanced"), FOUR),
        (AdaBoostClassifier(class_weight={0: 0}), FOUR),
        (AdaBoostClassifier(class_weight={"c": 0, "a": 2}), np.array(list("abcd"))[FOUR]),
        (AdaBoostRegressor(), VALUES),
    ],
)
def test_given_validation_rows_stop_at_the_same_round(client, model, y):
    model = clone(model).set_params(early_stopping=True, n_iter_no_change=3)
    held = {"X_val": X[:200], "y_val": y[:200], "sample_weight_val": WEIGHTS[:200]}
    sharded = {name: da.from_array(values, 60) for name, values in held.items()}
    model.fit(dealt(client, X[200:], (150, 250)), y[200:], **sharded)
    expected = ordinary(model).fit(X[200:], y[200:], **held)
    assert_same(model, expected)
    if "temperature" in (rounds := expected._model.rounds):
        np.testing.assert_allclose(model._model.rounds["temperature"], rounds["temperature"], rtol=1e-6)


def test_split_off_validation_rows_do_not_depend_on_the_workers(client):
    model = AdaBoostClassifier(
        n_estimators=300, early_stopping=True, validation_fraction=0.25, random_state=0
    )
    one, three = (clone(model).fit(dealt(client, X, UNEVEN, n), TWO) for n in (1, 3))
    assert_same(one, three)
    assert one.stop_reason_ == "early_stopping"
    assert one.history_["effective_samples"].max() <= 0.76 * N_ROWS
    assert 0 < one.history_["validation_error"][-1] < 0.3


@pytest.mark.parametrize("max_bins", [16, 2000])
def test_many_values_and_a_rare_class_keep_their_accuracy(client, max_bins):
    rng = np.random.default_rng(1)
    values = rng.normal(size=(12_000, 3))
    y = np.where(values[:, 2] > 2.6, 2, values[:, 0] + values[:, 1] > 0)
    order = np.argsort(values[:6000, 2])  # every shard sees another range
    model = AdaBoostClassifier(n_estimators=30, max_bins=max_bins)
    model.fit(dealt(client, values[order], (500, 2500, 3000)), y[order])
    expected = ordinary(model).fit(values[order], y[order])
    assert model.score(values[6000:], y[6000:]) > expected.score(values[6000:], y[6000:]) - 0.015
    assert model.score(values[y == 2], y[y == 2]) > 0.85


def test_frames_whose_partitions_differ_in_dtypes_and_categories(client):
    rng = np.random.default_rng(2)
    whole = pd.DataFrame(
        {
            "town": np.array([f"town {n}" for n in rng.integers(0, 300, N_ROWS)], dtype=object),
            "size": np.array(list("abcd"))[FOUR ^ (rng.random(N_ROWS) < 0.3)],
            "count": X[:, 1],
            "day": pd.to_datetime(X[:, 0], unit="D"),
        }
    )
    whole.loc[:49, "town"], whole.loc[:49, "count"], whole.loc[50:99, "size"] = None, 7, "e"
    whole["town"] = (
        whole["town"].where(whole.index >= 350, [f"town {n}" for n in range(N_ROWS)]).where(whole.index >= 50)
    )
    whole = pd.concat([whole, whole[50:]], ignore_index=True)
    y = pd.Series(np.array(["no", "yes"])[np.r_[TWO, TWO[50:]]])
    # Alone, the second partition's towns look like identifiers.
    parts = [whole[:50].astype({"town": float, "count": int}), whole[50:350], whole[:0], whole[350:]]
    parts = [part.astype({"size": "category"}) for part in parts]
    with pytest.raises(ValueError, match="identifier"):
        gpuboost.AdaBoostClassifier().fit(parts[1], y[50:350])
    model = AdaBoostClassifier(n_estimators=10, max_depth=2).fit(frame_of(parts), dd.from_pandas(y, 5))
    assert_same(model, ordinary(model).fit(whole, y))
    np.testing.assert_array_equal(model.predict(frame_of(parts)).compute(), model.predict(whole))
    lazy = model.predict_proba(frame_of(parts))
    assert lazy.shape[1] == 2
    np.testing.assert_allclose(lazy.compute(), model.predict_proba(whole))


@pytest.mark.parametrize(("text", "message"), [("id{}", "identifier"), ("{},5", "numbers held as text")])
def test_text_is_judged_as_a_whole_column(client, text, message):
    whole = pd.DataFrame({"a": [text.format(n) for n in range(300)]})
    with pytest.raises(ValueError, match=message):
        AdaBoostClassifier().fit(dd.from_pandas(whole, chunksize=20), TWO[:300])


def test_columns_of_one_shuffled_frame_stay_together(client):
    frame = dd.from_pandas(pd.DataFrame({"a": X[:, 0], "b": X[:, 2], "y": TWO}), 4).shuffle("b")
    model = AdaBoostClassifier(n_estimators=5).fit(frame[["a", "b"]], frame["y"])
    assert_same(model, ordinary(model).fit(pd.DataFrame({"a": X[:, 0], "b": X[:, 2]}), TWO))


@pytest.mark.parametrize(
    ("model", "y"), [(AdaBoostClassifier(), TWO), (AdaBoostClassifier(), FOUR), (AdaBoostRegressor(), VALUES)]
)
def test_predictions_are_lazy_and_scores_add_up(client, model, y):
    blocks = da.from_array(X, (UNEVEN, 3))
    model = clone(model).set_params(n_estimators=3).fit(blocks, y)
    expected = ordinary(model).fit(X, y)
    for name in ("apply", "predict", "votes", "decision_function", "predict_proba", "predict_log_proba"):
        if hasattr(expected, name):
            lazy, wanted = getattr(model, name)(blocks), getattr(expected, name)(X)
            assert (type(lazy), lazy.shape, lazy.dtype) == (da.Array, wanted.shape, wanted.dtype)
            np.testing.assert_allclose(lazy.compute(scheduler="sync"), wanted, atol=1e-9)
    np.testing.assert_allclose(dask.compute(*model.staged_predict(blocks)), list(expected.staged_predict(X)))
    if hasattr(expected, "staged_votes"):
        lazy = dask.compute(*model.staged_votes(blocks), scheduler="sync")
        np.testing.assert_allclose(lazy, list(expected.staged_votes(X)), atol=1e-9)
    scores = list(expected.staged_score(X, y, WEIGHTS))
    np.testing.assert_allclose(list(model.staged_score(blocks, y, WEIGHTS)), scores)
    assert model.score(blocks, da.from_array(y, 99)) == pytest.approx(expected.score(X, y))
    with pytest.raises(ValueError, match="3 features"):
        model.predict(blocks[:, :3])


def test_the_client_is_cloned_but_not_pickled_or_saved(client, tmp_path):
    model = clone(AdaBoostClassifier(n_estimators=3, client=client)).fit(da.from_array(X, 300), TWO)
    assert model.client is client
    unpickled = pickle.loads(pickle.dumps(model))
    assert unpickled.client is None
    assert_same(unpickled, model)
    model.save(tmp_path / "model")
    loaded = gpuboost.load(tmp_path / "model")
    assert type(loaded) is gpuboost.AdaBoostClassifier
    assert_same(loaded, model)


@pytest.mark.parametrize(
    ("parameters", "arguments", "message"),
    [
        ({"estimator": LogisticRegression()}, {}, "only the built-in trees"),
        ({"device": "tpu"}, {}, "device must be"),
        ({}, {"X": X}, "must be a Dask array"),
        ({}, {"X": da.ones(N_ROWS)}, "Expected 2D"),
        ({}, {"X": da.ones((0, 2)), "y": []}, "0 sample"),
        ({}, {"X": da.ones((N_ROWS, 2)).map_blocks(scipy.sparse.csr_array)}, "dense blocks"),
        ({}, {"y": TWO[1:]}, "y has 599 entries"),
        ({}, {"y": VALUES}, "continuous"),
        ({}, {"sample_weight": 0 * WEIGHTS}, "zero in all"),
        ({}, {"sample_weight": -WEIGHTS}, "Negative"),
        ({"scoring": "roc_auc"}, {}, "no scoring="),
        ({}, {"X_val": X, "y_val": FOUR + 2}, r"labels \[2, 3, 4, 5\]"),
    ],
)
def test_bad_input_is_named(client, parameters, arguments, message):
    with pytest.raises((TypeError, ValueError), match=message):
        AdaBoostClassifier(**parameters).fit(**{"X": da.from_array(X, 300), "y": TWO} | arguments)


def test_nothing_is_left_after_success_error_or_interrupt(client, at_round):
    def interrupt():
        assert leftovers(client)[1] == 3
        raise KeyboardInterrupt

    blocks, model = dealt(client, X), AdaBoostClassifier(n_estimators=5)
    before = leftovers(client)[0]
    model.fit(blocks + 1, TWO)
    assert_nothing_left(client, before)
    with pytest.raises(ValueError, match="continuous") as kept_traceback:
        model.fit(blocks + 2, VALUES)
    assert_nothing_left(client, before)
    at_round(3, interrupt)
    with pytest.raises(KeyboardInterrupt) as kept_traceback:  # noqa: F841
        model.fit(blocks, TWO)
    assert (len(model), model.stop_reason_) == (3, "interrupted")
    assert_nothing_left(client, before)
    np.testing.assert_array_equal(blocks.compute(), X)


def test_workers_follow_the_client_onto_the_compiled_kernels(client, use_backend, at_round):
    def stored_rows(dask_worker):
        return [(type(shard.rows).__name__, shard.rows.n_rows) for shard in dask_worker.state.actors.values()]

    seen = []
    use_backend("numba")
    at_round(1, lambda: seen.extend(client.run(stored_rows).values()))
    model = AdaBoostClassifier(n_estimators=5, max_depth=2).fit(dealt(client, X, UNEVEN, 1), FOUR, WEIGHTS)
    assert_same(model, ordinary(model).fit(X, FOUR, WEIGHTS))
    assert sorted(seen) == [[], [], [("CpuRows", 500)]]


def kill_a_busy_worker(client):
    """Kill one of the cluster's workers that holds a shard; its nanny then starts another."""
    pids = client.run(lambda dask_worker: dask_worker.state.actors and os.getpid())
    os.kill(next(filter(None, pids.values())), signal.SIGKILL)


@pytest.mark.parametrize(("model", "y"), [(AdaBoostClassifier(), FOUR), (AdaBoostRegressor(), VALUES)])
def test_a_killed_worker_changes_nothing(client, at_round, model, y):
    model = clone(model).set_params(n_estimators=8, max_depth=2, early_stopping=True, random_state=0)
    data = dealt(client, X, (100,) * 6), da.from_array(y, 250)
    expected, workers = clone(model).fit(*data), set(client.nthreads())
    before = leftovers(client)[0]
    at_round(4, lambda: kill_a_busy_worker(client))
    assert_same(model.fit(*data), expected)
    assert workers - set(client.nthreads())
    assert_nothing_left(client, before)


@pytest.mark.parametrize("message", ["cannot recompute", "other rows"])
def test_rows_that_cannot_be_recomputed_end_the_fit_and_keep_its_rounds(client, at_round, message):
    blocks = dealt(client, X)
    if message == "other rows":
        blocks = blocks.map_blocks(lambda block: np.random.default_rng().permutation(block)).persist()
        # Not `compute`, which copies the blocks to one worker, where they would survive the kill.
        futures = sorted(client.futures_of(blocks), key=lambda future: future.key)
        rows = np.concatenate(client.gather(futures))
    else:
        future, rows = client.scatter(X, hash=False), X
        blocks = da.from_delayed(future, X.shape, X.dtype)
    model = AdaBoostClassifier(n_estimators=8)
    at_round(4, lambda: kill_a_busy_worker(client))
    with pytest.raises(ShardLostError, match=message):
        model.fit(blocks, FOUR)
    assert model.stop_reason_ == "interrupted"
    assert_same(model, ordinary(model).set_params(n_estimators=4).fit(rows, FOUR))


@pytest.mark.parametrize("trouble", ["adapt", "idle_timeout"])
def test_a_fit_keeps_workers_that_the_scheduler_would_give_up(at_round, trouble):
    with start_cluster(2) as cluster, Client(cluster, set_as_default=False) as client:
        blocks, workers = dealt(client, X, n_workers=2), set(client.nthreads())

        def slow_round():
            if trouble == "adapt":
                cluster.adapt(minimum=0, maximum=2, interval="50ms", wait_count=1)
            else:
                cluster.scheduler.idle_timeout = 0.3
            time.sleep(2)
            assert set(client.nthreads()) == workers

        at_round(2, slow_round)
        model = AdaBoostClassifier(n_estimators=4, client=client).fit(blocks, FOUR)
    assert_same(model, ordinary(model).fit(X, FOUR))


def test_a_warm_start_finds_new_categories_in_any_partition(client):
    whole = pd.DataFrame({"c": np.array(list("dbca"))[FOUR], "x": X[:, 0]})
    model = AdaBoostClassifier(n_estimators=2, warm_start=True)
    expected = ordinary(model)
    for n_rounds, rows in ((2, FOUR < 2), (6, FOUR < 9)):
        data = whole[rows].reset_index(drop=True), (FOUR % 2 ^ (X[:, 3] < 4))[rows]
        model.set_params(n_estimators=n_rounds).fit(dd.from_pandas(data[0], 3), data[1])
        assert_same(model, expected.set_params(n_estimators=n_rounds).fit(*data))
    assert model._model.schema.categories == {0: ("b", "d", "a", "c")}


def test_a_cluster_without_workers_does_not_hang():
    with (
        start_cluster(0) as cluster,
        Client(cluster, set_as_default=False) as client,
        dask.config.set({"distributed.comm.timeouts.connect": "0.5s"}),
        pytest.raises(ShardLostError, match="no workers"),
    ):
        AdaBoostClassifier(client=client).fit(da.from_array(X, 300), TWO)


def test_tasks_that_read_rows_cannot_be_stolen_from_their_worker(client, monkeypatch):
    rows, submit, placements = dealt(client, X), client.submit, []

    def record(*arguments, **options):
        placements.append((len(options["workers"]), options.get("allow_other_workers", False)))
        return submit(*arguments, **options)

    monkeypatch.setattr(client, "submit", record)
    gpuboost.dask.AdaBoostClassifier(n_estimators=1, client=client).fit(rows, TWO)
    assert set(placements) == {(1, False)}
