"""A run's tags in MLflow: what it was made with, and what the user calls it."""

import contextlib
import getpass
import hashlib
import json
import platform
import subprocess
from importlib import metadata
from typing import Any

from rlplat.config import Config
from rlplat.config.migration import as_format_1
from rlplat.config.tags import as_text
from rlplat.errors import Refusal
from rlplat.storage.atomic import read_json
from rlplat.storage.folder import RunFolder

TUNED_FILES = "tuned_files"
"""Among Hydra's choices, and as a tag: the tuned files that a run was composed with."""
PACKAGES = ("rlplat", "torch", "lightning", "mlflow", "hydra-core", "gymnasium", "numpy")
NAME = "mlflow.runName"
NAME_LENGTH = 250
"""The most that MLflow's database takes."""
JOB = "rlplat.job"
"""The overrides that set a job apart in its sweep."""


def run_tags(cfg: Config, folder: RunFolder) -> dict[str, str]:
    """What a run starts with. Its tracker adds `chosen_tags`, which may change after its end."""
    ours = provenance() | {"group": group_of(cfg), "folder": str(folder.path)}
    return ours | read_json(folder.origin).get("tags", {})


def chosen_tags(folder: RunFolder) -> dict[str, str] | None:
    """The name and tags that a run's saved settings ask for. None if they cannot be read."""
    origin = read_json(folder.origin)
    try:
        settings = folder.read_config()
        usual = f"{settings['agent']['name']} {settings['env']['name']} seed={settings['seed']}"
        name, tags = settings["tracking"]["name"], settings["tracking"]["tags"]
        name = origin.get("shared_name", {}).get(name, name)  # as its sweep tells it from others
        return named(name or origin.get("tags", {}).get(NAME, usual), tags)
    except (Refusal, OSError, KeyError, TypeError, AttributeError):
        return None


def named(name: str, tags: dict[str, Any]) -> dict[str, str]:
    return as_text(tags) | {NAME: str(name)[:NAME_LENGTH]}


def provenance() -> dict[str, str]:
    tags = {}
    for name in PACKAGES:
        with contextlib.suppress(metadata.PackageNotFoundError):  # as with mlflow-skinny alone
            tags[f"version.{name}"] = metadata.version(name)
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
    if cfg.env.common("log_info"):
        del settings["env"]["log_info"]
    learning = [settings[key] for key in ("agent", "env", "total_steps", "max_time")]
    learning += [settings[key] for key in ("init_from", "callbacks") if key in settings]
    learning += [cfg.eval.env] if cfg.eval.env else []
    digest = hashlib.sha256(json.dumps(learning, sort_keys=True).encode()).hexdigest()[:6]
    return f"{cfg.agent.name}-{cfg.env.name}-{digest}"


def tuning_tag(folder: RunFolder) -> dict[str, str]:
    """Empty for a run that has no record of its tuned files."""
    try:
        return {TUNED_FILES: str(read_json(folder.origin)["hydra"]["runtime.choices"][TUNED_FILES])}
    except (KeyError, TypeError):
        return {}
