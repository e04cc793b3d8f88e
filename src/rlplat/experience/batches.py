"""Cutting batches out of recorded rows `[R, B, N, …]`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rlplat.learning.policies import Policy
from rlplat.networks.team_state import team_state
from rlplat.spec import PER_ENV, Arrays, EnvSpec, Layout, Trajectory, allocate
from rlplat.system.devices import arrays
from rlplat.system.devices.transfers import CPU, at_rest, to_device

_VIEWS = ("obs", "mask", "alive", "first", "state")
_READ_BY_HOST = ("alive", "first", "valid", "done", "reward", "terminated", "truncated")
"""A few bytes a step, which decide what is drawn, and which rows a network is run on."""
Rows = dict[str, Any]
"""As `Arrays`, where those that `belongs_on_gpu` may be tensors there."""


def belongs_on_gpu(name: str, dtype: object) -> bool:
    """PyTorch can convert unsigned integers of several bytes, and do little else with them."""
    return name not in _READ_BY_HOST and not str(dtype).endswith(("uint16", "uint32", "uint64"))


def allocate_rows(layout: Layout, device: torch.device) -> Rows:
    """Zeros, of which those that belong on a GPU are on `device` if it is one."""
    return {
        name: torch.zeros(shape, dtype=getattr(torch, dtype), device=device)
        if device != CPU and belongs_on_gpu(name, dtype)
        else np.zeros(shape, dtype)
        for name, (shape, dtype) in layout.items()
    }


def resident(rows: Arrays, device: torch.device) -> Rows:
    """Rows from which batches are cut on `device`, so that they travel there only once."""
    if device == CPU:
        return rows
    return {n: to_device(x, device) if belongs_on_gpu(n, x.dtype) else x for n, x in rows.items()}


class Groups:
    """The agent slots that are sampled together: each alone, or each team."""

    def __init__(self, members: Sequence[Sequence[int]]) -> None:
        size = max(map(len, members))
        self.slots = np.array([[*group, *[group[0]] * (size - len(group))] for group in members])
        """`[G, K]`. A smaller team is padded, with slots that `real` marks as empty."""
        self.real = np.arange(size) < np.array([[len(group)] for group in members])
        self.padded = not self.real.all()

    @classmethod
    def of(cls, spec: EnvSpec, teams: bool) -> Groups:
        return cls(spec.teams if teams else [(slot,) for slot in range(len(spec.agents))])

    def __len__(self) -> int:
        return len(self.slots)

    def any_member(self, flags: np.ndarray) -> np.ndarray:
        """`[…, G]` from `[…, N]`."""
        return np.asarray(flags[..., self.slots].any(-1))


def gather(
    rows: Rows, times: np.ndarray, envs: np.ndarray, groups: Groups, chosen: np.ndarray
) -> Rows:
    """`[L, M, K, …]`, where column m is group `chosen[m]` of `envs[m]` at `times[:, m]`."""
    _, num_envs, slot_count = rows["valid"].shape
    by_env = times * num_envs + envs
    by_slot = by_env[..., None]
    if slot_count > 1:
        by_slot = by_slot * slot_count + groups.slots.take(chosen, 0)
    batch: Rows = {}
    sent: Tensor | None = None
    for name, array in rows.items():
        if type(array) is Tensor:
            sent = to_device(by_slot, array.device) if sent is None else sent
            if name == "state":
                batch[name] = array.flatten(0, 1)[sent[..., 0] // slot_count]
            else:
                batch[name] = array.flatten(0, 2)[sent[:1] if name == "hidden" else sent]
        elif name == "state":
            batch[name] = array.reshape(-1, *array.shape[2:]).take(by_env, 0)
        elif name == "done":
            continue
        elif array.ndim == 3:
            batch[name] = array.take(by_slot)
        else:
            index = by_slot[:1] if name == "hidden" else by_slot
            batch[name] = array.reshape(-1, *array.shape[3:]).take(index, 0)
    if groups.padded:
        for name in ("alive", "valid"):
            batch[name] &= groups.real[chosen]
    return batch


def blank(rows: Rows, length: int, groups: Groups) -> Rows:
    """A batch with no valid step, with which a rank that has none joins the others' update."""
    first = np.zeros(1, np.int64)
    batch = gather(rows, np.arange(length)[:, None], first, groups, first)
    batch["valid"][:] = False
    return batch


def zero_rows(layout: Layout) -> Arrays:
    """For a trial update: zeros, where every agent acts and every action is legal."""
    rows = allocate(layout)
    for name, array in rows.items():
        if name in ("alive", "valid") or name.startswith("mask/"):
            array.fill(True)
    return rows


def by_team(rows: Arrays, teams: Groups) -> Arrays:
    """`[R, B * G, K, …]`: every team of every environment, as an environment of its own."""
    regrouped = {}
    for name, array in rows.items():
        if name in PER_ENV:
            regrouped[name] = arrays.take(array, np.arange(array.shape[1]).repeat(len(teams)), 1)
        else:
            members = arrays.take(array, teams.slots, 2)
            if name in ("alive", "valid"):
                members &= teams.real
            regrouped[name] = members.reshape(len(array), -1, *members.shape[3:])
    return regrouped


def sequences(rows: Arrays, groups: Groups) -> Arrays:
    """A copy of an unroll, with one column for each group that acted in it."""
    envs, chosen = groups.any_member(np.asarray(rows["valid"][:-1].any(0))).nonzero()
    return gather(rows, np.arange(len(rows["valid"]))[:, None], envs, groups, chosen)


def rows_of(policy: Policy, rows: Rows, spec: EnvSpec) -> Rows:
    """One policy's part of the rows of the environment `spec`, as if it were alone there."""
    if policy.name is None:
        return rows
    own = _of_slots(policy.own(rows), policy.slots)
    if policy.team:
        device = next((x.device for x in rows.values() if isinstance(x, Tensor)), CPU)
        team = as_trajectory(_of_slots(rows, policy.team), device, successor=False)
        own["state"] = at_rest(team_state(spec, team))
    return own


def _of_slots(rows: Arrays, slots: Sequence[int]) -> Arrays:
    return {name: x if name in PER_ENV else arrays.take(x, slots, 2) for name, x in rows.items()}


def as_trajectory(
    rows: Rows, device: torch.device, successor: bool = True, policy: str | None = None
) -> Trajectory:
    """With `successor`, the last row is only the view after the last step."""
    parts: dict[str, object] = {"obs": {}, "mask": {}, "action": {}, "extra": {}, "info": {}}
    on_cpu = device == CPU
    for name, array in rows.items():
        kind, _, key = name.partition("/")
        if kind == "done" or kind.startswith("extra of"):
            continue
        if kind == "hidden":
            array = array[0]
        elif successor and kind not in _VIEWS:
            array = array[:-1]
        if on_cpu:
            tensor = torch.from_numpy(array)
        else:
            tensor = to_device(array, device, mirrored=kind in _READ_BY_HOST)
        if key:
            parts[kind][key] = tensor  # type: ignore[index]
        else:
            parts[kind] = tensor
    return Trajectory(**parts, policy=policy)  # type: ignore[arg-type]
