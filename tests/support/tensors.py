"""Simulators that take and give tensors, and algorithms that act in ways of their own."""

import dataclasses

import gymnasium
import torch
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, VectorEnv

from rlplat.algorithms.dqn import QLearning
from rlplat.algorithms.ppo import Ppo
from rlplat.envs.tensor import TensorTask, Transition
from rlplat.experience.samplers import Relabelled
from rlplat.modules.off_policy import OffPolicyModule

SEEN = []


class TensorClocks(VectorEnv):
    """`vectors.Clocks` as Isaac Lab would have it: it looks at no value, and draws globally."""

    single_observation_space = spaces.Dict(
        clock=spaces.Box(0, 99, (2,)), critic=spaces.Box(-1, 1, (1,))
    )
    single_action_space = spaces.Box(-2, 2, (1,))

    def __init__(self, num_envs, mode="SAME_STEP", device="cpu"):
        self.num_envs, self.mode = num_envs, AutoresetMode[mode]
        self.metadata = {"autoreset_mode": self.mode}
        self.rows = torch.arange(num_envs, device=device)
        self.age = self.length = torch.zeros_like(self.rows)
        self.ended = self.rows < 0

    def start(self, which):
        draws = torch.rand(self.num_envs, device=self.rows.device)
        self.length = (2 + draws * (3 + self.rows)).long().where(which, self.length)
        self.age, self.ended = self.age * ~which, self.ended & ~which

    def see(self):
        clock = torch.stack([self.age, self.length], 1).float()
        return {"clock": clock, "critic": clock[:, :1].cos()}

    def reset(self, *, seed=None, options=None):
        if seed is not None:
            torch.manual_seed(seed)
        self.start((options or {}).get("reset_mask", self.rows >= 0))
        return self.see(), {}

    def step(self, actions):
        assert (actions.shape, actions.device) == ((self.num_envs, 1), self.rows.device)
        resting = self.ended
        self.age = self.age + 1
        self.start(resting)
        ended = self.ended = self.age == self.length
        cut, info = ended & (self.length % 2 == 1), {"age": self.age, "push": actions}
        if self.mode == AutoresetMode.SAME_STEP:
            info |= {"final_obs": self.see(), "final_info": dict(info)}
            self.start(ended)
            info["age"] = self.age
        return self.see(), 1.0 * ~resting, ended & ~cut, cut, info


gymnasium.register("TensorClocks-v0", vector_entry_point=TensorClocks)


class Fuse(TensorTask):
    """Shows its age. About one step in ten gives a NaN, as an observation or as a reward."""

    observation_space, action_space, max_steps = spaces.Box(0, 9, (1,)), spaces.Discrete(2), 5

    def __init__(self, fault="observation"):
        self.fault = fault

    def reset(self, random):
        return 0 * random.uniform(1)

    def step(self, state, action, random):
        blown = torch.where(random.uniform(1) < 0.1 * (state > 2), torch.nan, 0.0)
        state, reward = state + 1, torch.ones_like(state)
        state, reward = (
            (state + blown, reward) if self.fault == "observation" else (state, reward + blown)
        )
        return Transition(state, reward[:, 0], action < 0)


class _Watching:
    """Records what it saw, and shows each batch to the tests."""

    def act(self, seen, greedy, epsilon):
        extra = {"last": seen.last_action["action"], "twice": 2 * next(iter(seen.obs.values()))}
        return super().act(seen, greedy, epsilon)._replace(extra=extra)

    def forward(self, batch):
        SEEN.append(batch)
        return super().forward(batch)


class WatchingPpo(_Watching, Ppo): ...


class WatchingQ(_Watching, QLearning): ...


class Alternating(Ppo):
    """Greedily, it takes the action that it did not take last."""

    def act(self, seen, greedy, epsilon):
        decision = super().act(seen, greedy, epsilon)
        return (
            decision._replace(action={"action": 1 - seen.last_action["action"]})
            if greedy
            else decision
        )


class Contrary(Ppo):
    def act(self, seen, greedy, epsilon):
        decision = super().act(seen, greedy, epsilon)
        return decision._replace(action={"action": 1 - decision.action["action"]})


class Reckless(Ppo):
    def act(self, seen, greedy, epsilon):
        decision = super().act(seen, greedy, epsilon)
        return decision._replace(action={"action": 0 * decision.action["action"]})


class Forgetful(Ppo):
    def act(self, seen, greedy, epsilon):
        return super().act(seen, greedy, epsilon)._replace(memory=None)


class Clashing(Ppo):
    def act(self, seen, greedy, epsilon):
        return super().act(seen, greedy, epsilon)._replace(extra={"advantage": seen.obs["obs"]})


class Hindsight(OffPolicyModule):
    def build_sampler(self):
        return Relabelled(self.replay, self.relabel, rng=self.rng)

    def relabel(self, batch, later):
        return dataclasses.replace(batch, reward=later.obs["obs"][1:, ..., 0])


class Misshapen(Ppo):
    def act(self, seen, greedy, epsilon):
        decision = super().act(seen, greedy, epsilon)
        return decision._replace(action={"action": decision.action["action"][:, None]})


class Dated(QLearning):
    def explore(self, scores, masks, epsilon, rng):
        return scores
