"""How much host memory a call takes. Linux only: elsewhere the figures are None."""

import ctypes
import gc
import multiprocessing
import re
import threading
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

from bench.settings import UnavailableError

PROCESS = Path("/proc/self")
MEASURABLE = (PROCESS / "clear_refs").exists()
MB = 1e6


def status_bytes(field: str) -> int:
    return 1024 * int(re.search(rf"{field}:\s*(\d+) kB", (PROCESS / "status").read_text())[1])


def reset_peak() -> int | None:
    """Start a new peak, and return the resident bytes that it starts from."""
    if not MEASURABLE:
        return None
    gc.collect()
    # Freed pages that the allocator still holds would hide the next call's use of them.
    getattr(ctypes.CDLL(None), "malloc_trim", lambda _: None)(0)
    (PROCESS / "clear_refs").write_text("5")
    return status_bytes("VmRSS")


def peak_since(start: int | None) -> int | None:
    return None if start is None else max(status_bytes("VmHWM") - start, 0)


def peak_private_bytes(call: Callable[[], Any]) -> int:
    """Return the process's peak without mapped files. The kernel keeps no such peak, so it is sampled."""
    samples, finished = [status_bytes("RssAnon")], threading.Event()

    def watch() -> None:
        while not finished.wait(0.002):
            samples.append(status_bytes("RssAnon"))

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        call()
    finally:
        finished.set()
        watcher.join()
    return max(samples)


def in_child(measure: Callable[..., int], *arguments: Any) -> int:
    """Measure in a fresh process, where no earlier case has left memory behind."""
    if not MEASURABLE:
        raise UnavailableError("memory is measured on Linux only")
    with ProcessPoolExecutor(1, mp_context=multiprocessing.get_context("spawn")) as child:
        return child.submit(measure, *arguments).result()
