"""`agent.schedules`: settings that follow the step count."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable
from itertools import pairwise
from typing import Any, get_type_hints

import numpy as np

from rlplat.config.agents import AgentConfig
from rlplat.config.types import Fraction, NonNegative, Positive
from rlplat.errors import Refusal, suggest
from rlplat.system.imports import instantiate

RANGES: dict[Any, tuple[float, float]] = {
    Fraction: (0, 1),
    NonNegative: (0, math.inf),
    Positive: (0, math.inf),  # A rate or a clip may well be annealed to nothing.
    Positive | None: (0, math.inf),
}
ANY_NUMBER = (-math.inf, math.inf)


class Schedules:
    """Writes each scheduled value into the agent's settings, where its algorithm reads it."""

    def __init__(self, agent: AgentConfig) -> None:
        self._agent, self._ranges = agent, schedulable(agent) if agent.schedules else {}
        self._functions = {name: self._build(name, x) for name, x in agent.schedules.items()}
        self.values: dict[str, float] = {}
        """As they were last applied."""

    def at(self, step: int) -> dict[str, float]:
        return {name: self._checked(name, f(step), step) for name, f in self._functions.items()}

    def apply(self, step: int) -> None:
        if self._functions:
            self.values = self.at(step)
            vars(self._agent).update(self.values)

    def _build(self, name: str, given: Any) -> Callable[[int], Any]:
        setting = f"agent.schedules.{name}"
        if name not in self._ranges:
            cause = "cannot change during a run" if hasattr(self._agent, name) else "is no setting"
            raise Refusal(f"{setting}: agent.{name} {cause}. {suggest(name, self._ranges)}")
        function = function_of(given, setting)
        for step, value in given if isinstance(given, list) else ():
            self._checked(name, value, step)
        return function

    def _checked(self, name: str, value: Any, step: float) -> float:
        (low, high), number = self._ranges[name], float(value)
        if not (math.isfinite(number) and low <= number <= high):
            raise Refusal(
                f"agent.schedules.{name} gives {number} at step {step:,.0f}.\n"
                f"Keep it finite, and from {low} to {high}."
            )
        return number


def function_of(given: Any, setting: str) -> Callable[[int], Any]:
    """From `[[step, value], …]`, or from a `_target_`."""
    if isinstance(given, dict) and "_target_" in given:
        function: Callable[[int], Any] = instantiate(given, setting)
        if not callable(function):
            raise Refusal(f"{setting} should build a function of the step, not {function!r}.")
        return function
    if not _is_line(given):
        raise Refusal(
            f"{setting}={given} is not valid: it should be [[step, value], …] with rising "
            "steps, or a _target_ that builds a function of the step."
        )
    steps, values = np.array(given, float).T
    return lambda step: np.interp(step, steps, values)


def schedulable(agent: AgentConfig) -> dict[str, tuple[float, float]]:
    """Every real number that is not a constant, with its range."""
    plain, full = (get_type_hints(type(agent), include_extras=keep) for keep in (False, True))
    names = {field.name for field in dataclasses.fields(agent)} - agent.constants()
    reals = (name for name in names if plain[name] in (float, float | None))
    ranges = {name: RANGES.get(full[name], ANY_NUMBER) for name in reals}
    if "update_every" in ranges:  # At 0 a step would earn updates without end.
        ranges["update_every"] = (1e-3, math.inf)
    return ranges | ({"epsilon": RANGES[Fraction]} if hasattr(agent, "epsilon_at") else {})


def _is_line(points: Any) -> bool:
    return (
        isinstance(points, list)
        and bool(points)
        and all(isinstance(point, list) and len(point) == 2 for point in points)
        and all(type(x) in (int, float) for point in points for x in point)
        and points[0][0] >= 0
        and all(one[0] < other[0] for one, other in pairwise(points))
    )
