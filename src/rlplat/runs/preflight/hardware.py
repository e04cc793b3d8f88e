"""What each `auto` of the hardware settings comes to on this machine."""

from __future__ import annotations

import logging
from collections.abc import Callable

import torch

from rlplat.config import Config
from rlplat.envs.source import EnvSource
from rlplat.errors import Refusal
from rlplat.networks.encoders import is_large_image

log = logging.getLogger(__name__)


def resolve_device(cfg: Config) -> None:
    hardware, found = cfg.hardware, torch.cuda.device_count() if torch.cuda.is_available() else 0
    if hardware.device == "auto":
        hardware.device = "cuda" if found and not cfg.agent.cpu_only else "cpu"
    if hardware.device == "cpu":
        return
    if (torch.device(hardware.device).index or 0) >= found:
        raise Refusal(
            f"hardware.device={hardware.device} needs a CUDA GPU, and PyTorch {torch.__version__} "
            f"finds {found or 'none'}.\nTry hardware.device=cpu."
        )
    if cfg.agent.cpu_only:
        raise Refusal(
            f"{cfg.agent.name}'s workers update weights in shared memory, so it runs on the CPU.\n"
            "Try hardware=cpu, or agent=impala for a GPU."
        )


def resolve_rest(
    cfg: Config, source: EnvSource, cores: int, fits: Callable[[Config], bool]
) -> None:
    hardware, agent = cfg.hardware, cfg.agent
    convolutional = any(map(is_large_image, source.spec.obs.values()))
    if hardware.precision == "auto":
        # Small layers gain nothing from bf16, and where it is emulated everything loses.
        hardware.precision = "bf16" if convolutional and has_bf16(hardware.device) else 32
    heavy_learner = convolutional and hardware.device == "cpu" and not agent.cpu_only

    if hardware.num_workers == "auto":
        if agent.asynchronous:
            wanted = max(1, cores // 2) if heavy_learner else cores
        else:
            wanted = cores if source.slow and cores > 1 else 0
        hardware.num_workers = wanted = min(wanted, agent.num_envs)
        while hardware.workers and not fits(cfg):
            hardware.num_workers = hardware.workers - 1
        if hardware.workers < wanted and fits(cfg):
            log.info("Using %d workers, since %d would not fit.", hardware.workers, wanted)
    elif hardware.workers > agent.num_envs and agent.asynchronous:
        log.info(
            "agent.num_envs is raised from %d to %d, to give each worker a copy.",
            agent.num_envs,
            hardware.workers,
        )
        agent.num_envs = hardware.workers
    elif hardware.workers > agent.num_envs:
        log.info("Using %d workers, one for each of agent.num_envs.", agent.num_envs)
        hardware.num_workers = agent.num_envs

    if hardware.threads == "auto":
        spare = cores - hardware.workers if agent.asynchronous else cores
        hardware.threads = max(1, spare) if heavy_learner else 1


def has_bf16(device: str) -> bool:
    if device != "cpu":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return bool(torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported())
