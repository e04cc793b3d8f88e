"""Steps games one after another, in this process."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from rlplat.envs.game import Game, Outcome, codec_for
from rlplat.envs.vector import VectorEnv
from rlplat.heartbeat import beat
from rlplat.seeding import episode_seed
from rlplat.spec import Agent, Arrays, EnvSpec

MAX_HISTORY = 100_000
"""Steps. A longer episode is not replayed on resume, so its actions are no longer kept."""


class SyncVectorEnv(VectorEnv):
    """Copy `first + i` of the run lives in row `i` of `frame`.

    Each episode has its own seed, from the copy's number and the episode's. So results do not
    depend on how copies are shared among workers, and replaying its actions restores an episode.
    """

    def __init__(
        self, make: Callable[[], Game], spec: EnvSpec, frame: Arrays, seed: int, first: int = 0
    ) -> None:
        self.spec, self.frame, self._seed, self._first = spec, frame, seed, first
        count = len(frame["over"])
        self.games: list[Game] = []
        for _ in range(count):
            self.games.append(make())
            beat()
        self._codec = codec_for(spec)
        self._views = [{name: array[b, ...] for name, array in frame.items()} for b in range(count)]
        news = ("alive", "first", "valid", "reward", "terminated", "truncated")
        self._cleared = [frame[name] for name in news]
        self._action_names = [f"action/{name}" for name in spec.heads]
        self._acting: list[Sequence[Agent]] = [()] * count
        self._history: list[list[bytes] | None] = [None] * count

    def receive(self) -> Sequence[int]:
        frame = self.frame
        for array in self._cleared:
            array.fill(0)
        for b, over in enumerate(frame["over"].tolist()):
            if not over:
                self._step(b)
            elif not frame["paused"][b]:
                frame["episode"][b] += 1
                self._reset(b)
        return ()

    def _reset(self, b: int) -> None:
        episode = int(self.frame["episode"][b])
        outcome = self.games[b].reset(episode_seed(self._seed, self._first + b, episode))
        if not outcome.acting:
            raise ValueError("the environment has no agents after a reset")
        self._acting[b], self._history[b] = (), []
        self._write(b, outcome)

    def _step(self, b: int) -> None:
        view, history = self._views[b], self._history[b]
        if history is not None:
            history.append(b"".join([view[name].tobytes() for name in self._action_names]))
            if len(history) > MAX_HISTORY:
                self._history[b] = None
        self._write(b, self.games[b].step(self._codec.decode(self._acting[b], view)))

    def _write(self, b: int, outcome: Outcome) -> None:
        beat()
        view, slot = self._views[b], self._codec.slot
        acted, acting = self._acting[b], outcome.acting
        alive, valid, reward = view["alive"], view["valid"], view["reward"]
        for agent in acting:
            alive[slot[agent]] = valid[slot[agent]] = True
        for agent in acted:
            reward[slot[agent]] = outcome.reward.get(agent, 0.0)
        observing = acting
        if acting != acted:
            observing = [*acting, *self._come_and_go(view, acted, outcome)]
        self._codec.encode(observing, outcome.obs, outcome.info, view)
        if self.spec.state_size:
            view["state"][:] = np.ravel(self.games[b].state())
        self._acting[b] = acting
        view["over"][()] = not acting
        if not acting:
            view["success"][...] = _success(outcome.info)

    def _come_and_go(self, view: Arrays, acted: Sequence[Agent], outcome: Outcome) -> list[Agent]:
        """Flag who joined and who left. Returns those cut short, whose last view is needed."""
        slot, before, after = self._codec.slot, set(acted), set(outcome.acting)
        for agent in after - before:
            view["first"][slot[agent]] = True
        cut = []
        for agent in before - after:
            if outcome.truncated.get(agent):
                view["truncated"][slot[agent]] = view["alive"][slot[agent]] = True
                if agent in outcome.obs:
                    cut.append(agent)
            else:
                view["terminated"][slot[agent]] = True
        return cut

    def histories(self) -> list[Any]:
        return [
            None if steps is None else np.frombuffer(b"".join(steps), np.uint8).copy()
            for steps in self._history
        ]

    def restore(self, histories: list[Any]) -> list[bool]:
        return [saved is not None and self._replay(b, saved) for b, saved in enumerate(histories)]

    def _replay(self, b: int, saved: np.ndarray) -> bool:
        view = self._views[b]
        actions = [view[name] for name in self._action_names]
        ends = np.cumsum([action.nbytes for action in actions])
        self._reset(b)
        for step in saved.reshape(-1, ends[-1]):
            if view["over"]:
                return False
            for action, part in zip(actions, np.split(step, ends[:-1]), strict=True):
                action[...] = np.frombuffer(part.tobytes(), action.dtype).reshape(action.shape)
            view["valid"].fill(False)
            try:
                self._step(b)
            except Exception:
                # An episode that has drifted from the original may reject the original's actions.
                return False
        return True

    def render(self) -> np.ndarray | None:
        return self.games[0].render()

    def close(self) -> None:
        for game in self.games:
            game.close()


def _success(infos: Mapping[Agent, Any]) -> float:
    flags = [
        float(info["is_success"])
        for info in infos.values()
        if isinstance(info, Mapping) and "is_success" in info
    ]
    return sum(flags) / len(flags) if flags else math.nan
