"""Pictures of grid worlds and graphs, for videos."""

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
