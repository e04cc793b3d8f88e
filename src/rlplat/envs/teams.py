"""The teams that have a score of their own."""

from __future__ import annotations

from rlplat.spec import EnvSpec

MOST_SCORED_TEAMS = 16


def named_teams(spec: EnvSpec) -> dict[str, list[int]]:
    """Slots by team, where there are a few teams whose members' names tell them apart.

    `red_0` and `red_1` are `red`, even where they learn as one team with `blue_0`.
    """
    prefixes = [str(agent).rstrip("0123456789").rstrip("_-. ") for agent in spec.agents]
    if not all(prefixes):
        return {}
    alone = len(spec.teams) == len(prefixes) > len(set(prefixes))
    teams: dict[str, list[int]] = {}
    for slot, name in enumerate(map(str, spec.agents) if alone else prefixes):
        teams.setdefault(name, []).append(slot)
    return teams if 1 < len(teams) <= MOST_SCORED_TEAMS else {}
