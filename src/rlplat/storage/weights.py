"""Puts a checkpoint's weights into networks."""

from __future__ import annotations

from typing import Any

from torch import Tensor, nn

from rlplat.errors import Refusal
from rlplat.storage.upgrades.checkpoints import unsaved_weights

ALGORITHM = "loss."
"""What the names of an algorithm's tensors start with in a module's `state_dict`."""


def weights_for(module: nn.Module, saved: dict[str, Any], prefix: str = "") -> dict[str, Tensor]:
    """The saved tensors under `prefix`, by the names that `module` has for them."""
    weights = {
        name.removeprefix(prefix): values
        for name, values in saved["state_dict"].items()
        if name.startswith(prefix)
    }
    return weights | unsaved_weights(module, weights, saved)


def load_weights(
    module: nn.Module, saved: dict[str, Any], prefix: str = "", strict: bool = True
) -> None:
    try:
        module.load_state_dict(weights_for(module, saved, prefix), strict)
    except RuntimeError as error:
        raise Refusal(f"The network's code no longer fits the saved weights: {error}") from None
