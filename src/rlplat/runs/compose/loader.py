"""Hydra's config loader, with tuned settings, files in any usual encoding, and no passwords."""

from __future__ import annotations

import re
import secrets
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra._internal.core_plugins import file_config_source
from hydra._internal.sources_registry import SourcesRegistry
from hydra.core.config_store import ConfigStore
from hydra.plugins.config_source import ConfigResult
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from yaml import YAMLError

from rlplat.envs.names import plain_name
from rlplat.errors import Refusal
from rlplat.text import read_text
from rlplat.tracking.uri import hide_password, redact

_PACKAGE = Path(__file__).parents[2]
_CHECKOUT = _PACKAGE.parents[1]
# An editable install also holds a copy of conf/, which is stale as soon as the checkout changes.
CONF = _CHECKOUT / "conf" if (_CHECKOUT / "conf" / "tuned").is_dir() else _PACKAGE / "conf"


class FileConfigSource(file_config_source.FileConfigSource):
    """It keeps Hydra's name, which Hydra checks when a launcher's job registers sources again."""

    def load_config(self, config_path: str) -> ConfigResult:
        file = Path(self.path) / self._normalize_file_name(config_path)
        if not file.is_file():
            return super().load_config(config_path)
        text = read_text(file)
        try:
            config = OmegaConf.create(text if re.search(r"(?m)^\s*(?!---)[^#\s]", text) else "")
        except (YAMLError, AssertionError) as error:
            cause = " ".join(re.sub(r'in "<[^>]*>", |(?<=\d):\n.*\n\s*\^', "", str(error)).split())
            raise Refusal(f"{file} is not valid YAML: {redact(cause)}") from None
        if not isinstance(config, DictConfig):
            raise Refusal(f"{file} should hold settings as `key: value` lines, and holds a list.")
        header = self._get_header_dict(text.removeprefix("---\n"))
        return ConfigResult(self.provider, f"{self.scheme()}://{self.path}", config, header)


def register() -> None:
    """Called in any process that composes, which under a launcher is not only the first."""
    SourcesRegistry.instance().types["file"] = FileConfigSource
    OmegaConf.register_new_resolver("unique", _unique, use_cache=True, replace=True)
    _store_tuned([])
    # Our own ray.yaml takes the plugin's place. With both, Hydra warns of an old way of merging.
    ConfigStore.instance().repo["hydra"]["launcher"].pop("ray.yaml", None)


def _unique() -> str:
    return secrets.token_hex(2)


def _store_tuned(files: Sequence[Path]) -> None:
    settings = OmegaConf.merge({}, *map(_read_tuned, files))
    ConfigStore.instance().store("auto", settings, group="tuned", package="_global_")


class Loader(ConfigLoaderImpl):
    _guess: Sequence[Path] = ()
    _guessed_for: list[str] | None = None

    def load_configuration(
        self,
        config_name: str | None,
        overrides: list[str],
        run_mode: RunMode,
        from_shell: bool = True,
        validate_sweep_overrides: bool = True,
    ) -> DictConfig:
        """Only composing tells which tuned files apply, so a wrong guess composes again."""
        arguments = (config_name, overrides, run_mode, from_shell, validate_sweep_overrides)
        register()
        unseeded = [override for override in overrides if not override.startswith("seed=")]
        guess = self._guess if unseeded == self._guessed_for and run_mode == RunMode.RUN else []
        _store_tuned(guess)
        cfg = super().load_configuration(*arguments)
        files = _tuned_files(cfg) if run_mode == RunMode.RUN else []
        if files != guess:
            _store_tuned(files)
            cfg = super().load_configuration(*arguments)
        self._guess, self._guessed_for = files, unseeded
        uri = OmegaConf.select(cfg, "tracking.uri", throw_on_resolution_failure=False)
        if isinstance(uri, str):
            cfg.tracking.uri = hide_password(uri)
        return cfg


def _tuned_files(cfg: DictConfig) -> list[Path]:
    """From the general to the particular. `any` stands for every agent."""
    choices = cfg.hydra.runtime.choices
    if choices.get("tuned") != "auto":
        return []
    task = plain_name(str(OmegaConf.select(cfg, "env.id") or OmegaConf.select(cfg, "env.game")))
    files = []
    for agent in ("any", choices.get("agent")):
        folder = CONF / "tuned" / str(agent) / str(choices.get("env"))
        files.append(folder.with_name(f"{folder.name}.yaml"))
        files += [file for file in folder.glob("*.yaml") if plain_name(file.stem) == task]
    return [file for file in files if file.is_file()]


def _read_tuned(file: Path) -> Any:
    settings: Any = OmegaConf.load(file)
    base = settings.pop("extends", None)
    return (
        OmegaConf.merge(_read_tuned(CONF / "tuned" / f"{base}.yaml"), settings)
        if base
        else settings
    )
