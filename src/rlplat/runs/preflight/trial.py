"""Proves on a tiny batch that this agent, environment and device work together."""

from __future__ import annotations

import platform

import numpy as np
import torch

from rlplat.algorithms.base import Algorithm, build_algorithm
from rlplat.config import Config
from rlplat.data.actor import row_layout
from rlplat.data.batches import as_trajectory
from rlplat.errors import Refusal, RlplatError
from rlplat.spec import EnvSpec, allocate


def check_pair(cfg: Config, spec: EnvSpec) -> None:
    if not cfg.agent.continuous_actions and any(head.continuous for head in spec.heads.values()):
        raise Refusal(
            f"{cfg.agent.name} chooses among discrete actions, and this environment's are "
            "continuous.\nTry agent=ppo, mappo, impala or a3c."
        )


def sketch_algorithm(cfg: Config, spec: EnvSpec) -> Algorithm:
    """The shapes of the weights, with no memory behind them."""
    try:
        with torch.device("meta"):
            return build_algorithm(spec, cfg.agent)
    except RlplatError:
        raise
    except Exception:  # A user's encoder may look at real values while it is built.
        return _build(cfg, spec)


def try_update(cfg: Config, spec: EnvSpec) -> int:
    """A forward and a backward pass. Returns the bytes that each observation in a batch costs."""
    loss = _build(cfg, spec)
    try:
        loss.to(cfg.hardware.device).use_bf16(cfg.hardware.precision == "bf16")
        (few, little), (many, much) = (_pass(cfg, loss, columns) for columns in (2, 4))
    except Exception as error:
        raise _refusal(cfg, f"A trial update on {cfg.hardware.device}", error) from error
    return 2 * (much - little) // (many - few)  # as much again, for gradients and temporaries


def _build(cfg: Config, spec: EnvSpec) -> Algorithm:
    try:
        return build_algorithm(spec, cfg.agent)
    except RlplatError:
        raise
    except Exception as error:
        raise _refusal(cfg, "Building the network", error) from error


def _refusal(cfg: Config, what: str, error: Exception) -> Refusal:
    fix = "Check agent.network and agent.loss"
    fix += "." if cfg.hardware.device == "cpu" else ", or try hardware.device=cpu."
    return Refusal(f"{what} failed with {type(error).__name__}: {error}\n{fix}")


def _pass(cfg: Config, loss: Algorithm, columns: int) -> tuple[int, int]:
    """Returns the observations in the batch, and the bytes kept for the backward pass."""
    length, members = 2 + getattr(cfg.agent, "burn_in", 0), loss.spec.team_size
    rows = allocate(row_layout(loss.network, length, columns, log_prob=True))
    for name, array in rows.items():
        if name in ("alive", "valid") or name.startswith("mask/"):
            array.fill(True)
        if name not in ("state", "over"):
            rows[name] = np.ascontiguousarray(array[:, :, :members])
    kept = [array.nbytes for array in rows.values()]

    def count(tensor: torch.Tensor) -> torch.Tensor:
        kept.append(tensor.numel() * tensor.element_size())
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(count, lambda tensor: tensor):
        total = loss(as_trajectory(rows, torch.device(cfg.hardware.device))).total
    total.backward()
    total.item()  # A device reports its errors only when it is waited for.
    return length * columns * members, sum(kept)


def describe_device(device: str) -> str:
    if device == "cpu":
        return platform.machine()
    return torch.cuda.get_device_name(device)
