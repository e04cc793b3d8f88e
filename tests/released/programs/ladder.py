"""An adapter for a simulator with no standard interface."""

from dataclasses import dataclass

import numpy as np
from gymnasium import spaces

from rlplat.config import EnvConfig
from rlplat.envs.game import Game, Outcome
from rlplat.envs.spaces import describe_spaces

CLIMBER = "climber"


@dataclass(kw_only=True)
class LadderConfig(EnvConfig):
    rungs: int
    prize: float


class Ladder(Game):
    """Each rung shows one of three cues, and the action that matches it wins the prize."""

    def __init__(self, cfg, purpose):
        self.cfg = cfg

    def describe(self):
        return describe_spaces(
            {CLIMBER: (spaces.Box(0, 1, (3,)), spaces.Discrete(3))},
            masked=False,
            multi_agent=False,
            channels="auto",
            agent_id=False,
        )

    def reset(self, seed):
        self.rng, self.rung = np.random.default_rng(seed), 0
        return Outcome([CLIMBER], self.show(), {})

    def step(self, actions):
        reward = {CLIMBER: self.cfg.prize * (actions[CLIMBER] == self.cue)}
        self.rung += 1
        acting = [CLIMBER] if self.rung < self.cfg.rungs else []
        return Outcome(acting, self.show(), {}, reward)

    def show(self):
        self.cue = int(self.rng.integers(3))
        return {CLIMBER: np.eye(3, dtype=np.float32)[self.cue]}
