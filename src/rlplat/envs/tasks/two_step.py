"""The two-step game of Rashid et al. (2018), "QMIX", as a PettingZoo environment.

The first agent's first action picks the second state. One always pays 7. The other pays by both
agents' actions, in a way that no sum of per-agent values can represent.
"""

from __future__ import annotations

from typing import Any, ClassVar

import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv

from rlplat.envs.adapters.drawing import draw_grid

START, SAFE, RISKY = range(3)
PAYOFF = {SAFE: ((7, 7), (7, 7)), RISKY: ((0, 1), (1, 8))}


class TwoStep(ParallelEnv):
    metadata: ClassVar[dict[str, Any]] = {"name": "two_step", "render_modes": ["rgb_array"]}

    def __init__(self, render_mode: str | None = None) -> None:
        self.possible_agents = ["agent_0", "agent_1"]
        self.observation_spaces = dict.fromkeys(self.possible_agents, spaces.Discrete(3))
        self.action_spaces = dict.fromkeys(self.possible_agents, spaces.Discrete(2))
        self.render_mode = render_mode
        self._stage = START

    def observation_space(self, agent: str) -> spaces.Space:
        return self.observation_spaces[agent]

    def action_space(self, agent: str) -> spaces.Space:
        return self.action_spaces[agent]

    def reset(self, seed: int | None = None, options: Any = None) -> Any:
        self.agents, self._stage = list(self.possible_agents), START
        return self._both(START), self._both({})

    def step(self, actions: dict[str, int]) -> Any:
        first, second = (actions[agent] for agent in self.possible_agents)
        if self._stage == START:
            self._stage, reward = (SAFE, RISKY)[first], 0
        else:
            self.agents, reward = [], PAYOFF[self._stage][first][second]
        return tuple(map(self._both, (self._stage, reward, not self.agents, False, {})))

    def state(self) -> np.ndarray:
        return np.eye(3, dtype=np.float32)[self._stage]

    def render(self) -> np.ndarray:
        return draw_grid(self.state()[None].astype(int), ((225, 225, 225), (45, 100, 190)))

    def _both(self, value: Any) -> dict[str, Any]:
        return dict.fromkeys(self.possible_agents, value)


parallel_env = TwoStep
