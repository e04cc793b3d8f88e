"""PyTorch's random generators. Each GPU has its own, which dropout and SAC's noise draw from."""

from __future__ import annotations

import contextlib

import torch
from torch import Tensor


def state_key(device: torch.device) -> str:
    """What a checkpoint calls the state of that device's generator."""
    return "torch_rng" if device.type == "cpu" else "cuda_rng"


def random_state(device: torch.device) -> Tensor:
    return torch.get_rng_state() if device.type == "cpu" else torch.cuda.get_rng_state(device)


def set_random_state(device: torch.device, state: Tensor) -> None:
    torch.set_rng_state(state) if device.type == "cpu" else torch.cuda.set_rng_state(state, device)


def seed_torch(device: torch.device, seed: int) -> None:
    """`torch.manual_seed` would seed every other GPU too."""
    torch.default_generator.manual_seed(seed)
    if device.type != "cpu":
        with torch.cuda.device(device):
            torch.cuda.manual_seed(seed)


def forked(device: torch.device) -> contextlib.AbstractContextManager[None]:
    """Afterwards the generators of the CPU and of this device are as they were."""
    return torch.random.fork_rng([] if device.type == "cpu" else [device])
