"""The Hydra application. It keeps no global state, so it can be built again and again."""

from __future__ import annotations

import argparse
import contextlib
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from hydra import version
from hydra._internal.callbacks import Callbacks
from hydra._internal.hydra import Hydra
from hydra._internal.utils import create_config_search_path, get_args_parser
from hydra.core.config_search_path import SearchPathQuery
from hydra.core.hydra_config import HydraConfig
from hydra.core.utils import run_job
from hydra.errors import HydraException, MissingConfigException
from hydra.types import HydraContext, RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import MissingMandatoryValue, OmegaConfBaseException

from rlplat.config import Config, parse
from rlplat.config.run import flatten
from rlplat.config.validation import unknown_key
from rlplat.errors import Refusal, suggest
from rlplat.runs.compose.loader import CONF, Loader, register
from rlplat.runs.compose.overrides import normalise
from rlplat.tracking.uri import redact, resolve


class App:
    def __init__(self, arguments: Sequence[str]) -> None:
        parser = get_args_parser()
        parser.prog = "rlplat train"
        self.flags: argparse.Namespace = parser.parse_intermixed_args(list(arguments))
        flags = self.flags
        self.name: str = flags.config_name or "config"
        self.overrides = [normalise(override, flags.multirun) for override in flags.overrides]
        folders = [Path(name).absolute() for name in (flags.config_dir, flags.config_path) if name]
        self.arguments = [f"--config-dir={folder}" for folder in folders[:1]] + self.overrides
        """Enough to build this again from another folder, and free of passwords."""
        self.arguments[:0] = ["-m"] * flags.multirun + [f"--config-name={self.name}"] * (
            self.name != "config"
        )
        version.setbase(None)
        search_path = create_config_search_path(str(CONF))
        for folder in folders:
            if not folder.is_dir():
                raise Refusal(f"The config folder {folder} does not exist.")
            search_path.prepend("command-line", f"file://{folder}", SearchPathQuery("schema"))
        register()
        self.hydra = Hydra("rlplat", Loader(search_path))

    def compose(self, overrides: Sequence[str], mode: RunMode = RunMode.RUN) -> DictConfig:
        with self.plain_errors():
            cfg = self.hydra.compose_config(
                self.name, list(overrides), mode, with_log_configuration=False
            )
        HydraConfig.instance().set_config(cfg)
        return cfg

    def run(self, task: Callable[[Config, Path], Any]) -> Any:
        """Runs as a Hydra job, with its callbacks, but makes no folder for a config that is bad."""
        composed = self.compose(self.overrides)
        cfg, callbacks = checked(composed), Callbacks(composed)
        with self.plain_errors():
            folder = Path(str(composed.hydra.run.dir)).absolute()
        try:
            folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise Refusal(
                f"Cannot make {folder}: {error.strerror}. Choose another hydra.run.dir."
            ) from None
        callbacks.on_run_start(config=composed, config_name=self.name)
        job = run_job(
            task_function=lambda _: task(cfg, folder),
            config=composed,
            job_dir_key="hydra.run.dir",
            job_subdir_key=None,
            hydra_context=HydraContext(self.hydra.config_loader, callbacks),
            configure_logging=False,
        )
        callbacks.on_run_end(config=composed, config_name=self.name, job_return=job)
        if isinstance(job._return_value, BaseException):
            raise job._return_value
        return job.return_value

    def answer_question(self) -> bool:
        """Serves Hydra's flags that print something instead of running. False if there is none."""
        flags, hydra, given = self.flags, self.hydra, (self.name, self.overrides)
        with self.plain_errors():
            if flags.help:
                hydra.app_help(
                    self.name,
                    get_args_parser(),
                    argparse.Namespace(overrides=self.overrides, resolve=False),
                )
            elif flags.hydra_help:
                hydra.hydra_help(self.name, get_args_parser(), flags)
            elif flags.cfg:
                hydra.show_cfg(*given, flags.cfg, flags.package, flags.resolve)
            elif flags.info:
                hydra.show_info(flags.info, *given)
            elif flags.shell_completion:
                hydra.shell_completion(*given)
            else:
                return False
        return True

    @contextlib.contextmanager
    def plain_errors(self) -> Iterator[None]:
        """Turns Hydra's and OmegaConf's errors into one message."""
        try:
            yield
        except MissingConfigException as error:
            group, _, name = str(error.missing_cfg_file).rpartition("/")
            if error.options:
                raise Refusal(
                    f"There is no {group} called {name}. {suggest(name, error.options)}"
                ) from None
            raise Refusal(
                f"There is no config {error.missing_cfg_file}. Check its name, and --config-dir."
            ) from None
        except (HydraException, OmegaConfBaseException) as error:
            raise self._explain(error) from None

    def _explain(self, error: Exception) -> Refusal:
        text = redact(str(error))
        if found := re.match(r"Could not override '([^']+)'", text):
            return unknown_key(found[1], self._known_keys())
        if found := re.match(r"Ambiguous value for argument '([^\n]+)'", text):
            return Refusal(
                f"{found[1]} gives several values. Add -m to sweep over them, or quote the value."
            )
        cause = f"\n{error.__cause__}".split("\n    full_key")[0] if error.__cause__ else ""
        return Refusal(text.split("\n    full_key")[0].split("\n\n")[0] + redact(cause))

    def _known_keys(self) -> list[str]:
        loader, groups = self.hydra.config_loader, ("agent", "env", "hardware")
        chosen = [o for o in self.overrides if o.partition("=")[0] in groups and "," not in o]
        cfg: Any = OmegaConf.to_container(loader.load_configuration(self.name, chosen, RunMode.RUN))
        return [*groups, *flatten(cfg)]


def checked(composed: DictConfig) -> Config:
    """The typed config. Paths in it are made absolute, so that they hold from any folder."""
    try:
        job = OmegaConf.masked_copy(composed, [str(key) for key in composed if key != "hydra"])
        data: Any = OmegaConf.to_container(job, resolve=True, throw_on_missing=True)
    except MissingMandatoryValue as error:
        raise Refusal(f"{error.full_key} is not set. Give it a value: {error.full_key}=…") from None
    except OmegaConfBaseException as error:
        raise Refusal(
            f"{error.full_key} cannot be resolved: {str(error).splitlines()[0]}"
        ) from None
    cfg = parse(data)
    cfg.tracking.uri = resolve(cfg.tracking.uri)
    for key in cfg.env.files:
        if name := getattr(cfg.env, key):
            if not Path(name).expanduser().is_file():
                raise Refusal(f"env.{key}={name} is not a file. Check the path.")
            setattr(cfg.env, key, str(Path(name).expanduser().absolute()))
    return cfg
