"""The state from which training goes on, as formats 1 to 3 held it."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Mapping
from typing import Any

State = dict[str, Any]


def upgrade_training_state(saved: State, updates: int) -> None:
    """Of one rank, in place. `updates` is the run's count."""
    if "optimiser" in saved:
        old = saved.pop("optimiser")
        counts = old.get("updates", {})
        saved["learners"] = {
            name: _learner(state, counts.get(name, updates))
            for name, state in old.get("policies", {"": old}).items()
        }
    progress = saved.get("progress", {})
    if "frame" in progress.get("collector", {}):
        progress["collector"] = _collector(progress["collector"], "discounted" in progress)
    if "sampler" in progress and "paid" in progress:
        progress["samplers"] = [progress.pop("sampler"), *progress.pop("more_samplers", ())]
        progress["updated_to"] = progress.pop("paid")


def _learner(state: State, updates: int) -> State:
    if isinstance(state.get("attributes"), dict):  # They were numbers and tensors, by path.
        state["attributes"] = [[path, x, False] for path, x in state["attributes"].items()]
    return state | {"updates": updates}


def upgraded_rows(rows: Mapping[str, Any]) -> Mapping[str, Any]:
    """A step buffer, a queue or a file of replay. A file's arrays are read only when asked for."""
    return ChainMap({"done": rows["over"]}, rows) if "over" in rows else rows  # type: ignore[arg-type]


def _collector(old: State, on_policy: bool) -> State:
    buffer = dict(upgraded_rows(old["frame"]))
    buffer.setdefault("began", 0 * buffer["episode"])
    buffer.setdefault("bot", 0 * buffer["valid"].char())
    carried = {name: x for name, x in old["row"].items() if name.startswith("action/")}
    carried = {name: x.flatten(0, 1) for name, x in (carried | {"hidden": old["hidden"]}).items()}
    ring = (queue := _queue(old)).get("ring")
    if on_policy and ring and "log_prob" not in ring:  # These steps cannot be used without it.
        ring |= {"log_prob": 0 * ring["reward"], "valid": ring["valid"] & False}
    return {
        "histories": old["histories"],
        "buffer": buffer,
        "statistics": old["scoreboard"],
        "actor": {"carried": carried, "seating": old.get("seating", {}), "rng": old["rng"]},
        "queue": queue,
        "generators": old.get("generators", {}),
    }


def _queue(old: State) -> State:
    """There were three: for turns, for resets in the same step, and for late rewards."""
    if "queue" in old:
        books = {
            name: old[name] for name in ("open", "left", "has_left", "pays_late") if name in old
        }
        places = {"whole": old["queued"], "next": old.get("next", old["queued"][:, None])}
        return books | places | {"ring": dict(upgraded_rows(old["queue"]))}
    if not (held := old.get("held")):
        return {"pays_late": old.get("pays_late", False)}
    import torch

    blank = {name: torch.zeros_like(x) for name, x in held[0].items()}
    depth, rows = old["depth"], [*held, blank]
    return {
        "ring": dict(upgraded_rows({x: torch.stack([row[x] for row in rows]) for x in held[0]})),
        "next": len(held),
        "whole": len(held) - depth.amax(1),
        "left": (len(held) - depth).where(depth > 0, -1),
        "has_left": depth > 0,
        "pays_late": old["pays_late"],
    }
