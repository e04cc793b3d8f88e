"""The names that were typed, as a list of players with short and distinct labels."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from rlplat.errors import Refusal
from rlplat.modules.opponents import RANDOM, is_run
from rlplat.results.comparison.runs import run_folders
from rlplat.storage.atomic import read_json
from rlplat.storage.folder import RunFolder, typed

MOST_PLAYERS = 64
LONGEST_LABEL = 40


class Entry(NamedTuple):
    name: str
    """A RUN, a bot's name, or `random`."""
    label: str


def entries(names: Sequence[str], notes: list[str]) -> list[Entry]:
    """A folder of runs stands for each of them. Those that are left out are added to `notes`."""
    found = [each for name in names for each in _expanded(name, notes)]
    if len(found) > MOST_PLAYERS:
        raise Refusal(
            f"A tournament has at most {MOST_PLAYERS} players, and these are {len(found):,}.\n"
            "Name fewer, such as one seed of each method."
        )
    first: dict[object, str] = {}
    for name in found:
        if (identity := _identity(name)) in first:
            also = "" if first[identity] == name else f", also as {first[identity]}"
            raise Refusal(f"{name} is named twice{also}. Name each player once.")
        first[identity] = name
    if not any(map(is_run, found)):
        raise Refusal(
            f"No run is among the players ({', '.join(names)}), and the game is that of the first "
            "run.\nName a run's folder, a checkpoint or an MLflow run id."
        )
    if len(found) == 1:
        raise Refusal("A tournament needs two players or more. Add a run, a bot's name, or random.")
    return list(map(Entry, found, _labels(found)))


def _path(name: str) -> Path | None:
    return path.absolute() if is_run(name) and (path := Path(name).expanduser()).exists() else None


def _expanded(name: str, notes: list[str]) -> Iterator[str]:
    path = Path(name).expanduser().absolute()
    folders = list(run_folders(path)) if name != RANDOM and path.is_dir() else []
    if folders in ([], [path]):
        yield f"{name}/" if folders and not is_run(name) else name  # It has no checkpoint yet.
        return
    for folder in folders:
        if any(RunFolder(folder).checkpoints.glob("*.ckpt")):
            yield str(Path(name, folder.relative_to(path)))
        else:
            notes.append(f"{typed(folder)} has no checkpoint, and is left out.")


def _identity(name: str) -> object:
    if path := _path(name):
        return (RunFolder.around(path).last if path.is_dir() else path).resolve()
    return name.lower()


def _labels(names: list[str]) -> list[str]:
    """Those that are alike grow until they differ. If they never do, they are numbered."""
    choices = [list(map(_shown, _choices(name))) for name in names]
    while True:
        counts = Counter(own[0] for own in choices)
        clashing = [own for own in choices if counts[own[0]] > 1 and len(own) > 1]
        if not clashing:
            break
        for own in clashing:
            del own[0]
    labels: list[str] = []
    for number, (label, *_) in enumerate(choices, 1):
        while label in labels:
            label += f" #{number}"
        labels.append(label)
    return labels


def _choices(name: str) -> list[str]:
    """From the shortest label to the longest."""
    if not (path := _path(name)):
        return [name[:8], name] if is_run(name) else [name]
    folder = RunFolder.around(path.resolve())
    parts, job = folder.path.parts[1:], read_json(folder.origin).get("name")
    checkpoint = f"/{path.stem}" * path.is_file()
    if checkpoint.startswith("/step_") and checkpoint[6:].isdecimal():
        checkpoint = f"/{int(checkpoint[6:])}"
    if job and RunFolder(folder.path.parent).sweep.is_file():
        parts = (*parts[:-1], str(job))
    return ["/".join(parts[-count:]) + checkpoint for count in range(1, len(parts) + 2)]


def _shown(label: str) -> str:
    label = "".join(x if x.isprintable() else ascii(x)[1:-1] for x in label)
    half = LONGEST_LABEL // 2
    return label if len(label) <= LONGEST_LABEL else f"{label[: half - 1]}…{label[-half:]}"
