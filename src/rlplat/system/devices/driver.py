"""How many GPUs PyTorch can use, and why it can use none where the machine has some."""

from __future__ import annotations

import re
import warnings
from typing import NamedTuple

import torch


class Gpus(NamedTuple):
    usable: int
    problem: str = ""
    """Why a GPU that is there cannot be used, and what to do about it."""


def find_gpus() -> Gpus:
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        if torch.cuda.is_available():
            return Gpus(torch.cuda.device_count())
        # PyTorch gives its reason once in a process. Its count asks the driver's own tool.
        present = torch.cuda.device_count()
    reasons = [str(x.message) for x in caught if "CUDA initialization" in str(x.message)]
    if not (present or reasons):
        return Gpus(0)
    version, build = torch.__version__.partition("+")[0], torch.version.cuda
    problem = f"PyTorch {torch.__version__} cannot use this machine's GPU"
    if reasons and "too old" not in reasons[0]:
        return Gpus(0, f"{problem}: {reasons[0].splitlines()[0]}")
    found = re.search(r"found version (\d+)0(\d)0", "".join(reasons))
    cause = "the NVIDIA driver is probably too old"
    if found:
        cause = f"the NVIDIA driver supports only CUDA {found[1]}.{found[2]}"
    needs = f", and this build needs CUDA {build}" if build else ""
    return Gpus(
        0,
        f"{problem}: {cause}{needs}.\nCUDA 13 needs driver 580 or later. With a driver from 525 "
        f"on, install the wheel torch=={version}+cu126 from PyTorch's own package index.",
    )
