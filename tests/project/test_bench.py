"""The benchmark command, at a tiny size. Nothing here depends on how long anything takes."""

import json
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

from bench.results import Row, speedup
from bench.settings import Settings
from bench.timing import Contender, Timing, race, worth_repeating

ROOT = Path(__file__).parents[2]


def bench(*arguments: str | Path) -> subprocess.CompletedProcess[str]:
    command = [sys.executable, "-m", "bench", "--repeats", "1", "--scale", "0.001", *arguments]
    return subprocess.run(command, cwd=ROOT, capture_output=True, encoding="utf-8", check=False)


def test_a_case_runs_against_every_installed_booster(tmp_path: Path) -> None:
    installed = {name for name in ("XGBoost", "LightGBM") if find_spec(name.lower())}
    run = bench("fit/small", "--json", tmp_path / "results.json")

    assert run.returncode == 0, run.stderr
    assert "| fit/small |" in run.stdout
    row = json.loads((tmp_path / "results.json").read_text())["rows"]["fit/small"]
    names = [timing["name"] for timing in row["timings"]]
    assert names[0] == "gpuboost"
    assert set(names[1:]) == {"scikit-learn HGB", *installed}
    assert all(len(timing["seconds"]) == 1 and timing["score"] > 0.9 for timing in row["timings"])
    assert isinstance(row["met"], bool)


def test_the_run_goes_on_after_a_failed_case_and_a_skipped_one(tmp_path: Path) -> None:
    (tmp_path / "mnist.npz").write_text("damaged")
    run = bench(
        "fit/mnist01/uint8", "fit/sms", "zhu/letter", "predict/stumps", "--only-ours", "--data", tmp_path
    )

    assert run.returncode == 1
    assert "1 failed: fit/mnist01/uint8" in run.stdout
    assert "2 skipped: fit/sms; zhu/letter" in run.stdout
    assert "| predict/stumps/batch |" in run.stdout


def test_the_ratio_is_to_the_fastest_peer() -> None:
    slow, fast = Timing("slow", peer=True, seconds=[9]), Timing("fast", peer=True, seconds=[3, 4, 50])
    row = speedup([Timing("ours", seconds=[2]), slow, fast], target=3)

    assert (row.value, row.met, row.timings[1]) == (2, False, fast)
    assert Row(None, at_least=3).met is None


def test_ours_and_its_close_rivals_are_repeated_together() -> None:
    timings = [Timing("ours", seconds=[0.1]), *(Timing("peer", True, seconds=[s]) for s in (1, 1.4, 1.6))]

    assert worth_repeating(timings, Settings(budget=1.5)) == [True, True, True, False]
    assert not any(worth_repeating(timings, Settings(budget=1.2)))


def test_an_extrapolated_peer_pays_for_its_set_up_once(monkeypatch) -> None:
    monkeypatch.setattr("bench.timing.clock", lambda call, settings: (call(), None))
    peer = Contender("peer", lambda: 100 + 3, shorter=lambda: 100 + 1, factor=(50 - 1) / 2, peer=True)

    assert race([peer], Settings(repeats=1))[0].median == 100 + 50
