"""What each `auto` of the hardware settings comes to on this machine."""

from __future__ import annotations

import logging
from collections.abc import Callable

import torch

from rlplat.config import Config
from rlplat.config.run import HardwareConfig
from rlplat.config.shares import share_of
from rlplat.envs.source import EnvSource
from rlplat.errors import Refusal
from rlplat.networks.encoders import is_large_image
from rlplat.system.devices.driver import find_gpus
from rlplat.system.distributed.placement import local_ranks, placement

log = logging.getLogger(__name__)


def resolve_device(cfg: Config) -> None:
    hardware = cfg.hardware
    if hardware.device == "cpu" or (hardware.device == "auto" and cfg.agent.cpu_only):
        hardware.device = "cpu"
        return
    found, problem = find_gpus()
    if hardware.device == "auto":
        hardware.device = "cuda" if found else "cpu"
        if problem:
            log.warning("%s\nThis run takes the CPU.", problem)
        if not found:
            return
    if (torch.device(hardware.device).index or 0) >= found:
        missing = (
            f"hardware.device={hardware.device} needs a CUDA GPU, and PyTorch {torch.__version__} "
            f"finds {found or 'none'}."
        )
        raise Refusal(f"{problem or missing}\nTry hardware.device=cpu.")
    if cfg.agent.cpu_only:
        raise Refusal(
            f"{cfg.agent.name}'s workers update weights in shared memory, so it runs on the CPU.\n"
            "Try hardware=cpu, or agent=impala for a GPU."
        )
    torch.cuda.set_device(_own_gpu(hardware, found))


def _own_gpu(hardware: HardwareConfig, found: int) -> int:
    """Learner i of a host takes GPU i. NCCL fails if each sees its own alone."""
    index, learners = torch.device(hardware.device).index, hardware.learners
    if learners == 1:
        return index or 0
    if index is not None:
        raise Refusal(
            f"hardware.device={hardware.device} is one GPU, and {learners} learners need one each."
            "\nTry hardware.device=cuda, and choose the GPUs with CUDA_VISIBLE_DEVICES."
        )
    place, here = placement(learners), local_ranks(learners)
    if place and place.launcher == "srun" and found == 1 < here:
        raise Refusal(
            f"Each of the {here} learners on this host sees one GPU alone, and NCCL then fails.\n"
            f"Start them with --gpus-per-node={here} in place of --gpus-per-task."
        )
    if found < here:
        fewer = f"{found} on each host" if place else f"hardware.learners={found}"
        raise Refusal(
            f"The {here} learners on this host need a GPU each, and PyTorch finds {found}.\n"
            f"Try {fewer}, or hardware.device=cpu."
        )
    return place.local_rank if place else 0


def resolve_rest(
    cfg: Config, source: EnvSource, cores: int, fits: Callable[[Config], bool]
) -> None:
    """`cores` are the host's. Workers and threads are counted for each learner."""
    hardware, agent, envs = cfg.hardware, cfg.agent, share_of(cfg).agent.num_envs
    cores = max(1, cores // local_ranks(hardware.learners))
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
        hardware.num_workers = wanted = min(wanted, envs)
        while hardware.workers and not fits(cfg):
            hardware.num_workers = hardware.workers - 1
        if hardware.workers < wanted and fits(cfg):
            log.info("Using %d workers, since %d would not fit.", hardware.workers, wanted)
    elif hardware.workers > envs and agent.asynchronous:
        log.info(
            "agent.num_envs is raised from %d to %d, to give each worker an environment.",
            agent.num_envs,
            hardware.workers * hardware.learners,
        )
        agent.num_envs = hardware.workers * hardware.learners
    elif hardware.workers > envs:
        each = " in each learner" if hardware.learners > 1 else ""
        log.info("Using %d workers%s, one for each of agent.num_envs.", envs, each)
        hardware.num_workers = envs

    if hardware.threads == "auto":
        spare = cores - hardware.workers if agent.asynchronous else cores
        hardware.threads = max(1, spare) if heavy_learner else 1


def has_bf16(device: str) -> bool:
    if device != "cpu":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return bool(torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported())
