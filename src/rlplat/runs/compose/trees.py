"""Nested settings as plain dicts. No function here changes its arguments."""

from __future__ import annotations

from typing import Any

from rlplat.config.run import merged as merged

Tree = dict[str, Any]


def nested(key: str, value: Any) -> Any:
    """`value`, under a dotted key. An empty key leaves it as it is."""
    for name in reversed(key.split(".") if key else []):
        value = {name: value}
    return value


def without(tree: Tree, other: Tree) -> Tree:
    """The settings of `tree` that `other` does not set."""
    rest = {}
    for key, value in tree.items():
        if key not in other:
            rest[key] = value
        elif isinstance(value, dict) and isinstance(other[key], dict):
            inner = without(value, other[key])
            rest |= {key: inner} if inner else {}
    return rest


def differences(tree: Tree, base: Tree) -> Tree:
    """The settings of `tree` that `base` lacks, or has another value of."""
    found: Tree = {}
    for key, value in tree.items():
        if isinstance(value, dict) and isinstance(base.get(key), dict):
            inner = differences(value, base[key])
            found |= {key: inner} if inner else {}
        elif key not in base or value != base[key]:
            found[key] = value
    return found
