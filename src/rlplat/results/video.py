"""Films one evaluation episode, with no display."""

from __future__ import annotations

import copy
import os
from pathlib import Path

import imageio.v3 as iio
import numpy as np

from rlplat.data.contestants import Contestant
from rlplat.envs.source import EnvSource
from rlplat.envs.vector import VectorEnv
from rlplat.errors import Refusal, writing_to
from rlplat.results.policy import Saved
from rlplat.storage.atomic import PARTIAL
from rlplat.workers.evaluation import evaluate

MOST_FRAMES = 600
"""A longer episode is shown at every second step, or fourth, and so on."""
FRAMES_A_SECOND = 25
SHORTEST_SECONDS = 5
"""A brief episode is slowed down towards this, to at most a second a step."""


def check_name(file: Path) -> None:
    if file.suffix.lower() not in (".gif", ".mp4"):
        raise Refusal(f"--video {file} should end in .gif or .mp4.")


def record_video(
    saved: Saved, source: EnvSource, file: Path, opponent: Contestant | None = None
) -> int:
    """Returns the number of frames."""
    os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
    os.environ.setdefault("SDL_AUDIODRIVER", "dummy")
    cfg = copy.deepcopy(saved.cfg)
    cfg.eval.episodes, cfg.hardware.num_workers = 1, 0
    frames: list[np.ndarray] = []
    step, stride = 0, 1

    def watch(envs: VectorEnv) -> None:
        nonlocal step, stride
        if step % stride == 0 or envs.frame["over"][0]:
            picture = envs.render()
            if picture is None:
                raise Refusal(
                    "This environment draws no pictures: it needs the render mode rgb_array."
                )
            frames.append(np.array(picture))
        if len(frames) > MOST_FRAMES and not envs.frame["over"][0]:
            frames[:], stride = frames[::2], 2 * stride
        step += 1

    try:
        evaluate(cfg, source, saved.loss, watch, "video", step=saved.step, opponent=opponent)
    except TypeError as error:
        raise Refusal(
            f"This environment cannot be filmed with render_mode=rgb_array: {error}"
        ) from error
    _write(frames, file, min(FRAMES_A_SECOND, max(1, len(frames) // SHORTEST_SECONDS)))
    return len(frames)


def _write(frames: list[np.ndarray], file: Path, rate: int) -> None:
    suffix = file.suffix.lower()
    partial = file.absolute().with_name(file.name + PARTIAL + suffix)
    with writing_to(file, "--video"):
        file.parent.mkdir(parents=True, exist_ok=True)
        if suffix == ".gif":
            iio.imwrite(partial, frames, duration=1000 / rate, loop=0)
        else:
            height, width = (side // 2 * 2 for side in frames[0].shape[:2])  # as H.264 needs
            even = [frame[:height, :width] for frame in frames]
            iio.imwrite(partial, even, plugin="FFMPEG", fps=rate, macro_block_size=2)
        partial.replace(file)
