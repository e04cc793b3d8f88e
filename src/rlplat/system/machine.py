"""What this process may use: the machine's resources, within a container's limits."""

from __future__ import annotations

import contextlib
import ctypes
import math
import resource
from collections.abc import Iterator
from pathlib import Path

import psutil

from rlplat.system.cpus import allowed_cpus
from rlplat.system.units import MIB

CGROUP_ROOT = Path("/sys/fs/cgroup")
OWN_CGROUPS = Path("/proc/self/cgroup")


def _cgroups(controller: str) -> Iterator[Path]:
    """This process's cgroup and those above it, in version 2 or, for `controller`, version 1."""
    with contextlib.suppress(OSError):
        for line in OWN_CGROUPS.read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if not controllers or controller in controllers.split(","):
                own = Path(path.lstrip("/"))
                yield from (CGROUP_ROOT / controllers / folder for folder in (own, *own.parents))


def _numbers(*files: Path) -> list[int]:
    """Empty if a file is missing, or says that there is no limit."""
    try:
        numbers = [int(word) for file in files for word in file.read_text().split()]
    except (OSError, ValueError):
        return []
    return numbers if min(numbers, default=-1) >= 0 else []


def cores() -> int:
    limits = [allowed_cpus()]
    for group in _cgroups("cpu"):
        version_1 = (group / "cpu.cfs_quota_us", group / "cpu.cfs_period_us")
        if quota := _numbers(group / "cpu.max") or _numbers(*version_1):
            limits.append(max(1, math.floor(quota[0] / quota[1])))
    return min(limits)


def free_memory() -> int:
    limits = [psutil.virtual_memory().available]
    for group in _cgroups("memory"):
        version_1 = (group / "memory.limit_in_bytes", group / "memory.usage_in_bytes")
        if found := _numbers(group / "memory.max", group / "memory.current") or _numbers(
            *version_1
        ):
            limits.append(found[0] - found[1] + _page_cache(group))
    address_space = resource.getrlimit(resource.RLIMIT_AS)[0]
    if address_space != resource.RLIM_INFINITY:
        limits.append(address_space - psutil.Process().memory_info().vms)
    return max(0, min(limits))


def _page_cache(group: Path) -> int:
    """What counts as used, but is given back on demand."""
    with contextlib.suppress(OSError):
        stats = dict(line.split() for line in (group / "memory.stat").read_text().splitlines())
        kinds = ("inactive_file", "active_file")
        return sum(int(stats.get(f"total_{kind}", stats.get(kind, 0))) for kind in kinds)
    return 0


def keep_freed_memory() -> None:
    """Have glibc reuse a batch's memory. Handing it back costs page faults at every update."""
    trim_threshold, mmap_threshold = -1, -3
    with contextlib.suppress(OSError, AttributeError):
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(mmap_threshold, 64 * MIB)
        mallopt(trim_threshold, 512 * MIB)


def free_descriptors() -> int:
    limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    return (2**20 if limit == resource.RLIM_INFINITY else limit) - psutil.Process().num_fds()


def free_disk(path: Path) -> int:
    return psutil.disk_usage(str(next(p for p in (path, *path.parents) if p.exists()))).free
