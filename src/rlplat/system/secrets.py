"""Settings hold no secret, only `${oc.env:NAME}` for the variable that does.

So whatever is stored from them is clean, and `reveal` puts a secret back where it is used.
"""

from __future__ import annotations

import copy
import dataclasses
import itertools
import logging
import os
import re
from collections.abc import Callable
from typing import Any, TypeVar

from rlplat.errors import Refusal
from rlplat.system.credentials import SHORTEST_SECRET, says_secret

log = logging.getLogger(__name__)
T = TypeVar("T")

VARIABLE = re.compile(r"\$\{oc\.env:([\w.-]+)\}")
NUMBER = re.compile(r"\$\{oc\.decode:\$\{oc\.env:(\w+)\}\}")
TYPED = "RLPLAT_SECRET_"
"""How the variables start that carry a secret which was typed, or written in a file."""
_PASSWORD = re.compile(r"(?:^|://)[^/:\s]*:([^/\s]\S*?)(?=@|$)")
_seen: dict[str, str] = {}
"""The secrets that this process has met, each with its variable."""


def interpolation(name: str) -> str:
    """What stands for the value of a variable. From now on, `scrub` knows that value."""
    value = os.environ[name]
    _seen.update(dict.fromkeys([value, *_PASSWORD.findall(value)], name))
    return f"${{oc.env:{name}}}"


def keep(secret: str | int, setting: str, part: str = "") -> str:
    """Moves a secret into a variable. Each value has its own, since a sweep's jobs may differ."""
    stem, text = TYPED + re.sub("[^A-Z0-9]+", "_", f"{setting} {part}".strip().upper()), str(secret)
    names = itertools.chain([stem], (f"{stem}_{n}" for n in itertools.count(2)))
    name = next(name for name in names if os.environ.get(name, text) == text)
    if name not in os.environ:
        os.environ[name] = text
        log.info("%s holds a secret, which is not saved. Later, set %s to it.", setting, name)
    return interpolation(name) if secret == text else f"${{oc.decode:{interpolation(name)}}}"


def map_text(value: Any, setting: str, change: Callable[[str, str], Any]) -> Any:
    """Changes each text in plain data or a dataclass. What has no change stays the same object."""
    if isinstance(value, str):
        return change(value, setting)
    if isinstance(value, list | tuple):
        items = [map_text(x, setting, change) for x in value]
        return value if all(a is b for a, b in zip(items, value, strict=True)) else items
    if isinstance(value, dict):
        new = {k: map_text(x, f"{setting}.{k}".lstrip("."), change) for k, x in value.items()}
        return value if all(new[k] is x for k, x in value.items()) else new
    if dataclasses.is_dataclass(value) and hasattr(value, "__dict__"):
        fields = map_text(vars(value), setting, change)
        if fields is not vars(value):
            value = copy.copy(value)
            vars(value).update(fields)
    return value


def reveal(settings: T, setting: str = "") -> T:
    """Plain data or a dataclass, with its secrets. Refuses if a variable is not set.

    Args:
        settings: Left as they are. The result is for use, and must not be stored.
        setting: Their dotted key, such as `env`, for the refusal.
    """
    revealed: T = map_text(settings, setting, _reveal_text)
    return revealed


def _reveal_text(text: str, setting: str) -> Any:
    if isinstance(text, Revealed):  # What looks like a variable in it is part of the secret.
        return str(text)
    for name in VARIABLE.findall(text):
        if name not in os.environ:
            raise Refusal(
                f"{setting} holds a secret, which is never saved, and {name} is not set.\n"
                f"Set that variable, or give the value again as {setting}=…"
            )
        interpolation(name)
    if number := NUMBER.fullmatch(text):
        if not os.environ[number[1]].isdecimal():
            raise Refusal(f"{setting} was a whole number. Set {number[1]} to that number.")
        return int(os.environ[number[1]])
    return VARIABLE.sub(lambda found: os.environ[found[1]], text)


class Revealed(str):
    """A secret in a setting that is read as it stands. `stored` turns it back."""

    __slots__ = ("stored",)
    stored: str


def within_reach(settings: T) -> T:
    """With each secret that can be had as a `Revealed`: for settings that any code may read."""

    def change(text: str, setting: str) -> str:
        if not (names := VARIABLE.findall(text)) or not os.environ.keys() >= set(names):
            return text
        revealed = Revealed(_reveal_text(text, setting))
        revealed.stored = text
        return revealed

    reachable: T = map_text(settings, "", change)
    return reachable


def stored(settings: T) -> T:
    """Undoes `within_reach`."""
    clean: T = map_text(settings, "", lambda x, _: x.stored if isinstance(x, Revealed) else x)
    return clean


def variables_in(settings: Any) -> list[str]:
    """The variables that settings name, as they are stored or as they were written."""
    return list(dict.fromkeys(re.findall(r"\$\{\s*oc\.env:\s*([\w.-]+)", str(settings))))


def scrub(text: str) -> str:
    """A message, with `${NAME}` for each secret that this process has met."""
    for name, value in os.environ.items():  # The user's code may read one by itself.
        if len(value) >= SHORTEST_SECRET and says_secret(name, value) and value[0] != "/":
            _seen.setdefault(value, name)
    known = [secret for secret in _seen if len(secret) > 3]  # A shorter one is in any text.
    if not known:
        return text
    pattern = "|".join(map(re.escape, sorted(known, key=len, reverse=True)))
    return re.sub(pattern, lambda found: f"${{{_seen[found[0]]}}}", text)
