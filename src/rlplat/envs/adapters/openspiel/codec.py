"""OpenSpiel's tensors and masks. A saved policy needs this, and not OpenSpiel."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from rlplat.envs.game import ByAgent
from rlplat.envs.space_codec import SpaceCodec
from rlplat.envs.spaces import MASK
from rlplat.spec import Agent, Arrays, EnvSpec


class TensorCodec(SpaceCodec):
    """Also takes a board as the flat list that OpenSpiel's states give."""

    def __init__(self, spec: EnvSpec) -> None:
        super().__init__(spec)
        self._field, self._options = spec.obs["obs"], (spec.heads["action"].size,)

    def encode(self, agents: Sequence[Agent], obs: ByAgent, info: ByAgent, view: Arrays) -> None:
        shape = self._field.shape
        for agent in agents:
            seen, mask = np.asarray(obs[agent]), info.get(agent, {}).get(MASK)
            if seen.shape != shape and seen.shape == (self._field.width,):
                seen = seen.reshape(shape)
            flags = type(mask) is np.ndarray and mask.dtype == bool and mask.shape == self._options
            if not (flags and seen.shape == shape):
                super().encode([agent], {agent: seen}, info, view)
                continue
            slot = self.slot[agent]
            view["obs/obs"][slot], view["mask/action"][slot] = seen, mask
            if self._id_key:
                view[f"obs/{self._id_key}"][slot] = slot
