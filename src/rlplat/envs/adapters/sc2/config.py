"""The settings of `env=sc2`."""

from dataclasses import dataclass

from rlplat.config import EnvConfig
from rlplat.config.types import PositiveCount
from rlplat.envs.adapters.names import find_game
from rlplat.errors import Refusal

LOOPS_A_SECOND = 16
"""Steps of the game's own simulation, in each second of a minigame's clock."""
TIME_LIMITS = {
    "BuildMarines": 900,
    "CollectMineralShards": 120,
    "CollectMineralsAndGas": 420,
    "DefeatRoaches": 120,
    "DefeatZerglingsAndBanelings": 120,
    "FindAndDefeatZerglings": 180,
    "MoveToBeacon": 120,
}
"""Seconds. Each map keeps its own time, and reports running out of it as any other ending.

These are the timers in the maps' own scripts. pysc2's docs give 300 for CollectMineralsAndGas,
whose script starts 420.
"""


@dataclass(kw_only=True)
class Sc2Config(EnvConfig):
    map: str
    screen_size: PositiveCount
    minimap_size: PositiveCount
    screen_layers: list[str]
    minimap_layers: list[str]
    step_mul: PositiveCount
    mock: bool
    auto_install: bool

    def __post_init__(self) -> None:
        self.map = find_game(self.map, TIME_LIMITS, "pysc2's set of minigames")
        for key, layers in (("screen", self.screen_layers), ("minimap", self.minimap_layers)):
            if not layers:
                raise Refusal(
                    f"env.{key}_layers is empty, and actions point at the {key}.\n"
                    f"Name one at least, as in 'env.{key}_layers=[player_relative]'."
                )
