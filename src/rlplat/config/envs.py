"""The settings of each environment adapter."""

from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal

from rlplat.config.types import Count, Fraction, Named, PositiveCount, Settings, Target
from rlplat.errors import Refusal

TASK_KEYS = ("id", "game", "map", "scenario")
"""The settings that say which of a library's tasks is meant."""


@dataclass(kw_only=True)
class EnvConfig(Settings):
    """The settings that every environment has, and the base of the class that `env.schema` names.

    A subclass is a `@dataclass(kw_only=True)` with a field for each setting of its own.
    """

    files: ClassVar[tuple[str, ...]] = ()
    """The names of the settings that hold a file's path. A run keeps its own copy of each file."""
    simulated: ClassVar[bool] = True

    name: str
    adapter: str
    schema: str = "rlplat.config.EnvConfig"
    clip_rewards: bool = False
    wrappers: list[Target] = field(default_factory=list)
    log_info: dict[str, Literal["last", "sum", "mean", "max"]] = field(default_factory=dict)
    keep_info: list[str] = field(default_factory=list)
    schedules: Named = field(default_factory=dict)


@dataclass(kw_only=True)
class NoEnvConfig(EnvConfig):
    simulated = False

    action_bounds: list[float] | None = None

    def __post_init__(self) -> None:
        if (bounds := self.action_bounds) is not None and (
            len(bounds) != 2 or bounds[0] >= bounds[1]
        ):
            raise Refusal("env.action_bounds is the lowest and the highest action, as in [-2,2].")
        for name in (x for x in ("wrappers", "log_info", "schedules") if getattr(self, x)):
            raise Refusal(f"env=none has no simulator for env.{name}. Leave it out.")


@dataclass(kw_only=True)
class LibraryConfig(EnvConfig):
    """Any Gymnasium or PettingZoo environment."""

    id: str
    kwargs: dict[str, Any] = field(default_factory=dict)
    channels: Literal["auto", "first", "last"] = "auto"
    teams: Literal["one", "by_name", "alone"] = "one"
    shared_reward: bool = False
    agent_id: bool = True


@dataclass(kw_only=True)
class MinAtarConfig(EnvConfig):
    game: str
    sticky_actions: Fraction


@dataclass(kw_only=True)
class AtariConfig(EnvConfig):
    game: str
    sticky_actions: Fraction
    episodic_life: bool
    noop_max: Count
    max_frames: PositiveCount
    fire_after_life: bool = False


@dataclass(kw_only=True)
class BeaconConfig(EnvConfig):
    size: PositiveCount
    max_steps: PositiveCount


@dataclass(kw_only=True)
class BitFlipConfig(EnvConfig):
    bits: PositiveCount


@dataclass(kw_only=True)
class RoutingConfig(EnvConfig):
    files = ("graph",)

    graph: str | None
    directed: bool | Literal["auto"]
    columns: list[str] | None = None
    legacy_graph: bool = False
    """Set on loading a run whose copy of `graph` was read by an earlier release."""

    def __post_init__(self) -> None:
        if self.columns is not None and not (self.graph and 2 <= len(self.columns) <= 3):
            raise Refusal(
                "env.columns names the source, the target and optionally the weight in env.graph.\n"
                "Write, for example, env.graph=roads.csv 'env.columns=[from,to,km]'."
            )


@dataclass(kw_only=True)
class NmmoConfig(EnvConfig):
    agents: PositiveCount
    team_size: PositiveCount
    horizon: PositiveCount
    map_size: PositiveCount
    maps: PositiveCount
    systems: Literal["all"] | list[str]
    heads: Literal["all"] | list[str]
    view_radius: PositiveCount
    auto_install: bool
    game: str = "survival"
    observation: Literal["auto", "basic", "full"] = "basic"
    shows: Literal["all"] | list[Literal["scrub", "hostiles", "routes"]] = field(
        default_factory=list
    )
    tasks: list[str | dict[str, Any]] = field(default_factory=list)
    reward: Named = field(default_factory=dict)
    settings: dict[str, Any] = field(default_factory=dict)
