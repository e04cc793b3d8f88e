"""A worker's sign of life, by which a slow environment is told from a hung one."""

from typing import Any

BEATS = "heartbeats"
"""The name of the workers' counts in their shared memory."""
_count: Any = [0]


def beat() -> None:
    """Call it after each piece of work that could hang: making, resetting or stepping a game."""
    _count[0] += 1


def send_to(count: memoryview) -> None:
    """From now on, count in this shared memory."""
    global _count
    _count = count
