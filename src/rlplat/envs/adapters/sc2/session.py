"""One of pysc2's environments, in plain data that can be read without pysc2."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from absl import flags
from pysc2.env import sc2_env
from pysc2.lib import actions, features

from rlplat.envs.adapters.sc2.codec import OBSERVED
from rlplat.envs.adapters.sc2.mock import CheckedTestEnv


class Session:
    def __init__(self, map_name: str, screen: int, minimap: int, step_mul: int, mock: bool) -> None:
        flags.FLAGS(["pysc2"])  # It reads its flags' defaults only once they are parsed.
        self._format = features.AgentInterfaceFormat(features.Dimensions(screen, minimap))
        self._map_name, self._step_mul, self._mock = map_name, step_mul, mock
        self._env: Any = None

    def interface(self) -> dict[str, Any]:
        """Each layer's `[index, scale, categorical]`, and the functions with their arguments."""

        def layers(known: Any) -> dict[str, list[int]]:
            categorical = features.FeatureType.CATEGORICAL
            return {x.name: [x.index, int(x.scale), x.type == categorical] for x in known}

        valid = features.Features(self._format).action_spec()
        return {
            "screen": layers(features.SCREEN_FEATURES),
            "minimap": layers(features.MINIMAP_FEATURES),
            "player": len(features.Player),
            "arguments": {kind.name: math.prod(kind.sizes) for kind in valid.types},
            "functions": [[kind.name for kind in function.args] for function in valid.functions],
        }

    def reset(self, seed: int) -> dict[str, Any]:
        """The game takes a seed only as it starts. The test environment takes each episode's."""
        if self._env is None:
            self._env = (CheckedTestEnv if self._mock else sc2_env.SC2Env)(
                map_name=self._map_name,
                players=[sc2_env.Agent(sc2_env.Race.terran)],
                agent_interface_format=self._format,
                step_mul=self._step_mul,
                random_seed=seed % 2**32,
            )
        if self._mock:
            self._env.seed(seed)
        return _report(*self._env.reset())

    def step(self, function: int, arguments: list[list[int]]) -> dict[str, Any]:
        return _report(*self._env.step([actions.FunctionCall(function, arguments)]))

    def close(self) -> None:
        if self._env is not None:
            self._env.close()


def _report(timestep: Any) -> dict[str, Any]:
    seen = timestep.observation
    scores = np.asarray(seen["score_cumulative"]).tolist()
    info = {entry.name: scores[entry] for entry in features.ScoreCumulative}
    return {
        "obs": {key: np.asarray(seen[key]) for key in OBSERVED},
        "info": info | {"game_loop": int(seen["game_loop"][0])},
        "reward": float(timestep.reward),
        "last": timestep.last(),
        "discount": float(timestep.discount),
    }
