"""Overrides as people type them, which is not always as Hydra's grammar wants them."""

from __future__ import annotations

import copy
import functools
from collections.abc import Sequence
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override, Quote, QuotedString
from hydra.errors import HydraException

from rlplat.config.run import flatten
from rlplat.config.validation import unknown_key
from rlplat.errors import Refusal
from rlplat.tracking.uri import hide_password, redact

_parser = functools.cache(OverridesParser.create)


def parse_override(override: str) -> Override:
    return _parser().parse_override(override)


def _parses(override: str) -> bool:
    try:
        parse_override(override)
    except HydraException:
        return False
    return True


def quoted(text: str) -> str:
    return QuotedString(text, Quote.single).with_quotes()


def normalise(override: str, sweep: bool = False) -> str:
    """Quotes what Hydra cannot read bare, such as `données.csv`, and takes passwords out."""
    key, equals, value = override.partition("=")
    if key.startswith("env.kwargs."):
        key = f"++{key}"
    if key.lstrip("+") == "tracking.uri" and value != "null":
        return f"{key}={quoted(hide_password(value.strip(chr(39) + chr(34))))}"
    if _parses(key + equals + value):
        return key + equals + value
    mended = f"{key}={','.join(map(quoted, value.split(',') if sweep else [value]))}"
    if not (equals and _parses(mended)):
        raise Refusal(f"{redact(override)} is not an override. Write KEY=VALUE, such as agent=ppo.")
    return mended


def apply_overrides(settings: dict[str, Any], overrides: Sequence[str]) -> dict[str, Any]:
    """A copy of saved settings, with some of their values changed."""
    changed, known = copy.deepcopy(settings), flatten(settings)
    for override in map(parse_override, map(normalise, overrides)):
        key = override.key_or_group
        if key not in known:
            raise unknown_key(key, known)
        if override.is_sweep_override():
            raise Refusal(f"{key} takes one value here.")
        *groups, name = key.split(".")
        functools.reduce(dict.__getitem__, groups, changed)[name] = override.value()
    return changed
