"""How much more memory this process may use."""

from __future__ import annotations

from contextlib import suppress
from pathlib import Path

# Where a container sees its own limit, in cgroups 2 and 1.
CONTAINER_LIMITS = Path("/sys/fs/cgroup/memory.max"), Path("/sys/fs/cgroup/memory/memory.limit_in_bytes")


def free_host_bytes() -> int:
    import psutil

    process = psutil.Process()
    used, free = process.memory_info(), [psutil.virtual_memory().available]
    if hasattr(process, "rlimit") and (limit := process.rlimit(psutil.RLIMIT_AS)[0]) != psutil.RLIM_INFINITY:
        free.append(limit - used.vms)
    for path in CONTAINER_LIMITS:
        with suppress(OSError, ValueError):  # no such file, or "max"
            free.append(int(path.read_text()) - (used.rss - used.shared))  # mapped files can be dropped
    return max(min(free), 0)
