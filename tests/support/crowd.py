"""A PettingZoo task in which one agent dies early, one joins late, and one is there throughout."""

import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv

LIVES = {"early": range(2), "late": range(3, 6), "steady": range(6)}
PAY = {"early": 1.0, "late": 10.0, "steady": 100.0}


class Crowd(ParallelEnv):
    def __init__(self, unlike=False, with_state=False):
        self.possible_agents, self.unlike = list(LIVES), unlike
        if with_state:
            self.state = lambda: np.float32([self.age, 7])

    def observation_space(self, agent):
        return spaces.Box(0, 9, (3 if self.unlike and agent == "late" else 1,))

    def action_space(self, agent):
        return spaces.Discrete(5 if self.unlike and agent == "early" else 2)

    def reset(self, seed=None, options=None):
        self.age, self.agents = 0, ["early", "steady"]
        return self.observe(self.agents), {}

    def step(self, actions):
        assert set(actions) == set(self.agents)
        assert all(self.action_space(agent).contains(x) for agent, x in actions.items())
        self.age += 1
        self.agents = [agent for agent, life in LIVES.items() if self.age in life]
        present = {*actions, *self.agents}
        reward = {agent: PAY[agent] * (agent in actions) for agent in present}
        died = {agent: agent == "early" and agent not in self.agents for agent in present}
        return self.observe(present), reward, died, dict.fromkeys(present, self.age == 6), {}

    def observe(self, agents):
        return {a: np.full(self.observation_space(a).shape, self.age, np.float32) for a in agents}


parallel_env = Crowd
