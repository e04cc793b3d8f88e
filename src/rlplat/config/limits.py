"""Limits on settings, checked before anything expands their aliases or interpolations."""

from __future__ import annotations

import contextlib
import functools
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from rlplat.errors import Refusal
from rlplat.system.text import read_text

MAX_BYTES = 10_000_000
MAX_DEPTH = 32
MAX_VALUES = 200_000
_REFERENCE = re.compile(r"(?<!\\)\$\{\s*(?:oc\.(?:select|dict\.values):\s*)?([\w.\[\]-]+)\s*[,}]")
_ADVICE = "Keep large data in a file of its own, and give its path as a setting."
Key = tuple[str, ...]


class Size(NamedTuple):
    values: int = 1
    characters: int = 0
    depth: int = 0

    def holding(self, part: Size) -> Size:
        depth = max(self.depth, part.depth + 1)
        return Size(self.values + part.values, self.characters + part.characters, depth)

    def excess(self) -> str | None:
        if self.depth > MAX_DEPTH:
            return f"is over {MAX_DEPTH} levels deep. Flatten it."
        if self.values > MAX_VALUES:
            return f"comes to over {MAX_VALUES:,} keys and values.\n{_ADVICE}"
        if self.characters > MAX_BYTES:
            return f"comes to over {MAX_BYTES:,} characters.\n{_ADVICE}"
        return None


def read_yaml(path: Path) -> str:
    """The text of a YAML file that is within the limits. Bad syntax is left to its loader."""
    if path.is_file() and (size := path.stat().st_size) > MAX_BYTES:
        raise Refusal(f"{path} has {size:,} bytes, and the limit is {MAX_BYTES:,}.\n{_ADVICE}")
    text = read_text(path)
    if problem := _problem_in(text):
        raise Refusal(f"{path}, {problem}")
    return text


@functools.lru_cache(maxsize=256)
def _problem_in(text: str) -> str | None:
    """Goes by the parser's events, which builds nothing and does not recurse."""
    anchors: dict[str | None, Size | None] = {}
    unfinished: list[tuple[str | None, Size]] = [(None, Size(0))]
    total = Size(0)
    events: Iterator[Any] = yaml.parse(text, yaml.CSafeLoader)
    with contextlib.suppress(yaml.YAMLError):
        for event in events:
            where, anchor = f"line {event.start_mark.line + 1}", getattr(event, "anchor", None)
            size: Size | None = Size(characters=len(getattr(event, "value", "")))
            if isinstance(event, yaml.AliasEvent):
                size, anchor = anchors.get(anchor, size), None
            if size is None:
                return f"{where}: *{event.anchor} is inside what it names. Remove that alias."
            if isinstance(event, yaml.NodeEvent):
                total = total.holding(size)._replace(depth=len(unfinished) - 1 + size.depth)
                if excess := total.excess():
                    return f"{where}: with any aliases written out, the file {excess}"
            if isinstance(event, yaml.CollectionStartEvent):
                anchors[anchor] = None
                unfinished.append((anchor, size))
            elif isinstance(event, yaml.NodeEvent | yaml.CollectionEndEvent):
                if isinstance(event, yaml.CollectionEndEvent):
                    anchor, size = unfinished.pop()
                anchors[anchor] = size
                unfinished[-1] = unfinished[-1][0], unfinished[-1][1].holding(size)
    return None


def check_interpolations(settings: Any) -> None:
    """Holds unresolved settings to the same limits. Each `${key}` followed is one more level."""
    sizes: dict[Key, Size] = {}

    def measure(key: Key, value: Any, trail: tuple[Key, ...]) -> Size:
        if key in trail:
            loop = " → ".join(".".join(step) for step in (*trail[trail.index(key) :], key))
            raise Refusal(f"Interpolations go in a loop: {loop}. Give one of these a value.")
        if key not in sizes:
            size = Size(1, len(value) if isinstance(value, str) else 0, 0)
            if len(trail) > MAX_DEPTH:
                size = size._replace(depth=len(trail))
            else:
                for inner, part in _parts(settings, key, value):
                    size = size.holding(measure(inner, part, (*trail, key)))
            if excess := size.excess():
                name = ".".join(key[:3]) or "The config"
                raise Refusal(f"{name}, with any interpolations written out, {excess}")
            sizes[key] = size
        return sizes[key]

    measure((), settings, ())


def _parts(settings: Any, key: Key, value: Any) -> list[tuple[Key, Any]]:
    """What a value holds, or refers to."""
    if isinstance(value, dict | list):
        entries = value.items() if isinstance(value, dict) else enumerate(value)
        return [((*key, str(name)), part) for name, part in entries]
    parts = []
    for reference in _REFERENCE.findall(value) if isinstance(value, str) else ():
        dots = len(reference) - len(reference.lstrip("."))
        target = (*(key[:-dots] if dots else ()), *re.findall(r"[\w-]+", reference))
        with contextlib.suppress(LookupError, TypeError, ValueError):  # OmegaConf names these.
            parts.append((target, functools.reduce(_entry, target, settings)))
    return parts


def _entry(holder: Any, name: str) -> Any:
    return holder[int(name) if isinstance(holder, list) else name]
