"""Sorts runs into tasks and methods, and names each by what sets it apart."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from rlplat.results.comparison.runs import Run

BOOKKEEPING = (
    "seed",
    "tracking.",
    "checkpoint.",
    "health.",
    "logger.",
    "trainer.profiler",
    "trainer.enable_",
    "eval.every",
    "eval.episodes",
    "env.auto_install",
)
"""Settings that do not change what is learnt or how it is scored."""


def _partition(runs: Iterable[Run], key: Callable[[Run], str]) -> dict[str, list[Run]]:
    parts: dict[str, list[Run]] = {}
    for run in runs:
        parts.setdefault(key(run), []).append(run)
    return parts


def _named(runs: list[Run], group: str, counts: Callable[[str], bool]) -> dict[str, list[Run]]:
    """Runs by `group.name`, and then by the fewest settings that tell the rest apart."""
    named: dict[str, list[Run]] = {}
    for name, alike in _partition(runs, lambda run: run.settings[f"{group}.name"]).items():
        keys = dict.fromkeys(key for run in alike for key in run.settings)
        swept = [key for run in alike for key in run.swept if key in keys]
        first = [key for key in ("env.id", "env.game", "total_steps") if key in keys]
        shown: list[str] = []
        for key in filter(counts, dict.fromkeys([*swept, *first, *keys])):
            varies = _kinds(alike, [key]) > 1
            if (varies and key in swept) or _kinds(alike, [*shown, key]) > _kinds(alike, shown):
                shown.append(key)
        if group == "env" and name in ("gym", "pettingzoo", "atari", "minatar"):
            shown = list(dict.fromkeys([*first[:1], *shown]))
        for run in alike:
            words = [f"{key.removeprefix(group + '.')}={run.settings.get(key)}" for key in shown]
            named.setdefault(" ".join([name, *words]), []).append(run)
    return named


def _kinds(runs: list[Run], keys: list[str]) -> int:
    return len({tuple(run.settings.get(key) for key in keys) for run in runs})


def by_task(runs: list[Run]) -> dict[str, list[Run]]:
    return _named(
        runs, "env", lambda key: key.startswith("env.") and not key.startswith(BOOKKEEPING)
    )


def by_method(runs: list[Run]) -> dict[str, list[Run]]:
    """Hardware settings make a method only where a sweep varied them: `auto` varies them too."""
    swept = {key for run in runs for key in run.swept}

    def counts(key: str) -> bool:
        if key.startswith("hardware."):
            return key in swept or "hardware" in swept
        return not key.startswith(("env.", *BOOKKEEPING))

    return _named(runs, "agent", counts)
