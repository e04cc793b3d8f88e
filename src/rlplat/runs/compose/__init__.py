"""From a command line to a checked `Config`, through Hydra."""

from rlplat.runs.compose.app import App, checked
from rlplat.runs.compose.saved import apply_overrides
from rlplat.runs.compose.source import CONF

__all__ = ["CONF", "App", "apply_overrides", "checked"]
