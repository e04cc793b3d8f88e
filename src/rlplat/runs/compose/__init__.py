"""From a command line to a checked `Config`, through Hydra."""

from rlplat.runs.compose.app import App, checked
from rlplat.runs.compose.overrides import apply_overrides

__all__ = ["App", "apply_overrides", "checked"]
