"""The codec of every environment that is described by Gymnasium spaces."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from rlplat.envs.game import ByAgent, Codec
from rlplat.envs.spaces import MASK
from rlplat.spec import Agent, Arrays, EnvSpec

Node = dict[str, Any]


class SpaceCodec(Codec):
    def __init__(self, spec: EnvSpec) -> None:
        super().__init__(spec)
        native = spec.native
        self._parts = [native["obs"][kind] for kind in native["obs_of"]]
        self._trees = [native["action"][kind] for kind in native["action_of"]]
        self._writers = [[self._writer(part) for part in parts] for parts in self._parts]
        self._readers = [_reader(tree) for tree in self._trees]
        self._id_key = native.get("id_key")
        self._masked = any(head.masked for head in spec.heads.values())

    def encode(self, agents: Sequence[Agent], obs: ByAgent, info: ByAgent, view: Arrays) -> None:
        for agent in agents:
            slot, seen = self.slot[agent], obs[agent]
            for write in self._writers[slot]:
                write(seen, view, slot)
            if self._id_key:
                view[f"obs/{self._id_key}"][slot] = slot
            told = info.get(agent)
            mask = told.get(MASK) if isinstance(told, dict) else None
            if mask is None and isinstance(seen, dict):
                mask = seen.get(MASK)
            if self._masked:
                self._write_mask(self._trees[slot], mask, view, slot)
            elif mask is not None and any(not h.continuous for h in self.spec.heads.values()):
                raise ValueError(f"an {MASK} came, but reset() gave none; give one from the start")

    def decode(self, agents: Sequence[Agent], view: Arrays) -> dict[Agent, Any]:
        slots = self.slot
        return {agent: self._readers[slots[agent]](view, slots[agent]) for agent in agents}

    def check(self, agent: Agent, obs: Any) -> None:
        for part in self._parts[self.slot[agent]]:
            name, field = f"the observation {part['key']}", self.spec.obs[part["key"]]
            try:
                value = np.asarray(_follow(obs, part["path"]))
            except (KeyError, IndexError, TypeError):
                raise ValueError(f"{name} is missing") from None
            if value.shape != tuple(part["shape"]):
                raise ValueError(f"{name} has shape {value.shape}, not {tuple(part['shape'])}")
            if np.dtype(field.dtype).kind != "f" and np.any(value != value.astype(field.dtype)):
                raise ValueError(f"{name} has {value.dtype} values that {field.dtype} cannot hold")
            if field.kind == "category":
                index = np.ravel(value - part["start"])
                if np.any((index < 0) | (index >= part["sizes"])):
                    raise ValueError(f"{name} is {value}, which is outside its space")

    def _writer(self, part: Node) -> Callable[[Any, Arrays, int], None]:
        name, path, shape = f"obs/{part['key']}", part["path"], self.spec.obs[part["key"]].shape
        declared, channels_last = tuple(part["shape"]), part.get("channels_last")
        start = np.asarray(part["start"]) if np.any(part.get("start", 0)) else None

        def write(obs: Any, view: Arrays, slot: int) -> None:
            value = np.asarray(_follow(obs, path) if path else obs)
            if value.shape != declared:
                raise ValueError(f"the observation has shape {value.shape}, not {declared}")
            if channels_last:
                value = np.moveaxis(value, -1, -3)
            if start is not None:
                value = value - start
            view[name][slot] = value if value.shape == shape else value.reshape(shape)

        return write

    def _write_mask(self, node: Node, mask: Any, view: Arrays, slot: int) -> None:
        """A mask is nested as the action is, or is one flat array. None allows everything."""
        if "children" in node and (mask is None or _is_nested(mask)):
            for key, child in node["children"]:
                inner = mask.get(key) if isinstance(mask, Mapping) else mask and mask[key]
                self._write_mask(child, inner, view, slot)
            return
        names = [name for name in _heads(node) if self.spec.heads[name].masked]
        choices = [name for name in names if not self.spec.heads[name].continuous]
        for name in names:
            view[f"mask/{name}"][slot] = True
        if mask is None or not choices:
            return
        flat = np.concatenate(list(map(np.ravel, mask))) if _is_nested(mask) else np.ravel(mask)
        options = sum(self.spec.heads[name].size for name in choices)
        if len(flat) != options:
            raise ValueError(f"the {MASK} has {len(flat)} entries, for {options} options")
        for name in choices:
            size = self.spec.heads[name].size
            view[f"mask/{name}"][slot], flat = flat[:size], flat[size:]


def _follow(obs: Any, path: Sequence[Any]) -> Any:
    for key in path:
        obs = obs[key]
    return obs


def _is_nested(mask: Any) -> bool:
    return isinstance(mask, Mapping) or (
        isinstance(mask, tuple | list) and not np.isscalar(mask[0])
    )


def _heads(node: Node) -> list[str]:
    if "children" in node:
        return [name for _, child in node["children"] for name in _heads(child)]
    return list(node["heads"])


def _reader(node: Node) -> Callable[[Arrays, int], Any]:
    """A function that assembles the action of one slot."""
    if "children" in node:
        children = [(key, _reader(child)) for key, child in node["children"]]
        if node["kind"] == "dict":
            return lambda view, slot: {key: read(view, slot) for key, read in children}
        return lambda view, slot: tuple(read(view, slot) for _, read in children)
    names = [f"action/{name}" for name in node["heads"]]
    if node["kind"] == "discrete":
        return lambda view, slot: view[names[0]].item(slot) + node["start"]
    shape, dtype = node["shape"], np.dtype(node["dtype"])
    if node["kind"] == "choices":
        return lambda view, slot: (
            np.reshape([view[name][slot] for name in names], shape) + node["start"]
        ).astype(dtype)
    centre, reach, low, high = box_scale(node)

    def read_box(view: Arrays, slot: int) -> np.ndarray:
        action = (centre + reach * view[names[0]][slot].reshape(shape)).clip(low, high)
        return (action if dtype.kind == "f" else action.round()).astype(dtype)

    return read_box


def box_scale(node: Node) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Centre, reach and bounds. The policy works in [-1, 1], or without bounds in plain units."""
    low, high = np.asarray(node["low"], float), np.asarray(node["high"], float)
    bounded = (np.abs(low) < 1e30) & (np.abs(high) < 1e30)
    bottom, top = np.where(bounded, low, -1.0), np.where(bounded, high, 1.0)
    return (top + bottom) / 2, (top - bottom) / 2, low, high
