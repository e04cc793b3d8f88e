"""Builds the simulator into a cache folder, and leaves the user's environment as it is.

Its metadata pins Python 3.10 and libraries of that age, so it cannot be an ordinary dependency,
although it runs on current ones.
"""

from __future__ import annotations

import sys
import sysconfig
from pathlib import Path

import numpy as np

from rlplat.envs.adapters.pinned import Pinned
from rlplat.system.folders import cache_folder

VERSION = "2.1.2"
SHA256 = "f6dc692fddccae7fa664d0a1416778344cc8b311e14fcd8b8184bbe7c6411f35"
PACKAGES = Pinned("nmmo", "Neural MMO", VERSION, {f"nmmo=={VERSION}": [SHA256]}, compiled=True)


def build_folder() -> Path:
    """Named for all that its compiled parts depend on."""
    python = f"{sys.implementation.cache_tag}-{sysconfig.get_platform()}"
    return cache_folder() / f"nmmo-{VERSION}-{python}-numpy-{np.__version__}"


def install(may_build: bool = True) -> Path:
    return PACKAGES.install(build_folder(), may_build)
