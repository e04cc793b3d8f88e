"""A tournament's game, its players, and how its episodes begin."""

from __future__ import annotations

import contextlib
import dataclasses
import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from rlplat.config import Config, EnvConfig
from rlplat.config.envs import TASK_KEYS
from rlplat.config.run import MAX_EVAL_EPISODES, flatten
from rlplat.config.secret_hashes import require_as_trained
from rlplat.envs.checks.first_steps import PROBE_STEPS, first_steps
from rlplat.envs.source import EnvSource, probe
from rlplat.envs.teams import sides_of
from rlplat.errors import Refusal
from rlplat.experience.contestants import Contestant, Trained
from rlplat.modules.opponents import Opponents, is_run
from rlplat.modules.wrapper_check import require_wrappers, trained_behind
from rlplat.results.policy import open_saved
from rlplat.results.tournament.entries import Entry, entries
from rlplat.system.seeding import global_generators
from rlplat.tracking.uri import database_of, resolve

USUAL_EPISODES = 100
USUAL_OPENING = 2
TRIED_SEEDS = 8
EVAL_KEYS = ("eval.episodes", "eval.greedy", "eval.max_steps", "eval.env")
NOT_THE_GAME = (
    "env.wrappers",
    "env.log_info",
    "env.keep_info",
    "env.clip_rewards",
    "env.auto_install",
)


@dataclass
class Rules:
    cfg: Config
    """Its `eval.episodes` are those of each pair, and its `tracking.uri` is where results go."""
    source: EnvSource
    entries: list[Entry]
    players: list[Contestant]
    opening: int
    """The steps at the start of each episode in which every seat moves at random."""
    repeats: bool
    """Every episode starts alike, so two players that never vary repeat their game."""
    notes: list[str]

    @property
    def game(self) -> str:
        env = self.cfg.env
        named = (getattr(env, key, None) for key in TASK_KEYS)
        return " ".join(map(str, filter(None, [env.name, *named])))


def rules_for(
    names: Sequence[str],
    overrides: Sequence[str] = (),
    episodes: int | None = None,
    seed: int = 0,
    opening: int | None = None,
    uri: str | None = None,
) -> Rules:
    """The game is that of the first run among `names`, with `overrides` of `env.*` and `eval.*`."""
    notes: list[str] = []
    keys, listed = _keys(overrides), entries(names, notes)
    if episodes is not None and "eval.episodes" in keys:
        raise Refusal("--episodes and eval.episodes say the same. Give one of them.")
    saved = open_saved(next(entry.name for entry in listed if is_run(entry.name)), uri)
    cfg, trained_in = saved.cfg, saved.cfg.env
    if overrides or cfg.eval.env:
        from rlplat.runs.compose.playing import for_playing

        cfg = for_playing(cfg, overrides)
    if "eval.episodes" not in keys:
        cfg.eval.episodes = USUAL_EPISODES if episodes is None else episodes
    if cfg.eval.episodes % 2 or not 2 <= cfg.eval.episodes <= MAX_EVAL_EPISODES:
        raise Refusal(
            f"A pair cannot play {cfg.eval.episodes:,} episodes. Give an even number from 2 to "
            f"{MAX_EVAL_EPISODES:,}, since the players change places halfway."
        )
    cfg.seed, cfg.hardware.num_workers = seed, 0
    cfg.tracking.uri = resolve(uri or _if_still_there(saved.uri))
    require_as_trained(cfg, "env")
    source = probe(cfg.env, ask_state=False)
    if len(sides_of(source.spec)) < 2:
        raise Refusal(
            f"env={cfg.env.name} has one side, so its players cannot meet.\n"
            "To rank runs by their own scores, use rlplat compare."
        )
    opponents = Opponents(source, uri)
    players = [opponents.named(entry.name) for entry in listed]
    runs = opponents.settings
    if not all(trained_behind(settings, trained_in) for settings in runs.values()):
        for name, settings in runs.items():
            require_wrappers(name, settings, cfg.env)
    for entry in listed:
        if entry.name in runs and (changed := _differences(runs[entry.name].env, trained_in)):
            notes.append(f"{entry.label} was trained with another {changed} than the first run.")
    if "eval.greedy" in keys:
        players = [
            dataclasses.replace(x, greedy=cfg.eval.greedy) if isinstance(x, Trained) else x
            for x in players
        ]
    alike, steps = _first_steps(source)
    if opening is None:
        opening = USUAL_OPENING * (alike and source.spec.turn_based and steps == PROBE_STEPS)
    elif opening >= steps and steps < PROBE_STEPS:
        notes.append(f"A game can be over in {steps} steps, and so within the random opening.")
    return Rules(cfg, source, listed, players, opening, alike and not opening, notes)


def _differences(env: EnvConfig, other: EnvConfig) -> str:
    """The settings that make them two games."""
    ours, theirs = (flatten({"env": dataclasses.asdict(x)}) for x in (env, other))
    keys = [key for key in ours | theirs if ours.get(key, {}) != theirs.get(key, {})]
    return ", ".join(key for key in keys if not key.startswith(NOT_THE_GAME))


def _keys(overrides: Sequence[str]) -> list[str]:
    keys = [line.partition("=")[0].lstrip("+") for line in overrides]
    for line, key in zip(overrides, keys, strict=True):
        parts = key.split(".")
        if parts[0] != "env" and ".".join(parts[:2]) not in EVAL_KEYS:
            raise Refusal(
                f"{line} is neither a run nor a setting that can be given here.\n"
                f"A tournament takes env.* and {', '.join(EVAL_KEYS)}.*, and the options in --help."
            )
    return keys


def _if_still_there(uri: str | None) -> str | None:
    """A run that was copied from another machine names a file of that machine."""
    database: Path | None = database_of(uri) if uri else None
    return None if database and not database.is_file() else uri


def _first_steps(source: EnvSource) -> tuple[bool, int]:
    """Whether the same actions start the same game from every seed, and how many were taken."""
    if source.vectorised:
        return False, 0
    assert source.make is not None
    starts = set()
    with global_generators(0), contextlib.closing(source.make("eval")) as game:
        for seed in range(TRIED_SEEDS):
            steps = itertools.islice(first_steps(game, source.spec, seed), PROBE_STEPS + 1)
            starts.add(tuple(step.seen for step in steps))
            if len(starts) > 1:
                break
    return len(starts) == 1, min(map(len, starts)) - 1
