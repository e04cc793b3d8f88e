"""A vector environment in each autoreset mode, and an environment that has things to set."""

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, VectorEnv


class Clocks(VectorEnv):
    """Shows each episode's age and length. An odd length is a time limit, an even one an end."""

    single_observation_space = spaces.Dict(clock=spaces.Box(0, 99, (2,)))
    single_action_space = spaces.Discrete(2)

    def __init__(self, num_envs, mode, endless=False):
        self.num_envs, self.mode, self.endless = num_envs, AutoresetMode[mode], endless
        self.metadata = {"autoreset_mode": self.mode}
        self.clock, self.ended = np.zeros((num_envs, 2), np.float32), np.zeros(num_envs, bool)

    def start(self, rows):
        lengths = self.np_random.integers(2, 5 + 4 * np.arange(self.num_envs))
        self.clock[rows] = np.stack([0 * lengths, lengths], 1)[rows]
        self.clock[0, 1] = 99 if self.endless else self.clock[0, 1]
        self.ended = self.ended & ~rows

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.start((options or {}).get("reset_mask", np.ones(self.num_envs, bool)))
        return {"clock": self.clock}, {}

    def step(self, actions):
        assert actions.shape == (self.num_envs,)
        assert self.mode == AutoresetMode.NEXT_STEP or not self.ended.any()
        resting = self.ended
        self.clock[:, 0] += 1
        self.start(resting)
        age, length = self.clock.T.copy()
        ended = self.ended = age == length
        info = {"age": age, "_age": ~resting}
        if self.mode == AutoresetMode.SAME_STEP and ended.any():
            last = np.array([{"clock": x.copy()} for x in self.clock], object)
            info = {"age": age, "_age": ~ended, "final_obs": np.where(ended, last, None)}
            info["final_info"] = {"age": age, "_age": ended}
            self.start(ended)
        cut = ended & (length % 2 == 1)
        return {"clock": self.clock}, 1.0 * ~resting, ended & ~cut, cut, info


class Dial(gymnasium.Env):
    """Pays `pay` for each of `length` steps, and reports its age."""

    observation_space = spaces.Box(0, 99, (1,))
    action_space = spaces.Discrete(2)

    def __init__(self, length=3, pay=1.0):
        self.length, self.pay = length, pay

    def reset(self, *, seed=None, options=None):
        self.age = 0
        return np.float32([self.length]), {}

    def step(self, action):
        assert type(self.length) is int
        self.age += 1
        info = {"age": self.age, "more": {"odd": 1} if self.age % 2 else {}}
        return np.float32([self.length - self.age]), self.pay, self.age == self.length, False, info


gymnasium.register("Clocks-v0", vector_entry_point=Clocks)
gymnasium.register("Dial-v0", Dial)


class Strict(gymnasium.Env):
    """Allows one action at a time, and raises at any other."""

    observation_space = action_space = spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.observe()

    def observe(self):
        self.legal = int(self.np_random.integers(3))
        return self.legal, {"action_mask": np.arange(3) == self.legal}

    def step(self, action):
        assert action == self.legal, "an illegal action was taken"
        obs, info = self.observe()
        return obs, 1.0, self.np_random.random() < 0.2, False, info


def strict(num_envs, mode):
    return gymnasium.vector.SyncVectorEnv([Strict] * num_envs, autoreset_mode=AutoresetMode[mode])


gymnasium.register("Strict-v0", vector_entry_point=strict)


def own_atari(num_envs, **kwargs):
    from ale_py.vector_env import AtariVectorEnv

    return AtariVectorEnv("pong", num_envs, img_height=8, img_width=8, num_threads=1, **kwargs)


gymnasium.register("OwnAtari-v0", vector_entry_point=own_atari)
