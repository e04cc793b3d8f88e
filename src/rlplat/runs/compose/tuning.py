"""Which tuned files apply to a config, and which of its settings are the user's and so win.

A defaults list cannot say this by interpolation: it sees the name of each choice, but neither
what that choice derives from nor a value such as `env.id`.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from hydra.core.default_element import ResultDefault
from hydra.core.object_type import ObjectType
from hydra.core.override_parser.types import Override
from hydra.plugins.config_source import ConfigSource
from omegaconf import DictConfig, OmegaConf

from rlplat.config.envs import TASK_KEYS
from rlplat.envs.adapters.names import plain_name
from rlplat.runs.compose.internals import sources_of
from rlplat.runs.compose.source import SHIPPED
from rlplat.runs.compose.trees import Tree, merged, nested, without


class Choice(NamedTuple):
    name: str
    shipped: bool


class Tuning:
    """Read from a config that was composed with no tuned file, and from its defaults list."""

    def __init__(
        self, untuned: DictConfig, defaults: Sequence[ResultDefault], overrides: Sequence[Override]
    ) -> None:
        self._sources = sources_of(untuned)
        self._defaults = [d for d in defaults if not str(d.config_path).startswith("hydra/")]
        self._paths = [str(default.config_path) for default in self._defaults]
        self.files = self._tuned_files(untuned) if "tuned/auto" in self._paths else []
        """From the general to the particular."""
        self._own = self._users_settings()
        self.given = self._own
        """The user's settings, from files and from the command line."""
        for override in overrides:
            self.given = merged(self.given, nested(override.key_or_group, override.value()))
        self.if_continuous = without(self._continuous_settings(), self.given)
        """What applies as well, should the actions turn out to be continuous."""

    @property
    def applied(self) -> list[str]:
        """Those that were found, and those that were chosen by name."""
        named = [path for path in self._paths if path.startswith("tuned/")]
        return [p for p in (*named, *self.files) if p not in ("tuned/auto", "tuned/none")]

    def as_config(self) -> Tree:
        """`tuned/auto`: the tuned files, and then the user's settings again."""
        if not self.files:
            return {}
        # Neither is ever tuned, and Hydra's launchers write stored configs, passwords too, to disk.
        own = {key: x for key, x in self._own.items() if key not in ("hydra", "tracking")}
        return {"defaults": [*(f"/{path}" for path in self.files), "_self_"], **own}

    def shipped_envs(self) -> int:
        """`agent.num_envs`, by the shipped files of the defaults list alone."""
        settings: Tree = {}
        for path, default in zip(self._paths, self._defaults, strict=True):
            if self._is_shipped(path):
                settings = merged(settings, self._read(path, default.package))
        return int(settings.get("agent", {}).get("num_envs", 1))

    def _source(self, path: str) -> ConfigSource | None:
        return next((source for source in self._sources if source.is_config(path)), None)

    def _is_shipped(self, path: str) -> bool:
        source = self._source(path)
        return source is not None and source.provider == SHIPPED

    def _read(self, path: str, package: str | None) -> Tree:
        source = self._source(path)
        assert source is not None
        settings: Any = OmegaConf.to_container(source.load_config(path).config)
        if isinstance(settings, dict):
            settings.pop("defaults", None)
        return dict(nested(package or "", settings))

    def _ancestry(self, group: str) -> list[Choice]:
        """The chosen file of a group, after those that it derives from."""
        return [
            Choice(path.removeprefix(f"{group}/"), self._is_shipped(path))
            for path in self._paths
            if path.startswith(f"{group}/") and not path.startswith(f"{group}/base/")
        ]

    def _tuned_as(self, group: str) -> list[Choice]:
        """A shipped choice is tuned as itself, and the user's also as its shipped parent."""
        ancestry = self._ancestry(group)
        shipped = [choice for choice in ancestry if choice.shipped]
        return shipped[-1:] + [choice for choice in ancestry if not choice.shipped]

    def _tuned_files(self, untuned: DictConfig) -> list[str]:
        names = (
            OmegaConf.select(untuned, f"env.{key}", throw_on_resolution_failure=False)
            for key in TASK_KEYS
        )
        task = plain_name(str(next(filter(None, names), "")))
        files = []
        for agent in (Choice("any", True), *self._tuned_as("agent")):
            for env in self._tuned_as("env"):
                group = f"tuned/{agent.name}/{env.name}"
                games = [name for name in self._options(group) if plain_name(name) == task]
                files += [
                    path
                    for path in (group, *(f"{group}/{name}" for name in games))
                    if self._source(path)
                    and ((agent.shipped and env.shipped) or not self._is_shipped(path))
                ]
        return files

    def _options(self, group: str) -> list[str]:
        holders = [source for source in self._sources if source.is_group(group)]
        return sorted({name for each in holders for name in each.list(group, ObjectType.CONFIG)})

    def _users_settings(self) -> Tree:
        """Those that a file of the user's, or an experiment, is the last to set."""
        own: Tree = {}
        for path, default in zip(self._paths, self._defaults, strict=True):
            if path.startswith("experiment/") or not self._is_shipped(path):
                own = merged(own, self._read(path, default.package))
            elif own:
                own = without(own, self._read(path, default.package))
        return own

    def _continuous_settings(self) -> Tree:
        tuned = [p for p in (*self._paths, *self.files) if p.startswith("tuned/")]
        if any(path.count("/") > 1 and not path.startswith("tuned/any/") for path in tuned):
            return {}
        settings: Tree = {}
        for agent in self._ancestry("agent"):
            path = f"tuned/continuous/{agent.name}"
            if self._source(path) and (agent.shipped or not self._is_shipped(path)):
                settings = merged(settings, self._read(path, ""))
        return settings
