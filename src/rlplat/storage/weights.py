"""Puts a checkpoint's weights into networks, whichever release saved it."""

from __future__ import annotations

import logging
import re
from typing import Any

from torch import Tensor, nn

from rlplat.errors import Refusal
from rlplat.networks.normaliser import InputNormaliser

log = logging.getLogger(__name__)

ALGORITHM = "loss."
"""What the names of an algorithm's tensors start with in a module's `state_dict`."""
_IN_ENCODER = re.compile(r"\.encoder\..*parts\.(\d+)\.normaliser\.")


def weights_for(module: nn.Module, saved: dict[str, Any], prefix: str = "") -> dict[str, Tensor]:
    """The saved tensors under `prefix`, by the names that `module` has for them."""
    weights = {
        name.removeprefix(prefix): values
        for name, values in saved["state_dict"].items()
        if name.startswith(prefix)
    }
    if saved["format_version"] > 1:
        return weights
    # Format 1 had normalisers only inside the default encoder, and trained the rest without.
    weights = {_IN_ENCODER.sub(r".inputs.normalisers.\1.", name): x for name, x in weights.items()}
    for name, layer in module.named_modules():
        if isinstance(layer, InputNormaliser) and f"{name}.count" not in weights:
            weights |= layer.state_dict(prefix=f"{name}.")
            weights[f"{name}.count"] = layer.count.new_tensor(-1)
    return weights


def load_weights(
    module: nn.Module, saved: dict[str, Any], prefix: str = "", strict: bool = True
) -> None:
    try:
        module.load_state_dict(weights_for(module, saved, prefix), strict)
    except RuntimeError as error:
        raise Refusal(f"The network's code no longer fits the saved weights: {error}") from None
