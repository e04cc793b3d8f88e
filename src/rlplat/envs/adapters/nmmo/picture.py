"""The world from above, for videos."""

from __future__ import annotations

import colorsys
from typing import Any

import numpy as np
from PIL import Image, ImageDraw

from rlplat.envs.adapters.drawing import draw_grid

_VOID, _WATER, _GRASS, _SCRUB = (60, 60, 70), (160, 200, 235), (235, 240, 220), (225, 215, 170)
_FOOD, _STONE, _RESOURCE = (170, 210, 160), (185, 185, 190), (225, 232, 210)
_FOG, _GOAL, _NPC = (190, 165, 205), (245, 200, 60), (110, 85, 70)
_TERRAIN = [_VOID, _WATER, _GRASS, _SCRUB, _FOOD, _STONE, *[_RESOURCE] * 8, _WATER, _WATER]
"""By the game's material numbers, and pale, so that those who walk on it stand out."""
_FIRST_TEAMS = [(215, 25, 35), (20, 70, 200), (240, 130, 0), (130, 30, 170), (0, 120, 60)]
_GOLDEN_RATIO = 0.618034


def team_colour(team: int) -> tuple[int, ...]:
    """Teams are counted from 0."""
    if team < len(_FIRST_TEAMS):
        return _FIRST_TEAMS[team]
    shades = colorsys.hsv_to_rgb(team * _GOLDEN_RATIO % 1, 1, (0.8, 0.5)[team % 2])
    return tuple(round(255 * shade) for shade in shades)


def draw_world(world: Any, team_size: int, goal: bool, kings: bool) -> np.ndarray:
    """Players are discs in their team's colour, with a line to whom they attack."""
    realm, config = world.realm, world.config
    cells = world.tile_map[:, :, 2].copy()
    if config.DEATH_FOG_ONSET is not None and realm.tick >= config.DEATH_FOG_ONSET:
        cells[(realm.fog_map > 0.5) & (realm.map.habitable_tiles > 0)] = len(_TERRAIN)
    if goal:
        cells[realm.map.center_coord] = len(_TERRAIN) + 1
    for npc in realm.npcs.values():
        cells[npc.pos] = len(_TERRAIN) + 2
    edge = config.MAP_BORDER - 2
    cells = cells[edge:-edge, edge:-edge]
    picture = Image.fromarray(draw_grid(cells, [*_TERRAIN, _FOG, _GOAL, _NPC]))
    pen, zoom = ImageDraw.Draw(picture), picture.width // len(cells)
    radius, everyone = max(4, zoom // 2), realm.players.corporeal | realm.npcs.corporeal

    def point(entity: Any) -> tuple[float, float]:
        return (entity.pos[1] - edge + 0.5) * zoom, (entity.pos[0] - edge + 0.5) * zoom

    for agent, player in realm.players.items():
        team, rank = divmod(agent - 1, team_size)
        (x, y), colour = point(player), team_colour(team)
        if (attack := player.history.attack) and attack["target"] in everyone:
            pen.line([(x, y), point(everyone[attack["target"]])], colour)
        pen.circle((x, y), radius, colour)
        if kings and not rank:
            pen.circle((x, y), radius // 2, _GOAL)
        if (health := player.health.val / config.PLAYER_BASE_HEALTH) < 1:
            ends = [(x + (2 * share - 1) * radius, y - radius - 3) for share in (0, health)]
            pen.line(ends, "black", 2)
    return np.asarray(picture)
