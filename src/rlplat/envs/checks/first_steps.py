"""A few steps of an environment, to find out what it is like before a run depends on it."""

from __future__ import annotations

import contextlib
import itertools
import math
import time
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from rlplat.envs.game import Game, Misreport, Outcome, codec_for
from rlplat.envs.outcomes import write_outcome
from rlplat.envs.vector import VectorEnv, blank_buffer
from rlplat.spec import Agent, Arrays, EnvSpec, under

PROBE_STEPS = 3
PROBE_MOVES = 50
"""For a turn-based game, which often pays nothing before its end."""


class Step(NamedTuple):
    seen: int
    """A hash of all that the game reported."""
    seconds: float
    peaks: dict[str, float]
    acted: Sequence[Agent]
    outcome: Outcome


def first_steps(game: Game, spec: EnvSpec, seed: int = 0) -> Iterator[Step]:
    """A reset and then steps, with each report checked against `spec`."""
    codec = codec_for(spec)
    view = {name: array[0, ...] for name, array in blank_buffer(spec, 1).items()}
    acted: Sequence[Agent] = ()
    outcome, seconds = game.reset(seed), math.inf
    for step in itertools.count():
        write_outcome(codec, view, acted, outcome)
        try:
            for agent in outcome.acting:
                codec.check(agent, outcome.obs[agent])
        except ValueError as error:
            raise Misreport.by("step" if acted else "reset", str(error)) from error
        seen = hash(tuple(array.tobytes() for array in view.values()))
        yield Step(seen, seconds, _peaks(view), acted, outcome)
        if step == (PROBE_MOVES if spec.turn_based else PROBE_STEPS) or not (
            acted := outcome.acting
        ):
            return
        _choose_legal(spec, view)
        view["terminated"].fill(False)
        start = time.perf_counter()
        outcome = game.step(codec.decode(acted, view))
        seconds = time.perf_counter() - start


def first_batches(envs: VectorEnv) -> Iterator[dict[str, float]]:
    """The same for a batch, whose reports are checked as they are read. Yields their peaks."""
    for _ in range(PROBE_STEPS + 1):
        envs.receive()
        yield _peaks(envs.buffer)
        _choose_legal(envs.spec, envs.buffer)


def _peaks(view: Arrays) -> dict[str, float]:
    """The largest magnitude in each part of the observation."""
    parts = under("obs", view).items()
    return {key: max(float(x.max(initial=0)), -float(x.min(initial=0))) for key, x in parts}


def _choose_legal(spec: EnvSpec, view: Arrays) -> None:
    for name, head in spec.heads.items():
        if head.masked and not head.continuous:
            view[f"action/{name}"][:] = view[f"mask/{name}"].argmax(-1)


def repeats(game: Game, spec: EnvSpec, first: list[Step]) -> bool:
    """Whether it gives the steps `first` again. One that fails now is left to fail in the run."""
    with contextlib.suppress(Exception):
        return [step.seen for step in first_steps(game, spec)] == [step.seen for step in first]
    return True


def starts_alike(make: Callable[[], Game], spec: EnvSpec) -> bool:
    """Whether two new environments give the same first steps."""
    with contextlib.suppress(Exception):
        with contextlib.closing(make()) as game:
            first = list(first_steps(game, spec))
        with contextlib.closing(make()) as game:
            return repeats(game, spec, first)
    return False


def interference(make: Callable[[], Game], spec: EnvSpec) -> str | None:
    """How a second environment in the process harms the first, if it does.

    One that does not repeat itself from a seed cannot be told apart, and passes.
    """

    def play(count: int) -> list[int | str]:
        seen: list[int | str] = []
        with contextlib.ExitStack() as opened:
            games = [opened.enter_context(contextlib.closing(make())) for _ in range(count)]
            plays = [first_steps(game, spec, seed) for seed, game in enumerate(games)]
            try:
                seen.extend(first.seen for first, *_ in itertools.zip_longest(*plays) if first)
            except Exception as error:
                seen.append(type(error).__name__)
        return seen

    alone = play(1)
    try:
        together = play(2)
    except Exception as error:
        return f"making a second raises {type(error).__name__}: {error}"
    if together != alone and (play(1), play(2), play(1)) == (alone, together, alone):
        return "the same seed and actions give another episode when a second is stepped beside it"
    return None
