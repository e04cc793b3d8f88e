"""Overrides as people type them, which is not always as Hydra's grammar wants them."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import ChoiceSweep, Override, Quote, QuotedString
from hydra.errors import HydraException

from rlplat.errors import Refusal
from rlplat.runs.compose.resolving import conceal
from rlplat.runs.compose.source import in_any_encoding
from rlplat.storage.upgrades.settings import PLACEHOLDER
from rlplat.system.credentials import redact
from rlplat.tracking.uri import hide_password

OPEN_GROUPS = ("callbacks", "logger", "trainer")
"""Config groups that start empty, and take any key."""
_OPEN_SETTINGS = (
    "agent.schedules",
    "agent.optimizer",
    "agent.mixer",
    "agent.network.encoder",
    "agent.network.core",
    "eval.opponent",
)
_OPEN_KEYS = (
    "env.wrappers",
    "env.log_info",
    "env.keep_info",
    "env.schedules",
    "eval.env",
    "tracking.tags",
    "tracking.secret_hashes",
)
"""These are open too, and a config need not list them."""
_OPEN_NMMO_KEYS = ("env.tasks", "env.reward", "env.settings")

_parser = functools.cache(OverridesParser.create)


def parse_override(override: str) -> Override:
    return _parser().parse_override(override)


@functools.lru_cache(maxsize=1024)
def _parses(override: str) -> bool:
    try:
        parse_override(override)
    except HydraException:
        return False
    return True


def quoted(text: str) -> str:
    return QuotedString(text, Quote.single).with_quotes()


def is_open(key: str) -> bool:
    """Whether the user names the keys at or under `key`, so that no default can list them."""
    names = (*OPEN_GROUPS, *_OPEN_SETTINGS, *_OPEN_KEYS, *_OPEN_NMMO_KEYS)
    return any(f"{key}.".startswith(f"{name}.") for name in names)


def normalise(override: str, sweep: bool = False) -> str:
    """Quotes what Hydra cannot read bare, such as `données.csv`, and takes secrets out."""
    line = readable(override, sweep)
    # An earlier release's sweep knows its jobs by their placeholders, which `Loader` upgrades.
    return line if PLACEHOLDER.search(line) else with_values(line, conceal)


def values_of(line: str) -> list[Any]:
    """The value that an override sets, or those that it lists. Empty for a range, or a group."""
    key, _, text = line.partition("=")
    is_choice = "/" in key or "@" in key or not ("." in key or "{" in text)
    if is_choice or not _parses(line):
        return []
    override = parse_override(line)
    if isinstance(override.value(), ChoiceSweep):
        return [parse_override(f"x={x}").value() for x in override.sweep_string_iterator()]
    return [] if override.is_sweep_override() else [override.value()]


def with_values(line: str, change: Callable[[Any, str], Any]) -> str:
    """An override, with each of its values changed. `change` is also given the dotted key."""
    key, values = line.partition("=")[0], values_of(line)
    changed = [change(value, key.lstrip("+~")) for value in values]
    return line if changed == values else f"{key}={','.join(map(_written, changed))}"


def _written(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ",".join(f"{key}:{_written(x)}" for key, x in value.items()) + "}"
    if isinstance(value, list):
        return f"[{','.join(map(_written, value))}]"
    return quoted(value) if isinstance(value, str) else "null" if value is None else str(value)


def readable(override: str, sweep: bool = False) -> str:
    key, equals, value = override.partition("=")
    if key.lstrip("+") == "tracking.uri" and value != "null" and "${" not in value:
        return f"{key}={quoted(hide_password(value.strip(chr(39) + chr(34))))}"
    if key == "hydra.searchpath":
        value = in_any_encoding(value)
    if not _parses(key + equals + value):
        value = ",".join(map(quoted, value.split(",") if sweep else [value]))
        if not (equals and _parses(f"{key}={value}")):
            raise Refusal(
                f"{redact(override, key)} is not an override. Write KEY=VALUE, such as agent=ppo."
            )
    return _with_prefix(key, value) if equals else key


def _with_prefix(key: str, value: str) -> str:
    """Gives an open key the prefix that Hydra needs, whichever it was typed with."""
    name, has_dict = key.lstrip("+"), "{" in value.replace("${", "")
    if name in OPEN_GROUPS and not has_dict:
        return f"{name}=[]" if value == "null" else f"{key.removeprefix('++')}={value}"
    always_there = key in _OPEN_SETTINGS and not has_dict
    if key.startswith("env.kwargs.") or (is_open(name) and not always_there):
        return f"++{name}={value}"
    return f"{key}={value}"
