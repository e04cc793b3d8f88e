"""Chooses actions with a network, for training, evaluation and saved policies alike."""

from __future__ import annotations

import contextlib
import functools
from abc import ABC, abstractmethod
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from rlplat.algorithms.base import Algorithm
from rlplat.compiling import NotCompilable
from rlplat.compiling.attributes import hooks_of
from rlplat.envs.small_arrays import count
from rlplat.experience.compiled_scores import CompiledScores, is_stateless
from rlplat.maths import choosing
from rlplat.maths.actions import ActionDistribution, ByHead
from rlplat.networks.encoders import FieldsEncoder
from rlplat.networks.network import Network
from rlplat.spec import PER_COPY, Arrays, EnvSpec, Layout, allocate
from rlplat.system.devices.transfers import CPU, sent_home, to_device, wait_for

EVERYONE = slice(None)
Rows = np.ndarray | slice
Explore = Callable[[Arrays, Arrays, float | None, np.random.Generator], Arrays]


def row_layout(network: Network, *lead: int, log_prob: bool = False) -> Layout:
    """All that is recorded of a step, under the leading axes `lead`."""
    return layout_of(network.spec, network.state_size, *lead, log_prob=log_prob)


def layout_of(spec: EnvSpec, state_size: int, *lead: int, log_prob: bool = False) -> Layout:
    layout = spec.view_layout(*lead) | spec.step_layout(*lead)
    if state_size:
        layout["hidden"] = ((*lead, len(spec.agents), state_size), "float32")
    return layout | ({"log_prob": layout["reward"]} if log_prob else {})


def _flattened(row: Arrays, hidden: np.ndarray) -> Arrays:
    """Views `[B * N, …]`."""
    return {
        name: array.reshape(row["valid"].size, *array.shape[2:])
        for name, array in (row | {"memory": hidden}).items()
        if name not in PER_COPY
    }


class Acting(ABC):
    """Write a view into `row` `[B, N, …]`. `act` fills in its actions, memory and `log_prob`."""

    epsilon: float | None = None

    def __init__(self, layout: Layout, state_size: int, rng: np.random.Generator) -> None:
        self.row, self.rng = allocate(layout), rng
        self.hidden = np.zeros((*self.row["valid"].shape, state_size), np.float32)
        self._flat = _flattened(self.row, self.hidden)
        self.learning: list[Player] = []
        """The players that `compile` compiles. Their networks are never replaced."""

    def compile(self) -> None:
        with contextlib.suppress(NotCompilable):  # The update meets the same cause, and names it.
            for player in self.learning:
                player.compile()

    def attend(self, frame: Arrays) -> None:  # noqa: B027
        """Called with the environments' frame before each `act`."""

    def seating(self) -> Arrays:
        """Who plays where, if that changes. A resume restores these arrays in place."""
        return {}

    def act(self) -> None:
        flat = self._flat
        if self.hidden.size:
            flat["memory"][flat["first"]] = 0
            if "hidden" in flat:
                flat["hidden"][:] = flat["memory"][:, : flat["hidden"].shape[1]]
        if acting := count(flat["valid"]):
            self._choose(EVERYONE if acting == len(flat["valid"]) else flat["valid"].nonzero()[0])

    @abstractmethod
    def _choose(self, acting: Rows) -> None: ...


class Actor(Acting):
    """One network in every seat.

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
        super().__init__(row_layout(network, copies, log_prob=log_prob), network.state_size, rng)
        self.network, self.epsilon = network, epsilon
        self._player = Player(network, self.row, self.hidden, explore)
        self.learning.append(self._player)

    def _choose(self, acting: Rows) -> None:
        self._player.choose(acting, self.epsilon, self.rng)


class Player:
    """A network's choices for some of the agents in `row`, whose arrays have its own names."""

    def __init__(
        self, network: Network, row: Arrays, hidden: np.ndarray, explore: Explore | None
    ) -> None:
        self.network, spec = network, network.spec
        self.device, self._heads = next(network.parameters()).device, spec.heads
        self._explore = explore or functools.partial(choosing.explore, self._heads)
        # Only a user's encoder can hold layers, such as dropout, that act differently in training.
        self._modal = type(network.encoder) is not FieldsEncoder
        self._flat = flat = _flattened(row, hidden)
        flat["memory"] = flat["memory"][:, : network.state_size]
        self._obs = {key: flat[f"obs/{key}"] for key in spec.obs}
        self._masks = {n: flat[f"mask/{n}"] for n, head in spec.heads.items() if head.masked}
        self._actions = {name: flat[f"action/{name}"] for name in spec.heads}
        self._compiled: CompiledScores | None = None
        self._asked: tuple[ByHead, Tensor | None] | None = None

    def compile(self) -> None:
        """Where that is quicker than NumPy, and safe."""
        network, memory = self.network, self._flat["memory"]
        if network.shortcut.takes(len(memory)) or any(hooks_of(network)):
            return
        if self.device == CPU and is_stateless(network):
            self._compiled = CompiledScores(network, self._obs, memory)

    def choose(self, acting: Rows, epsilon: float | None, rng: np.random.Generator) -> None:
        scores = self._scores(acting)
        masks = _of(self._masks, acting)

        action = self._explore(scores, masks, epsilon, rng)
        for name, chosen in action.items():
            self._actions[name][acting] = chosen
        if "log_prob" in self._flat:
            choices = ActionDistribution(self._heads, _tensors(scores), _tensors(masks))
            self._flat["log_prob"][acting] = choices.log_prob(_tensors(action)).numpy()

    def _scores(self, acting: Rows) -> Arrays:
        """Also moves these agents' memory on."""
        network, memory = self.network, self._flat["memory"]
        if self._compiled and not any(self._compiled.hooks):
            everyone, after = self._compiled()
            if memory.size:
                memory[acting] = after[acting]
            return _of(everyone, acting)
        if network.shortcut.takes(len(memory)):
            return network.shortcut.scores(network.shortcut.features(_of(self._obs, acting)))
        if self._asked is None:
            self.ask(acting)
            wait_for(self.device)
        assert self._asked is not None
        (scores, hidden), self._asked = self._asked, None
        if network.state_size and hidden is not None:
            memory[acting] = hidden.nan_to_num().numpy()
        return {name: values.numpy() for name, values in scores.items()}

    def ask(self, acting: Rows) -> None:
        """Sets the network going. After a wait for its device, `choose` needs none of its own."""
        network, device = self.network, self.device
        obs = {key: to_device(values, device) for key, values in _of(self._obs, acting).items()}
        hidden = to_device(self._flat["memory"][acting], device) if network.state_size else None
        scores, hidden = self._step(obs, hidden)
        if device != CPU:
            scores = {name: sent_home(values) for name, values in scores.items()}
            hidden = None if hidden is None else sent_home(hidden)
        self._asked = scores, hidden

    def _step(self, obs: ByHead, hidden: Tensor | None) -> tuple[ByHead, Tensor | None]:
        network = self.network
        switch = self._modal and network.training
        try:
            with torch.inference_mode():
                return (network.eval() if switch else network).step(obs, hidden)
        finally:
            if switch:
                network.train()


def trained_actor(
    algorithm: Algorithm, rng: np.random.Generator, greedy: bool, copies: int
) -> Actor:
    """For evaluation and saved policies: the best action, or else the algorithm's exploration."""
    if greedy:
        return Actor(algorithm.network, rng, 0.0, copies)
    epsilon = algorithm.exploration(None)
    return Actor(algorithm.network, rng, epsilon, copies, explore=algorithm.explore)


def _of(arrays: Arrays, acting: Rows) -> Arrays:
    return arrays.copy() if acting is EVERYONE else {k: x[acting] for k, x in arrays.items()}


def _tensors(arrays: Arrays) -> ByHead:
    return {name: torch.from_numpy(array) for name, array in arrays.items()}
