"""Learning from replay: one step of every environment, and the updates that it has earned."""

from __future__ import annotations

import functools
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from rlplat.algorithms.base import Algorithm
from rlplat.config import Config, OffPolicyConfig, Sampling
from rlplat.envs.vector import frame_layout
from rlplat.errors import Refusal
from rlplat.experience.actor import row_layout
from rlplat.experience.batches import Groups, as_trajectory, by_team, rows_of, zero_rows
from rlplat.experience.priorities import Prioritised
from rlplat.experience.redeal import rows_for
from rlplat.experience.replay import Replay, replay_layout
from rlplat.experience.samplers import Episodes, Sampler, Sequences, Transitions
from rlplat.learning.policies import Member, members_in
from rlplat.modules.base import Needs
from rlplat.modules.synchronous import SynchronousModule
from rlplat.spec import Arrays, Layout, Trajectory, size_of
from rlplat.storage.atomic import damage_in
from rlplat.system.devices.transfers import CPU

log = logging.getLogger(__name__)

TYPICAL_EPISODE = 100
"""Steps. Only for the plan, which is made before any episode has been seen."""
TRIAL_STEPS = 2
"""The most in one sample of the preflight's trial update."""


def planned_rows(cfg: Config) -> int:
    """Of each environment in replay: its share of `agent.buffer_size`, or what the budget can fill.

    An episode's last observation has a row of its own, so a step fills two at most.
    """
    agent: Any = cfg.agent
    return int(
        min(agent.buffer_size, 2 * cfg.total_steps + agent.smallest_buffer) // agent.num_envs
    )


def _groups_of(agent: Any, algorithm: Algorithm) -> Sequence[Sequence[int]]:
    """The slots that one sample may hold."""
    by_settings: Sequence[Sequence[int]] = agent.groups_of(algorithm.spec)
    return algorithm.spec.teams if algorithm.uses_state else by_settings


def _sampler(
    agent: Any, sampling: Sampling, replay: Replay, groups: Groups, rng: np.random.Generator
) -> Sampler:
    kind, _, steps, burn_in, _ = sampling
    if kind == "episodes":
        return Episodes(replay, groups, rng)
    if kind == "sequences":
        sampler = Sequences(replay, groups, rng, steps, burn_in)
    else:
        sampler = Transitions(replay, groups, rng, steps, agent.gamma)
    exponents = agent.priority_exponents(0)
    return Prioritised(sampler, *exponents) if exponents else sampler


def _new_step(
    algorithm: Algorithm, rows: Arrays, device: torch.device, policy: str | None = None
) -> Trajectory:
    """What `observe` is given."""
    spec = algorithm.spec
    if algorithm.uses_state and not spec.state_size and len(spec.teams) > 1:
        rows = by_team(rows, Groups.of(spec, teams=True))
    return as_trajectory(rows, device, False, policy)


class OffPolicyModule(SynchronousModule):
    """The agent's settings say how batches are drawn, in `sampling`."""

    @classmethod
    def batch_shape(cls, agent: Any, loss: Algorithm) -> tuple[int, int, int]:
        """Rows, columns and agents of a batch."""
        kind, size, steps, burn_in, _ = agent.sampling
        steps = {"transitions": 1, "episodes": TYPICAL_EPISODE}.get(kind, burn_in + steps)
        return steps + 1, size, max(map(len, _groups_of(agent, loss)))

    def build_sampler(self) -> Sampler:
        return self._sampler_of(self._members[0])

    def _sampler_of(self, member: Member) -> Sampler:
        own = _groups_of(self.agent, member.algorithm)
        groups = Groups([[member.slots[i] for i in x] for x in own])
        return _sampler(self.agent, self.agent.sampling, self.replay, groups, self.rng)

    @classmethod
    def stored(cls, agent: Any, loss: Algorithm, rows: int, copies: int) -> Layout:
        layout = row_layout(loss.network, rows, copies)
        if agent.sampling.kind == "episodes":
            layout.pop("hidden", None)  # An episode starts from no memory.
        return layout

    @classmethod
    def needs(cls, cfg: Config, loss: Algorithm) -> Needs:
        rows, columns, agents = cls.batch_shape(cfg.agent, loss)
        agent: Any = cfg.agent
        if any(member.team for member in members_in(loss)):
            raise Refusal(
                f"{agent.name} sets uses_state, and with agent.policies=by_agent it replays one "
                "agent's steps, which do not make a state.\nGive the environment a state(), or "
                "use agent.policies=by_team or shared."
            )
        stored = cls.stored(agent, loss, planned_rows(cfg), agent.num_envs)
        a_step = {"agent_steps": len(loss.spec.agents), "episodes": 1 / TYPICAL_EPISODE}
        earned = (cfg.total_steps - agent.learning_starts) * a_step.get(agent.update_unit, 1)
        return Needs(
            batch_rows=rows * columns * agents,
            shared=frame_layout(loss.spec, cfg.agent.num_envs),
            replay=size_of(replay_layout(loss.spec, stored)),
            updates=max(1, earned / agent.update_every),
            batch_steps=rows - 1,
        )

    @classmethod
    def trial_batches(
        cls, cfg: Config, algorithm: Algorithm, size: int, device: torch.device
    ) -> tuple[Trajectory, Trajectory]:
        """For the preflight: `size` samples from a tiny replay, and a step to observe."""
        agent: Any = cfg.agent
        sampling = agent.sampling._replace(steps=min(agent.sampling.steps, TRIAL_STEPS))
        layout = cls.stored(agent, algorithm, sampling.burn_in + sampling.steps + 1, 1)
        rows, replay = zero_rows(layout), Replay(algorithm.spec, layout)
        rows["over"][-1] = True
        groups = Groups(_groups_of(agent, algorithm))
        sampler = _sampler(agent, sampling, replay, groups, np.random.default_rng(0))
        for t in range(replay.capacity):
            replay.append({name: x[t] for name, x in rows.items()})
            sampler.added()
        batch = sampler.sample(size)
        assert batch is not None
        step = _new_step(algorithm, {name: x[:1] for name, x in rows.items()}, device)
        return as_trajectory(batch, device), step

    def start(self) -> None:
        super().start()
        assert isinstance(self.cfg.agent, OffPolicyConfig)
        self.agent = self.cfg.agent
        home = self.place if self.cfg.hardware.replay == "device" else CPU
        copies = self.agent.num_envs
        layout = self.stored(self.agent, self.loss, planned_rows(self._whole), copies)
        self.replay = Replay(self.spec, layout, home, self.agent.buffer_size // copies)
        self.sampler = self.build_sampler()
        self._more_samplers = [self._sampler_of(member) for member in self._members[1:]]
        """Policies share the replay, and each draws its own agents' steps from it."""
        for member in self._members:
            member.algorithm.warm_started = self.cfg.init_from is not None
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
                member.algorithm.observe(_new_step(member.algorithm, rows, self.place, member.name))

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
            "uses_state": self.loss.uses_state,
            "sampler": self.sampler.state_dict(),
            "more_samplers": [sampler.state_dict() for sampler in self._more_samplers],
            "replay": plan.state,
            "replay_files": [name for _, _, name in plan.chunks],
        }

    def load_progress(self, saved: dict[str, Any], replay_folder: Path) -> None:
        super().load_progress(saved, replay_folder)
        self._paid = saved["paid"]
        self._learns_from = saved.get("learns_from", self.agent.learning_starts)
        lost = self.replay.load(replay_folder, saved["replay"])
        states = [saved["sampler"], *saved.get("more_samplers", ())]
        for member, sampler, state in zip(self._members, self._samplers, states, strict=True):
            spec, groups = member.algorithm.spec, _groups_of(self.agent, member.algorithm)
            before = spec.teams if saved.get("uses_state") else self.agent.groups_of(spec)
            if len(before) != len(groups):
                overlap = np.array([[bool({*x} & {*y}) for y in groups] for x in before])
                state = sampler.regrouped(state, overlap)
            sampler.load_state_dict(state)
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
        for row in rows_for(mine, each, states, replay_folder, self.spec, replay.limit):
            replay.append(row)
            for sampler in self._samplers:
                sampler.added()
