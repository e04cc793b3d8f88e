"""Pictures of grid worlds, graphs and bodies, for videos."""

from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw

PICTURE_SIDE = 320


def draw_grid(cells: np.ndarray, palette: Sequence[tuple[int, int, int]]) -> np.ndarray:
    """An RGB picture of `[H, W]` palette indices, enlarged by a whole factor."""
    zoom = -(-PICTURE_SIDE // max(cells.shape))
    return np.asarray(palette, np.uint8)[cells].repeat(zoom, axis=0).repeat(zoom, axis=1)


def draw_graph(
    places: np.ndarray, edges: Sequence[tuple[int, int]], path: Sequence[int], goal: int
) -> np.ndarray:
    """Nodes at `places` in [-1, 1], the path so far in blue, and the goal in gold."""
    picture = Image.new("RGB", (PICTURE_SIDE, PICTURE_SIDE), "white")
    pen, points = ImageDraw.Draw(picture), list(map(tuple, (0.5 + 0.45 * places) * PICTURE_SIDE))
    for source, target in edges:
        pen.line([points[source], points[target]], "lightgrey", 2)
    pen.line([points[node] for node in path], "royalblue", 4)
    for node, point in enumerate(points):
        colour = {goal: "gold", path[-1]: "royalblue"}.get(node)
        pen.circle(point, 9 if colour else 4, colour or "grey")
    return np.asarray(picture)


def draw_battle(
    places: np.ndarray, radii: np.ndarray, health: np.ndarray, allies: int
) -> np.ndarray:
    """Units at `places` in [0, 1], the first `allies` in blue, each under a bar of its health."""
    side = 2 * PICTURE_SIDE
    picture = Image.new("RGB", (side, side), "whitesmoke")
    pen = ImageDraw.Draw(picture)
    for unit in np.argsort(health > 0, kind="stable"):
        (x, y), radius = places[unit] * side, radii[unit] * side
        colour = "lightgrey" if health[unit] <= 0 else "royalblue" if unit < allies else "firebrick"
        pen.circle((x, y), radius, colour)
        if health[unit] > 0:
            ends = [
                (x - radius + share * 2 * radius, y - radius - 4) for share in (0, health[unit])
            ]
            pen.line(ends, "seagreen", 3)
    return np.asarray(picture)


Body = tuple[Sequence[float], float, Sequence[float], Sequence[float]]
"""A place, an angle, a radius or else a length and a width, and a colour in [0, 1]."""


def draw_bodies(bodies: Sequence[Body], reach: float) -> np.ndarray:
    """Discs and bars in a plane, of which it shows a little more than `reach` around the origin."""
    picture = Image.new("RGB", (2 * PICTURE_SIDE, 2 * PICTURE_SIDE), "white")
    pen, scale = ImageDraw.Draw(picture), PICTURE_SIDE / (1.2 * reach)
    for (x, y), angle, extent, rgb in bodies:
        centre = complex(x, -y) * scale + complex(PICTURE_SIDE, PICTURE_SIDE)
        colour = tuple(int(255 * part) for part in rgb[:3])
        if len(extent) == 1:
            pen.circle((centre.real, centre.imag), extent[0] * scale, colour)
            continue
        half = complex(*extent) * scale / 2
        offsets = np.array([half, half.conjugate(), -half, -half.conjugate()])
        pen.polygon([(z.real, z.imag) for z in centre + offsets * np.exp(-1j * angle)], colour)
    return np.asarray(picture)
