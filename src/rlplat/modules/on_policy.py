"""On-policy learning: a rollout, then epochs of minibatches over it."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from rlplat.algorithms.base import NOW, Algorithm
from rlplat.algorithms.policies import Member
from rlplat.algorithms.ppo import Ppo, PpoConfig
from rlplat.config import Config
from rlplat.data.actor import row_layout
from rlplat.data.batches import (
    Groups,
    Rows,
    as_trajectory,
    blank,
    by_team,
    gather,
    resident,
    rows_of,
)
from rlplat.devices.transfers import at_rest, to_device
from rlplat.envs.vector import frame_layout
from rlplat.modules.base import Needs
from rlplat.modules.synchronous import SynchronousModule
from rlplat.spec import Arrays, Layout, Trajectory, allocate, size_of


def _rollout_layout(cfg: Config, loss: Algorithm) -> Layout:
    return row_layout(loss.network, cfg.agent.unroll_length + 1, cfg.agent.num_envs)


class OnPolicyModule(SynchronousModule):
    loss: Ppo

    @classmethod
    def needs(cls, cfg: Config, loss: Algorithm) -> Needs:
        agent = cfg.agent
        assert isinstance(agent, PpoConfig)
        rows = (agent.unroll_length + 1) * agent.num_envs * len(loss.spec.agents)
        steps = agent.unroll_length * agent.num_envs * len(loss.spec.agents)
        rollouts = cfg.total_steps / (agent.unroll_length * agent.num_envs)
        return Needs(
            # The pass over a whole rollout keeps no gradients, so it needs about a quarter.
            batch_rows=max(min(agent.batch_size, rows), rows // 4),
            shared=frame_layout(loss.spec, agent.num_envs),
            rollout=size_of(_rollout_layout(cfg, loss)),
            updates=rollouts * agent.epochs * -(-steps // agent.batch_size),
            batch_steps=min(agent.sequence_length, agent.unroll_length),
        )

    @classmethod
    def trial_batch(cls, loss: Algorithm, rollout: Trajectory) -> Trajectory:
        if cls.cycle is not OnPolicyModule.cycle:
            return rollout
        obs, mask = ({k: x[NOW] for k, x in part.items()} for part in (rollout.obs, rollout.mask))
        state = None if rollout.state is None else rollout.state[NOW]
        alive, first, extra = rollout.alive[NOW], rollout.first[NOW], loss.prepare(rollout)
        return dataclasses.replace(
            rollout, obs=obs, mask=mask, state=state, alive=alive, first=first, extra=extra
        )

    def start(self) -> None:
        super().start()
        self.agent = self.loss.cfg
        self._rows = allocate(_rollout_layout(self.cfg, self.loss))
        self._discounted = np.zeros(self._rows["reward"].shape[1:])

    def cycle(self) -> None:
        step, rows = self.tally.steps, self._rows
        self.collector.actor.epsilon = self.loss.exploration(step)
        self.collector.unroll(rows)
        for member in self._members:
            self._learn(member, rows_of(member, rows, self.spec), step)

    def _learn(self, member: Member, rows: Rows, step: int) -> None:
        algorithm, policy = member.algorithm, member.name
        self._track_returns(member, rows)
        needs_own_state = algorithm.uses_state and not algorithm.spec.state_size
        if needs_own_state:
            rows = by_team(rows, Groups.of(algorithm.spec, teams=True))
        rows = resident(rows, self.place)
        rollout = as_trajectory(rows, self.place, policy=policy)
        if needs_own_state:
            rows["state"] = at_rest(algorithm.joint_state(rollout))

        steps = {name: x[:-1] for name, x in rows.items()}
        with self.ranks.pooling():
            fixed = algorithm.prepare(rollout)
        steps |= {f"extra/{name}": at_rest(values) for name, values in fixed.items()}
        for batch in self._minibatches(steps):
            self.learn_from(as_trajectory(batch, self.place, False, policy), step)
        with self.ranks.pooling():
            algorithm.observe(rollout)

    def _minibatches(self, steps: Rows) -> Iterator[Rows]:
        """Single steps, or when recurrent short sequences, each of one living agent."""
        agent, (total, _, slots) = self.agent, steps["valid"].shape
        length = min(agent.sequence_length, total) if agent.recurrent else 1
        acted = np.logical_or.reduceat(steps["valid"], np.arange(0, total, length))
        starts = np.array(acted.nonzero())
        own, (everyones,) = starts.shape[1], self.ranks.totals(starts.shape[1])
        count = -(-everyones // max(1, agent.batch_size * self.ranks.size // length))
        alone = Groups([(slot,) for slot in range(slots)])
        if not count:
            return
        parts = [x.size and slice(x[0], x[-1] + 1) for x in np.array_split(np.arange(own), count)]
        for _ in range(agent.epochs):
            chunks, copies, chosen = starts.take(self.rng.permutation(own), 1)
            times = chunks * length + np.arange(length)[:, None]
            beyond, times = times >= total, np.minimum(times, total - 1)
            for part in parts:
                if not part:
                    yield blank(steps, length, alone)
                    continue
                batch = gather(steps, times[:, part], copies[part], alone, chosen[part])
                if total % length:
                    batch["valid"][beyond[:, part]] = False
                yield batch

    def _track_returns(self, member: Member, rows: Arrays) -> None:
        """Feed the reward normaliser with each agent's discounted return so far."""
        algorithm: Any = member.algorithm
        if algorithm.returns is None:
            return
        seen, discounted = [], self._discounted[:, member.slots]
        for t, valid in enumerate(rows["valid"][:-1]):
            discounted[rows["first"][t]] = 0
            discounted = self.agent.gamma * discounted + rows["reward"][t]
            seen.append(discounted[valid])
        self._discounted[:, member.slots] = discounted
        with self.ranks.pooling():
            algorithm.returns.update(to_device(np.concatenate(seen), self.place))

    def save_progress(self, replay_folder: Path) -> dict[str, Any]:
        return super().save_progress(replay_folder) | {"discounted": self._discounted}

    def load_progress(self, saved: dict[str, Any], replay_folder: Path) -> None:
        super().load_progress(saved, replay_folder)
        self._discounted = saved["discounted"].numpy()
