"""An environment as some of its agents have it: their slots, and their spaces alone."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Sequence
from typing import Any

from rlplat.spec import EnvSpec, leaves_of

Node = dict[str, Any]
_KIND = re.compile(r"^kind\d+\.?")


def narrowed(spec: EnvSpec, slots: Sequence[int]) -> tuple[EnvSpec, dict[str, str]]:
    """Also gives, for each of its `obs/`, `mask/` and `action/` arrays, the name in `spec`."""
    teams = [tuple(i for i, slot in enumerate(slots) if slot in team) for team in spec.teams]
    own = dataclasses.replace(
        spec,
        agents=tuple(spec.agents[slot] for slot in slots),
        teams=tuple(filter(None, teams)),
        opposed=(),
    )
    keys, heads = {key: key for key in spec.obs}, {name: name for name in spec.heads}
    if "obs_of" in spec.native:
        own, keys = _own_observations(own, slots)
        own, heads = _own_actions(own, slots)
    names = {f"obs/{key}": f"obs/{old}" for key, old in keys.items()}
    for name, old in heads.items():
        for kind in ("action", "mask")[: 1 + own.heads[name].masked]:
            names[f"{kind}/{name}"] = f"{kind}/{old}"
    return own, names


def _kinds(native: Node, side: str, slots: Sequence[int]) -> tuple[list[Any], list[int], bool]:
    """These slots' kinds of space; each one's; and whether they are the only kind of several."""
    used = [native[f"{side}_of"][slot] for slot in slots]
    kinds = list(dict.fromkeys(used))
    alone = len(kinds) == 1 < len(native[side])
    return [native[side][kind] for kind in kinds], [kinds.index(kind) for kind in used], alone


def _own_observations(spec: EnvSpec, slots: Sequence[int]) -> tuple[EnvSpec, dict[str, str]]:
    kinds, kind_of, alone = _kinds(spec.native, "obs", slots)

    def renamed(key: str) -> str:
        return (_KIND.sub("", key) or "obs") if alone else key

    keys = {renamed(part["key"]): part["key"] for parts in kinds for part in parts}
    kinds = [[part | {"key": renamed(part["key"])} for part in parts] for parts in kinds]
    native: Node = spec.native | {"obs": kinds, "obs_of": kind_of}
    if (identity := native.pop("id_key", None)) and len(slots) > 1:
        native["id_key"] = key = f"own_{identity}" if identity in keys else identity
        keys[key] = identity
    obs = {key: spec.obs[old] for key, old in keys.items()}
    return dataclasses.replace(spec, obs=obs, native=native), keys


def _own_actions(spec: EnvSpec, slots: Sequence[int]) -> tuple[EnvSpec, dict[str, str]]:
    trees, kind_of, alone = _kinds(spec.native, "action", slots)

    def renamed(name: str) -> str:
        if not alone:
            return name
        rest = _KIND.sub("", name)
        return rest if "children" in trees[0] else f"action.{rest}".rstrip(".")

    def copied(node: Node) -> Node:
        if "children" in node:
            return node | {"children": [(key, copied(x)) for key, x in node["children"]]}
        return node | {"heads": list(map(renamed, node["heads"]))}

    kept = dataclasses.replace(spec, native={"action": trees})
    names = {renamed(name): name for leaf in leaves_of(kept) for name in leaf["heads"]}
    heads = {name: spec.heads[old] for name, old in names.items()}
    if alone:  # They were masked to hide them from the other kinds of agent.
        for name, head in heads.items():
            masked = spec.native["masked"] and not head.continuous
            heads[name] = dataclasses.replace(head, masked=masked)
    native = spec.native | {"action": list(map(copied, trees)), "action_of": kind_of}
    return dataclasses.replace(spec, heads=heads, native=native), names
