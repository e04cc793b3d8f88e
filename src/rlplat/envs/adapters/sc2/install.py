"""Finds the game, and installs pysc2 into a cache folder with the protobuf that it was made for."""

from __future__ import annotations

import os
import sys
from pathlib import Path

from rlplat.envs.adapters.pinned import Pinned
from rlplat.errors import Refusal
from rlplat.system.folders import cache_folder

VERSION = "4.0.0"
HASHES = {
    f"pysc2=={VERSION}": [
        "b884ecada68e031a7dd1a61edfc16e6149a059ba47ea8b635bda828f5735abf8",  # Linux on x86-64
        "0411853ec92a37aa78e6106148710f99d2a445c56b97f037c8055b8624a1abb2",
    ],
    "s2clientprotocol==5.0.17.98310.0": [
        "dc665afa25c7ea93dc59da48c2d11fa285cd83106d24f4637c490810393b71ff"
    ],
    "protobuf==3.20.3": ["a7ca6d488aa8ff7f329d4c545b2dbad8ac31464f1d8b1c87ad1346717731e4db"],
    "absl-py==2.5.1": ["721200f2f0e9960f2ca9dc3a2a706b201f5f75d812c158f059cbbe29eeafbdb8"],
    "portpicker==1.6.0": ["b2787a41404cf7edbe29b07b9e0ed863b09f2665dcc01c1eb0c2261c1e7d0755"],
    "websocket-client==1.9.2": ["e1a673830a9c7bfa47b1cd3d5e4178f4c9651d80a4eab02c9c23a1c3ec6250ce"],
}
PACKAGES = Pinned("sc2", "pysc2", VERSION, HASHES)
USUAL_PLACE = "/Applications/StarCraft II" if sys.platform == "darwin" else "~/StarCraftII"


def build_folder() -> Path:
    return cache_folder() / f"pysc2-{VERSION}-{sys.implementation.cache_tag}"


def install(may_build: bool = True) -> Path:
    return PACKAGES.install(build_folder(), may_build)


def game_folder(map_name: str) -> Path:
    """Where StarCraft II is, with this minigame among its maps."""
    given = os.environ.get("SC2PATH")
    folder = Path(given or USUAL_PLACE).expanduser().absolute()
    if not any(folder.glob("Versions/Base*")):
        why = "which SC2PATH names" if given else "and SC2PATH is not set"
        raise Refusal(
            f"StarCraft II is not in {folder}, {why}.\n"
            "Install it (https://github.com/Blizzard/s2client-proto#downloads), and set SC2PATH to "
            "the folder that holds Versions/.\nTo try a setup without the game, add env.mock=true."
        )
    if not (file := folder / "Maps" / "mini_games" / f"{map_name}.SC2Map").is_file():
        raise Refusal(
            f"StarCraft II has no map at {file}.\n"
            "Unpack the minigames (https://github.com/deepmind/pysc2#get-the-maps) into "
            f"{folder / 'Maps'}."
        )
    return folder
