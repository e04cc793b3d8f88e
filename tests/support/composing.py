"""Hydra reads and merges the shipped files once for each choice of groups, and not for each run.

That work is two fifths of a short run. Every other override is still applied by Hydra, and with a
config folder of a test's own nothing is remembered. Nor is it under the fixture `plain_hydra`.
"""

import dataclasses
import hashlib
import os
import pickle
from pathlib import Path

from hydra._internal import config_loader_impl
from hydra._internal.defaults_list import Overrides
from hydra.core.config_store import ConfigStore

from rlplat.runs.compose.loader import Loader

FOLDER = "RLPLAT_TEST_COMPOSED"
"""The variable that names where the results are kept, for all of the tests' processes."""
SHIPPED = {"hydra", "main", "schema"}

_defaults_list = config_loader_impl.create_defaults_list
_merged = Loader._compose_config_from_defaults_list


def _once(repo, key, compute):
    sources = [(source.provider, source.full_path()) for source in repo.get_sources()]
    if FOLDER not in os.environ or {provider for provider, _ in sources} - SHIPPED:
        return compute()
    tuned = ConfigStore.instance().repo["tuned"]["auto.yaml"].node
    name = hashlib.sha256(repr((sources, tuned, key)).encode()).hexdigest()
    file = Path(os.environ[FOLDER], name)
    if not file.exists():
        partial = file.with_suffix(f".{os.getpid()}")
        partial.write_bytes(pickle.dumps(compute()))
        partial.replace(file)
    return pickle.loads(file.read_bytes())


def _defaults_list_once(repo, overrides_list, **options):
    values = Overrides(repo, overrides_list).config_overrides
    groups = [line for line in overrides_list if not any(line is value for value in values)]
    key = [line.input_line for line in groups], options
    found = _once(repo, key, lambda: _defaults_list(repo, overrides_list=groups, **options))
    return dataclasses.replace(found, config_overrides=values)


def _merged_once(loader, defaults, repo):
    key = [(default.config_path, default.package) for default in defaults]
    return _once(repo, key, lambda: _merged(loader, defaults, repo))


def remember():
    ConfigStore.__deepcopy__ = lambda store, memo: store  # Hydra copies it, and only reads.
    config_loader_impl.create_defaults_list = _defaults_list_once
    Loader._compose_config_from_defaults_list = _merged_once
