"""All that rlplat takes from the private parts of Hydra and OmegaConf.

`hydra.main` exits the process on an error and `hydra.compose` cannot compose a sweep, so neither
can serve. `tests/compose/test_internals.py` holds what is here to what those two do.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from hydra._internal.callbacks import Callbacks
from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra._internal.hydra import Hydra
from hydra._internal.sources_registry import SourcesRegistry
from hydra._internal.utils import create_config_search_path, get_args_parser
from hydra.core.config_store import ConfigStore
from hydra.core.utils import JobReturn, JobStatus
from hydra.plugins.config_source import ConfigSource
from omegaconf import DictConfig, Node

__all__ = [
    "Callbacks",
    "ConfigLoaderImpl",
    "Hydra",
    "create_config_search_path",
    "forget_launcher",
    "get_args_parser",
    "header_of",
    "key_of",
    "result_of",
    "sources_of",
]


def sources_of(composed: DictConfig) -> Sequence[ConfigSource]:
    """Where a config's files were looked for, in order, with those of `hydra.searchpath`."""
    return [
        SourcesRegistry.instance().resolve(each.schema)(
            each.provider, f"{each.schema}://{each.path}"
        )
        for each in composed.hydra.runtime.config_sources
    ]


def header_of(text: str) -> dict[str, str | None]:
    """A file's `# @package` line."""
    return ConfigSource._get_header_dict(text)


def key_of(node: Node) -> str:
    """The dotted key of the value whose interpolation a resolver is working on."""
    return node._get_full_key(None)


def forget_launcher(name: str) -> None:
    """Takes a plugin's settings out of the store. Hydra warns of a file that has their name."""
    ConfigStore.instance().repo["hydra"]["launcher"].pop(f"{name}.yaml", None)


def result_of(job: JobReturn) -> Any:
    """Returns or raises as `job.return_value` does, but prints nothing."""
    if job.status == JobStatus.FAILED:
        raise job._return_value
    return job.return_value
