"""The ranges of a command line, for the sweepers that draw from them."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from typing import Any

import optuna
from hydra.core.override_parser.types import IntervalSweep, Override, RangeSweep
from omegaconf import DictConfig, OmegaConf
from optuna import distributions

from rlplat.errors import Refusal
from rlplat.sweeps.grid import Planned, Planner, count_values, require_few
from rlplat.sweeps.steps import counted
from rlplat.sweeps.sweep import Job, Schedule, Sweep

optuna.logging.set_verbosity(optuna.logging.ERROR)


def sweeper_settings(master: DictConfig) -> dict[str, Any]:
    settings: Any = OmegaConf.to_container(master.hydra.sweeper, resolve=True)
    return {key: x for key, x in settings.items() if key not in ("_target_", "params")}


def _distribution(override: Override) -> distributions.BaseDistribution:
    value = override.value()
    try:
        if isinstance(value, IntervalSweep):
            whole = isinstance(value.start, int) and isinstance(value.end, int)
            kind: Any = distributions.IntDistribution if whole else distributions.FloatDistribution
            return kind(value.start, value.end, log="log" in value.tags)
        count = count_values(override)
        if isinstance(value, RangeSweep) and type(value.start) is type(value.step) is int:
            if not count:
                raise ValueError("it is empty.")
            ends = value.start, value.start + (count - 1) * value.step
            return distributions.IntDistribution(min(ends), max(ends), step=abs(value.step))
        require_few(
            count,
            f"{override.key_or_group} has {count:,} choices, each checked as a job",
            "Search between its ends with interval(LOW,HIGH).",
        )
        return distributions.CategoricalDistribution(list(override.sweep_string_iterator()))
    except ValueError as error:
        raise Refusal(f"{override.input_line} cannot be searched: {error}") from None


class SearchSpace:
    def __init__(self, planner: Planner, master: DictConfig) -> None:
        self._planner, self.master = planner, master
        self.space = {o.get_key_element(): _distribution(o) for o in planner.swept}
        if not self.space:
            raise Refusal(
                "There is nothing to search. Give a range: 'agent.lr=tag(log,interval(1e-4,1e-2))'"
            )

    def plan(self, values: Mapping[str, Any], number: int) -> Planned:
        return self._planner.plan([values[key] for key in self.space], number)

    def extremes(self) -> list[Planned]:
        """Jobs that between them take both ends of every range, and every choice."""
        count = max(map(len, self._ends.values()))
        return [self._extreme(number) for number in counted("Composed", range(count))]

    def reopen(self, sweep: Sweep) -> None:
        """Called by a resume before it reads the jobs. It may refuse."""

    def schedule(self, sweep: Sweep, waiting: list[Job]) -> Schedule:
        raise NotImplementedError

    @functools.cached_property
    def _ends(self) -> dict[str, Any]:
        return {
            key: getattr(d, "choices", None) or (vars(d)["low"], vars(d)["high"])
            for key, d in self.space.items()
        }

    def _extreme_values(self, number: int) -> dict[str, Any]:
        return {key: x[number % len(x)] for key, x in self._ends.items()}

    def _extreme(self, number: int) -> Planned:
        return self.plan(self._extreme_values(number), number)
