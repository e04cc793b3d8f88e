"""How the checkpoints of earlier releases differ. `settings.py` has their settings.

Format 1 had normalisers only inside the default encoder, and fewer groups of settings. Format 2
kept no record of the user's code.
"""

from __future__ import annotations

import re
from typing import TYPE_CHECKING, Any

from rlplat.storage.upgrades.class_paths import with_current_paths
from rlplat.storage.upgrades.progress import upgrade_training_state
from rlplat.storage.upgrades.settings import ADDED, upgrade

if TYPE_CHECKING:
    from torch import Tensor, nn

_IN_ENCODER = re.compile(r"\.encoder\..*parts\.(\d+)\.normaliser\.")
_SINCE_FORMAT_2 = {"init_from", "opponent", "callbacks", "logger", "trainer", "if_continuous"}


def upgraded(saved: dict[str, Any]) -> dict[str, Any]:
    """A checkpoint as it was just read, with the settings and the names of this release."""
    saved = dict(saved)
    if isinstance(saved.get("config"), dict):
        saved["config"] = upgrade(saved["config"])
    if isinstance(saved.get("spec"), dict):
        saved["spec"] = {"ids_in_state": True} | saved["spec"]
        if "codec" in saved["spec"]:
            saved["spec"]["codec"] = with_current_paths(saved["spec"]["codec"])
    for rank in (saved, *saved.get("ranks", ())):
        upgrade_training_state(rank, saved.get("counts", {}).get("updates", 0))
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
    known = set() if saved.get("format_version") == 1 else _SINCE_FORMAT_2
    return set(saved["config"]) - (ADDED.keys() - known)
