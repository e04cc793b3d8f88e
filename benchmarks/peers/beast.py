"""TorchBeast's MonoBeast, from a checkout.

Its Atari wrappers need the retired `gym`, so each actor gets either Gymnasium's equivalents or
the native environment that rlplat uses.
"""

import os
import sys
import tempfile
import types
from typing import Any

import gymnasium
import numpy as np
import torch
from gymnasium.wrappers import AtariPreprocessing, FrameStackObservation

from peers.native_atari import gymnasium_id, open_native
from peers.timeline import Timeline


class OldStyleAtari:
    def __init__(self, env: gymnasium.Env) -> None:
        self._env = env
        self.observation_space, self.action_space = env.observation_space, env.action_space

    def seed(self, seed: int) -> None:
        self._env.reset(seed=seed)

    def reset(self) -> Any:
        return self._env.reset()[0]

    def step(self, action: int) -> Any:
        obs, reward, terminated, truncated, info = self._env.step(action)
        return obs, reward, terminated or truncated, info


class NativeAtari(gymnasium.Env):
    def __init__(self, env: dict[str, Any]) -> None:
        self._ale = open_native(env, 1)
        self.observation_space = self._ale.single_observation_space
        self.action_space = self._ale.single_action_space

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        obs, info = self._ale.reset(seed=None if seed is None else seed % 2**31)  # a C int
        return obs[0], info

    def step(self, action: int) -> Any:
        obs, reward, terminated, truncated, info = self._ale.step(np.array([action]))
        return obs[0], float(reward[0]), bool(terminated[0]), bool(truncated[0]), info


def wrapped_atari(env: dict[str, Any]) -> gymnasium.Env:
    game = gymnasium.make(gymnasium_id(env), obs_type="grayscale")
    return FrameStackObservation(AtariPreprocessing(game), 4)


ENVS = {"native": NativeAtari, "wrappers": wrapped_atari}


def main() -> None:
    timeline = Timeline()
    settings, options = timeline.settings, timeline.options
    unroll, batch = settings["agent"]["unroll_length"], settings["agent"]["batch_size"]
    sys.path.insert(0, timeline.checkout)
    sys.modules["torchbeast.atari_wrappers"] = types.ModuleType("atari_wrappers")
    from torchbeast import monobeast

    learn, updates, size = monobeast.learn, [], []

    def marked_learn(flags: Any, actor_model: Any, *rest: Any) -> Any:
        torch.set_num_threads(options["threads"])  # for this thread: the actors keep to one
        stats = learn(flags, actor_model, *rest)
        updates.append(None)
        size[:] = [sum(weights.numel() for weights in actor_model.parameters())]
        timeline.mark(len(updates) * unroll * batch, len(updates))
        return stats

    monobeast.create_env = lambda _: OldStyleAtari(ENVS[options["envs"]](settings["env"]))
    monobeast.learn = marked_learn
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as logs:
        os.chdir(logs)
        flags = {
            "total_steps": settings["total_steps"],
            "unroll_length": unroll,
            "batch_size": batch,
            "num_actors": settings["agent"]["num_envs"],
            "num_buffers": 2 * batch,
            "savedir": logs,
        }
        words = [f"--{name}={value}" for name, value in flags.items()]
        monobeast.train(monobeast.parser.parse_args([*words, "--disable_cuda"]))
    timeline.save(size[0])


if __name__ == "__main__":
    main()
