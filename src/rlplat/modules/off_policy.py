"""Q-learning from replay: one step of every copy, and the updates that it has earned."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from rlplat.algorithms.base import Algorithm
from rlplat.algorithms.dqn import QLearning
from rlplat.config import Config, ReplayConfig
from rlplat.data.actor import row_layout
from rlplat.data.batches import as_trajectory
from rlplat.data.replay import Replay, replay_layout
from rlplat.data.samplers import Sampler
from rlplat.envs.vector import frame_layout
from rlplat.modules.base import Needs
from rlplat.modules.synchronous import SynchronousModule
from rlplat.spec import Layout, size_of


class OffPolicyModule(SynchronousModule):
    """A subclass chooses how batches are drawn."""

    loss: QLearning

    @classmethod
    def batch_shape(cls, agent: Any, loss: Algorithm) -> tuple[int, int, int]:
        """Rows, columns and agents of a batch."""
        raise NotImplementedError

    def build_sampler(self) -> Sampler:
        raise NotImplementedError

    @classmethod
    def stored(cls, agent: Any, loss: Algorithm) -> Layout:
        return row_layout(loss.network, agent.buffer_size // agent.num_envs, agent.num_envs)

    @classmethod
    def needs(cls, cfg: Config, loss: Algorithm) -> Needs:
        rows, columns, agents = cls.batch_shape(cfg.agent, loss)
        return Needs(
            batch_rows=rows * columns * agents,
            shared=frame_layout(loss.spec, cfg.agent.num_envs),
            replay=size_of(replay_layout(loss.spec, cls.stored(cfg.agent, loss))),
        )

    def start(self) -> None:
        super().start()
        assert isinstance(self.cfg.agent, ReplayConfig)
        self.agent = self.cfg.agent
        self.replay = Replay(self.spec, self.stored(self.agent, self.loss))
        self.sampler = self.build_sampler()
        self._batch_size = self.batch_shape(self.agent, self.loss)[1]
        self._paid = 0.0
        """How many of `update_unit` have had their updates."""

    def cycle(self) -> None:
        agent, tally = self.agent, self.tally
        self.collector.actor.epsilon = agent.epsilon_at(tally.steps)
        self.collector.begin()
        earned = getattr(tally, agent.update_unit)
        if tally.steps < agent.learning_starts:
            self._paid = earned
        while earned - self._paid >= agent.update_every:  # while workers step the environments
            self._paid += agent.update_every
            self._learn()
        self.replay.append(self.collector.finish())
        self.sampler.added()

    def _learn(self) -> None:
        batch = self.sampler.sample(self._batch_size)
        result = batch and self.optimiser.update(as_trajectory(batch, self.place), self.tally.steps)
        if not result:
            return
        self.sampler.learnt(result.errors)
        self.tally.measure("train/epsilon", self.collector.actor.epsilon or 0.0)
        if self.tally.updates % self.agent.target_every == 0:
            self.loss.update_target()

    def save_progress(self, replay_folder: Path) -> dict[str, Any]:
        return super().save_progress(replay_folder) | {
            "paid": self._paid,
            "sampler": self.sampler.state_dict(),
            "replay": self.replay.save(replay_folder),
            "replay_files": self.replay.files(),
        }

    def load_progress(self, saved: dict[str, Any], replay_folder: Path) -> None:
        super().load_progress(saved, replay_folder)
        self._paid = saved["paid"]
        self.replay.load(replay_folder, saved["replay"])
        self.sampler.load_state_dict(saved["sampler"])
