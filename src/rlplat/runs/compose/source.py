"""Where config files are found: a Hydra config source that reads any usual encoding."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any, cast

from hydra.core.config_search_path import ConfigSearchPath, SearchPathQuery
from hydra.core.object_type import ObjectType
from hydra.core.plugins import Plugins
from hydra.plugins.config_source import ConfigLoadError, ConfigResult, ConfigSource
from omegaconf import OmegaConf

from rlplat.errors import Refusal
from rlplat.runs.compose.internals import create_config_search_path, forget_launcher
from rlplat.runs.compose.reading import read_config
from rlplat.runs.compose.trees import Tree

_PACKAGE = Path(__file__).parents[2]
_CHECKOUT = _PACKAGE.parents[1]
# An editable install also holds a copy of conf/, which is stale as soon as the checkout changes.
CONF = _CHECKOUT / "conf" if (_CHECKOUT / "conf" / "tuned").is_dir() else _PACKAGE / "conf"

SCHEME = "yaml"
SHIPPED, NAMED, NEARBY = "main", "command-line", "working-folder"
"""The providers of `CONF`, of `--config-dir`, and of the `conf` in the working folder."""
_OPT_IN = ("callbacks/", "logger/", "trainer/", "experiment/")
_PLAIN_SETTINGS = ("seed", "total_steps", "max_time", "init_from")


def search_path(named: Sequence[Path], working_folder: Path) -> ConfigSearchPath:
    """The folders of `--config-dir`, then `./conf`, then the shipped one."""
    Plugins.instance().register(YamlSource)
    forget_launcher("ray")
    path = create_config_search_path(f"{SCHEME}://{CONF}")
    nearby = working_folder / "conf"
    for provider, folder in [*((NAMED, folder) for folder in named), (NEARBY, nearby)]:
        if provider == NAMED and not folder.is_dir():
            raise Refusal(f"The config folder {folder} does not exist.")
        if folder.is_dir() and not folder.samefile(CONF):
            path.prepend(provider, f"{SCHEME}://{folder}", SearchPathQuery(SHIPPED))
    return path


def in_any_encoding(searchpath: str) -> str:
    """Hands the folders of a `hydra.searchpath` to `YamlSource`."""
    return searchpath.replace("file://", f"{SCHEME}://")


class YamlSource(ConfigSource):
    """A folder of YAML files.

    A file of the user's replaces the shipped one of its name, unless that could happen by
    accident: `./conf` may belong to another program, and so may any `config.yaml`.
    """

    @staticmethod
    def scheme() -> str:
        return SCHEME

    def file(self, config_path: str) -> Path:
        return Path(self.path, config_path.removesuffix(".yaml") + ".yaml")

    def available(self) -> bool:
        return self.is_group("")

    def is_group(self, config_path: str) -> bool:
        if self.provider == NEARBY and config_path in _PLAIN_SETTINGS:
            return False
        return Path(self.path, config_path).is_dir()

    def is_config(self, config_path: str) -> bool:
        if not self.file(config_path).is_file():
            return False
        if self.provider not in (NAMED, NEARBY) or not self._shipped(config_path).is_file():
            return True
        return self._may_replace(config_path) and self._differs(config_path)

    def passes_over(self, config_path: str) -> bool:
        """Whether it has a file of this name, with other contents than the shipped one in use."""
        return (
            self.file(config_path).is_file()
            and not self.is_config(config_path)
            and self._differs(config_path)
        )

    def misnamed(self, config_path: str) -> Path | None:
        """A file that would be this config, if it ended in `.yaml`."""
        file = self.file(config_path)
        others = (file.with_suffix(ending) for ending in (".yml", ".YAML", ".YML", ".yaml.txt"))
        return next((other for other in others if other.is_file()), None)

    def is_another_programs(self) -> bool:
        """Whether it has a `config.yaml` of its own, and so need not be meant for rlplat."""
        return self.passes_over("config")

    def _shipped(self, config_path: str) -> Path:
        return CONF / self.file(config_path).relative_to(self.path)

    def _differs(self, config_path: str) -> bool:
        return self.file(config_path).read_bytes() != self._shipped(config_path).read_bytes()

    def _may_replace(self, config_path: str) -> bool:
        if self.provider == NEARBY:
            return config_path.startswith(_OPT_IN)
        return "/" in config_path and not config_path.startswith("tuned/")

    def load_config(self, config_path: str) -> ConfigResult:
        file = self.file(config_path)
        if not file.is_file():
            raise ConfigLoadError(f"Config not found: {file}")
        config, header = read_config(file)
        if Path(config_path).parent == Path("experiment"):  # Its settings have no other place.
            header["package"] = header["package"] or "_global_"
        plain = cast("Tree", OmegaConf.to_container(config))
        hydra = plain.get("hydra")
        if isinstance(hydra, dict) and isinstance(folders := hydra.get("searchpath"), list):
            config.hydra.searchpath = [in_any_encoding(str(folder)) for folder in folders]
        return ConfigResult(self.provider, self.full_path(), config, header)

    def list(self, config_path: str, results_filter: ObjectType | None) -> Any:
        names = set()
        for entry in Path(self.path, config_path).iterdir():
            if entry.is_dir() and results_filter != ObjectType.CONFIG:
                names.add(entry.name)
            elif entry.suffix == ".yaml" and results_filter != ObjectType.GROUP:
                names.add(entry.stem)
        return sorted(names)
