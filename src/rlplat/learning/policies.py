"""`agent.policies`: a whole algorithm for each team or agent, on its own spaces."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from torch import Tensor, nn

from rlplat.algorithms.base import Algorithm, Result
from rlplat.config import AgentConfig, OffPolicyConfig
from rlplat.envs.narrowing import narrowed
from rlplat.envs.teams import Teams, each_alone, numbered, teams_of
from rlplat.errors import Refusal, RunFailed
from rlplat.networks.network import Network
from rlplat.networks.several import Networks, OneEach
from rlplat.networks.team_state import state_width
from rlplat.spec import Arrays, EnvSpec, Trajectory
from rlplat.tally import Tally

MOST_POLICIES = 256


@dataclass(frozen=True)
class Member:
    """An algorithm, and the slots of the environment that it learns from."""

    name: str | None
    """None for the only one, which has the environment's own spec."""
    slots: tuple[int, ...]
    algorithm: Algorithm
    names: dict[str, str]
    """Its name for each observation, mask and action, with the environment's."""
    team: tuple[int, ...] = ()
    """Slots beyond its own, whose joined observations are its global state."""

    def own(self, arrays: Arrays) -> Arrays:
        """Without other agents' kinds of array, and with its own under its own names."""
        if self.name is None:
            return arrays
        spaces = ("obs/", "mask/", "action/")
        common = {name: x for name, x in arrays.items() if not name.startswith(spaces)}
        return common | {name: arrays[old] for name, old in self.names.items() if old in arrays}


class Seat(NamedTuple):
    """A network, and the slots that it acts for."""

    name: str | None
    slots: tuple[int, ...]
    network: Network
    member: Member


class Policies(Algorithm):
    """It hands each batch to the algorithm that the batch names."""

    def __init__(self, spec: EnvSpec, cfg: AgentConfig, kind: type[Algorithm]) -> None:
        super().__init__(spec, cfg)
        mixes = isinstance(cfg, OffPolicyConfig) and cfg.sampling.teams
        coupled = mixes and cfg.policies == "by_agent"

        def build(own: EnvSpec) -> Algorithm:
            cfg.check_spaces(own)
            return kind(own, cfg)

        self.members = {
            name: _member(name, tuple(slots), spec, build, coupled)
            for name, slots in _shares(spec, cfg.policies, coupled).items()
        }
        self.algorithms = nn.ModuleList(x.algorithm for x in self.members.values())
        self.uses_state = any(x.algorithm.uses_state for x in self.members.values())
        # It is not registered, as that would save each weight twice.
        vars(self)["network"] = Networks(spec, (seat.network for seat in seats_of(self)))

    def name_in(self, batch: Trajectory) -> str:
        if batch.policy not in self.members:
            raise RunFailed(
                f"With agent.policies={self.cfg.policies} each batch is one policy's, and this "
                f"module gave one that names none.\nSet batch.policy to one of "
                f"{', '.join(self.members)}, or use agent.policies=shared."
            )
        return str(batch.policy)

    def forward(self, batch: Trajectory) -> Result:
        result: Result = self.members[self.name_in(batch)].algorithm(batch)
        return result

    def prepare(self, rollout: Trajectory) -> dict[str, Tensor]:
        return self.members[self.name_in(rollout)].algorithm.prepare(rollout)

    def observe(self, rollout: Trajectory) -> None:
        self.members[self.name_in(rollout)].algorithm.observe(rollout)

    def report_to(self, tally: Tally, policy: str | None = None) -> None:
        for name, member in self.members.items():
            member.algorithm.report_to(tally, name)

    def exploration(self, step: int | None) -> float | None:
        return next(iter(self.members.values())).algorithm.exploration(step)


def _shares(spec: EnvSpec, policies: str, coupled: bool) -> Teams:
    if len(spec.agents) == 1:
        raise Refusal(f"agent.policies={policies} needs several agents. Leave it out.")
    shares = teams_of(spec) if policies == "by_team" else each_alone(spec)
    if coupled:
        named = teams_of(spec)
        same = sorted(named.values()) == sorted(map(list, spec.teams))
        shares = named if same else numbered(spec.teams)
    learning = {name: [x for x in slots if x not in spec.opposed] for name, slots in shares.items()}
    count = len(spec.agents) - len(spec.opposed) if coupled else sum(map(bool, learning.values()))
    if count > MOST_POLICIES:
        raise Refusal(
            f"agent.policies={policies} makes {count:,} policies, and the limit is "
            f"{MOST_POLICIES}.\nUse agent.policies=shared."
        )
    return {name: slots for name, slots in learning.items() if slots}


def _member(
    name: str,
    slots: tuple[int, ...],
    spec: EnvSpec,
    build: Callable[[EnvSpec], Algorithm],
    coupled: bool,
) -> Member:
    own, names = narrowed(spec, slots)
    algorithm = build(own)
    if coupled:
        others = (build(own).network for _ in slots[1:])
        algorithm.replace_network(OneEach(own, [algorithm.network, *others]))
    elif algorithm.cfg.policies == "by_agent" and algorithm.uses_state and not spec.state_size:
        team = next(team for team in spec.teams if slots[0] in team)
        width = state_width(dataclasses.replace(spec, teams=(team,)))
        algorithm = build(dataclasses.replace(own, state_size=width, state_scale=1.0))
        return Member(name, slots, algorithm, names, team)
    return Member(name, slots, algorithm, names)


def members_in(algorithm: Algorithm) -> list[Member]:
    if isinstance(algorithm, Policies):
        return list(algorithm.members.values())
    return [Member(None, tuple(range(len(algorithm.spec.agents))), algorithm, {})]


def member_called(algorithm: Algorithm, name: str | None) -> Member:
    return next(member for member in members_in(algorithm) if member.name == name)


def seats_of(algorithm: Algorithm) -> list[Seat]:
    seats, spec = [], algorithm.spec
    for member in members_in(algorithm):
        network: Any = member.algorithm.network
        if isinstance(network, OneEach):
            for slot, own in zip(member.slots, network, strict=True):
                seats.append(Seat(str(spec.agents[slot]), (slot,), own, member))  # type: ignore[arg-type]
        else:
            slots = tuple(slot for slot in member.slots if slot not in spec.opposed)
            seats.append(Seat(member.name, slots, network, member))
    return seats
