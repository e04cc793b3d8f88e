"""How the checkpoints of earlier releases differ. `config/migration.py` has their settings.

Format 1 had normalisers only inside the default encoder, and fewer groups of settings. Format 2
kept no record of the user's code.
"""

from __future__ import annotations

import re
from typing import TYPE_CHECKING, Any

from rlplat.config.migration import ADDED, upgrade

if TYPE_CHECKING:
    from torch import Tensor, nn

_IN_ENCODER = re.compile(r"\.encoder\..*parts\.(\d+)\.normaliser\.")


def upgraded(saved: dict[str, Any]) -> dict[str, Any]:
    """A checkpoint as it was just read, with the settings and the names of this release."""
    saved = dict(saved)
    if isinstance(saved.get("config"), dict):
        saved["config"] = upgrade(saved["config"])
    if "opponents" in saved:
        saved["opponents"] = {name: upgraded(each) for name, each in saved["opponents"].items()}
    if saved.get("format_version") == 1 and "state_dict" in saved:
        saved["state_dict"] = {
            _IN_ENCODER.sub(r".inputs.normalisers.\1.", name): values
            for name, values in saved["state_dict"].items()
        }
    return saved


def unsaved_weights(
    module: nn.Module, weights: dict[str, Tensor], saved: dict[str, Any]
) -> dict[str, Tensor]:
    """Those of `module`'s normalisers that the checkpoint's release trained without, turned off."""
    from rlplat.networks.normaliser import InputNormaliser

    lacking: dict[str, Tensor] = {}
    for name, layer in module.named_modules() if saved["format_version"] == 1 else ():
        if isinstance(layer, InputNormaliser) and f"{name}.count" not in weights:
            lacking |= layer.state_dict(prefix=f"{name}.")
            lacking[f"{name}.count"] = layer.count.new_tensor(-1)
    return lacking


def groups_as_stored(saved: dict[str, Any]) -> set[str]:
    """The top-level keys that a whole `config.yaml` beside this checkpoint has."""
    return set(saved["config"]) - (set(ADDED[""]) if saved.get("format_version") == 1 else set())
