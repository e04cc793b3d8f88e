"""A job's name is the overrides that set it apart. MLflow's narrow column gets a shorter one."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Sequence

from rlplat.config.envs import TASK_KEYS

COLUMN = 15
"""The characters of a job's name that MLflow's table shows."""
SHORT_VALUE = 8
_SETTING = re.compile(
    r"""([^\s=]+)=((?:'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*"|\\.|(?! [^\s=]+=).)*)"""
)
_SAYS_ITSELF = ("agent", "env", "experiment", *(f"env.{key}" for key in TASK_KEYS))
"""Keys whose values need no key beside them."""


def settings_in(name: str) -> dict[str, str]:
    return dict(_SETTING.findall(name))


def name_of(settings: dict[str, str]) -> str:
    return " ".join(f"{key}={value}" for key, value in settings.items())


def short_names(names: Sequence[str]) -> list[str]:
    """Such as `lr=0.01 seed=1` or, where that would not fit, `0.01 0.9 1 (lr gamma seed)`."""
    jobs = [settings_in(name) for name in names]
    keys = list(dict.fromkeys(key for job in jobs for key in job))
    values = {key: _short_values({job[key] for job in jobs if key in job}) for key in keys}
    words = {key: _short_key(key, keys) for key in keys if key not in _SAYS_ITSELF}
    widths = _widths(values)
    width = sum(widths.values()) + len(widths) - 1
    fits = width + sum(1 + len(word) for word in words.values()) <= COLUMN
    if width >= COLUMN:
        values = {key: {x: _compact(y) for x, y in each.items()} for key, each in values.items()}
        widths = _widths(values)

    def shorten(job: dict[str, str]) -> str:
        if fits:
            return " ".join(
                f"{words[key]}={values[key][x]}" if key in words else values[key][x]
                for key, x in job.items()
            )
        if width >= COLUMN:  # The longest value comes last, where its end alone is cut.
            job = {key: job[key] for key in sorted(job, key=widths.__getitem__)}
        legend = " ".join(words.get(key, key) for key in job)
        return f"{' '.join(values[key][x] for key, x in job.items())} ({legend})"

    return [shorten(job) if job else name for job, name in zip(jobs, names, strict=True)]


def shared_names(names: Sequence[str], chosen: Sequence[str | None]) -> list[str | None]:
    """Where jobs have the same `tracking.name`, that with what still differs. Otherwise None."""
    alike: dict[str, list[int]] = {}
    for index, name in enumerate(chosen):
        if name:
            alike.setdefault(name, []).append(index)
    shown: list[str | None] = [None] * len(names)
    for name, indices in alike.items():
        jobs = [settings_in(names[index]) for index in indices]
        keys = {key for job in jobs for key in job}
        varied = {key for key in keys if len({job.get(key) for job in jobs}) > 1}
        rests = short_names(
            [name_of({k: x for k, x in job.items() if k in varied}) for job in jobs]
        )
        name_first = len(name) + 1 + max(map(len, rests)) <= COLUMN
        for index, rest in zip(indices, rests, strict=True):
            if rest:
                shown[index] = f"{name} {rest}" if name_first else f"{rest} {name}"
    return shown


def _widths(values: dict[str, dict[str, str]]) -> dict[str, int]:
    return {key: max(map(len, each.values())) for key, each in values.items()}


def _compact(value: str) -> str:
    """`0.0003` as `3e-4`, and `0.99` as `.99`."""
    if not (found := re.fullmatch(r"0\.(0*)([1-9])(\d*)", value)):
        return value
    zeros, first, rest = found.groups()
    return min(value[1:], f"{first}{'.' * bool(rest)}{rest}e-{len(zeros) + 1}", key=len)


def _short_key(key: str, keys: list[str]) -> str:
    """Its last part, unless another key ends so too."""
    last = key.rpartition(".")[2]
    return last if [other.rpartition(".")[2] for other in keys].count(last) == 1 else key


def _short_values(values: set[str]) -> dict[str, str]:
    """Long numbers are rounded, and long texts lose the words with which all start and end."""
    same = {value: value for value in values}
    if max(map(len, values)) <= SHORT_VALUE or any(x.startswith("[[") for x in values):
        return same
    with contextlib.suppress(ValueError):
        numbers = {value: float(value) for value in values}
        for figures in range(3, 17):
            short = {x: x if x.isdecimal() else f"{n:.{figures}g}" for x, n in numbers.items()}
            if len(set(short.values())) == len(values):
                return short
        return same
    parts = {value: re.findall(r"[^\W_]+(?:\.\d+)?|.", value) for value in values}
    start = _in_common(list(parts.values()))
    end = _in_common([each[start:][::-1] for each in parts.values()])
    short = {value: "".join(each[start : len(each) - end]) for value, each in parts.items()}
    return {value: short[value] or "-" for value in values} if len(values) > 1 else same


def _in_common(lists: list[list[str]]) -> int:
    """How many items all of them start with."""
    differing = (n for n, items in enumerate(zip(*lists, strict=False)) if len(set(items)) > 1)
    return next(differing, min(map(len, lists)))
