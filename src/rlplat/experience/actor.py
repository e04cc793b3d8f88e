"""Chooses every agent's action, for training, evaluation and saved policies alike."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from rlplat.errors import RunFailed
from rlplat.experience.contestants import Contestant, Scripted, Trained
from rlplat.experience.past_selves import PastSelves
from rlplat.experience.players import AlgorithmPlayer, Player, RandomPlayer, recorded_by
from rlplat.experience.seating import Seating
from rlplat.learning.policies import memory_size, seats_of, with_network
from rlplat.maths.shapes import surely_all
from rlplat.networks.cores import cleared
from rlplat.spec import EnvSpec, Layout, Tensors, allocate
from rlplat.system.devices.transfers import CPU, to_device, wait_for
from rlplat.system.seeding import generator, restore_generator, save_generator

NOBODY = 0
"""The number of the player in a bot's seats, whose actions the environment's process chooses."""


class Actor:
    """It holds each agent's memory and last action, and has each player act for its seats.

    Args:
        spec: The environment's.
        num_envs: How many environments it plays in.
        home: Who plays. In training, the learner.
        away: Who has the other seats, if `home` does not have them all.
        rng: Draws past selves and random moves. A policy draws from PyTorch's global generator.
        training: Whether `home` explores with `epsilon`, and its memory and extras are recorded.
        device: That of the environments' tensors.
    """

    epsilon: float | None = None

    def __init__(
        self,
        spec: EnvSpec,
        num_envs: int,
        home: Contestant,
        away: Contestant | None = None,
        rng: np.random.Generator | None = None,
        training: bool = False,
        device: torch.device = CPU,
    ) -> None:
        self._spec, self._shape, self._device = spec, (num_envs, len(spec.agents)), device
        self.rng = rng = rng or generator(0)
        self._players: list[Player] = [RandomPlayer(spec, rng)]
        casts = [self._cast(home, training)]
        if isinstance(away, PastSelves):
            casts += [self._cast(home, networks=place) for place in away.places]
        elif away is not None:
            casts.append(self._cast(away))
        self._seats = np.tile(casts[0], (num_envs, 1))
        self.seating = None if away is None else Seating(spec, home, away, casts, self._seats, rng)
        self._asks_all = device != CPU or len(spec.agents) == 1
        """Whether those who do not act are asked too, and their answers dropped. To pick them out
        would take a wait on a GPU, and saves little where each environment has one agent."""
        self._seen = [
            x for x in spec.view_layout() if x.startswith(("obs/", "mask/", "first", "valid"))
        ]

        layout = spec.step_layout()
        carried = {x: (layout[x][0][1:], layout[x][1]) for x in layout if x.startswith("action/")}
        sizes = [memory_size(x.algorithm) if isinstance(x, Trained) else 0 for x in (home, away)]
        if max(sizes):
            carried["hidden"] = ((max(sizes),), "float32")
        self.carried = self._zeros(carried)
        """Each agent's last action and memory, `[B * N, …]`."""
        self._recorded_memory = sizes[0] if training else 0
        records = training and isinstance(home, Trained)
        self._blank = self._zeros(recorded_by(home.algorithm) if records else {})  # type: ignore[attr-defined]

    def _zeros(self, layout: Layout) -> Tensors:
        """From the layout of one agent's arrays."""
        rows = {x: ((self._seats.size, *shape), dtype) for x, (shape, dtype) in layout.items()}
        return {name: to_device(x, self._device) for name, x in allocate(rows).items()}

    def _cast(
        self, who: Contestant, learning: bool = False, networks: Sequence[nn.Module] = ()
    ) -> np.ndarray:
        """Adds its players, and returns the number of each slot's. `networks` are a past self's."""
        cast = np.full(len(self._spec.agents), NOBODY)
        if isinstance(who, Trained):
            for number, (_, slots, algorithm, policy) in enumerate(seats_of(who.algorithm)):
                if networks:
                    algorithm = with_network(algorithm, networks[number])
                cast[list(slots)] = len(self._players)
                self._players.append(AlgorithmPlayer(algorithm, policy, who.greedy, learning))
        elif not isinstance(who, Scripted):
            cast[:] = len(self._players)
            self._players.append(RandomPlayer(self._spec, self.rng))
        return cast

    def act(self, view: Tensors) -> Tensors:
        """From what agents see to the rest of their row, both `[B, N, …]`.

        That is their actions; and in training also their memory before the step, and their extras.
        """
        seen = {name: view[name].flatten(0, 1) for name in self._seen}
        valid = seen["valid"]
        starting = not valid.is_cpu or seen["first"].any()
        before = cleared(self.carried, seen["first"]) if starting else self.carried
        chosen = self._choose(seen | before, valid, before | self._blank)
        self.carried = {name: chosen[name] for name in before}
        if self._asks_all and not surely_all(valid):
            self.carried = {
                name: x.where(valid.reshape(-1, *[1] * (x.ndim - 1)), before[name])
                for name, x in self.carried.items()
            }
        row = {name: x for name, x in (chosen | self.carried).items() if name != "hidden"}
        if self._recorded_memory:
            row["hidden"] = before["hidden"][:, : self._recorded_memory]
        return {name: x.reshape(*self._shape, *x.shape[1:]) for name, x in row.items()}

    def _choose(self, seen: Tensors, valid: Tensor, chosen: Tensors) -> Tensors:
        """Fills in `chosen`. Every player is set going before any is waited for."""
        answers = []
        for player, rows in self._turns(valid):
            own = seen if rows is None else {name: x[rows] for name, x in seen.items()}
            answers.append((player, rows, own, player.act(own, self.epsilon)))
        for device in {player.device for player, *_ in answers} - {self._device}:
            wait_for(device)
        for player, rows, own, answer in answers:
            player.check(own, answer)
            for name, values in answer.items():
                if name in chosen:
                    chosen[name] = (
                        values if rows is None else chosen[name].index_copy(0, rows, values)
                    )
                elif name != "log_prob":
                    raise RunFailed(
                        f"act gave the extra {name.partition('/')[2]}, which it did not give in "
                        "its trial.\nReturn the same extras at every step."
                    )
        return chosen

    def _turns(self, valid: Tensor) -> Iterator[tuple[Player, Tensor | None]]:
        """Each player that has agents to act for, with their rows, or None for all."""
        seats = self._seats.ravel() if self._asks_all else self._seats.ravel() * valid.numpy()
        for number, count in enumerate(np.bincount(seats).tolist()):
            if number != NOBODY and count:
                rows = None if count == len(seats) else (seats == number).nonzero()[0]
                yield self._players[number], None if rows is None else to_device(rows, self._device)
        # These come last, so that the players' memory holds an opening's steps too.
        if self.seating and len(rows := (self.seating.in_opening() & valid.numpy()).nonzero()[0]):
            yield self._players[NOBODY], torch.from_numpy(rows)

    def forget(self) -> None:
        """As at the start of an episode."""
        self.carried = {name: torch.zeros_like(x) for name, x in self.carried.items()}

    def state_dict(self) -> dict[str, Any]:
        seating = self.seating.state_dict() if self.seating else {}
        return {"carried": self.carried, "seating": seating, "rng": save_generator(self.rng)}

    def load_state_dict(self, saved: dict[str, Any]) -> None:
        self.carried = {name: saved["carried"][name].to(self._device) for name in self.carried}
        restore_generator(self.rng, saved["rng"])
        if self.seating:
            self.seating.load_state_dict(saved["seating"])
