"""Drives a `BatchedGame` through a frame, with no loop over its environments."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from rlplat.envs.batched import Batch, BatchedGame
from rlplat.envs.curriculum import Curriculum
from rlplat.envs.game import Misreport
from rlplat.envs.small_arrays import clearer, count
from rlplat.envs.space_codec import BatchCodec
from rlplat.envs.spaces import MASK
from rlplat.envs.step_log import StepLog
from rlplat.envs.vector import VectorEnv
from rlplat.spec import Arrays, EnvSpec
from rlplat.system.heartbeat import beat
from rlplat.system.seeding import episode_seed


class BatchedEnv(VectorEnv):
    """Under `spec.lockstep` the simulator cannot step some rows while others start an episode.

    So the rows in play are `held` for one step of the frame, in which the others start.
    """

    def __init__(
        self,
        game: BatchedGame,
        spec: EnvSpec,
        frame: Arrays,
        seed: int,
        first: int,
        curriculum: Curriculum,
    ) -> None:
        self.game, self.spec, self.frame = game, spec, frame
        self._seed, self._first, self._curriculum = seed, first, curriculum
        self._codec = BatchCodec(spec, frame)
        self._acting = np.zeros_like(frame["valid"])
        self._seeds = np.zeros(len(frame["over"]), np.int64)
        news = ["first", "reward", "late_reward", "terminated", "truncated"]
        self._clear = clearer(frame[x] for x in news)
        self._log = StepLog(spec, frame, game.independent)

    def receive(self) -> Sequence[int]:
        frame, lockstep = self.frame, self.spec.lockstep
        self._log.add()
        over = frame["over"]
        playing, ended = ~over, count(over)
        self._clear()
        if ended:
            self._acting[over] = False
        if self._curriculum:
            self._curriculum.apply(self.game, int(frame["clock"][0]))
        stepping = ended < len(over) and not (lockstep and frame["held"].any())
        if stepping:
            self._read("step", playing, self.game.step(playing, self._codec.actions()))
        if ended and not (lockstep and stepping):
            starting = over & ~frame["paused"]
            if count(starting):
                self._reset(starting, everyone=ended == len(over))
        np.logical_not(self._acting.any(1) if self.spec.multi_agent else self._acting[:, 0], over)
        np.logical_or(self._acting, frame["truncated"], frame["alive"])
        frame["valid"][...] = self._acting
        if lockstep:
            frame["held"][:] = ~over & bool(stepping and (over & ~frame["paused"]).any())
            frame["valid"][frame["held"]] = False
        beat()
        return ()

    def _reset(self, starting: np.ndarray, everyone: bool) -> None:
        """With `everyone`, a simulator that can only be reset as a whole may be."""
        episodes = self.frame["episode"]
        for row in starting.nonzero()[0].tolist():
            self._seeds[row] = episode_seed(self._seed, self._first + row, episodes.item(row) + 1)
        batch = self.game.reset(starting | everyone, self._seeds.copy())
        if np.count_nonzero(started := starting & batch.started):
            episodes += started
            self._read("reset", started, batch)

    def _read(self, method: str, rows: np.ndarray, batch: Batch) -> None:
        frame = self.frame
        try:
            if method == "reset":
                self._acting[rows] = frame["first"][rows] = True
                seeing = self._acting & rows[:, None]
            else:
                seeing = self._read_step(rows, batch)
            self._codec.write(batch.obs, batch.info.get(MASK), seeing)
            if self.spec.state_size:
                frame["state"][rows] = np.reshape(batch.state, frame["state"].shape)[rows]
        except (AttributeError, IndexError, KeyError, TypeError, ValueError) as error:
            raise Misreport.by(method, str(error)) from error

    def _read_step(self, rows: np.ndarray, batch: Batch) -> np.ndarray:
        frame, acted = self.frame, self._acting.copy()
        self._read_rewards(rows, np.asarray(batch.reward))
        for name in ("terminated", "truncated"):  # An agent that is both has terminated.
            flags = self._by_agent(name, getattr(batch, name))
            if np.count_nonzero(flags):
                self._acting ^= np.logical_and(flags, self._acting, frame[name])
        if batch.life_lost is not None:
            frame["terminated"] |= self._by_agent("life_lost", batch.life_lost) & self._acting
        frame["success"][:] = self._by_row(
            batch, "is_success" if "is_success" in batch.info else "success"
        )
        for column, key in enumerate(self.spec.info):
            frame["info"][:, column] = self._by_row(batch, key)
        return acted

    def _read_rewards(self, rows: np.ndarray, given: np.ndarray) -> None:
        """One reward for a whole row is for those who acted, not for those who have left."""
        size, agents = self._acting.shape
        if given.ndim > 1 and len(given) == size and given[0].size not in (1, agents):
            raise Misreport.of_objectives(f"reward has shape {given.shape[1:]}")
        reward = self._by_agent("reward", given)
        np.copyto(self.frame["reward"], reward, "unsafe", self._acting)
        if agents > 1 and reward.shape == (size, agents):
            late = rows[:, None] & ~self._acting & np.isfinite(reward)
            np.copyto(self.frame["late_reward"], reward, "unsafe", late)

    def _by_agent(self, name: str, given: Any) -> np.ndarray:
        values, (size, agents) = np.asarray(given), self._acting.shape
        if values.shape not in ((), (size,), (size, 1), (size, agents)):
            raise ValueError(f"{name} has shape {values.shape}, for {size} environments")
        return values[:, None] if values.ndim == 1 else values

    def _by_row(self, batch: Batch, key: str) -> Any:
        if key not in batch.info:
            return np.nan
        values = self._by_agent(f"info[{key!r}]", batch.info[key]).astype(float)
        return values.mean(1) if values.ndim else values

    def histories(self) -> list[Any]:
        others = [None] * (len(self._seeds) - 1)
        return [{"actions": None, "steps": self._log.saved(), "first": self._first}, *others]

    def restore(self, histories: list[Any]) -> list[bool]:
        saved = histories[0] if isinstance(histories[0], dict) else {}
        episodes = self.frame["episode"].copy()
        if saved.get("first") != self._first or not self._log.fits(saved.get("steps")):
            return [False] * len(histories)
        try:
            for _ in self._log.replay(saved["steps"]):
                self.receive()
        except Exception:  # A simulator that has drifted may reject the actions that it once took.
            return [False] * len(histories)
        return (self.frame["episode"] == episodes).tolist()

    def render(self) -> np.ndarray | None:
        return self.game.render()

    def close(self) -> None:
        self.game.close()
