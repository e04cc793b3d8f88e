"""`--label OLD=NEW`: the user's own names for methods and tasks."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from typing import NoReturn

from rlplat.errors import Refusal

MOST_LISTED = 30


class Labels:
    """OLD is a whole name or some words of one, and `*` in it stands for any part of a word.

    Both sides may hold `=`. A label is split at the last one that leaves an OLD which matches.
    """

    def __init__(self, labels: Sequence[str], names: Iterable[str]) -> None:
        known = list(dict.fromkeys(names))
        pairs = dict(_split(label, known) or _refuse(label, known) for label in labels)
        self._pairs = sorted(pairs.items(), key=lambda pair: -len(pair[0]))

    @staticmethod
    def matches(label: str, names: list[str]) -> bool:
        return _split(label, names) is not None

    def rename(self, name: str) -> str:
        """What one label gives is never renamed by another."""
        if not self._pairs:
            return name
        olds = "|".join(f"({_pattern(old)})" for old, _ in self._pairs)
        return re.sub(olds, lambda found: self._pairs[(found.lastindex or 1) - 1][1], name)


def _pattern(old: str) -> str:
    """Names leave out `agent.` and `env.`, which may be typed all the same."""
    words = []
    for word in old.split():
        prefix = re.match(r"(agent\.|(eval\.)?env\.)(?=.*=)|", word)
        assert prefix is not None
        rest = re.escape(word[prefix.end() :]).replace(r"\*", r"\S*").replace(",", ", ?")
        words.append(f"(?:{re.escape(prefix[0])})?{rest}")
    return rf"(?<!\S){' '.join(words)}(?!\S)"


def _split(label: str, names: list[str]) -> tuple[str, str] | None:
    for at in reversed([index for index, letter in enumerate(label) if letter == "="]):
        old, new = label[:at].strip(), label[at + 1 :].strip()
        if old and new and any(re.search(_pattern(old), name) for name in names):
            return old, new
    return None


def _refuse(label: str, names: list[str]) -> NoReturn:
    choices = [*names[:MOST_LISTED], *["…"] * (len(names) > MOST_LISTED)]
    raise Refusal(
        f"--label {label} names no method or task. Write OLD=NEW, where OLD is one of these, "
        "or some words of one:\n  " + "\n  ".join(choices)
    )
