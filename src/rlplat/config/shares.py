"""One learner's part of a run. The settings hold totals, whatever `hardware.learners` is."""

from __future__ import annotations

import copy
import math

from rlplat.config.agents import OffPolicyConfig
from rlplat.config.run import Config
from rlplat.errors import Refusal
from rlplat.system.seeding import Stream, derive

SHARED_OUT = ("num_envs", "batch_size", "buffer_size")


def share_of(cfg: Config, rank: int = 0) -> Config:
    """The settings with which that learner collects and learns, as if it were alone."""
    learners = cfg.hardware.learners
    if learners == 1:
        return cfg
    share = copy.deepcopy(cfg)
    share.hardware.learners = 1
    for name in vars(cfg.agent).keys() & SHARED_OUT:
        setattr(share.agent, name, max(1, getattr(cfg.agent, name) // learners))
    if rank:
        share.seed = derive(cfg.seed, Stream.LEARNERS, rank)
    return share


def check_shares(cfg: Config, resuming: bool = False) -> None:
    """Refuses totals that the learners cannot share equally."""
    agent, learners = cfg.agent, cfg.hardware.learners
    if learners == 1:
        return
    units = {"num_envs": 1, "batch_size": 1}
    if isinstance(agent, OffPolicyConfig):  # A recurrent DQN counts its batch in steps.
        units["batch_size"] = max(1, agent.batch_size // agent.sampling.size)
    totals = {name: (getattr(agent, name), x) for name, x in units.items() if name in vars(agent)}
    uneven = {
        name: -(-total // (unit * learners)) * unit * learners
        for name, (total, unit) in totals.items()
        if total // unit % learners
    }
    if uneven:
        given = " or ".join(f"agent.{name}={totals[name][0]}" for name in uneven)
        common = math.gcd(*(total // unit for total, unit in totals.values()))
        fewer = max(count for count in range(1, learners) if common % count == 0)
        larger = " ".join(f"agent.{name}={total}" for name, total in uneven.items())
        raise Refusal(
            f"{learners} learners cannot share {given} equally.\n"
            f"Try {'' if resuming else f'{larger}, or '}hardware.learners={fewer}."
        )
