"""`hardware.tf32`. Left alone, PyTorch uses TF32 in cuDNN's layers, and not in matrix products."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

import torch


@contextlib.contextmanager
def tf32(allowed: bool) -> Iterator[None]:
    """PyTorch has older switches and newer ones, and raises if it finds that they disagree."""
    backends: Any = torch.backends
    newer = backends.cuda.matmul, backends.mkldnn.matmul, backends.cudnn.conv, backends.cudnn.rnn
    before = matmul, on_cpu, convolution, _ = [switch.fp32_precision for switch in newer]
    torch.set_float32_matmul_precision("highest")
    backends.cuda.matmul.allow_tf32 = backends.cudnn.allow_tf32 = allowed
    try:
        yield
    finally:
        level = "medium" if on_cpu == "bf16" else "high" if matmul == "tf32" else "highest"
        torch.set_float32_matmul_precision(level)
        backends.cudnn.allow_tf32 = convolution == "tf32"
        for switch, precision in zip(newer, before, strict=True):
            switch.fp32_precision = precision
