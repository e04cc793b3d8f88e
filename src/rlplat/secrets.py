"""Settings hold no secret, only a placeholder that names the variable which does.

So whatever is stored from them is clean, and `reveal` puts a secret back where it is used.
"""

from __future__ import annotations

import copy
import dataclasses
import itertools
import logging
import os
import re
from collections.abc import Callable
from typing import Any, TypeVar

from rlplat.errors import Refusal

log = logging.getLogger(__name__)
T = TypeVar("T")

PLACEHOLDER = re.compile(r"\*\*\*(env|number):(\w+)\*\*\*")
TYPED = "RLPLAT_SECRET_"
"""How the variables start that carry a secret which was typed, or written in a file."""
_VARIABLE = re.compile(r"\$\{\s*oc\.env:\s*['\"]?(\w+)['\"]?\s*(?:,[^{}]*)?\}")
_URL_PASSWORD = re.compile(r"(://[^/:\s]*:)(?!\d+[/?#])(\S+)(?=@)")
_ARGUMENT = re.compile(r"((?<![^?&;\s])([\w-]+)=)([^&#;\s]+)")
"""Of a URL, a connection string or a command line."""
_SECRET_WORD = re.compile(r"\w*(key|token|secrets?|passw(or)?ds?|passphrase)|authorization")
_OTHER_WORD = re.compile(r"(mon|don|tur|hoc|joc|hot|whis|door|turn|low)key")
_PLAIN_BEFORE = re.compile(
    "obs|observation|state|action|reward|info|mask|image|pixels?|goal|done|input|output|in|out"
    "|value|feature|metric|monitor|score|success|label|sort|group|dict|cache|index|lookup|agent|target"
    "|team|weight|time|step|door|has|pad|eos|bos|unk|sep|cls|start|stop|end"
)
_PLAIN_AFTER = re.compile(
    "file|path|dir|name|type|kind|mode|format|colou?r|pos|position|size|dim|length|count|level"
)
_revealed: set[str] = set()


class Revealed(str):
    """A secret in a setting that is read as it stands. `stored` turns it back."""

    __slots__ = ("placeholder",)
    placeholder: str


def says_secret(name: str) -> bool:
    """True of `api_key` and `PGPASSWORD`, and not of `obs_key`, `max_tokens` or `monkey`."""
    words = re.findall("[a-z]+", re.sub("(?<=[a-z])(?=[A-Z])", "_", name).lower())
    for before, word, after in zip(["", *words], words, [*words[1:], ""], strict=False):
        if before in ("api", "access", "auth"):
            word = word.removesuffix("s")
        is_lookup = word in ("key", "token") and _PLAIN_BEFORE.fullmatch(before)
        is_plain = is_lookup or _OTHER_WORD.fullmatch(word) or _PLAIN_AFTER.fullmatch(after)
        if _SECRET_WORD.fullmatch(word) and not is_plain:
            return True
    return False


def conceal(value: Any, setting: str = "", named: bool = False) -> Any:
    """A copy of the plain data at the dotted key `setting`, with placeholders for its secrets.

    `named` says that all of it is secret, whatever its own name.
    """
    name = setting.rpartition(".")[2]
    named = named or says_secret(name)
    if isinstance(value, dict):
        return {k: conceal(x, f"{setting}.{k}".lstrip("."), named) for k, x in value.items()}
    if isinstance(value, list):
        return [conceal(x, setting, named) for x in value]
    if type(value) is int and named and ("passw" in name.lower() or value > 99_999):
        return _keep(str(value), setting, "number")
    return _conceal_text(value, setting, named) if isinstance(value, str) else value


def _conceal_text(text: str, setting: str, named: bool) -> str:
    def hidden(secret: str) -> str:
        secret = _without_variables(secret, always=True)
        is_literal = secret not in ("", "???") and "${" not in secret
        return _keep(secret, setting) if is_literal and not PLACEHOLDER.search(secret) else secret

    if named:
        return hidden(text)
    return _in_urls(_without_variables(text), hidden)


def _in_urls(text: str, change: Callable[[str], str]) -> str:
    text = _URL_PASSWORD.sub(lambda m: m[1] + change(m[2]), text)
    return _ARGUMENT.sub(
        lambda m: m[1] + change(m[3]) if m[2] == "pwd" or says_secret(m[2]) else m[0], text
    )


def _without_variables(text: str, always: bool = False) -> str:
    """Turns each `${oc.env:NAME}` that would give a secret into its placeholder."""

    def replace(found: re.Match[str]) -> str:
        value = os.environ.get(found[1], "")
        is_secret = always or says_secret(found[1]) or _in_urls(value, lambda _: "") != value
        return f"***env:{found[1]}***" if value and is_secret else found[0]

    replaced = _VARIABLE.sub(replace, text)
    return text if replaced == text else _without_variables(replaced, always)  # a nested default


def _keep(secret: str, setting: str, kind: str = "env") -> str:
    """Each value has a variable of its own, since a sweep's jobs may differ in it."""
    stem = TYPED + re.sub("[^A-Z0-9]+", "_", setting.upper())
    names = itertools.chain([stem], (f"{stem}_{n}" for n in itertools.count(2)))
    name = next(name for name in names if os.environ.get(name, secret) == secret)
    if name not in os.environ:
        os.environ[name] = secret
        log.info("%s holds a secret, which is not saved. Later, set %s to it.", setting, name)
    return f"***{kind}:{name}***"


def _map(value: Any, setting: str, change: Callable[[str, str], Any]) -> Any:
    """Changes each text in plain data or a dataclass. What has no change stays the same object."""
    if isinstance(value, str):
        return change(value, setting)
    if isinstance(value, list | tuple):
        items = [_map(x, setting, change) for x in value]
        return value if all(a is b for a, b in zip(items, value, strict=True)) else items
    if isinstance(value, dict):
        new = {k: _map(x, f"{setting}.{k}".lstrip("."), change) for k, x in value.items()}
        return value if all(new[k] is x for k, x in value.items()) else new
    if dataclasses.is_dataclass(value) and hasattr(value, "__dict__"):
        fields = _map(vars(value), setting, change)
        if fields is not vars(value):
            value = copy.copy(value)
            vars(value).update(fields)
    return value


def reveal(settings: T, setting: str = "") -> T:
    """Plain data or a dataclass, with its secrets. Refuses if a variable is not set.

    Args:
        settings: Left as they are. The result is for use, and must not be stored.
        setting: Their dotted key, such as `env`, for the refusal.
    """
    revealed: T = _map(settings, setting, _reveal_text)
    return revealed


def _reveal_text(text: str, setting: str) -> Any:
    def secret(found: re.Match[str]) -> str:
        if found[2] not in os.environ:
            raise Refusal(
                f"{setting} holds a secret, which is never saved, and {found[2]} is not set.\n"
                f"Set that variable, or give the value to `rlplat resume` as {setting}=…"
            )
        _revealed.add(os.environ[found[2]])
        return os.environ[found[2]]

    if not (first := PLACEHOLDER.search(text)):
        return text
    whole = PLACEHOLDER.sub(secret, text)
    return int(whole) if first[1] == "number" and whole.isdigit() else whole


def within_reach(settings: T) -> T:
    """With each secret that can be had as a `Revealed`: for settings that any code may read."""

    def change(text: str, setting: str) -> str:
        names = [name for _, name in PLACEHOLDER.findall(text)]
        if not names or not all(name in os.environ for name in names):
            return text
        revealed = Revealed(_reveal_text(text, setting))
        revealed.placeholder = text
        return revealed

    reachable: T = _map(settings, "", change)
    return reachable


def stored(settings: T) -> T:
    """Undoes `within_reach`."""
    clean: T = _map(settings, "", lambda x, _: x.placeholder if isinstance(x, Revealed) else x)
    return clean


def supply(saved: Any, given: Any) -> bool:
    """If `given` is the text `saved` with its secrets filled in, sets their variables."""
    if not isinstance(saved, str) or not isinstance(given, str | int):
        return False
    if PLACEHOLDER.search(str(given)):
        return False
    parts = PLACEHOLDER.split(saved)
    found = re.fullmatch("(.+)".join(map(re.escape, parts[::3])), str(given), re.DOTALL)
    if found:
        os.environ.update(zip(parts[2::3], found.groups(), strict=True))
    if supplied := bool(found and found.groups()):
        log.info("A secret is not saved, so this value is taken to be the one that the run had.")
    return supplied


def variables_of(settings: Any) -> dict[str, str]:
    """The variables that these settings need, of those that are set, for a process elsewhere."""
    names = (name for _, name in PLACEHOLDER.findall(str(settings)))
    return {name: os.environ[name] for name in names if name in os.environ}


def scrub(text: str) -> str:
    """A message, without any secret that this process has used. A library may quote one."""
    for secret in sorted(_revealed, key=len, reverse=True):
        if len(secret) > 3:  # A shorter one would be found in any text.
            text = text.replace(secret, "***")
    return text
