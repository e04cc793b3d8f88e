"""Where rlplat keeps files that belong to no one run."""

import os
from pathlib import Path


def cache_folder() -> Path:
    """What can be built again."""
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").absolute() / "rlplat"


def state_folder() -> Path:
    """What is not built again. On a cluster it is in the home folder, which all nodes share."""
    usual = Path.home() / ".local" / "state"
    return Path(os.environ.get("XDG_STATE_HOME") or usual).absolute() / "rlplat"


def is_users_code(place: str) -> bool:
    """Whether a file or a folder holds the user's own code.

    An editable install does. A simulator that rlplat has built does not.
    """
    if place.startswith(f"{cache_folder()}{os.sep}"):
        return Path(place).is_relative_to(cache_folder() / "code")
    return not {"site-packages", "dist-packages"} & set(Path(place).parts)
