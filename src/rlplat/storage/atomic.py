"""Files that are either the old one or the new one, whenever the process or the disk gives out."""

import contextlib
import json
import os
import shutil
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

PARTIAL = ".partial"


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A file that takes `path`'s place once it is wholly on disk."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(path.name + PARTIAL)
    try:
        partial.unlink(missing_ok=True)
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with replacing(path) as file:
        file.write(text.encode())


def write_json(path: Path, data: Any) -> None:
    write_text(path, json.dumps(data, indent=2, ensure_ascii=False) + "\n")


def read_json(path: Path) -> dict[str, Any]:
    """An empty dict if there is no such file, or if it is damaged: the caller does without."""
    try:
        return dict(json.loads(path.read_bytes()))
    except (FileNotFoundError, TypeError, ValueError):
        return {}


def copy(source: Path, path: Path) -> None:
    with source.open("rb") as original, replacing(path) as file:
        shutil.copyfileobj(original, file)


def move_contents(source: Path, folder: Path) -> None:
    for path in list(source.glob("*")):
        folder.mkdir(exist_ok=True)
        path.replace(folder / path.name)


def damage_in(archive: Path) -> str | None:
    """What is wrong with a checkpoint or a replay chunk. Both are zip files, with checksums."""
    try:
        with zipfile.ZipFile(archive) as file:
            return "a checksum is wrong" if file.testzip() else None
    except OSError as error:
        return error.strerror or str(error)
    except (zipfile.BadZipFile, zlib.error, EOFError, ValueError, RuntimeError):
        return "it is cut short, or is no checkpoint"
