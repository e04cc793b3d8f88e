"""What a run was made with, for MLflow's tags."""

import getpass
import hashlib
import json
import platform
import subprocess
from importlib import metadata

from rlplat.config import Config
from rlplat.config.migration import as_format_1
from rlplat.storage.atomic import read_json
from rlplat.storage.folder import RunFolder

TUNED_FILES = "tuned_files"
"""Among Hydra's choices, and as a tag: the tuned files that a run was composed with."""
PACKAGES = ("rlplat", "torch", "lightning", "mlflow", "hydra-core", "gymnasium", "numpy")


def provenance() -> dict[str, str]:
    tags = {f"version.{name}": metadata.version(name) for name in PACKAGES}
    tags |= {"version.python": platform.python_version(), "host": platform.node()}
    try:
        tags["mlflow.user"] = getpass.getuser()
        commit, changes = _git("rev-parse", "HEAD"), _git("status", "--porcelain", "-uno")
    except (OSError, KeyError, subprocess.SubprocessError):
        return tags
    return tags | {"mlflow.source.git.commit": commit, "git.dirty": str(bool(changes)).lower()}


def _git(*arguments: str) -> str:
    done = subprocess.run(
        ["git", *arguments], capture_output=True, check=True, timeout=10, text=True
    )
    return done.stdout.strip()


def group_of(cfg: Config) -> str:
    """The same for runs that differ only in their seed, or in where and how they are recorded."""
    settings = as_format_1(cfg.to_dict())
    learning = [settings[key] for key in ("agent", "env", "total_steps", "max_time")]
    learning += [settings[key] for key in ("init_from", "callbacks") if key in settings]
    digest = hashlib.sha256(json.dumps(learning, sort_keys=True).encode()).hexdigest()[:6]
    return f"{cfg.agent.name}-{cfg.env.name}-{digest}"


def tuning_tag(folder: RunFolder) -> dict[str, str]:
    """Empty for a run that has no record of its tuned files."""
    try:
        return {TUNED_FILES: str(read_json(folder.origin)["hydra"]["runtime.choices"][TUNED_FILES])}
    except (KeyError, TypeError):
        return {}
