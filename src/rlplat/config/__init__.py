"""The typed schema, as plain dataclasses. `conf/` holds the values, and says what each means."""

from rlplat.config.agents import AgentConfig, NetworkConfig, OffPolicyConfig, Sampling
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
    "AgentConfig",
    "AtariConfig",
    "BeaconConfig",
    "Config",
    "EnvConfig",
    "HardwareConfig",
    "LibraryConfig",
    "MinAtarConfig",
    "NetworkConfig",
    "NmmoConfig",
    "OffPolicyConfig",
    "RoutingConfig",
    "Sampling",
    "parse",
]
