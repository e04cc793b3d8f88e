"""From pysc2's observations to arrays, and from heads to its function calls, without pysc2."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from rlplat.envs.adapters.sc2.config import Sc2Config
from rlplat.envs.game import ByAgent, Codec
from rlplat.errors import Refusal, suggest
from rlplat.spec import Agent, Arrays, EnvSpec, Field, Head

AGENT = "player"
FULL = 255
MOST_ONE_HOT = 17
"""Classes. A layer with more, such as `unit_type`, gets a plane for each bit of the class."""
POINTS_AT = {"screen": "screen", "screen2": "screen", "minimap": "minimap"}
OBSERVED = ("feature_screen", "feature_minimap", "player", "available_actions")


class FunctionCall(NamedTuple):
    """As pysc2's own, in whose place its `step` takes this. A point is `[x, y]`."""

    function: int
    arguments: list[list[int]]


def planes_of(scale: int, categorical: bool) -> np.ndarray:
    """`[planes, values]`: the bytes that stand for each value of a layer. Zero lights no plane."""
    if not categorical:
        logs = np.log1p(np.arange(scale))
        return np.rint(FULL * logs / logs[-1]).astype(np.uint8)[None]
    if scale <= MOST_ONE_HOT:
        return FULL * np.eye(scale, dtype=np.uint8)[1:]
    bits = (scale - 1).bit_length()
    return FULL * (np.arange(2**bits) >> np.arange(bits)[:, None] & 1).astype(np.uint8)


def describe(cfg: Sc2Config, interface: dict[str, Any]) -> EnvSpec:
    """`interface` is pysc2's own account of its layers and functions, from `Session.interface`."""
    functions = interface["functions"]
    obs, native = {}, {"functions": functions}
    for view, names, size in (
        ("screen", cfg.screen_layers, cfg.screen_size),
        ("minimap", cfg.minimap_layers, cfg.minimap_size),
    ):
        known = interface[view]
        for name in names:
            if name not in known:
                raise Refusal(f"env.{view}_layers: pysc2 has no {name}. {suggest(name, known)}")
        native[view] = [known[name] for name in names]
        depth = sum(len(planes_of(*kind)) for _, *kind in native[view])
        obs[view] = Field((depth, size, size), "uint8", "image", 1 / FULL)
    obs["player"] = Field((interface["player"],), "float32")
    heads = {"function": Head(len(functions), masked=True)}
    for name, size in interface["arguments"].items():
        users = tuple(number for number, takes in enumerate(functions) if name in takes)
        heads[name] = Head(
            size, points_at=POINTS_AT.get(name), argument_of="function", used_by=users
        )
    return EnvSpec((AGENT,), obs, heads, ((0,),), f"{__name__}.Sc2Codec", native)


class Sc2Codec(Codec):
    def __init__(self, spec: EnvSpec) -> None:
        super().__init__(spec)
        self._tables = {
            view: [(index, planes_of(*kind)) for index, *kind in spec.native[view]]
            for view in ("screen", "minimap")
        }

    def encode(self, agents: Sequence[Agent], obs: ByAgent, info: ByAgent, view: Arrays) -> None:
        for agent in agents:
            self._encode(getattr(obs[agent], "observation", obs[agent]), view)

    def _encode(self, seen: Any, view: Arrays) -> None:
        if not isinstance(seen, Mapping) or not seen.keys() >= set(OBSERVED):
            raise ValueError(
                f"obs should be one player's TimeStep or observation, with {', '.join(OBSERVED)}"
            )
        for name, tables in self._tables.items():
            layers, image = np.asarray(seen[f"feature_{name}"]), view[f"obs/{name}"][0]
            if layers.shape[1:] != image.shape[1:]:
                raise ValueError(
                    f"feature_{name} has shape {layers.shape}, and env.{name}_size is "
                    f"{image.shape[-1]}"
                )
            planes = [table.take(layers[index], axis=1, mode="clip") for index, table in tables]
            np.concatenate(planes, out=image)
        view["obs/player"][0] = np.log1p(np.asarray(seen["player"]).clip(0))
        available = view["mask/function"][0]
        available.fill(False)
        available[np.asarray(seen["available_actions"])] = True

    def decode(self, agents: Sequence[Agent], view: Arrays) -> dict[Agent, Any]:
        function = int(view["action/function"][0])
        takes = self.spec.native["functions"][function]
        arguments = [self._argument(name, int(view[f"action/{name}"][0])) for name in takes]
        return dict.fromkeys(agents, FunctionCall(function, arguments))

    def _argument(self, name: str, option: int) -> list[int]:
        if name not in POINTS_AT:
            return [option]
        y, x = divmod(option, self.spec.obs[POINTS_AT[name]].shape[-1])
        return [x, y]
