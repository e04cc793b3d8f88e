"""Those who can take a seat in a game."""

from __future__ import annotations

from dataclasses import dataclass

from rlplat.algorithms.base import Algorithm
from rlplat.envs.bots import BotName
from rlplat.envs.teams import sides_of
from rlplat.learning.policies import seats_of
from rlplat.spec import EnvSpec


class Contestant:
    def plays(self, spec: EnvSpec) -> set[str]:
        """The sides that it has a policy for."""
        return set(sides_of(spec))


@dataclass
class Uniform(Contestant):
    """Any legal action, with equal chances."""


@dataclass
class Scripted(Contestant):
    bot: BotName


@dataclass
class Trained(Contestant):
    algorithm: Algorithm
    greedy: bool

    def plays(self, spec: EnvSpec) -> set[str]:
        covered = {slot for seat in seats_of(self.algorithm) for slot in seat.slots}
        return {name for name, slots in sides_of(spec).items() if covered.issuperset(slots)}


def bots_among(*contestants: Contestant | None) -> tuple[BotName, ...]:
    """For `EnvSource.bots`, in the order in which a `Seating` numbers them."""
    return tuple(x.bot for x in contestants if isinstance(x, Scripted))
