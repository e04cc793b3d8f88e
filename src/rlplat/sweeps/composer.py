"""Composes many jobs, most of which differ from an earlier one only in numbers."""

from __future__ import annotations

import contextlib
import copy
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from omegaconf import DictConfig, OmegaConf, read_write
from omegaconf.errors import OmegaConfBaseException

from rlplat.config.envs import TASK_KEYS
from rlplat.runs.compose import App
from rlplat.runs.compose.overrides import parse_override

KEPT = 64


@dataclass
class _Example:
    lines: Sequence[str]
    composed: DictConfig
    proven: set[str] = field(default_factory=set)
    """The overrides, as this example has them, whose number may simply be replaced."""


class Composer:
    """Putting a number into a copy costs a tenth of what composing does.

    It is relied on for a key only once it has given exactly what Hydra gives.
    """

    def __init__(self, app: App) -> None:
        self._app, self._examples = app, dict[tuple[str, ...], _Example]()

    def compose(self, lines: Sequence[str]) -> DictConfig:
        shape = tuple(map(_without_number, lines))
        example = self._examples.get(shape)
        if example is None:
            if len(self._examples) == KEPT:
                self._examples.popitem()
            composed = self._app.compose(lines)
            self._examples[shape] = _Example(lines, copy.deepcopy(composed))
            return composed
        changes = {old: new for old, new in zip(example.lines, lines, strict=True) if old != new}
        copied = _changed(example.composed, changes)
        if copied is not None and changes.keys() <= example.proven:
            return copied
        composed = self._app.compose(lines)
        if copied is not None and _plain(copied) == _plain(composed):
            example.proven.update(changes)
        return composed


def _without_number(line: str) -> str:
    override = parse_override(line)
    replaceable = type(override.value()) in (int, float) and not override.is_hydra_override()
    return f"{override.get_key_element()}=" if replaceable else line


def _changed(example: DictConfig, changes: dict[str, str]) -> DictConfig | None:
    """None if a number is no setting, or names another task, which may be tuned otherwise."""
    composed = copy.deepcopy(example)
    with contextlib.suppress(OmegaConfBaseException), read_write(composed.hydra):
        for override in map(parse_override, changes.values()):
            OmegaConf.update(composed, override.key_or_group, override.value())
        hydra = composed.hydra
        hydra.overrides.task = lines = [changes.get(x, x) for x in _plain(hydra.overrides.task)]
        style = hydra.job.config.override_dirname
        named = (x for x in lines if parse_override(x).key_or_group not in style.exclude_keys)
        hydra.job.override_dirname = style.item_sep.join(sorted(named)).replace("=", style.kv_sep)
        if _task(composed) == _task(example):
            return composed
    return None


def _plain(config: Any) -> Any:
    return OmegaConf.to_container(config)


def _task(composed: DictConfig) -> list[Any]:
    return [OmegaConf.select(composed, f"env.{key}") for key in TASK_KEYS]
