"""Installs a simulator's hash-pinned packages into a cache, apart from the user's own."""

from __future__ import annotations

import logging
import os
import shlex
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock

from rlplat.errors import Refusal

log = logging.getLogger(__name__)

PIP_FLAGS = (
    "--no-deps --no-build-isolation --ignore-requires-python --require-hashes --no-cache-dir"
)


@dataclass(frozen=True)
class Pinned:
    name: str
    """As `rlplat install` takes it."""
    title: str
    version: str
    hashes: Mapping[str, Sequence[str]]
    """For each `package==version`, the SHA-256 of every archive that may stand for it."""
    compiled: bool = False

    def install(self, folder: Path, may_build: bool) -> Path:
        """The folder appears by one rename, so it is either whole or absent."""
        if folder.is_dir():
            return folder
        if not may_build:
            raise Refusal(
                f"{self.title} is not built for this Python{' and NumPy' * self.compiled}, and "
                f"env.auto_install is false.\nBuild it with: rlplat install {self.name}"
            )
        try:
            folder.parent.mkdir(parents=True, exist_ok=True)
            with FileLock(f"{folder}.lock"):
                if not folder.is_dir():
                    self._build(folder)
        except OSError as error:
            raise Refusal(
                f"Cannot write to {folder.parent}: {error.strerror}.\n"
                "Set XDG_CACHE_HOME to a folder that has room."
            ) from None
        return folder

    def _build(self, folder: Path) -> None:
        if self.compiled:
            self._require_compiler()
        log.info("Building %s %s into %s; this happens once.", self.title, self.version, folder)
        prefix = f"{folder.name}.building-"
        for leftover in folder.parent.glob(f"{prefix}*"):
            shutil.rmtree(leftover, ignore_errors=True)
        with tempfile.TemporaryDirectory(prefix=prefix, dir=folder.parent) as work:
            pinned, built = Path(work, "requirements.txt"), Path(work, "built")
            lines = (" --hash=sha256:".join([pin, *sums]) for pin, sums in self.hashes.items())
            pinned.write_text("\n".join(lines))
            pip = [
                sys.executable,
                "-P",
                "-m",
                "pip",
                "install",
                "--retries",
                "1",
                *PIP_FLAGS.split(),
            ]
            done = subprocess.run(
                [*pip, "--target", built, "--requirement", pinned],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                text=True,
                env=os.environ | {"PIP_USER": "0", "PIP_DISABLE_PIP_VERSION_CHECK": "1"},
            )
            if done.returncode:
                raise self._explain(done.stdout, Path(f"{folder}.log"))
            shutil.rmtree(built / "tests", ignore_errors=True)  # It would shadow a user's own.
            built.rename(folder)

    def _require_compiler(self) -> None:
        compiler = shlex.split(os.environ.get("CC") or sysconfig.get_config_var("CC") or "cc")[0]
        if not shutil.which(compiler):
            raise Refusal(
                f"Building {self.title} needs a C compiler, and {compiler} is not found.\nInstall "
                f"one (on Debian: apt install gcc python3-dev), then: rlplat install {self.name}"
            )

    def _explain(self, output: str, log_file: Path) -> Refusal:
        log_file.write_text(output)
        if "No matching distribution" in output or "ConnectionError" in output:
            problem = (
                f"{self.title} cannot be downloaded: pip reaches no package index that has it.\n"
                f"Run `rlplat install {self.name}` where there is a network, with the same "
                "XDG_CACHE_HOME."
            )
        elif "DO NOT MATCH THE HASHES" in output:
            problem = (
                f"The {self.title} archive is not the pinned release. Check pip's package index."
            )
        elif self.compiled:
            problem = (
                f"{self.title} did not compile. It needs a working C compiler and Python's "
                "headers\n(on Debian: apt install gcc python3-dev)."
            )
        else:
            problem = f"pip could not install {self.title}."
        return Refusal(f"{problem}\npip's output is in {log_file}")
