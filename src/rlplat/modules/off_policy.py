"""Learning from replay: one step of every environment, and the updates that it has earned."""

from __future__ import annotations

import functools
import logging
from pathlib import Path
from typing import Any

from rlplat.algorithms.base import Algorithm
from rlplat.algorithms.policies import Member
from rlplat.config import Config, OffPolicyConfig
from rlplat.data.actor import row_layout
from rlplat.data.batches import Groups, as_trajectory, rows_of
from rlplat.data.priorities import Prioritised
from rlplat.data.redeal import rows_for
from rlplat.data.replay import Replay, replay_layout
from rlplat.data.samplers import Episodes, Sampler, Sequences, Transitions
from rlplat.devices.transfers import CPU
from rlplat.envs.vector import frame_layout
from rlplat.modules.base import Needs
from rlplat.modules.synchronous import SynchronousModule
from rlplat.spec import Layout, size_of
from rlplat.storage.atomic import damage_in

log = logging.getLogger(__name__)

TYPICAL_EPISODE = 100
"""Steps. Only for the plan, which is made before any episode has been seen."""


class OffPolicyModule(SynchronousModule):
    """The agent's settings say how batches are drawn, in `sampling`."""

    @classmethod
    def batch_shape(cls, agent: Any, loss: Algorithm) -> tuple[int, int, int]:
        """Rows, columns and agents of a batch."""
        kind, size, steps, burn_in, _ = agent.sampling
        steps = {"transitions": 1, "episodes": TYPICAL_EPISODE}.get(kind, burn_in + steps)
        return steps + 1, size, max(map(len, agent.groups_of(loss.spec)))

    def build_sampler(self) -> Sampler:
        return self._sampler_of(self._members[0])

    def _sampler_of(self, member: Member) -> Sampler:
        kind, _, steps, burn_in, _ = self.agent.sampling
        own = self.agent.groups_of(member.algorithm.spec)
        common = (self.replay, Groups([[member.slots[i] for i in x] for x in own]), self.rng)
        if kind == "episodes":
            return Episodes(*common)
        if kind == "sequences":
            sampler = Sequences(*common, steps, burn_in)
        else:
            sampler = Transitions(*common, steps, self.agent.gamma)
        exponents = self.agent.priority_exponents(self.tally.steps)
        return Prioritised(sampler, *exponents) if exponents else sampler

    @classmethod
    def stored(cls, agent: Any, loss: Algorithm) -> Layout:
        layout = row_layout(loss.network, agent.buffer_size // agent.num_envs, agent.num_envs)
        if agent.sampling.kind == "episodes":
            layout.pop("hidden", None)  # An episode starts from no memory.
        return layout

    @classmethod
    def needs(cls, cfg: Config, loss: Algorithm) -> Needs:
        rows, columns, agents = cls.batch_shape(cfg.agent, loss)
        agent: Any = cfg.agent
        a_step = {"agent_steps": len(loss.spec.agents), "episodes": 1 / TYPICAL_EPISODE}
        earned = (cfg.total_steps - agent.learning_starts) * a_step.get(agent.update_unit, 1)
        return Needs(
            batch_rows=rows * columns * agents,
            shared=frame_layout(loss.spec, cfg.agent.num_envs),
            replay=size_of(replay_layout(loss.spec, cls.stored(cfg.agent, loss))),
            updates=max(1, earned / agent.update_every),
            batch_steps=rows - 1,
        )

    def start(self) -> None:
        super().start()
        assert isinstance(self.cfg.agent, OffPolicyConfig)
        self.agent = self.cfg.agent
        home = self.place if self.cfg.hardware.replay == "device" else CPU
        self.replay = Replay(self.spec, self.stored(self.agent, self.loss), home)
        self.sampler = self.build_sampler()
        self._more_samplers = [self._sampler_of(member) for member in self._members[1:]]
        """Policies share the replay, and each draws its own agents' steps from it."""
        self._observers = [member for member in self._members if member.algorithm.observes]
        self._batch_size = self.batch_shape(self.agent, self.loss)[1]
        self._paid = float(getattr(self.tally, self.agent.update_unit))
        """How many of `update_unit` have had their updates."""
        self._learns_from = self.tally.steps + self.agent.learning_starts

    def cycle(self) -> None:
        agent, tally = self.agent, self.tally
        self.collector.actor.epsilon = self.loss.exploration(tally.steps)
        self.collector.begin()
        earned = getattr(tally, agent.update_unit)
        if tally.steps < self._learns_from:
            self._paid = earned
        while earned - self._paid >= agent.update_every:  # while workers step the environments
            vars(self)["_paid"] += agent.update_every  # PyTorch's `__setattr__` is slow.
            for member, sampler in zip(self._members, self._samplers, strict=True):
                self._learn(member, sampler)
        row = self.collector.finish()
        self.replay.append(row)
        self.sampler.added()
        for sampler in self._more_samplers:
            sampler.added()
        for member in self._observers:
            rows = rows_of(member, {name: x[None] for name, x in row.items()}, self.spec)
            with self.ranks.pooling():
                member.algorithm.observe(as_trajectory(rows, self.place, False, member.name))

    @property
    def _samplers(self) -> list[Sampler]:
        return [self.sampler, *self._more_samplers]

    def _learn(self, member: Member, sampler: Sampler) -> None:
        step = self.tally.steps
        sampler.follow(self.agent, step)
        rows = sampler.sample(self._batch_size)
        if self.ranks.any(not rows) or not rows:
            return
        batch = as_trajectory(member.own(rows), self.place, policy=member.name)
        if not (result := self.learn_from(batch, step)):
            return
        sampler.learnt(result.errors)
        if (epsilon := self.collector.actor.epsilon) is not None:
            self.tally.measure("train/epsilon", epsilon)
        if exponents := self.agent.priority_exponents(step):
            self.tally.measure("train/priority_beta", exponents[1])

    def save_progress(self, replay_folder: Path) -> dict[str, Any]:
        plan = self.replay.plan()
        self.write_files(functools.partial(self.replay.write, plan), replay_folder)
        return super().save_progress(replay_folder) | {
            "paid": self._paid,
            "learns_from": self._learns_from,
            "sampler": self.sampler.state_dict(),
            "more_samplers": [sampler.state_dict() for sampler in self._more_samplers],
            "replay": plan.state,
            "replay_files": [name for _, _, name in plan.chunks],
        }

    def load_progress(self, saved: dict[str, Any], replay_folder: Path) -> None:
        super().load_progress(saved, replay_folder)
        self._paid = saved["paid"]
        self._learns_from = saved.get("learns_from", self.agent.learning_starts)
        states = [saved["sampler"], *saved.get("more_samplers", ())]
        for sampler, state in zip(self._samplers, states, strict=True):
            sampler.load_state_dict(state)
        lost = self.replay.load(replay_folder, saved["replay"])
        if self.ranks.any(bool(len(lost))):
            for sampler in self._samplers:
                sampler.forget(lost)
            (left,) = self.ranks.totals(int(self.replay.arrays["valid"].any(-1).sum()))
            self._learns_from = self.tally.steps + max(0, self.agent.learning_starts - left)
            log.warning(
                "Some replay is gone or damaged. The run goes on with the %s steps that are left.",
                f"{left:,}",
            )

    def share_progress(self, saved: list[dict[str, Any]], replay_folder: Path) -> None:
        """Priorities start afresh. So does all of replay, if one of its files is lost."""
        super().share_progress(saved, replay_folder)
        replay, states, first = self.replay, [x["replay"] for x in saved], self.ranks.rank
        mine = range(first * replay.copies, (first + 1) * replay.copies)
        each = replay.copies * self.ranks.size // len(saved)
        files = [replay_folder / name for state in states for *_, name in state["chunks"]]
        if any(map(damage_in, files)):
            log.warning("Some replay is gone or damaged, so the run goes on with none.")
            return
        self._paid = saved[0]["paid"]
        self._learns_from = saved[0].get("learns_from", self.agent.learning_starts)
        for row in rows_for(mine, each, states, replay_folder, self.spec, replay.capacity):
            replay.append(row)
            for sampler in self._samplers:
                sampler.added()
