"""How many CPUs this process may run on."""

import os


def allowed_cpus() -> int:
    """macOS cannot confine a process to some CPUs, so there it is all of them."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1
