"""What `SpaceCodec` does, as functions of tensors: for an exported policy, and for a GPU."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rlplat.envs.space_codec import box_scale, part_of
from rlplat.spec import MASK, EnvSpec, Tensors, leaves_of
from rlplat.system.devices import arrays
from rlplat.system.devices.transfers import CPU, to_device


class TensorCodec:
    """Its tensors have one leading axis, of agents. What no space describes stays as it is."""

    def __init__(self, spec: EnvSpec, device: torch.device = CPU) -> None:
        def constant(values: Any, dtype: str) -> Tensor:
            return to_device(np.array(values, dtype), device)

        self.spec = spec
        self.parts = {part["key"]: part for parts in spec.native.get("obs", ()) for part in parts}
        self._leaves = {head: leaf for leaf in leaves_of(spec) for head in leaf["heads"]}
        self._starts = {
            key: constant(part["start"], "int64")
            for key, part in self.parts.items()
            if np.any(part.get("start", 0))
        }
        self._scales = {
            name: [constant(np.ravel(x), "float32") for x in box_scale(leaf)]
            for name, leaf in self._leaves.items()
            if leaf["kind"] == "box"
        }

    def encode(self, key: str, value: Tensor) -> Tensor:
        """One part of the observation, from the environment's layout to the stored one."""
        if self.parts.get(key, {}).get("channels_last"):
            value = value.movedim(-1, -3)
        if key in self._starts:
            value = value - self._starts[key]
        return value.reshape(-1, *self.spec.obs[key].shape)

    def decode(self, name: str, action: Tensor) -> Tensor:
        """One head's action, in the environment's units."""
        if (leaf := self._leaves.get(name)) is None:
            return action
        if leaf["kind"] == "box":
            centre, reach, low, high = self._scales[name]
            action = torch.minimum(torch.maximum(centre + reach * action, low), high)
            return action if np.dtype(leaf["dtype"]).kind == "f" else action.round()
        starts = np.broadcast_to(np.ravel(leaf["start"]), len(leaf["heads"]))
        return action + int(starts[leaf["heads"].index(name)])


class DeviceCodec:
    """`BatchCodec` for a step buffer on a GPU. It checks shapes, and looks at no value."""

    def __init__(self, spec: EnvSpec, buffer: dict[str, Any]) -> None:
        size, agents = buffer["valid"].shape
        self._spec, self._buffer = spec, buffer
        self._codec = TensorCodec(spec, buffer["valid"].device)
        self._lead = (size, agents) if spec.multi_agent else (size,)
        self._masked = {name: head.size for name, head in spec.heads.items() if head.masked}
        if key := spec.native.get("id_key"):
            buffer[f"obs/{key}"][...] = arrays.like(np.arange(agents)[:, None], buffer["valid"])

    def write(self, obs: Any, mask: Any, seeing: Tensor) -> None:
        """The observations and masks of the agents that `seeing` `[B, N]` marks."""
        for key, part in self._codec.parts.items():
            value, declared = arrays.like(part_of(obs, part["path"], key), seeing), part["shape"]
            if value.shape != (*self._lead, *declared):
                raise ValueError(f"the observation {key} has shape {tuple(value.shape)}")
            stored = self._codec.encode(key, value.reshape(-1, *declared))
            arrays.set_where(self._buffer[f"obs/{key}"], seeing, stored.unflatten(0, seeing.shape))
        if mask is None and isinstance(obs, Mapping) and MASK in obs:
            mask = obs[MASK]
            mask = mask.select(len(self._lead), -1) if "stacked_mask" in self._spec.native else mask
        if mask is None:
            for name in self._masked:
                arrays.set_where(self._buffer[f"mask/{name}"], seeing, True)
        elif self._masked:
            legal = arrays.like(mask, seeing).reshape(*seeing.shape, -1) > 0
            for name, part in zip(
                self._masked, legal.split([*self._masked.values()], -1), strict=True
            ):
                arrays.set_where(self._buffer[f"mask/{name}"], seeing, part)
        elif not all(head.continuous for head in self._spec.heads.values()):
            raise ValueError(f"an {MASK} came, but reset() gave none; give one from the start")

    def actions(self) -> Any:
        chosen = {name: self._buffer[f"action/{name}"] for name in self._spec.heads}
        return self._assemble(self._spec.native["action"][0], chosen)

    def _assemble(self, node: dict[str, Any], chosen: Tensors) -> Any:
        if "children" in node:
            parts = {key: self._assemble(child, chosen) for key, child in node["children"]}
            return parts if node["kind"] == "dict" else tuple(parts.values())
        action = torch.stack([self._codec.decode(x, chosen[x]) for x in node["heads"]], -1)
        dtype = getattr(torch, node.get("dtype", "int64"))
        return action.reshape(*self._lead, *node.get("shape", ())).to(dtype)
