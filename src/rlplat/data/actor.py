"""Chooses actions with a network, for training, evaluation and saved policies alike."""

from __future__ import annotations

import functools
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from rlplat.algorithms.base import Algorithm
from rlplat.maths import choosing
from rlplat.maths.actions import ActionDistribution, ByHead
from rlplat.networks.encoders import FieldsEncoder
from rlplat.networks.network import Network
from rlplat.spec import PER_COPY, Arrays, Layout, allocate

CPU = torch.device("cpu")
EVERYONE = slice(None)
FEW_ROWS = 8
"""A second thread gains nothing on so few, and then spins on a core that the simulator needs."""
Rows = np.ndarray | slice
Explore = Callable[[Arrays, Arrays, float | None, np.random.Generator], Arrays]


def row_layout(network: Network, *lead: int, log_prob: bool = False) -> Layout:
    """All that is recorded of a step, under the leading axes `lead`."""
    spec = network.spec
    layout = spec.view_layout(*lead) | spec.step_layout(*lead)
    if network.state_size:
        layout["hidden"] = ((*lead, len(spec.agents), network.state_size), "float32")
    return layout | ({"log_prob": layout["reward"]} if log_prob else {})


class Actor:
    """Write a view into `row` `[B, N, …]`, and `act` fills in its actions, memory and `log_prob`.

    `explore` is an algorithm's. By default it samples for an `epsilon` of None, else is ε-greedy.
    """

    def __init__(
        self,
        network: Network,
        rng: np.random.Generator,
        epsilon: float | None,
        copies: int,
        log_prob: bool = False,
        explore: Explore | None = None,
    ) -> None:
        self.network, self.rng, self.epsilon = network, rng, epsilon
        self._device, self._heads = next(network.parameters()).device, network.spec.heads
        self._explore = explore or functools.partial(choosing.explore, self._heads)
        # Only a user's encoder can hold layers, such as dropout, that act differently in training.
        self._modal = type(network.encoder) is not FieldsEncoder
        spec = network.spec
        self.row = allocate(row_layout(network, copies, log_prob=log_prob))
        self.hidden = np.zeros((copies, len(spec.agents), network.state_size), np.float32)
        flat: Arrays = {
            name: array.reshape(copies * len(spec.agents), *array.shape[2:])
            for name, array in (self.row | {"memory": self.hidden}).items()
            if name not in PER_COPY
        }
        self._flat = flat
        self._obs = {key: flat[f"obs/{key}"] for key in spec.obs}
        self._masks = {n: flat[f"mask/{n}"] for n, head in spec.heads.items() if head.masked}
        self._actions = {name: flat[f"action/{name}"] for name in spec.heads}

    def act(self) -> None:
        flat, heads, rng = self._flat, self._heads, self.rng
        if self.network.state_size:
            flat["memory"][flat["first"]] = 0
            flat["hidden"][:] = flat["memory"]
        count = int(np.count_nonzero(flat["valid"]))
        if not count:
            return
        acting = EVERYONE if count == len(flat["valid"]) else flat["valid"].nonzero()[0]
        scores = self._scores(acting)
        masks = {name: mask[acting] for name, mask in self._masks.items()}

        action = self._explore(scores, masks, self.epsilon, rng)
        for name, chosen in action.items():
            self._actions[name][acting] = chosen
        if "log_prob" in flat:
            choices = ActionDistribution(heads, _tensors(scores), _tensors(masks))
            flat["log_prob"][acting] = choices.log_prob(_tensors(action)).numpy()

    def _scores(self, acting: Rows) -> Arrays:
        """Also moves these agents' memory on."""
        network, device, memory = self.network, self._device, self._flat["memory"]
        seen = {key: values[acting] for key, values in self._obs.items()}
        if network.shortcut.takes(len(memory)):
            return network.shortcut.scores(network.shortcut.features(seen))
        obs = {key: to_device(values, device) for key, values in seen.items()}
        hidden = to_device(memory[acting], device) if network.state_size else None
        scores, hidden = self._step(obs, hidden)
        if device != CPU:  # one transfer, and so one wait, however many heads there are
            parts = [*scores.values(), *([] if hidden is None else [hidden])]
            parts = list(torch.cat(parts, -1).cpu().split([x.shape[-1] for x in parts], -1))
            scores, hidden = dict(zip(scores, parts, strict=False)), parts[-1]
        if network.state_size and hidden is not None:
            memory[acting] = hidden.nan_to_num().numpy()
        return {name: values.numpy() for name, values in scores.items()}

    def _step(self, obs: ByHead, hidden: Tensor | None) -> tuple[ByHead, Tensor | None]:
        network, threads = self.network, torch.get_num_threads()
        switch = self._modal and network.training
        alone = threads > 1 and len(self._flat["valid"]) <= FEW_ROWS
        if alone:
            torch.set_num_threads(1)
        try:
            with torch.inference_mode():
                return (network.eval() if switch else network).step(obs, hidden)
        finally:
            if switch:
                network.train()
            if alone:
                torch.set_num_threads(threads)


def trained_actor(
    algorithm: Algorithm, rng: np.random.Generator, greedy: bool, copies: int
) -> Actor:
    """For evaluation and saved policies: the best action, or else the algorithm's exploration."""
    if greedy:
        return Actor(algorithm.network, rng, 0.0, copies)
    epsilon = algorithm.exploration(None)
    return Actor(algorithm.network, rng, epsilon, copies, explore=algorithm.explore)


def _tensors(arrays: Arrays) -> ByHead:
    return {name: torch.from_numpy(array) for name, array in arrays.items()}


def to_device(array: np.ndarray, device: torch.device) -> Tensor:
    tensor = torch.from_numpy(array)
    return tensor if device == CPU else tensor.pin_memory().to(device, non_blocking=True)
