"""The CPU and memory limits of this process."""

import math
import os
from pathlib import Path


def _read_cgroup_limit(name: str) -> list[str]:
    """Return the fields of the cgroup v2 file `name`, or ["max"], which means no limit, if it does not exist."""
    limit_path = Path("/sys/fs/cgroup") / name
    return limit_path.read_text().split() if limit_path.exists() else ["max"]


def get_core_count() -> int:
    """Return the number of usable cores, or the container's CPU quota, rounded up, if that is less."""
    core_count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    quota = _read_cgroup_limit("cpu.max")
    return min(core_count, math.ceil(int(quota[0]) / int(quota[1]))) if quota[0].isdigit() else core_count


def get_memory_bytes() -> int:
    """Return the size of the physical memory, or the container's memory limit if that is less."""
    physical_bytes = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") if hasattr(os, "sysconf") else 8 << 30
    limit = _read_cgroup_limit("memory.max")[0]
    return min(physical_bytes, int(limit)) if limit.isdigit() else physical_bytes
