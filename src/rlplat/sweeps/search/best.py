"""`best.yaml`: a primary config that gives one job's settings again."""

from __future__ import annotations

from typing import Any

import yaml
from omegaconf import DictConfig, OmegaConf

from rlplat.config.envs import TASK_KEYS
from rlplat.runs.closing import describe_evaluation
from rlplat.runs.compose import App
from rlplat.runs.compose.overrides import quoted
from rlplat.runs.compose.scaling import FOLLOWING, MODEST_ENVS
from rlplat.runs.compose.source import SCHEME, SHIPPED
from rlplat.runs.compose.trees import Tree, differences, merged, nested, without
from rlplat.storage.atomic import read_json, write_text
from rlplat.storage.folder import RunFolder
from rlplat.sweeps.sweep import Job, Sweep
from rlplat.system.console import out
from rlplat.system.units import format_score

GROUPS = ("agent", "env")
NOT_LEARNING = ("hydra", "tracking", "hardware", "checkpoint", "logger", "if_continuous")


def write_best(
    master: DictConfig, sweep: Sweep, job: Job, kind: str, metric: str, score: float
) -> None:
    """Also tells the user. `kind` is what the sweep calls a job."""
    text = yaml.safe_dump(as_config(master, job.folder), sort_keys=False, allow_unicode=True)
    result = job.summary.get("eval", {})
    if "selection" in result:
        held_out = f"On held-out episodes: {describe_evaluation(result)}"
    else:
        held_out = f"For a held-out score: rlplat eval {job.folder} --seed 0"
    heading = " ".join(f"# The best {kind} by {metric}. {held_out}".split())
    write_text(sweep.folder.path / "best.yaml", f"{heading}\n{text}")
    out.print(f"\nBest {metric}: {job.name}, chosen for its {format_score(score)}")
    out.print(f"  {held_out}")
    out.print(f"  Train with it:   rlplat train --config-dir {sweep.folder} --config-name best")


def as_config(master: DictConfig, job: RunFolder) -> Tree:
    """The job's settings, on top of its agent's and environment's own."""
    saved = {key: x for key, x in job.read_config().items() if key not in NOT_LEARNING}
    choices = read_json(job.origin).get("hydra", {}).get("runtime.choices", {})
    chosen = {group: choices.get(group) or saved[group]["name"] for group in GROUPS}
    task = {key: saved["env"][key] for key in TASK_KEYS if saved["env"].get(key) is not None}

    sources = master.hydra.runtime.config_sources
    folders = [s.path for s in sources if s.schema == SCHEME and s.provider != SHIPPED]
    packages = [s.path for s in sources if s.schema == "pkg" and "searchpath" in s.provider]
    searchpath = [*(f"file://{x}" for x in folders), *(f"pkg://{x}" for x in packages)]

    overrides = [f"{group}={name}" for group, name in chosen.items()]
    overrides += [f"++env.{key}={quoted(str(name))}" for key, name in task.items()]
    overrides += [f"hydra.searchpath=[{','.join(map(quoted, searchpath))}]"]
    plain = App(overrides, job.path)  # a folder with no `conf`: the file must hold anywhere
    usual: Any = OmegaConf.to_container(plain.compose(plain.overrides))
    del usual["hydra"]
    # A setting that waits for the action space is always written, so that it cannot move.
    usual = without(usual, usual.pop("if_continuous", {}))
    if saved["agent"]["num_envs"] > MODEST_ENVS:  # So is one that would follow their number.
        for key in FOLLOWING:
            usual = without(usual, nested(key, None))

    changed = merged(without(differences(saved, usual), _interpolated(usual)), {"env": task})
    changed = merged(changed, differences(saved, _resolved(merged(usual, changed))))
    defaults = ["config", *({f"override {group}": x} for group, x in chosen.items()), "_self_"]
    return {"defaults": defaults, **changed} | (
        {"hydra": {"searchpath": searchpath}} if searchpath else {}
    )


def _interpolated(settings: Tree) -> Tree:
    """The settings that follow others, as `${total_steps}` does, and should go on following."""
    return {
        key: _interpolated(value) if isinstance(value, dict) else value
        for key, value in settings.items()
        if "${" in str(value)
    }


def _resolved(settings: Tree) -> Tree:
    """An interpolation that does not resolve gives None."""
    config = OmegaConf.create(settings)

    def read(tree: Tree, prefix: str) -> Tree:
        return {
            key: read(value, f"{prefix}{key}.")
            if isinstance(value, dict)
            else OmegaConf.select(config, prefix + key, throw_on_resolution_failure=False)
            for key, value in tree.items()
        }

    return merged(settings, read(_interpolated(settings), ""))
