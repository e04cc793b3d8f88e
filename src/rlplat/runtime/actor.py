"""Chooses actions with a network, for training, evaluation and saved policies alike."""

from __future__ import annotations

import numpy as np
import torch

from rlplat.maths.actions import Choices
from rlplat.networks.encoders import FieldsEncoder
from rlplat.networks.network import Network
from rlplat.spec import Arrays, Layout


def memory_layout(network: Network, *lead: int) -> Layout:
    """The recurrent state of every agent slot, if the network has one."""
    shape = (*lead, len(network.spec.agents), network.state_size)
    return {"hidden": (shape, "float32")} if network.state_size else {}


class Actor:
    """With `epsilon` None it samples from the policy; else it is ε-greedy."""

    def __init__(
        self, network: Network, rng: np.random.Generator, epsilon: float | None, copies: int
    ) -> None:
        self.network, self.rng, self.epsilon = network, rng, epsilon
        self._device = next(network.parameters()).device
        spec = network.spec
        self.hidden = np.zeros((copies, len(spec.agents), network.state_size), np.float32)
        self._obs = [(key, f"obs/{key}") for key in spec.obs]
        self._masks = [(name, f"mask/{name}") for name, head in spec.heads.items() if head.masked]
        # Only a user's encoder can hold layers, such as dropout, that act differently in training.
        self._modal = not isinstance(network.encoder, FieldsEncoder)

    @torch.inference_mode()
    def act(self, row: Arrays) -> None:
        """Fill in the actions of a row `[B, N, …]`, and `hidden` and `log_prob` if it has them."""
        recurrent = self.network.state_size > 0
        if recurrent:
            self.hidden[row["first"]] = 0
            if "hidden" in row:
                row["hidden"][:] = self.hidden
        acting = row["valid"].nonzero()
        if not len(acting[0]):
            return
        obs = {key: self._to_device(row[name][acting]) for key, name in self._obs}
        scores, hidden = self._step(
            obs, self._to_device(self.hidden[acting]) if recurrent else None
        )
        if hidden is not None:
            self.hidden[acting] = hidden.cpu().nan_to_num().numpy()

        # Choices are made on the host, where a bad index is an error and not a device assertion.
        choices = Choices(
            self.network.spec.heads,
            {name: values.cpu() for name, values in scores.items()},
            {head: torch.from_numpy(row[name][acting]) for head, name in self._masks},
        )
        action = self._choose(choices, len(acting[0]))
        for name, chosen in action.items():
            row[f"action/{name}"][acting] = chosen.numpy()
        if "log_prob" in row:
            row["log_prob"][acting] = choices.log_prob_and_entropy(action)[0].numpy()

    def _step(
        self, obs: dict[str, torch.Tensor], hidden: torch.Tensor | None
    ) -> tuple[dict[str, torch.Tensor], torch.Tensor | None]:
        if not (self._modal and self.network.training):
            return self.network.step(obs, hidden)
        try:
            return self.network.eval().step(obs, hidden)
        finally:
            self.network.train()

    def _choose(self, choices: Choices, rows: int) -> dict[str, torch.Tensor]:
        if self.epsilon is None:
            return choices.sample(self.rng)
        action = choices.greedy()
        if self.epsilon and (exploring := self.rng.random(rows) < self.epsilon).any():
            anything, where = choices.uniform(self.rng), torch.from_numpy(exploring)
            return {name: anything[name].where(where, best) for name, best in action.items()}
        return action

    def _to_device(self, array: np.ndarray) -> torch.Tensor:
        return to_device(array, self._device)


def to_device(array: np.ndarray, device: torch.device) -> torch.Tensor:
    tensor = torch.from_numpy(array)
    return tensor if device.type == "cpu" else tensor.pin_memory().to(device, non_blocking=True)
