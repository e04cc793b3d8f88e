"""Layers that the settings name by `_target_`."""

from __future__ import annotations

from typing import Any, TypeVar

from torch import nn

from rlplat.system.imports import constructor, load_class, targets_in

M = TypeVar("M", bound=nn.Module)


def build_part(settings: dict[str, Any], base: type[M], setting: str, *arguments: Any) -> M:
    """Opening a checkpoint builds these, so every `_target_` in them must be a class of layer."""
    load_class(settings["_target_"], base, f"{setting}._target_")
    for target in targets_in(list(settings.values())):
        load_class(target, nn.Module, f"a _target_ within {setting}")
    part: M = constructor(settings, setting)(*arguments)
    return part
