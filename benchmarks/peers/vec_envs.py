"""A workload's environments, as a Stable-Baselines3 `VecEnv`."""

from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode
from stable_baselines3.common.env_util import make_atari_env, make_vec_env
from stable_baselines3.common.vec_env import SubprocVecEnv, VecEnv, VecFrameStack

from peers.native_atari import gymnasium_id, open_native

WRAPPED: dict[str, dict[str, Any]] = {
    "serial": {},
    "subprocess": {"vec_env_cls": SubprocVecEnv, "vec_env_kwargs": {"start_method": "fork"}},
}


class NativeAtari(VecEnv):
    """As in rlplat, a lost life ends an episode for the learner, while the game goes on."""

    def __init__(self, env: dict[str, Any], count: int) -> None:
        self._ale = open_native(env, count, autoreset_mode=AutoresetMode.SAME_STEP)
        self._per_life = env["episodic_life"]
        super().__init__(count, self._ale.single_observation_space, self._ale.single_action_space)

    def reset(self) -> np.ndarray:
        obs, info = self._ale.reset(seed=self._seeds[0])
        self._lives = info["lives"].copy()
        return obs

    def step_async(self, actions: np.ndarray) -> None:
        self._ale.send(actions)

    def step_wait(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, list[dict[str, Any]]]:
        obs, reward, terminated, truncated, info = self._ale.recv()
        life_lost = (info["lives"] < self._lives) & self._per_life
        self._lives = info["lives"].copy()
        infos: list[dict[str, Any]] = [{} for _ in obs]
        for n in np.flatnonzero(truncated & ~terminated):
            infos[n] = {"TimeLimit.truncated": True, "terminal_observation": info["final_obs"][n]}
        return obs, reward.astype(np.float32), terminated | truncated | life_lost, infos

    def close(self) -> None:
        self._ale.close()

    def get_attr(self, attr_name: str, indices: Any = None) -> list[Any]:
        return [getattr(self._ale, attr_name) for _ in self._get_indices(indices)]

    def env_is_wrapped(self, wrapper_class: type, indices: Any = None) -> list[bool]:
        return [False for _ in self._get_indices(indices)]

    def set_attr(self, *arguments: Any, **named: Any) -> None:
        raise NotImplementedError("The games are in C++, and have no Python objects.")

    env_method = set_attr


def open_envs(settings: dict[str, Any], options: dict[str, Any]) -> VecEnv:
    env, count, seed = settings["env"], settings["agent"]["num_envs"], settings["seed"]
    if env["name"] != "atari":
        return make_vec_env(env["id"], count, seed)
    if options["envs"] == "native":
        return NativeAtari(env, count)
    games = make_atari_env(gymnasium_id(env), count, seed, **WRAPPED[options["envs"]])
    return VecFrameStack(games, 4)
