"""Rows as Markdown tables and as JSON."""

import json
import platform
import re
from dataclasses import asdict
from functools import partial
from importlib import metadata
from pathlib import Path
from typing import Any, TextIO

import psutil

from bench.memory import MB
from bench.results import SLOWDOWN, SPEEDUP, Row
from bench.settings import Settings
from bench.timing import Timing

PACKAGES = re.compile(
    "gpuboost|numpy|numba|scikit-(learn|image)|xgboost.*|lightgbm|opencv.*|mlpack|dask|cupy.*|py.boost"
)
LEGEND = (
    "Times are medians ± half the range (readings). Memory is the peak on the host beyond the input. "
    "The score is test accuracy, or R2. Pairs read ours / theirs."
)


def processor() -> str:
    description = Path("/proc/cpuinfo")
    found = description.exists() and re.search(r"model name\s*: (.*)", description.read_text())
    return found[1] if found else platform.processor() or platform.machine()


def environment(settings: Settings) -> dict[str, str]:
    versions = {
        f"{each.name} {each.version}" for each in metadata.distributions() if PACKAGES.fullmatch(each.name)
    }
    facts = {
        "CPU": f"{processor()}, {settings.threads} threads, {psutil.virtual_memory().total / 2**30:.0f} GiB",
        "System": f"{platform.system()} {platform.machine()}, Python {platform.python_version()}",
        "Packages": ", ".join(sorted(versions)),
    }
    if settings.device == "cuda":
        import cupy

        facts["GPU"] = cupy.cuda.runtime.getDeviceProperties(cupy.cuda.Device().id)["name"].decode()
    if settings.scale != 1:
        facts["Scale"] = f"{settings.scale:g} of the rows; the targets are set for full size"
    return facts


def number(value: float, digits: int = 3) -> str:
    return f"{value:,.0f}" if abs(value) >= 10 ** (digits - 1) else f"{value:.{digits}g}"


def duration(timing: Timing) -> str:
    seconds = timing.median
    size, unit = (1, "s") if seconds >= 0.1 else (1e-3, "ms") if seconds >= 1e-4 else (1e-6, "µs")
    spread = f" ± {timing.spread:.0%}" if len(timing.seconds) > 1 else ""
    basis = "extrapolated" if timing.extrapolated else len(timing.seconds)
    return f"{number(seconds / size)} {unit}{spread} ({basis})"


def result(row: Row) -> str:
    return "" if row.value is None else f"{number(row.value, 3 if row.unit else 4)}{row.unit}"


def verdict(row: Row) -> str:
    bounds = [
        f"{sign} {number(bound, 4)}" for sign, bound in [("≥", row.at_least), ("≤", row.at_most)] if bound
    ]
    return " and ".join(bounds) + {True: ": met", False: ": **missed**", None: ""}[row.met]


def pair(figures: list[float | None], template: str) -> str:
    shown = ["-" if figure is None else template.format(figure) for figure in figures]
    return " / ".join(shown) if set(shown) != {"-"} else ""


def cells(name: str, row: Row) -> dict[str, str]:
    figure = {"result": result(row), "target": verdict(row)}
    if not row.timings:
        return {"case": name, **figure, "notes": row.note}
    compared, rest = row.timings[:2], row.timings[2:]
    return {
        "case": name,
        "ours": duration(compared[0]),
        "against": "".join(f"{timing.name} {duration(timing)}" for timing in compared[1:]),
        **figure,
        "peak MB": pair([each.peak_bytes and each.peak_bytes / MB for each in compared], "{:,.0f}"),
        "score": pair([each.score for each in compared], "{:.4f}"),
        "notes": "; ".join(filter(None, [row.note, *(f"{each.name} {duration(each)}" for each in rest)])),
    }


class Report:
    """Prints each row as it arrives, and keeps the JSON file whole in case the run is cut short."""

    def __init__(self, settings: Settings, stream: TextIO, json_path: Path | None) -> None:
        self.write = partial(print, file=stream, flush=True)
        self.json_path = json_path
        self.environment = environment(settings)
        self.rows: dict[str, Row] = {}
        self.unfinished: dict[str, dict[str, str]] = {"skipped": {}, "failed": {}}
        self.columns: list[str] = []
        self.write(*(f"- {name}: {fact}" for name, fact in self.environment.items()), "", LEGEND, sep="\n")

    def heading(self, title: str) -> None:
        self.write(f"\n## {title}")
        self.columns = []

    def line(self, cells: dict[str, str]) -> None:
        lines = [cells.values()]
        if list(cells) != self.columns:
            self.columns = list(cells)
            lines = [self.columns, ["---"] * len(cells), *lines]
            self.write()
        for line in lines:
            self.write("|", " | ".join(line), "|")

    def add(self, case: str, row: Row) -> None:
        name = f"{case}, {row.label}" if row.label else case
        self.rows[name] = row
        self.line(cells(name, row))
        self.save()

    def add_unfinished(self, case: str, status: str, reason: str) -> None:
        self.unfinished[status][case] = reason
        blank = dict.fromkeys(self.columns, "")
        self.line(blank | {"case": case, "result": f"**{status}**", "notes": reason})
        self.save()

    def rank(self, suite: str) -> None:
        """List the suite's rows again, the worst first."""
        for unit, title in [(SPEEDUP, "against the fastest peer"), (SLOWDOWN, "where there is no peer")]:
            rows = {
                name: row
                for name, row in self.rows.items()
                if name.startswith(f"{suite}/") and row.unit == unit and row.value is not None
            }
            if len(rows) > 1:
                self.heading(f"{suite}, worst first, {title}")
                for name in sorted(rows, key=lambda name: rows[name].value, reverse=unit == SLOWDOWN):
                    self.line({"case": name, "result": result(rows[name]), "target": verdict(rows[name])})

    def summarise(self, seconds: float) -> None:
        self.heading("Summary")
        met = sum(row.met is True for row in self.rows.values())
        self.write(f"\n- {met} met, in {seconds:.0f} s")
        missed = [name for name, row in self.rows.items() if row.met is False]
        for status, names in {"missed": missed, **self.unfinished}.items():
            if names:
                self.write(f"- {len(names)} {status}: {'; '.join(names)}")

    def save(self) -> None:
        if self.json_path:
            rows: dict[str, Any] = {name: asdict(row) | {"met": row.met} for name, row in self.rows.items()}
            document = {"environment": self.environment, "rows": rows, **self.unfinished}
            self.json_path.write_text(json.dumps(document, indent=1, default=float))
