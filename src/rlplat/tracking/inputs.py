"""Tags that identify a run's input files by their contents, since a path may be used again."""

import hashlib

from rlplat.storage.folder import RunFolder
from rlplat.tracking.names import acceptable


def input_tag(file_name: str) -> str:
    return acceptable(f"rlplat.input.{file_name}")


def input_tags(folder: RunFolder) -> dict[str, str]:
    return {
        input_tag(file.name): hashlib.sha256(file.read_bytes()).hexdigest()[:6]
        for file in folder.inputs.glob("*")
        if file.is_file()
    }
