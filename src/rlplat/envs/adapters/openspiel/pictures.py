"""A position as a picture: a board where its planes say what is on each cell, or else its text."""

from __future__ import annotations

import re
import textwrap
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from rlplat.envs.adapters.drawing import PICTURE_SIDE, draw_grid
from rlplat.envs.adapters.openspiel.rules import hides_information

BOARD, EMPTY = (40, 70, 140), (245, 243, 235)
PIECES = [(205, 60, 50), (240, 190, 40)] + [
    (40 + 71 * i % 200, 170 - 53 * i % 150, 90 + 97 * i % 160) for i in range(14)
]
FLOOR_FIRST = {"connect_four"}
AS_TEXT = {"dots_and_boxes", "havannah", "hex", "y"}
"""Their planes are not a picture of a square grid."""
COLUMNS, MARGIN = 80, 16


def painter(game: Any, first: Any) -> Callable[[Any], np.ndarray]:
    """Chosen once from the `first` position, as a video's frames all have one size."""
    kind = game.get_type()
    if not kind.provides_observation_tensor or hides_information(game):
        return draw_text
    shape = game.observation_tensor_shape()
    if len(shape) != 3 or shape[0] > len(PIECES) or kind.short_name in AS_TEXT:
        return draw_text

    def planes(state: Any) -> np.ndarray:
        upright = -1 if kind.short_name in FLOOR_FIRST else 1
        return np.reshape(state.observation_tensor(0), shape)[:, ::upright]

    if not (planes(first).sum(0) == 1).all():
        return draw_text
    empty = int(planes(first).sum((1, 2)).argmax())
    palette = [BOARD, *PIECES[:empty], EMPTY, *PIECES[empty:]]
    side = -(-PICTURE_SIDE // max(shape[1:]))
    across = np.linspace(-1.15, 1.15, side)
    disc = np.hypot(across[:, None], across) <= 1
    return lambda state: draw_grid(np.kron(planes(state).argmax(0) + 1, disc), palette)


def draw_text(state: Any) -> np.ndarray:
    import matplotlib

    text = re.sub(r"\x1b\[[0-9;]*m", "", str(state))
    lines = [
        part
        for line in text.splitlines()
        for part in textwrap.wrap(line, COLUMNS, drop_whitespace=False) or [""]
    ]
    side = 2 * PICTURE_SIDE
    # A letter is 0.6 of the font's size wide, and a line with its gap 1.25 high.
    extent = max(0.61 * max(map(len, lines), default=0), 1.25 * len(lines), 20)
    size = max(1, int((side - 2 * MARGIN) / extent))
    font = ImageFont.truetype(
        Path(matplotlib.get_data_path(), "fonts/ttf/DejaVuSansMono.ttf"), size
    )
    picture = Image.new("RGB", (side, side), EMPTY)
    pen = ImageDraw.Draw(picture)
    for number, line in enumerate(lines):
        pen.text((MARGIN, MARGIN + 1.25 * size * number), line, "black", font)
    return np.asarray(picture)
