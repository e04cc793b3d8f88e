"""An evaluation's episodes as one `.npz` file, with a row for each step of each agent."""

from __future__ import annotations

import tempfile
from pathlib import Path

import numpy as np

from rlplat.errors import Refusal, writing_to
from rlplat.results import native
from rlplat.spec import Arrays, EnvSpec, prefixed, under
from rlplat.storage.atomic import replacing

FLAGS = ("terminated", "truncated")


class _Episode:
    def __init__(self) -> None:
        self.steps: list[Arrays] = []
        self._latest: dict[int, tuple[Arrays, int]] = {}

    def add(self, row: Arrays, buffer: Arrays, turn_based: bool) -> None:
        """Both are one environment's, `[N, …]`."""
        acted = row["valid"].nonzero()[0]
        if len(acted):
            seen = [name for name in row if name.startswith(("obs/", "mask/"))]
            step = {name: row[name][acted] for name in row if name.startswith("action/")}
            step |= {name: row[name][acted] for name in seen}
            step |= {f"next_{name}": buffer[name][acted] for name in seen}
            step |= {name: buffer[name][acted] for name in ("reward", *FLAGS)}
            self.steps.append(step | {"slot": acted, "step": np.full(len(acted), len(self.steps))})
            self._latest |= {slot: (step, place) for place, slot in enumerate(acted.tolist())}
        # What comes for an agent that did not act belongs to its latest step.
        for slot in self._latest.keys() - acted.tolist():
            step, place = self._latest[slot]
            step["reward"][place] += buffer["reward"][slot]
            if any(step[flag][place] for flag in FLAGS):
                continue
            for name in step:
                if name in FLAGS or (turn_based and name.startswith("next_")):
                    step[name][place] = buffer[name.removeprefix("next_")][slot]

    def by_agent(self) -> Arrays:
        """Each agent's steps together, in order."""
        order = np.concatenate([step["slot"] for step in self.steps]).argsort(kind="stable")
        return {name: values[order] for name, values in _joined(self.steps).items()}


class Recording:
    """Call `step` after each step of an evaluation, and then `write`."""

    def __init__(self, file: Path, spec: EnvSpec) -> None:
        if file.suffix != ".npz":
            raise Refusal(f"A recording's name should end in .npz, and {file} does not.")
        if file.is_dir():
            raise Refusal(f"{file} is a folder. Give --record the name of a file.")
        self._file, self._spec = file, spec
        self._playing: dict[int, _Episode] = {}
        self._played: list[Arrays] = []
        with writing_to(self._file, "--record"):
            file.parent.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=file.parent).close()

    def step(self, row: Arrays, buffer: Arrays, counted: np.ndarray) -> None:
        """`row` is what was seen and done, and `buffer` what came of it, both `[B, N, …]`.

        `counted` `[B]` marks the environments whose episode counts towards the score.
        """
        for b in counted.nonzero()[0].tolist():
            before, after = ({name: x[b] for name, x in each.items()} for each in (row, buffer))
            episode = self._playing.setdefault(b, _Episode())
            episode.add(before, after, self._spec.turn_based)
            # One that is over with neither flag was abandoned, and has no score.
            if after["done"] and episode.steps and any(after[flag].any() for flag in FLAGS):
                steps = episode.by_agent()
                self._played.append(
                    steps | {"episode": np.full(len(steps["step"]), len(self._played))}
                )
        for b in buffer["done"].nonzero()[0].tolist():
            self._playing.pop(b, None)

    def write(self) -> int:
        """Returns the number of episodes. It is called once, since it lets go of them."""
        spec, episodes = self._spec, len(self._played)
        if not episodes:
            raise Refusal(f"No episode was completed, so {self._file} is not written.")
        stored = _joined(self._played)
        arrays = {name: stored[name] for name in ("episode", "step", "reward", *FLAGS)}
        if spec.multi_agent:
            arrays["agent"] = np.array(spec.agents)[stored["slot"]]
        arrays |= _named("action", native.actions(spec, under("action", stored)))
        for when in ("", "next_"):
            arrays |= _named(f"{when}obs", native.observations(spec, under(f"{when}obs", stored)))
            arrays |= _named(f"{when}mask", native.masks(spec, under(f"{when}mask", stored)))
        with writing_to(self._file, "--record"), replacing(self._file) as target:
            np.savez_compressed(target, **arrays)  # type: ignore[arg-type]
        return episodes


def _joined(parts: list[Arrays]) -> Arrays:
    """Empties `parts` as it goes, so that screens are not held twice."""
    return {name: np.concatenate([part.pop(name) for part in parts]) for name in list(parts[0])}


def _named(prefix: str, parts: Arrays) -> Arrays:
    """A space that has no parts goes by the prefix alone."""
    if list(parts) in (["obs"], ["action"]):
        return {prefix: next(iter(parts.values()))}
    return prefixed(prefix, parts)
