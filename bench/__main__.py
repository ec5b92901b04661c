"""Time gpuboost and its peers side by side, and print Markdown tables."""

import argparse
import os
import sys
import time
import traceback
import warnings
from fnmatch import fnmatchcase
from itertools import groupby
from pathlib import Path
from typing import TextIO

import gpuboost
from bench.report import Report
from bench.results import Case
from bench.settings import Settings, UnavailableError
from bench.suites import CASES, SUITES


def command_line() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    add = parser.add_argument
    add("filters", nargs="*", help="a suite (fit), part of a name (tall, fit/mnist10) or a pattern with *")
    add(
        "--data", type=Path, metavar="DIR", help="the folder of data sets; cases that need it skip without it"
    )
    add("--detection", type=Path, metavar="DIR", help="likewise, the folder of the detector's pictures")
    add("--device", choices=["cpu", "cuda"], default=Settings.device, help="cuda runs the gpu suite")
    add("--repeats", type=int, default=Settings.repeats, metavar="N", help="readings of each contender")
    add(
        "--budget",
        type=float,
        default=Settings.budget,
        metavar="S",
        help="seconds after which a case is not repeated",
    )
    add("--scale", type=float, default=Settings.scale, metavar="S", help="multiply the rows by this")
    add("--only-ours", action="store_true", help="leave the peers out")
    add("--json", type=Path, metavar="FILE", help="also write every reading here")
    add("--list", action="store_true", help="name the cases and run nothing")
    return parser


def suite_of(name: str) -> str:
    return name.partition("/")[0]


def matches(name: str, pattern: str) -> bool:
    return suite_of(name) == pattern if pattern in SUITES else fnmatchcase(f"/{name}/", f"*/{pattern}/*")


def select(filters: list[str], device: str) -> list[str]:
    """Return the names of the chosen cases, or raise ValueError for a filter that chooses none."""
    names = [name for name in CASES if (suite_of(name) == "gpu") == (device == "cuda")]
    for pattern in filters:
        if not any(matches(name, pattern) for name in names):
            raise ValueError(f"no case for --device {device} matches {pattern!r}; --list names them")
    return [name for name in names if not filters or any(matches(name, pattern) for pattern in filters)]


def run(name: str, case: Case, settings: Settings, report: Report) -> None:
    try:
        for row in case(settings):
            report.add(name, row)
    except UnavailableError as reason:
        report.add_unfinished(name, "skipped", str(reason))
    except Exception as error:
        traceback.print_exc()
        report.add_unfinished(name, "failed", f"{type(error).__name__}: {error}".splitlines()[0])


def reserve_stdout() -> TextIO:
    """Return stdout, and send whatever else is printed to stderr, so that stdout is only Markdown."""
    reserved = os.fdopen(os.dup(1), "w", encoding="utf-8")
    os.dup2(2, 1)
    return reserved


def main() -> int:
    parser = command_line()
    options = vars(parser.parse_args())
    filters, json_path, list_only = (options.pop(name) for name in ("filters", "json", "list"))
    settings = Settings(**options)
    if settings.repeats < 1 or settings.scale <= 0:
        parser.error("--repeats and --scale must be positive")
    try:
        names = select(filters, settings.device)
    except ValueError as error:
        parser.error(str(error))
    if list_only:
        print(*names, sep="\n")
        return 0

    gpuboost.use_compiled_kernels()  # or a case would depend on the work of those before it
    warnings.filterwarnings("ignore", module="lightgbm|xgboost|sklearn")
    report, start = Report(settings, reserve_stdout(), json_path), time.perf_counter()
    for suite, cases in groupby(names, suite_of):
        report.heading(suite)
        for name in cases:
            run(name, CASES[name], settings, report)
    report.rank("calls")
    report.summarise(time.perf_counter() - start)
    return 1 if report.unfinished["failed"] else 0


if __name__ == "__main__":
    sys.exit(main())
