"""A PettingZoo task: one agent aims one number at 0.5, and the other two numbers at -0.5."""

import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv

MARKS = {"one": np.float32([0.5]), "two": np.float32([-0.5, -0.5])}


class Archers(ParallelEnv):
    possible_agents = tuple(MARKS)

    def observation_space(self, agent):
        return spaces.Box(0, 1, (1,))

    def action_space(self, agent):
        return spaces.Box(-1, 1, MARKS[agent].shape)

    def reset(self, seed=None, options=None):
        self.agents = list(MARKS)
        return dict.fromkeys(MARKS, np.ones(1, np.float32)), {}

    def step(self, actions):
        self.agents = []
        reward = {agent: 1 - abs(actions[agent] - mark).mean() for agent, mark in MARKS.items()}
        return {}, reward, dict.fromkeys(MARKS, True), {}, {}


parallel_env = Archers
