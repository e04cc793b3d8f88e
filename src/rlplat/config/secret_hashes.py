"""`tracking.secret_hashes`: enough of each secret to tell that it has changed, and no more."""

from __future__ import annotations

import functools
import hashlib
import logging
import os
import re
from typing import Any, TypeVar

from rlplat.config.run import Config
from rlplat.errors import Refusal
from rlplat.system import secrets
from rlplat.system.credentials import says_secret

log = logging.getLogger(__name__)
T = TypeVar("T")

LEARNT_FROM = ("agent.", "env.", "eval.", "opponent.")
"""The settings in which another value makes another experiment."""


def hash_of(name: str) -> str:
    """Of a variable's value. It is slow, so that guessing is, and the same in every run."""
    return slow_hash(os.fsencode(os.environ[name]), _stem(name))


@functools.cache
def slow_hash(value: bytes, name: str) -> str:
    salt = f"rlplat {name}".encode()
    return hashlib.scrypt(value, salt=salt, n=2**15, r=8, p=1, maxmem=2**26, dklen=4).hex()


def _stem(name: str) -> str:
    """A typed secret's variable is numbered by its place in a sweep, which means nothing."""
    return re.sub(r"_\d+$", "", name) if name.startswith(secrets.TYPED) else name


def hashes_in(settings: Any) -> dict[str, str]:
    """For each variable that these settings name, and that is set."""
    return {name: hash_of(name) for name in secrets.variables_in(settings) if name in os.environ}


def with_hashes(settings: T, hashes: dict[str, str]) -> T:
    """With `NAME#HASH` for each secret that has a hash, so that equal settings had equal values."""

    def shown(found: re.Match[str]) -> str:
        return f"{_stem(found[1])}#{hashes[found[1]]}" if found[1] in hashes else found[0]

    comparable: T = secrets.map_text(settings, "", lambda x, _: secrets.VARIABLE.sub(shown, x))
    return comparable


def require_as_trained(cfg: Config, *groups: str) -> None:
    """Refuses if a variable is not set, or if its value makes another experiment than the run's.

    Args:
        cfg: A stored run's settings.
        groups: Those that are about to be used, such as `env`. By default, all.
    """
    hashes, settings = cfg.tracking.secret_hashes, cfg.to_dict()

    def check(text: str, setting: str) -> str:
        if setting.startswith("tracking.") and setting != "tracking.uri":  # These are never used.
            return text
        secrets.reveal(text, setting)
        for name in secrets.VARIABLE.findall(text):
            if name not in hashes or hashes[name] == hash_of(name):
                continue
            if setting.startswith(LEARNT_FROM) and not is_credential(name, setting):
                raise Refusal(
                    f"{setting} comes from {name}, which had another value when the run was "
                    "trained. Put that value back.\n"
                    "If the experiment is the same with the new one, resume with "
                    f"tracking.secret_hashes.{name}=null. To evaluate with it, give {setting}=…"
                )
            log.info("%s has changed since the run began. %s takes the new value.", name, setting)
        return text

    secrets.map_text({key: settings[key] for key in groups or settings}, "", check)


def is_credential(name: str, setting: str) -> bool:
    """Whether a variable holds a password or a key, by its own name or by that of its setting.

    Such a one may be renewed, and the experiment is the same.
    """
    if name.startswith(secrets.TYPED):
        return not _stem(name).endswith(("_QUERY", "_TEXT"))
    value = os.environ[name]
    is_named = name != "PWD" and says_secret(name, value)  # That is the shell's working folder.
    return is_named or says_secret(setting.rpartition(".")[2], value)
