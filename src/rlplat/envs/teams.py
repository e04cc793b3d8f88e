"""Who plays with whom: slots by name."""

from __future__ import annotations

from collections.abc import Sequence

from rlplat.spec import EnvSpec

MOST_SCORED_TEAMS = 16
Teams = dict[str, list[int]]


def teams_of(spec: EnvSpec) -> Teams:
    """By their members' common prefix, or where agents are only numbered `team_1` and so on.

    `red_0` and `red_1` are `red`, even where they learn as one team with `blue_0`.
    """
    prefixes = [str(agent).rstrip("0123456789").rstrip("_-. ") for agent in spec.agents]
    if not all(prefixes):
        return numbered(spec.teams)
    if len(spec.teams) == len(prefixes) > len(set(prefixes)):
        return each_alone(spec)
    teams: Teams = {}
    for slot, name in enumerate(prefixes):
        teams.setdefault(name, []).append(slot)
    return numbered(spec.teams) if len(teams) == 1 < len(spec.teams) else teams


def numbered(teams: Sequence[Sequence[int]]) -> Teams:
    return {f"team_{number}": list(slots) for number, slots in enumerate(teams, 1)}


def each_alone(spec: EnvSpec) -> Teams:
    return {str(agent): [slot] for slot, agent in enumerate(spec.agents)}


def named_teams(spec: EnvSpec) -> Teams:
    """The teams that have a score of their own, which they do where there are a few."""
    teams = teams_of(spec)
    return teams if 1 < len(teams) <= MOST_SCORED_TEAMS else {}


def sides_of(spec: EnvSpec) -> Teams:
    """What a learner and an opponent share out: teams, or the agents of an only team."""
    teams = teams_of(spec)
    return teams if len(teams) > 1 or spec.shared_reward else each_alone(spec)
