"""Times one run of a workload, by rlplat or by a peer, each in a process of its own."""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from rlplat.runs.compose import App, checked
from rlplat.storage.atomic import read_json
from rlplat.tracking import journal

HERE = Path(__file__).resolve().parent
WARM_UP = 0.2
"""The share of a run's steps that is left out, so that the rest is its steady state."""


class Timing(NamedTuple):
    speed: float
    """Steps a second, by the wall clock."""
    updates: int
    parameters: int


def steady_speed(marks: Sequence[Sequence[float]]) -> float:
    """Each mark starts with a time in seconds and a count of steps."""
    first, *_, last = (mark for mark in marks if mark[1] >= WARM_UP * marks[-1][1])
    return (last[1] - first[1]) / (last[0] - first[0])


def workload(name: str, *overrides: str) -> list[str]:
    return [f"--config-dir={HERE / 'conf'}", f"+workload={name}", *overrides]


def run_quietly(command: Sequence[Any], folder: Path) -> None:
    path = os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), str(HERE)]))
    done = subprocess.run(
        command, cwd=folder, env=os.environ | {"PYTHONPATH": path}, capture_output=True, text=True
    )
    if done.returncode:
        sys.exit(f"{' '.join(map(str, command))} failed:\n{done.stderr[-3000:]}")


def time_rlplat(arguments: Sequence[str], store: Path) -> Timing:
    """The ordinary command. Its marks are the times at which it logged its metrics."""
    with tempfile.TemporaryDirectory() as work:
        run = Path(work, "run")
        place = [f"hydra.run.dir={run}", f"tracking.uri=sqlite:///{store}"]
        run_quietly([sys.executable, "-m", "rlplat", "train", *arguments, *place], Path(work))
        entries, summary = journal.read(run / "metrics.jsonl")[0], read_json(run / "summary.json")
    marks = [(entry["time"] / 1000, entry["step"]) for entry in entries]
    return Timing(steady_speed(marks), summary["updates"], summary["parameters"])


def settings_of(arguments: Sequence[str]) -> dict[str, Any]:
    app = App(arguments)
    return checked(app.compose(app.overrides)).to_dict()


def time_peer(
    peer: str, settings: dict[str, Any], options: dict[str, int], checkout: Path | None = None
) -> Timing:
    with tempfile.TemporaryDirectory() as work:
        file = Path(work, "job.json")
        job = {"settings": settings, "options": options, "checkout": str(checkout)}
        file.write_text(json.dumps(job))
        run_quietly([sys.executable, "-m", f"peers.{peer}", file], Path(work))
        result = read_json(file)
    return Timing(steady_speed(result["marks"]), result["marks"][-1][2], result["parameters"])
