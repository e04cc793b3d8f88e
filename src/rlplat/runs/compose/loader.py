"""Hydra's config loader, with tuned settings and without secrets."""

from __future__ import annotations

import json
import logging
import secrets
from collections.abc import Iterable
from typing import Any

from hydra.core.config_search_path import ConfigSearchPath
from hydra.core.config_store import ConfigStore
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf, open_dict
from omegaconf.errors import OmegaConfBaseException

from rlplat.config.limits import check_interpolations
from rlplat.config.run import flatten
from rlplat.errors import Refusal
from rlplat.runs.budget import FOLLOWERS, followers_in
from rlplat.runs.compose.internals import ConfigLoaderImpl, sources_of
from rlplat.runs.compose.overrides import OPEN_GROUPS, parse_override, quoted
from rlplat.runs.compose.resolving import conceal
from rlplat.runs.compose.scaling import FOLLOWING, MODEST_ENVS, SCALED, scaled
from rlplat.runs.compose.source import CONF, NEARBY, SHIPPED, YamlSource
from rlplat.runs.compose.trees import Tree, differences, merged
from rlplat.runs.compose.tuning import Tuning
from rlplat.system.secrets import interpolation
from rlplat.tracking.tags import TUNED_FILES

__all__ = ["CONF", "Loader"]

log = logging.getLogger(__name__)

HYDRAS_OPEN_KEYS = ("launcher", "sweeper", "callbacks", "job_logging", "hydra_logging")


def _unique() -> str:
    return secrets.token_hex(2)


def _store_tuned(settings: Tree) -> None:
    ConfigStore.instance().store("auto", settings, group="tuned", package="_global_")


class Loader(ConfigLoaderImpl):
    def __init__(self, search_path: ConfigSearchPath) -> None:
        super().__init__(search_path)
        self._latest: tuple[list[str], Tuning] | None = None
        self._own_files: list[list[str]] = []
        self._warned: set[str] = set()
        OmegaConf.register_new_resolver("unique", _unique, use_cache=True, replace=True)
        _store_tuned({})

    def load_configuration(
        self,
        config_name: str | None,
        overrides: list[str],
        run_mode: RunMode,
        from_shell: bool = True,
        validate_sweep_overrides: bool = True,
    ) -> DictConfig:
        """Only composing tells which tuned files apply, so where some do it composes again."""
        overrides = self._with_additions(config_name, overrides, run_mode)
        arguments = (config_name, overrides, run_mode, from_shell, validate_sweep_overrides)
        unseeded = [str(config_name), *(o for o in overrides if not o.startswith("seed="))]
        _store_tuned({})
        if run_mode == RunMode.MULTIRUN:
            return _without_secrets(_within_limits(super().load_configuration(*arguments)))
        cfg = None
        if self._latest is None or self._latest[0] != unseeded:
            cfg = _within_limits(super().load_configuration(*arguments))
            found = self.compute_defaults_list(config_name, overrides, run_mode)
            self._latest = unseeded, Tuning(cfg, found.defaults, found.config_overrides)
            used = [str(default.config_path) for default in found.defaults]
            used += self._latest[1].files
            self._own_files = _own_files(cfg, used)
            self._check_passed_over(used)
        tuning = self._latest[1]
        if cfg is None or tuning.files:
            _store_tuned(conceal(tuning.as_config()))
            cfg = super().load_configuration(*arguments)
        with open_dict(cfg):
            cfg.hydra.runtime.choices[TUNED_FILES] = " ".join(tuning.applied) or "none"
            cfg.hydra.runtime.choices[FOLLOWERS] = followers_in(OmegaConf.to_container(cfg))
            cfg.hydra.runtime.choices["config_files"] = json.dumps(self._own_files)
            if tuning.if_continuous:
                cfg.if_continuous = tuning.if_continuous
            if (num_envs := _num_envs(cfg)) > MODEST_ENVS:
                # Only now does the defaults list hold the tuned files.
                found = self.compute_defaults_list(config_name, overrides, run_mode)
                _scale(cfg, num_envs, Tuning(cfg, found.defaults, found.config_overrides))
        return _without_secrets(cfg)

    def compute_defaults_list(
        self, config_name: str | None, overrides: list[str], run_mode: RunMode
    ) -> Any:
        overrides = self._with_additions(config_name, overrides, run_mode)
        return super().compute_defaults_list(config_name, overrides, run_mode)

    def _with_additions(self, name: str | None, overrides: list[str], mode: RunMode) -> list[str]:
        """Turns `+logger=csv` into the whole list, as Hydra adds to no group that has a default."""
        adding = tuple(f"+{group}=" for group in OPEN_GROUPS)
        additions = [parse_override(line) for line in overrides if line.startswith(adding)]
        if not additions:
            return overrides
        rest = [line for line in overrides if not line.startswith(adding)]
        defaults = super().compute_defaults_list(name, rest, mode).defaults
        for group in OPEN_GROUPS:
            added = [o.value() for o in additions if o.key_or_group == group]
            names = [x for value in added for x in (value if isinstance(value, list) else [value])]
            if names := [x for x in names if isinstance(x, str)]:  # A sweep adds in its jobs.
                paths = [str(default.config_path).partition("/") for default in defaults]
                chosen = [option for folder, _, option in paths if folder == group]
                rest.append(f"{group}=[{','.join(map(quoted, [*chosen, *names]))}]")
        return rest

    def folders(self) -> list[YamlSource]:
        return [source for source in self.get_sources() if isinstance(source, YamlSource)]

    def refuse_other_config(self, asked_for: bool) -> None:
        """A run's `config.yaml`, or one that is `asked_for`, must not give way to rlplat's."""
        for folder in self.folders():
            file = folder.file("config")
            is_meant = asked_for or file.with_name("origin.json").is_file()
            if is_meant and folder.passes_over("config"):
                raise Refusal(
                    f"{file} cannot be used under that name, because rlplat has its own config.\n"
                    "To train with its settings, copy it to conf/again.yaml and give "
                    "--config-name again. To continue a run, use rlplat resume."
                )

    def _check_passed_over(self, paths: Iterable[str]) -> None:
        for path in sorted(set(paths) - self._warned):
            for folder in self.folders():
                if not folder.passes_over(path) or (folder.provider, path) == (NEARBY, "config"):
                    continue
                problem = (
                    f"{folder.file(path)} is not used, because rlplat has its own {path}. "
                    "To use yours, rename it."
                )
                if not folder.is_another_programs():
                    raise Refusal(problem)
                self._warned.add(path)
                log.warning("%s", problem)


def _num_envs(cfg: DictConfig) -> int:
    """0 for a value that is no number, which validation refuses later."""
    try:
        return int(cfg.agent.num_envs)
    except (OmegaConfBaseException, AttributeError, TypeError, ValueError, OverflowError):
        return 0


def _scale(cfg: DictConfig, num_envs: int, tuning: Tuning) -> None:
    """Lets the shipped settings follow `num_envs`, and those that wait for the actions too."""
    settings: Any = OmegaConf.to_container(cfg)
    pending, shipped_envs = settings.pop("if_continuous", {}), tuning.shipped_envs()
    changes = scaled(settings, tuning.given, num_envs, shipped_envs)
    cfg.merge_with(changes)
    keys = flatten(changes)
    if pending:
        changes = scaled(merged(settings, pending), tuning.given, num_envs, shipped_envs)
        cfg.if_continuous = merged(pending, changes)
        keys |= flatten(changes)
    cfg.hydra.runtime.choices[SCALED] = " ".join(key for key in FOLLOWING if key in keys)


def _own_files(cfg: DictConfig, paths: Iterable[str]) -> list[list[str]]:
    """Each of these configs that is not a shipped one, with its file."""
    sources, files = sources_of(cfg), []
    for path in dict.fromkeys(paths):
        source = next((each for each in sources if each.is_config(path)), None)
        if isinstance(source, YamlSource) and source.provider != SHIPPED:
            files.append([path, str(source.file(path).absolute())])
    return files


def _within_limits(cfg: DictConfig) -> DictConfig:
    """Before anything resolves an interpolation that loops or multiplies."""
    check_interpolations(OmegaConf.to_container(cfg))
    return cfg


def _without_secrets(cfg: DictConfig) -> DictConfig:
    """The files' typed secrets go into variables, and the values of `env_copy` stay in theirs."""
    for name in cfg.hydra.job.env_copy:
        cfg.hydra.job.env_set[name] = interpolation(name)
    parts: Any = OmegaConf.to_container(cfg)
    hydra = parts["hydra"]
    parts["hydra"] = {key: hydra[key] for key in HYDRAS_OPEN_KEYS}
    parts["hydra"]["job"] = {"env_set": hydra["job"]["env_set"]}
    if hidden := differences(conceal(parts), parts):
        cfg.merge_with(hidden)
    return cfg
