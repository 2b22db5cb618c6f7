"""The cores and the memory that this process may use.

The system reports the whole machine's. Containers, SLURM and systemd limit a process through its
control group (cgroup), and every group above that one binds it too.
"""

import functools
import math
import os
import re
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

_PROCESS = Path("/proc/self")


def usable_cores() -> int:
    """Return the cores that this process may run on, or its CPU quota (rounded up) if less."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return math.ceil(min(cores or 1, _cpu_quota()))


def free_memory() -> int:
    """Return the bytes that this process can still take without being killed."""
    import psutil

    free, own = psutil.virtual_memory().available, psutil.Process().memory_info().rss
    for group in _groups("memory"):
        stat = dict(line.split() for line in _read(group / "memory.stat").splitlines())
        # Cached files are left out, since the kernel drops them to make room.
        held = sum(int(stat.get(kind, 0)) for kind in _held_kinds(stat))
        limits = [_read(group / name).strip() for name in ("memory.max", "memory.limit_in_bytes")]
        limits.append(stat.get("hierarchical_memory_limit", ""))  # includes unmounted parent groups
        for limit in filter(str.isdigit, limits):
            free = min(free, int(limit) - max(held, own))
    return max(free, 0)


def _held_kinds(stat: dict[str, str]) -> tuple[str, str]:
    return ("anon", "shmem") if "anon" in stat else ("total_rss", "total_shmem")


@functools.cache  # every run asks
def _cpu_quota() -> float:
    cores = math.inf
    for group in _groups("cpu"):
        names = "cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us"  # version 2, and version 1
        match " ".join(_read(group / name) for name in names).split():
            case quota, period if quota.isdigit():  # no quota is "max" or -1
                cores = min(cores, int(quota) / int(period))
    return cores


def _groups(controller: str) -> Iterator[Path]:
    """Yield the folders of this process's group and of those above it, in both cgroup versions."""
    paths = {}
    for line in _read(_PROCESS / "cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            paths["cgroup" if controllers else "cgroup2"] = PurePosixPath(path)
    for line in _read(_PROCESS / "mountinfo").split("\n")[:-1]:
        fields = line.split(" ")
        kind, options = fields[-3], fields[-1].split(",")
        if kind in paths and (kind == "cgroup2" or controller in options):
            root, mount = map(_unescape, fields[3:5])
            # A container mounts its own group as the top, and may know it by the host's name.
            below = paths[kind].relative_to(root) if paths[kind].is_relative_to(root) else Path()
            yield from (Path(mount, group) for group in (below, *below.parents))


def _unescape(path: str) -> str:
    return re.sub(r"\\([0-7]{3})", lambda code: chr(int(code[1], 8)), path)


def _read(path: Path) -> str:
    """Return a file's text, or none where the system or the group has no such file."""
    try:
        return os.fsdecode(path.read_bytes())
    except OSError:
        return ""
