"""The settings of `env=openspiel`."""

from dataclasses import dataclass, field
from typing import Any, Literal

from rlplat.config import EnvConfig


@dataclass(kw_only=True)
class OpenSpielConfig(EnvConfig):
    game: str
    kwargs: dict[str, Any] = field(default_factory=dict)
    tensor: Literal["auto", "observation", "information_state"] = "auto"
    agent_id: bool = True
