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
