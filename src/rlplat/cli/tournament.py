"""Play runs, checkpoints and bots each against each, and rate them by Elo."""

from __future__ import annotations

import argparse
import contextlib
import dataclasses
import json
import logging
import os
import re
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from rlplat.cli.main import TRUST_CODE_HELP
from rlplat.errors import Refusal, RunFailed, writing_to
from rlplat.system.console import err, out, quiet_libraries

if TYPE_CHECKING:
    from rlplat.results.tournament.rules import Rules
    from rlplat.results.tournament.standings import Standings

log = logging.getLogger("rlplat")

USUAL_FOLDER = Path("tournament")


def main(arguments: list[str]) -> None:
    options = _parse(arguments)
    with quiet_libraries():
        with _output_to_stderr():
            rules, standings, stopped_by = _play(options)
        _report(options, rules, standings)
    if stopped_by:
        raise stopped_by
    if not standings.complete:
        raise RunFailed("Some matches failed, as the notes say. The ratings are from the others.")


def _parse(arguments: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "rlplat tournament", description=__doc__, epilog=TRUST_CODE_HELP
    )
    parser.add_argument(
        "words",
        nargs="+",
        metavar="RUN",
        help="a run folder, a checkpoint, an MLflow run id, a sweep's folder, a bot's name or "
        "random. The game is the first run's; KEY=VALUE overrides its env.* and eval.*",
    )
    parser.add_argument("--episodes", type=int, metavar="N", help="for each pair; default: 100")
    parser.add_argument(
        "--opening",
        type=int,
        metavar="STEPS",
        help="played at random as each episode starts; default: 2 in a turn-based game that "
        "always starts alike, else 0",
    )
    parser.add_argument("--jobs", type=int, metavar="N", help="processes; default: one a core")
    parser.add_argument("--seed", type=int, default=0, metavar="N", help="default: 0")
    parser.add_argument(
        "--out", type=Path, metavar="DIR", help="default: a new one, tournament/, tournament-2/, …"
    )
    parser.add_argument("--uri", help="the MLflow store of run ids, and of the tournament's run")
    parser.add_argument("--json", action="store_true", help="print the result as JSON")
    options = parser.parse_intermixed_args(arguments)
    for name, least in {"jobs": 1, "seed": 0, "opening": 0}.items():
        if (value := getattr(options, name)) is not None and value < least:
            raise Refusal(f"--{name} should be {least} or more.")
    return options


def _is_override(word: str) -> bool:
    """A sweep may name its folders `lr=0.1`."""
    return bool(re.match(r"[^/=]*=", word)) and not os.path.exists(word)  # noqa: PTH110  (any length)


def _play(options: argparse.Namespace) -> tuple[Rules, Standings, BaseException | None]:
    from rich.progress import Progress

    from rlplat.results.tournament import matches
    from rlplat.results.tournament.rules import rules_for
    from rlplat.results.tournament.standings import standings

    overrides = [word for word in options.words if _is_override(word)]
    names = [word for word in options.words if word not in overrides]
    given = (options.episodes, options.seed, options.opening, options.uri)
    rules = rules_for(names, overrides, *given)
    legs, jobs = matches.schedule(rules), options.jobs or matches.usual_jobs(rules)
    place = options.out or Path()
    with writing_to(place, "--out"):
        place.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=place).close()
    episodes = sum(leg.episodes for leg in legs)
    log.info("Playing %s episodes among %d players.", f"{episodes:,}", len(rules.players))
    with Progress(console=err, transient=True, disable=not err.is_terminal) as progress:
        task = progress.add_task("Matches", total=len(legs))
        played = matches.play(rules, legs, jobs, lambda: progress.advance(task))
    return rules, standings(rules, legs, played), played.stopped_by


def _report(options: argparse.Namespace, rules: Rules, standings: Standings) -> None:
    from rlplat.results.report_parts import fresh_folder
    from rlplat.results.tournament.record import record
    from rlplat.results.tournament.report import print_standings, write_report

    if not options.json:
        print_standings(standings)
    files: list[Path] = []
    try:
        with writing_to(options.out or USUAL_FOLDER, "--out"):
            files = write_report(standings, options.out or fresh_folder(USUAL_FOLDER))
        log.info("Wrote %s, with CSV, JSON, PNG and PDF files beside it.", files[-1])
    finally:
        if run_id := record(rules, standings, files):
            log.info("Its MLflow run is %s.", run_id)
        if options.json:
            out.print(json.dumps(dataclasses.asdict(standings) | {"mlflow_run_id": run_id}))


@contextlib.contextmanager
def _output_to_stderr() -> Iterator[None]:
    """Workers inherit the descriptor, so it is that which is moved, along with `sys.stdout`."""
    kept = os.dup(1)
    os.dup2(2, 1)
    try:
        with contextlib.redirect_stdout(sys.stderr):
            yield
    finally:
        os.dup2(kept, 1)
        os.close(kept)
