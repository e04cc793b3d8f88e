"""The typed schema, as plain dataclasses. `conf/` holds the values, and says what each means."""

from rlplat.config.agents import (
    A3cConfig,
    AgentConfig,
    AsyncQConfig,
    DqnConfig,
    ImpalaConfig,
    NetworkConfig,
    PolicyGradientConfig,
    PpoConfig,
    QConfig,
    ReplayConfig,
    TeamQConfig,
)
from rlplat.config.envs import (
    AtariConfig,
    BeaconConfig,
    EnvConfig,
    LibraryConfig,
    MinAtarConfig,
    NmmoConfig,
    RoutingConfig,
)
from rlplat.config.run import Config, HardwareConfig
from rlplat.config.validation import parse

__all__ = [
    "A3cConfig",
    "AgentConfig",
    "AsyncQConfig",
    "AtariConfig",
    "BeaconConfig",
    "Config",
    "DqnConfig",
    "EnvConfig",
    "HardwareConfig",
    "ImpalaConfig",
    "LibraryConfig",
    "MinAtarConfig",
    "NetworkConfig",
    "NmmoConfig",
    "PolicyGradientConfig",
    "PpoConfig",
    "QConfig",
    "ReplayConfig",
    "RoutingConfig",
    "TeamQConfig",
    "parse",
]
