"""Credits a reward that comes after an agent has left to that agent's last step."""

from __future__ import annotations

from collections import deque
from collections.abc import Sequence
from typing import Any

import numpy as np

from rlplat.errors import RunFailed
from rlplat.spec import Arrays

TRIAL_WAIT = 32
"""The rows for which a last step waits in a first episode, before any late reward has come."""
LONGEST_WAIT = 10_000


class LateQueue:
    """Holds rows back, from an agent's last step until it returns or its episode ends.

    That costs memory and delays learning, and most environments never pay late. So past a short
    trial, rows go straight through until the environment has been seen to.

    Args:
        row: The arrays `[B, N, …]` of one row.
        teams: The slots that learn one shared reward together, and so must be given it once.
    """

    def __init__(self, row: Arrays, teams: Sequence[Sequence[int]] = ()) -> None:
        self._teams = [list(team) for team in teams]
        self._rows: deque[Arrays] = deque()
        self._depth = np.zeros(row["valid"].shape, np.int64)
        """How far from the newest row each agent's last step is, counting from 1. 0 for none."""
        self._pays_late = False

    @property
    def ready(self) -> bool:
        return bool(self._rows) and len(self._rows) > self._depth.max()

    def push(self, row: Arrays, frame: Arrays, late_reward: np.ndarray) -> None:
        """`frame` is what followed `row`."""
        depth = self._depth
        if self._rows:
            depth += depth > 0
        if np.count_nonzero(late_reward):
            self._pays_late = True
            self._credit(late_reward, row["valid"])
        if self._rows or np.count_nonzero(row["valid"] > frame["valid"]):
            depth[row["valid"] & (row["terminated"] | row["truncated"])] = 1
            depth[frame["valid"] | frame["over"][:, None]] = 0
            if not self._pays_late:
                depth[(depth > TRIAL_WAIT) | (frame["episode"] > 1)[:, None]] = 0
            if depth.max() > LONGEST_WAIT:
                raise RunFailed(
                    "The environment pays agents after they have left, and has gone on for "
                    f"{LONGEST_WAIT:,} steps since one did.\nLimit its episodes, or pay each agent "
                    "as it leaves."
                )
        waits = self._rows or np.count_nonzero(depth)
        self._rows.append({name: x.copy() for name, x in row.items()} if waits else row)

    def _credit(self, late_reward: np.ndarray, acted: np.ndarray) -> None:
        due = (self._depth > 0) & (late_reward != 0)
        for team in self._teams:  # Only the members that took its latest step get it.
            depth = self._depth[:, team]
            latest = np.where(depth > 0, depth, LONGEST_WAIT * 2).min(1, keepdims=True)
            due[:, team] &= (depth == latest) & ~acted[:, team].any(1, keepdims=True)
        for env, slot in np.argwhere(due).tolist():
            # The newest row, which is at depth 1, has not been appended yet.
            self._rows[1 - self._depth[env, slot]]["reward"][env, slot] += late_reward[env, slot]

    def pop(self) -> Arrays:
        return self._rows.popleft()

    def next_view(self, name: str, frame: np.ndarray) -> np.ndarray:
        return self._rows[0][name] if self._rows else frame

    def state_dict(self) -> dict[str, Any]:
        return {"held": list(self._rows), "depth": self._depth, "pays_late": self._pays_late}

    def load_state_dict(self, saved: dict[str, Any]) -> None:
        held = saved.get("held", ())
        self._rows = deque({name: np.asarray(x) for name, x in row.items()} for row in held)
        self._depth[:] = np.asarray(saved.get("depth", 0))
        self._pays_late = saved.get("pays_late", False)
