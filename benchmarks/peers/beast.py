"""TorchBeast's MonoBeast, from a checkout.

Its Atari wrappers need the retired `gym`, so Gymnasium's equivalents stand in for them.
"""

import os
import sys
import tempfile
import types
from typing import Any

import ale_py  # noqa: F401  (registers its environments)
import gymnasium
import torch
from gymnasium.wrappers import AtariPreprocessing, FrameStackObservation

from peers.timeline import Timeline


class OldStyleAtari:
    def __init__(self, flags: Any) -> None:
        game = gymnasium.make(flags.env, obs_type="grayscale")
        self._env = FrameStackObservation(AtariPreprocessing(game), 4)
        self.observation_space = self._env.observation_space
        self.action_space = self._env.action_space

    def seed(self, seed: int) -> None:
        self._env.reset(seed=seed)

    def reset(self) -> Any:
        return self._env.reset()[0]

    def step(self, action: int) -> Any:
        obs, reward, terminated, truncated, info = self._env.step(action)
        return obs, reward, terminated or truncated, info


def main() -> None:
    timeline = Timeline()
    settings, options = timeline.job["settings"], timeline.job["options"]
    unroll, batch = settings["agent"]["unroll_length"], settings["agent"]["batch_size"]
    sys.path.insert(0, timeline.job["checkout"])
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

    monobeast.create_env, monobeast.learn = OldStyleAtari, marked_learn
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as logs:
        os.chdir(logs)
        flags = {
            "env": f"{settings['env']['game'].capitalize()}NoFrameskip-v4",
            "total_steps": settings["total_steps"],
            "unroll_length": unroll,
            "batch_size": batch,
            "num_actors": options["actors"],
            "num_buffers": 2 * batch,
            "savedir": logs,
        }
        words = [f"--{name}={value}" for name, value in flags.items()]
        monobeast.train(monobeast.parser.parse_args([*words, "--disable_cuda"]))
    timeline.save(size[0])


if __name__ == "__main__":
    main()
