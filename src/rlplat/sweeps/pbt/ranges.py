"""The ranges of a population, which may only be of settings that can change in mid-run."""

from __future__ import annotations

import functools
import logging
from collections.abc import Mapping, Sequence
from typing import Any

import optuna
from omegaconf import DictConfig

from rlplat.config import Config, parse
from rlplat.config.run import flatten, merged
from rlplat.config.schedules import schedulable
from rlplat.config.validation import check_settings
from rlplat.errors import Refusal
from rlplat.runs.compose import App
from rlplat.sweeps.grid import Planned, Planner, require_own_folders
from rlplat.sweeps.pbt.history import Values
from rlplat.sweeps.pbt.selection import PbtConfig
from rlplat.sweeps.search.space import SearchSpace, sweeper_settings
from rlplat.system.seeding import derive

log = logging.getLogger(__name__)

AGENT = "agent."
MAX_TURNS = 100_000
"""Members times rounds. The history is one file, which is written again in each round."""


class _Planner(Planner):
    def lines(self, values: Sequence[object]) -> list[str]:
        """ε is no setting of its own: only a schedule gives it."""
        return [
            f"++agent.schedules.epsilon=[[0,{line.partition('=')[2]}]]"
            if line.lstrip("+").startswith("agent.epsilon=")
            else line
            for line in super().lines(values)
        ]


class MemberRanges(SearchSpace):
    """`space` is by the name of the agent's setting."""

    def __init__(self, app: App, master: DictConfig) -> None:
        self.cfg = check_settings(PbtConfig, sweeper_settings(master), "hydra.sweeper.")
        super().__init__(_Planner(app, master), master)
        for key in self.space:
            if not key.lstrip("+").startswith(AGENT):
                raise _cannot_change(key.lstrip("+"), "Give ranges for the agent's real numbers.")
        self.space = {key.lstrip("+").removeprefix(AGENT): x for key, x in self.space.items()}

    @functools.cached_property
    def model(self) -> Config:
        """A member's settings, as composed."""
        return self._composed(self._extreme_values(0), 0).cfg

    @functools.cached_property
    def names(self) -> list[str]:
        """Those of `space`, and those that follow one of them by interpolation."""
        agent, allowed = self.model.agent, schedulable(self.model.agent)
        listed = f"These of {agent.name}'s can: {', '.join(sorted(allowed))}."
        for name in self.space:
            if name not in allowed:
                raise _cannot_change(AGENT + name, listed)
        other_end = {name: ends[-1] for name, ends in self._ends.items()}
        one, other = (flatten(x.to_dict()) for x in (self.model, self._composed(other_end, 0).cfg))
        moving = [key for key in one if one[key] != other.get(key) and ".schedules." not in key]
        for key in moving:
            if key.removeprefix(AGENT) not in allowed:
                raise _cannot_change(f"{key} follows a range, and", listed)
        names = list(dict.fromkeys([*self.space, *(key.removeprefix(AGENT) for key in moving)]))
        for name in agent.schedules:
            key = f"agent.schedules.{name}"
            by_range = name == "epsilon" and name in self.space
            if not by_range and (name in names or one.get(key) != other.get(key)):
                raise Refusal(
                    f"{key} is given, and the population finds the schedules of its ranges.\n"
                    f"Set {key}=null, or drop the range."
                )
        return names

    def _composed(self, values: Mapping[str, Any], number: int) -> Planned:
        return super().plan(values, number)

    def plan(self, values: Mapping[str, Any], number: int) -> Planned:
        """A member that holds these values for ever, as schedules."""
        names, planned = self.names, self._composed(values, number)
        agent = planned.cfg.agent
        level = {x: [[0, getattr(agent, x)]] for x in names if x not in agent.schedules}
        cfg = parse(merged(planned.cfg.to_dict(), {"agent": {"schedules": level}}))
        return planned._replace(name=f"member={number}", cfg=cfg)

    def complete(self, values: Mapping[str, Any], number: int) -> Values:
        """With the values that follow these."""
        schedules = self.plan(values, number).cfg.agent.schedules
        return {name: float(schedules[name][0][1]) for name in self.names}

    def founders(self) -> list[Values]:
        """The draws with which a search of the same `seed` starts."""
        sampler = optuna.samplers.RandomSampler(derive(self.cfg.seed, 0))
        study = optuna.create_study(sampler=sampler)
        return [self.complete(study.ask(self.space).params, n) for n in range(self.cfg.population)]

    def ends_after(self, step: int) -> list[int]:
        """Of the rounds that are left. The last takes what is too little for another."""
        every, total = self.cfg.every, self.model.total_steps
        return [*range(step + every, total - every + 1, every), total] if step < total else []

    def extremes(self) -> list[Planned]:
        self.check()
        every, total = self.cfg.every, self.model.total_steps
        if total < 2 * every:
            raise Refusal(
                f"total_steps={total} has no room for two rounds of hydra.sweeper.every={every}, "
                f"so no member would be replaced.\nTry hydra.sweeper.every={max(1, total // 10)}."
            )
        jobs = super().extremes()
        require_own_folders(jobs)
        if self.model.agent.lr_decay_steps and "lr" in self.names:
            log.info("The schedule found for agent.lr takes the place of agent.lr_decay_steps.")
        return jobs

    def check(self) -> None:
        """All members must be scored in every round, after the same steps."""
        cfg, every = self.model, self.cfg.every
        if not cfg.eval.episodes:
            raise Refusal("Members are ranked by their evaluations. Set eval.episodes above 0.")
        limits: dict[str, object] = {"max_time": cfg.max_time}
        limits |= {f"trainer.{key}": cfg.trainer.get(key) for key in ("max_time", "max_epochs")}
        limits |= {
            f"callbacks.{name}": callback and callback["_target_"].endswith(".EarlyStopping")
            for name, callback in cfg.callbacks.items()
        }
        if key := next((key for key, given in limits.items() if given), None):
            raise Refusal(
                f"{key} would stop some members early, and they are ranked after equal steps.\n"
                f"Set {key}=null, and limit total_steps."
            )
        if every < (rollout := cfg.agent.num_envs * cfg.agent.unroll_length):
            raise Refusal(
                f"hydra.sweeper.every={every} is less than one rollout, agent.num_envs × "
                f"agent.unroll_length.\nTry hydra.sweeper.every={rollout} or more."
            )
        if (turns := cfg.total_steps // every * self.cfg.population) > MAX_TURNS:
            raise Refusal(
                f"Members times rounds make {turns:,} jobs, and may make {MAX_TURNS:,} at most.\n"
                "Raise hydra.sweeper.every, or lower hydra.sweeper.population."
            )


def _cannot_change(what: str, advice: str) -> Refusal:
    return Refusal(
        f"{what} cannot change during a run, so a population cannot vary it.\n{advice}\n"
        "Give it one value, or search it with hydra/sweeper=optuna."
    )
