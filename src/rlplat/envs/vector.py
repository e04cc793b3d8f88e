"""Several environments, stepped together through one frame of arrays."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

from rlplat.envs.game import Adapter
from rlplat.spec import Arrays, EnvSpec, Layout, allocate


def frame_layout(spec: EnvSpec, copies: int) -> Layout:
    return {
        **spec.view_layout(copies),
        **spec.step_layout(copies),
        "episode": ((copies,), "int64"),  # how many this environment has started
        "success": ((copies,), "float32"),  # of the episode just ended; NaN if it does not say
        "paused": ((copies,), "bool"),  # set by evaluation, for one that has played its share
        # Evaluation has one row play several environments in turn: each is `shift` after the row's
        # own, and `renew` asks for it to be made afresh.
        "shift": ((copies,), "int64"),
        "renew": ((copies,), "bool"),
        "late_reward": ((copies, len(spec.agents)), "float32"),  # for agents that did not act
        "clock": ((copies,), "int64"),  # the run's step, for `env.schedules`
        "began": ((copies,), "int64"),  # what that was at the episode's start
        "held": ((copies,), "bool"),  # it is in play, and sits out the next step
        "seated": ((copies, len(spec.agents)), "bool"),  # turn-based: has had a turn, and not left
        "bot": ((copies, len(spec.agents)), "int8"),  # which of the source's plays it, from 1
        "won": ((copies, len(spec.agents)), "int8"),  # 1 or -1 at the end; 0 if returns decide
        **({"info": ((copies, len(spec.info)), "float64")} if spec.info else {}),
    }


def blank_frame(spec: EnvSpec, copies: int) -> Arrays:
    frame = allocate(frame_layout(spec, copies))
    frame["over"][:] = True
    return frame


class VectorEnv(Adapter):
    """Write actions into `frame`, call `send` and `receive`, and read the results from it.

    An environment whose `over` flag is set ignores its actions and starts an episode instead.
    That is how the first episode starts, and how a broken one is abandoned.
    """

    spec: EnvSpec
    frame: Arrays

    def describe(self) -> EnvSpec:
        return self.spec

    def send(self) -> None:
        """Start the step, where that lets the caller do something else meanwhile."""

    @abstractmethod
    def receive(self) -> Sequence[int]:
        """Finish the step, and return the environments whose worker was lost during it."""

    def start_again(self) -> None:
        """Be as if just opened."""
        for array in self.frame.values():
            array.fill(0)
        self.frame["over"][:] = self.frame["renew"][:] = True

    def worker_of(self, copy: int) -> int | None:
        return None

    def histories(self) -> list[Any]:
        """For each environment, what `restore` needs to bring back its episode, or None."""
        return [None] * len(self.frame["over"])

    def restore(self, histories: list[Any]) -> list[bool]:
        """Replay the episodes that `frame["episode"]` numbers, and say which could be."""
        return [False] * len(histories)
