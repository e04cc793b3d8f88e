"""Keeps whatever is not finite, or was half-written by a lost worker, out of the rows."""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from rlplat.envs.vector import VectorEnv
from rlplat.experience.batches import Rows
from rlplat.spec import Tensors
from rlplat.system.devices import arrays
from rlplat.system.devices.transfers import CPU, sent_home
from rlplat.tally import NanEvent, Tally


class Faults(NamedTuple):
    """What was wrong with a step. From a GPU, the flags may be read only after a wait."""

    abandoned: Tensor
    """`[B]`: the episodes that were given up."""
    flags: Tensors
    """`[B]` for each array: where it was not finite."""
    evidence: Tensors
    """Those arrays as they came."""


class StepGuard:
    """`apply` is tensor code that waits for nothing. `report` follows once the host has the flags.

    Args:
        envs: Their step buffer is mended in place.
        tally: Gets the NaN events.
        reports: How many of those carry their evidence.
    """

    def __init__(self, envs: VectorEnv, tally: Tally, reports: int) -> None:
        self._envs, self._tally, self._reports_left = envs, tally, reports
        spec, tensors = envs.spec, envs.tensors
        self._given = [*spec.view_layout(), "reward", *(f"info/{key}" for key in spec.kept_info)]
        self._floats = [name for name in self._given if tensors[name].is_floating_point()]
        self._streaks: dict[int, int] = {}

    def apply(self, row: Tensors, lost: Sequence[int]) -> Faults | None:
        """Drops each faulty step from `row`. After a bad view, the next step starts a new episode.

        Args:
            row: The view and the actions of the step that the environments have just finished.
            lost: The environments whose worker was lost during it.
        """
        floats = (self._envs.buffer[name] for name in self._floats)
        if not lost and self._envs.device == CPU and arrays.all_finite(floats):
            return None
        now = self._envs.tensors
        abandoned = torch.zeros_like(now["done"])
        if lost:
            abandoned[list(lost)] = True
            self._abandon(abandoned)
        # Many tasks terminate because their state has blown up. That step and its reward are sound.
        ended = now["terminated"] & ~now["alive"]
        for name in self._floats:
            if name.startswith("obs/"):
                arrays.set_where(now[name], ended, now[name].nan_to_num(0.0, 0.0, 0.0))
        flags = {name: ~now[name].isfinite().flatten(1).all(1) for name in self._floats}
        evidence = {name: now[name].clone() for name in flags} if self._reports_left else {}
        # In a turn-based game a bad reward may be anyone's, so there it ends the episode too.
        fatal = [x for name, x in flags.items() if name != "reward" or self._envs.spec.turn_based]
        abandoned = functools.reduce(operator.or_, fatal, abandoned)
        self._abandon(abandoned)
        arrays.set_where(now["reward"], flags["reward"], 0)
        row["valid"] = row["valid"] & ~(abandoned | flags["reward"])[:, None]
        return Faults(sent_home(abandoned), {x: sent_home(flags[x]) for x in flags}, evidence)

    def _abandon(self, which: Tensor) -> None:
        now = self._envs.tensors
        for name in (*self._given, "terminated", "truncated"):
            arrays.set_where(now[name], which, name == "done")

    def report(self, row: Rows, faults: Faults | None) -> None:
        flags = {name: x.numpy() for name, x in faults.flags.items()} if faults else {}
        faulty = np.logical_or.reduce(list(flags.values())).nonzero()[0].tolist() if flags else []
        for env in self._streaks.keys() - faulty:
            if row["valid"][env].any():
                del self._streaks[env]
        for env in faulty:
            bad = [name for name, marks in flags.items() if marks[env]]
            self._streaks[env] = self._streaks.get(env, 0) + 1
            kind = "reward" if bad == ["reward"] else "observation"
            event = NanEvent(kind, self._streaks[env], bad[0], self._envs.worker_of(env))
            if self._reports_left and faults:
                self._reports_left -= 1
                seen = [
                    *self._envs.spec.view_layout(),
                    *(x for x in row if x.startswith("action/")),
                ]
                event.evidence = {
                    "before": {name: np.array(arrays.to_numpy(row[name][env])) for name in seen},
                    "after": {name: arrays.to_numpy(faults.evidence[name][env]) for name in bad},
                }
            self._tally.report(event)
