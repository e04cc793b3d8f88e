"""What `hardware.compile` comes to, from the settings and the hardware alone."""

from __future__ import annotations

from typing import TYPE_CHECKING

from rlplat.algorithms.base import Algorithm
from rlplat.algorithms.groups import trained
from rlplat.algorithms.policies import members_in
from rlplat.config import Config
from rlplat.networks.encoders import Convolutions

if TYPE_CHECKING:
    from rlplat.modules.base import Needs

FEWEST_UPDATES = 7_500
"""Compiling takes about as long as it saves over so many updates of a small network."""
FEWEST_PASSES = 75_000
SHORTEST_SECONDS = 120
MOST_PRODUCTS = 2e8
"""Weights times observations, on a CPU. Beyond it the cost is arithmetic, and not calls."""
LONGEST_RECURRENCE = 128
"""Steps. A graph holds each one, so a longer recurrence takes many minutes to compile."""


def why_eager(cfg: Config, loss: Algorithm, needs: Needs) -> str | None:
    """None if updates should be compiled."""
    if cfg.hardware.compile != "auto":
        return None if cfg.hardware.compile else "hardware.compile=false"
    members, agent = members_in(loss), cfg.agent
    updates = needs.updates or cfg.total_steps / (agent.unroll_length * agent.num_envs)
    if updates < FEWEST_UPDATES or (cfg.max_time or SHORTEST_SECONDS) < SHORTEST_SECONDS:
        return "the run is too short to repay compiling"
    if agent.recurrent and (needs.batch_steps or agent.unroll_length) > LONGEST_RECURRENCE:
        return "the sequences are too long to compile"
    weights = sum(x.numel() for x in trained(loss)) / len(members)
    convolves = any(isinstance(layer, Convolutions) for layer in loss.modules())
    if cfg.hardware.device == "cpu" and (convolves or weights * needs.batch_rows > MOST_PRODUCTS):
        return "the network is too large to gain from compiling"
    return None


def repays_acting(cfg: Config) -> bool:
    """For a run that compiles its updates, whether it should compile its policy's pass too."""
    return cfg.hardware.compile is True or cfg.total_steps / cfg.agent.num_envs >= FEWEST_PASSES
