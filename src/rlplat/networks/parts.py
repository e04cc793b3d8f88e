"""Layers that the settings name by `_target_`."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, TypeVar

from torch import nn

from rlplat.imports import constructor, load_class

M = TypeVar("M", bound=nn.Module)


def build_part(settings: dict[str, Any], base: type[M], setting: str, *arguments: Any) -> M:
    """Opening a checkpoint builds these, so every `_target_` in them must be a class of layer."""
    load_class(settings["_target_"], base, f"{setting}._target_")
    for target in _targets(list(settings.values())):
        load_class(target, nn.Module, f"a _target_ within {setting}")
    part: M = constructor(settings, setting)(*arguments)
    return part


def _targets(item: Any) -> Iterator[str]:
    if isinstance(item, dict) and "_target_" in item:
        yield str(item["_target_"])
    for inner in (
        item.values() if isinstance(item, dict) else item if isinstance(item, list) else ()
    ):
        yield from _targets(inner)
