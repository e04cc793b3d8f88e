"""Who plays in which seat, where there is an opponent. Seats are assigned as an episode starts."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from rlplat.envs.teams import sides_of
from rlplat.errors import Refusal
from rlplat.experience.contestants import Contestant, Scripted
from rlplat.experience.past_selves import PastSelves
from rlplat.spec import Arrays, EnvSpec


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


class Seating:
    """`home` takes each of its sides in turn, and `away` the other seats.

    Args:
        casts: The number of each slot's player: for `home`, and then for `away` or each past self.
        seats: `[B, N]`: the number of each seat's player, which is kept up to date in place.
        rng: Draws past selves.
    """

    def __init__(
        self,
        spec: EnvSpec,
        home: Contestant,
        away: Contestant,
        casts: Sequence[np.ndarray],
        seats: np.ndarray,
        rng: np.random.Generator,
    ) -> None:
        self._casts, self._seats, self._rng = casts, seats, rng
        self._pool = away if isinstance(away, PastSelves) else None
        self._sides = home_sides(spec, home, away)
        home_bot = 1 if isinstance(home, Scripted) else 0
        self._bots = (home_bot, home_bot + 1 if isinstance(away, Scripted) else 0)
        self.first, self.stride = 0, 1
        """Environment b's j-th episode takes side number `first + b + j * stride`."""
        self.opening = 0
        """The steps at the start of an episode in which everyone moves at random."""
        self.ours = np.ones(seats.shape, bool)
        """`[B, N]`: the seats that `home` has in each episode."""
        self.past_self = np.full(len(seats), -1)
        """The step from which each episode's opponent is, if it is one of the pool."""
        self._ages = np.full(len(seats), -1)

    def attend(self, buffer: Arrays) -> None:
        """Call it with the environments' step buffer, before each action."""
        starting = (self._ages < 0) & ~buffer["done"]
        self._ages[:] = np.where(buffer["done"], -1, self._ages + ~buffer["held"])
        for env in starting.nonzero()[0].tolist():
            turn = self.first + env + (buffer["episode"][env] - 1) * self.stride
            self._assign(env, self._sides[turn % len(self._sides)])
        if any(self._bots):
            buffer["bot"][:] = np.where(self.ours, *self._bots)
            buffer["bot"][self._ages < self.opening] = 0

    def _assign(self, env: int, side: list[int]) -> None:
        away = 1
        if self._pool is not None:
            born = self._pool.draw(self._rng)
            self.past_self[env] = -1 if born is None else born
            away = 0 if born is None else 1 + self._pool.place_of(born)
        self.ours[env] = away == 0
        self.ours[env, side] = True
        self._seats[env] = np.where(self.ours[env], self._casts[0], self._casts[away])

    def in_opening(self) -> np.ndarray:
        """`[B * N]`."""
        return np.repeat((self._ages >= 0) & (self._ages < self.opening), self._seats.shape[1])

    def state_dict(self) -> Arrays:
        arrays = {"ours": self.ours, "past_self": self.past_self}
        return arrays | {"seats": self._seats, "ages": self._ages}

    def load_state_dict(self, saved: dict[str, Any]) -> None:
        for name, array in self.state_dict().items():
            array[...] = np.asarray(saved[name])
