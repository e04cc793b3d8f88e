"""Resolves interpolations, except that text from `${oc.env:…}` in a free-form place stays one."""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from omegaconf import DictConfig, ListConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException
from omegaconf.resolvers import oc

from rlplat.config.secret_hashes import hash_of, is_credential
from rlplat.runs.compose.internals import key_of
from rlplat.storage.upgrades.settings import with_interpolations
from rlplat.system import secrets
from rlplat.system.credentials import without_credentials
from rlplat.tracking.uri import hide_password

_FREE_FORM = re.compile(
    r"""(eval\.)?env\.(kwargs|wrappers)\b | (callbacks|logger)\.
    | (agent\.(optimizer|mixer|network\.encoder)|eval\.opponent|trainer\.profiler)\.
    | (agent|env)\.schedules\.\w+\.
    | tracking\.(tags|uri)\b | hydra\.(?!run\.dir|sweep\.|searchpath)""",
    re.VERBOSE,
)
"""Where the user names the keys. A folder's own path is no secret from the folder."""


def conceal(value: Any, setting: str = "") -> Any:
    """Plain data at the dotted key `setting`, with each typed secret moved into a variable."""
    if isinstance(value, dict) and setting in ("", "tracking"):
        return {key: conceal(x, f"{setting}.{key}".lstrip(".")) for key, x in value.items()}
    if setting == "tracking.uri" and isinstance(value, str) and "${" not in value:
        return hide_password(value)
    return without_credentials(with_interpolations(value), setting, secrets.keep)


def conceal_all(value: Any, setting: str) -> Any:
    """As `conceal`, for data of which every text was made from a secret."""
    return secrets.map_text(
        value, setting, lambda x, at: x if at.endswith("_target_") else secrets.keep(x, at, "text")
    )


def resolved(holder: DictConfig | ListConfig, key: Any, setting: str) -> Any:
    """`holder[key]` as plain data that may be stored. `setting` is its dotted key."""
    with _watching_variables(hide=False) as secret_names:
        value = _plain(holder[key])
    if not secret_names:
        return value
    if not OmegaConf.is_interpolation(holder, key):
        part = holder[key]
        if isinstance(part, ListConfig):
            return [resolved(part, index, setting) for index in range(len(part))]
        return {name: resolved(part, name, f"{setting}.{name}") for name in part}
    with contextlib.suppress(OmegaConfBaseException), _watching_variables(hide=True):
        hidden = _plain(holder[key])
        if hidden != value and secrets.reveal(hidden) == value:
            return hidden
    return conceal_all(value, setting)  # Another resolver has made something of the secret.


def folder_name(holder: DictConfig, key: str, setting: str) -> str:
    """A setting that names a folder. A secret in it is written as its variable and its hash."""

    def name(found: re.Match[str]) -> str:
        value = os.environ[found[1]]
        is_place = found.start() == 0 and Path(value).is_dir()
        return value if is_place else f"{found[1]}-{hash_of(found[1])}"

    text = secrets.NUMBER.sub(r"${oc.env:\1}", str(resolved(holder, key, setting)))
    return secrets.VARIABLE.sub(name, text)


def _plain(value: Any) -> Any:
    if OmegaConf.is_config(value):
        return OmegaConf.to_container(value, resolve=True, throw_on_missing=True)
    return value


def _is_secret(name: str, setting: str) -> bool:
    """Whether the value of the variable `name` is a secret, where `setting` asks for it."""
    setting, value = re.sub(r"^hydra\.sweeper\.params\.\+*", "", setting), os.environ[name]
    if setting.endswith("_target_"):
        return False
    is_named = name.startswith(secrets.TYPED) or is_credential(name, setting)
    return bool(is_named or _FREE_FORM.match(setting) or "://" in value)


@contextlib.contextmanager
def _watching_variables(hide: bool) -> Iterator[list[str]]:
    """Collects the secrets that `oc.env` is asked for. With `hide`, it leaves them unresolved."""
    names: list[str] = []

    def read(name: str, *default: Any, _node_: Any) -> str | None:
        if name in os.environ and _is_secret(name, key_of(_node_)):
            names.append(name)
            if hide:
                return secrets.interpolation(name)
        return oc.env(name, *default)

    OmegaConf.register_new_resolver("oc.env", read, replace=True)
    try:
        yield names
    finally:
        OmegaConf.register_new_resolver("oc.env", oc.env, replace=True)
