"""Several players in one game: a policy for each team, and opponents in some of the seats."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from rlplat.algorithms.base import Algorithm
from rlplat.envs.teams import sides_of
from rlplat.errors import Refusal
from rlplat.experience.actor import Acting, Actor, Player, Rows, layout_of, trained_actor
from rlplat.experience.contestants import Contestant, Scripted, Trained
from rlplat.experience.past_selves import PastSelves
from rlplat.learning.policies import Policies, seats_of
from rlplat.maths import choosing
from rlplat.spec import Arrays, EnvSpec, under
from rlplat.system.devices.transfers import CPU, wait_for

NOBODY = 0
"""The chooser of a bot's seats, which leaves the action to the environment's process."""


def home_sides(spec: EnvSpec, home: Contestant, away: Contestant) -> list[list[int]]:
    """The slots that `home` takes in turn: a side of its own, where `away` can play the rest."""
    sides, ours, theirs = sides_of(spec), home.plays(spec), away.plays(spec)
    if len(sides) < 2:
        raise Refusal(
            "This game has one side, so there is no seat for an opponent.\n"
            "With several agents, set env.teams=alone or by_name; else leave the opponent out."
        )
    if len(ours) < len(sides):  # It was trained on these together, against the others.
        turns = [ours] if theirs >= sides.keys() - ours else []
    else:
        turns = [{name} for name in sides if theirs >= sides.keys() - {name}]
        turns = turns or [sides.keys() - theirs]
    if not turns:
        lacking = ", ".join(sorted(sides.keys() - ours - theirs))
        raise Refusal(f"Neither player has a policy for {lacking}. Choose one that has.")
    return [[slot for name in turn for slot in sides[name]] for turn in turns]


def untaken_sides(spec: EnvSpec, home: Contestant, away: Contestant) -> str:
    """Those that `home` could play, and never will, since `away` has no policy for its others."""
    taken, sides = {x for side in home_sides(spec, home, away) for x in side}, sides_of(spec)
    return ",".join(sorted(name for name in home.plays(spec) if sides[name][0] not in taken))


class Lineup(Acting):
    """`home` plays, with `away` in the other seats. Seats are dealt as each episode starts.

    With `training`, `home` is the learner: it acts with `epsilon`, and its memory is recorded.
    """

    def __init__(
        self,
        spec: EnvSpec,
        rng: np.random.Generator,
        copies: int,
        home: Contestant,
        away: Contestant | None,
        training: bool = False,
        log_prob: bool = False,
    ) -> None:
        sizes = [
            x.algorithm.network.state_size if isinstance(x, Trained) else 0 for x in (home, away)
        ]
        super().__init__(layout_of(spec, sizes[0], copies, log_prob=log_prob), max(sizes), rng)
        self._spec, self._pool = spec, away if isinstance(away, PastSelves) else None
        self.stride = 1
        """Environment b's j-th episode takes seat number `b + j * stride`."""
        self.opening = 0
        """The steps at the start of an episode in which everyone moves at random."""
        self._choosers: list[Callable[[Rows], None]] = [lambda acting: None]
        self._on_gpu: dict[int, Player] = {}
        """By chooser. All are set going before any is waited for."""
        self._casts = [self._cast(home, training)]
        self._bots = [int(isinstance(home, Scripted))]
        if self._pool is not None:
            self._casts += [self._cast(home, past=place) for place in self._pool.places]
        elif away is not None:
            self._casts.append(self._cast(away))
        self._bots.append(isinstance(away, Scripted) * (1 + self._bots[0]))
        self._turns = home_sides(spec, home, away) if away is not None else []
        shape = self.row["valid"].shape
        self.ours = np.ones(shape, bool)
        """`[B, N]`: the seats that `home` has in each episode."""
        self.past_self = np.full(copies, -1)
        """The step from which each episode's opponent is, if it is one of the pool."""
        self._seats, self._ages = np.tile(self._casts[0], (copies, 1)), np.full(copies, -1)

    def _cast(
        self, who: Contestant, training: bool = False, past: Sequence[Any] = ()
    ) -> np.ndarray:
        """The chooser of each slot."""
        cast = np.full(len(self._spec.agents), NOBODY)
        if isinstance(who, Trained):
            for number, seat in enumerate(seats_of(who.algorithm)):
                row = seat.member.own(self.row)
                row = {name: x for name, x in row.items() if training or name != "log_prob"}
                greedy, algorithm = who.greedy and not past, seat.member.algorithm
                network = past[number] if past else seat.network
                player = Player(network, row, self.hidden, None if greedy else algorithm.explore)
                self.learning += [player] * training
                fixed = 0.0 if greedy else algorithm.exploration(None)
                cast[list(seat.slots)] = len(self._choosers)
                if player.device != CPU:
                    self._on_gpu[len(self._choosers)] = player
                self._choosers.append(functools.partial(self._play, player, training, fixed))
        elif not isinstance(who, Scripted):
            cast[:] = len(self._choosers)
            self._choosers.append(self._at_random)
        return cast

    def _play(self, player: Player, learning: bool, fixed: float | None, acting: Rows) -> None:
        player.choose(acting, self.epsilon if learning else fixed, self.rng)

    def _at_random(self, acting: Any) -> None:
        masks = {name: mask[acting] for name, mask in under("mask", self._flat).items()}
        for name, x in choosing.uniform(self._spec.heads, len(acting), masks, self.rng).items():
            self._flat[f"action/{name}"][acting] = x

    def attend(self, frame: Arrays) -> None:
        if not self._turns:
            return
        starting = (self._ages < 0) & ~frame["over"]
        self._ages[:] = np.where(frame["over"], -1, self._ages + ~frame["held"])
        for copy in starting.nonzero()[0].tolist():
            turn = copy + frame["shift"][copy] + (frame["episode"][copy] - 1) * self.stride
            self._deal(copy, self._turns[turn % len(self._turns)])
        if any(self._bots):
            frame["bot"][:] = np.where(self.ours, *self._bots)
            frame["bot"][self._ages < self.opening] = 0

    def _deal(self, copy: int, side: list[int]) -> None:
        away = 1
        if self._pool is not None:
            born = self._pool.draw(self.rng)
            self.past_self[copy] = -1 if born is None else born
            away = 0 if born is None else 1 + self._pool.place_of(born)
        self.ours[copy] = away == 0
        self.ours[copy, side] = True
        self._seats[copy] = np.where(self.ours[copy], self._casts[0], self._casts[away])

    def _choose(self, acting: Rows) -> None:
        rows = np.arange(self._seats.size)[acting]
        seats = self._seats.ravel()[rows]
        choosers = np.bincount(seats).nonzero()[0].tolist()
        if asked := self._on_gpu and self._on_gpu.keys() & choosers:
            for chooser in asked:
                self._on_gpu[chooser].ask(rows[seats == chooser])
            wait_for(self._on_gpu[chooser].device)
        for chooser in choosers:
            self._choosers[chooser](rows[seats == chooser])
        if self.opening:  # after they have chosen, so that their memory holds these steps too
            self._at_random(rows[self._ages[rows // self._seats.shape[1]] < self.opening])

    def seating(self) -> Arrays:
        arrays = {"ours": self.ours, "past_self": self.past_self}
        return arrays | {"seats": self._seats, "ages": self._ages}


def training_actor(
    algorithm: Algorithm,
    opponent: Contestant | None,
    rng: np.random.Generator,
    copies: int,
    log_prob: bool = False,
) -> Acting:
    if opponent is None and not isinstance(algorithm, Policies):
        return Actor(algorithm.network, rng, None, copies, log_prob, algorithm.explore)
    return Lineup(algorithm.spec, rng, copies, Trained(algorithm, False), opponent, True, log_prob)


def playing_actor(
    spec: EnvSpec, home: Contestant, away: Contestant | None, rng: np.random.Generator, copies: int
) -> Acting:
    if away is None and isinstance(home, Trained) and not isinstance(home.algorithm, Policies):
        return trained_actor(home.algorithm, rng, home.greedy, copies)
    return Lineup(spec, rng, copies, home, away)
