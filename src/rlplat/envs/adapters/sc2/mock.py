"""pysc2's test environment, given something to show, and made to check its actions."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from pysc2 import maps
from pysc2.env import mock_sc2_env
from pysc2.lib import actions, features
from pysc2.tests import dummy_observation

from rlplat.envs.adapters.sc2.config import LOOPS_A_SECOND, TIME_LIMITS

ABILITIES = [function for function in actions.FUNCTIONS if function.ability_id]
ABILITIES_A_STEP = 4
PANELS = (None, "multi", "cargo", "production")
COUNTS = ("idle_worker_count", "army_count", "warp_gate_count", "larva_count")


class CheckedTestEnv(mock_sc2_env.SC2TestEnv):
    """It marks one pixel of the screen and one of the minimap, and varies what is available.

    A unit command aimed at a mark earns 1 and ends the episode. Otherwise that lasts as long as
    the map would. Both ways, data passes through the game's own messages.
    """

    def __init__(self, *, map_name: str, step_mul: int, **others: Any) -> None:
        super().__init__(map_name=maps.get(map_name), step_mul=step_mul, **others)
        (self._translator,) = self._features
        self._step_mul, self._last_loop = step_mul, TIME_LIMITS[map_name] * LOOPS_A_SECOND

    def seed(self, seed: int) -> None:
        self._rng = np.random.default_rng(seed)

    def reset(self) -> Any:
        self.episode_length = math.ceil(self._last_loop / self._step_mul)
        self._episode_steps, self._loop = 0, 0
        types = self._translator.action_spec().types
        self._marks = {
            f"target_{kind.name}_coord": tuple(self._rng.integers(kind.sizes).tolist())
            for kind in (types.screen, types.minimap)
        }
        self._show(score=0)
        return super().step([None])

    def step(self, calls: Any) -> Any:
        (call,) = calls
        action = self._translator.transform_action(self._shown.observation, call)
        # That checks everything but the arguments' upper bounds.
        kinds = self._translator.action_spec().functions[call.function].args
        for kind, values in zip(kinds, call.arguments, strict=True):
            if any(value >= size for value, size in zip(values, kind.sizes, strict=True)):
                raise ValueError(f"Argument is out of range for {kind}, got: {values}")
        command = action.action_feature_layer.unit_command
        target = command.WhichOneof("target")
        hit = target is not None and self._marks[target] == _xy(getattr(command, target))
        if hit:
            self.episode_length = 0
        self._loop += self._step_mul
        self._show(score=int(hit))
        return super().step(calls)

    def _show(self, score: int) -> None:
        rng, spec = self._rng, self._translator.observation_spec()
        builder = dummy_observation.Builder(spec).game_loop(self._loop).score(score)
        builder.player_common(**{name: int(rng.integers(2)) for name in COUNTS})
        self._shown = builder.build()
        seen = self._shown.observation
        for number in rng.integers(len(ABILITIES), size=ABILITIES_A_STEP):
            function = ABILITIES[number]
            aimed = function.function_type in actions.POINT_REQUIRED_FUNCS[True]
            seen.abilities.add(ability_id=function.ability_id, requires_point=aimed)
        if panel := PANELS[rng.integers(len(PANELS))]:
            getattr(seen.ui_data, panel).SetInParent()
        views = seen.feature_layer_data.renders, seen.feature_layer_data.minimap_renders
        for view, (x, y) in zip(views, self._marks.values(), strict=True):
            layer = view.player_relative
            pixels = bytearray(layer.data)
            pixels[y * layer.size.x + x] = features.PlayerRelative.NEUTRAL
            layer.data = bytes(pixels)
        obs = self._translator.transform_obs(self._shown)
        self.next_timestep: Any = [self.next_timestep[0]._replace(observation=obs, reward=score)]


def _xy(point: Any) -> tuple[int, int]:
    return point.x, point.y
