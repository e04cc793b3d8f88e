"""Builds the simulator into a cache folder, and leaves the user's environment as it is.

Its metadata pins Python 3.10 and libraries of that age, so it cannot be an ordinary dependency,
although it runs on current ones.
"""

from __future__ import annotations

import logging
import os
import shlex
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

import numpy as np
from filelock import FileLock

from rlplat.errors import Refusal

log = logging.getLogger(__name__)

VERSION = "2.1.2"
SHA256 = "f6dc692fddccae7fa664d0a1416778344cc8b311e14fcd8b8184bbe7c6411f35"
PIP_FLAGS = (
    "--no-deps --no-build-isolation --ignore-requires-python --require-hashes --no-cache-dir"
)


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").absolute() / "rlplat"


def build_folder() -> Path:
    """Named for all that its compiled parts depend on."""
    python = f"{sys.implementation.cache_tag}-{sysconfig.get_platform()}"
    return cache_folder() / f"nmmo-{VERSION}-{python}-numpy-{np.__version__}"


def install(may_build: bool = True) -> Path:
    """The folder appears by one rename, so it is either whole or absent."""
    folder = build_folder()
    if folder.is_dir():
        return folder
    if not may_build:
        raise Refusal(
            "Neural MMO is not built for this Python and NumPy, and env.auto_install is false.\n"
            "Build it with: rlplat install nmmo"
        )
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(f"{folder}.lock"):
            if not folder.is_dir():
                _build(folder)
    except OSError as error:
        raise Refusal(
            f"Cannot write to {folder.parent}: {error.strerror}.\n"
            "Set XDG_CACHE_HOME to a folder that has room."
        ) from None
    return folder


def _build(folder: Path) -> None:
    compiler = shlex.split(os.environ.get("CC") or sysconfig.get_config_var("CC") or "cc")[0]
    if not shutil.which(compiler):
        raise Refusal(
            f"Building Neural MMO needs a C compiler, and {compiler} is not found.\n"
            "Install one (on Debian: apt install gcc python3-dev), then: rlplat install nmmo"
        )
    log.info("Building Neural MMO %s into %s; this happens once.", VERSION, folder)
    for leftover in folder.parent.glob(f"{folder.name}.building-*"):
        shutil.rmtree(leftover, ignore_errors=True)
    with tempfile.TemporaryDirectory(prefix=f"{folder.name}.building-", dir=folder.parent) as work:
        pinned, built = Path(work, "requirements.txt"), Path(work, "built")
        pinned.write_text(f"nmmo=={VERSION} --hash=sha256:{SHA256}\n")
        pip = [sys.executable, "-m", "pip", "install", "--retries", "1", *PIP_FLAGS.split()]
        done = subprocess.run(
            [*pip, "--target", built, "--requirement", pinned],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            env=os.environ | {"PIP_USER": "0", "PIP_DISABLE_PIP_VERSION_CHECK": "1"},
        )
        if done.returncode:
            raise _explain(done.stdout, Path(f"{folder}.log"))
        shutil.rmtree(built / "tests", ignore_errors=True)  # It would shadow a user's own.
        built.rename(folder)


def _explain(output: str, log_file: Path) -> Refusal:
    log_file.write_text(output)
    if "No matching distribution" in output or "ConnectionError" in output:
        problem = (
            "Neural MMO cannot be downloaded: pip reaches no package index that has it.\n"
            "Run `rlplat install nmmo` where there is a network, with the same XDG_CACHE_HOME."
        )
    elif "DO NOT MATCH THE HASHES" in output:
        problem = "The Neural MMO archive is not the pinned release. Check pip's package index."
    else:
        problem = (
            "Neural MMO did not compile. It needs a working C compiler and Python's headers\n"
            "(on Debian: apt install gcc python3-dev)."
        )
    return Refusal(f"{problem}\npip's output is in {log_file}")
