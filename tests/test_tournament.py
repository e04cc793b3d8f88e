"""Runs and bots are played each against each, and rated."""

import csv
import dataclasses
import json
import os
import shutil
import threading
from collections import deque
from pathlib import Path

import pytest
from support.commands import short_run, summary

import rlplat
from rlplat.cli.main import main
from rlplat.errors import Refusal
from rlplat.experience.contestants import Scripted, Uniform
from rlplat.results.tournament import matches
from rlplat.results.tournament.entries import Entry, entries
from rlplat.results.tournament.rules import rules_for
from rlplat.results.tournament.standings import standings
from rlplat.system.processes.pool import LOST, InlinePool
from rlplat.tracking import store, tracker

PERFECT = Scripted({"_target_": "support.nim.Perfect"})
ONE_PILE = "+env.kwargs.piles=[8]"


@pytest.fixture(scope="module")
def trained(tmp_path_factory, empty_store):
    home = tmp_path_factory.mktemp("trained")
    shutil.copy(empty_store, home / "mlflow.db")
    common = ["total_steps=40", "eval.episodes=0", f"tracking.uri=sqlite:///{home}/mlflow.db"]
    rlplat.train(short_run("ppo", "nim", *common, folder=home / "a"))
    only_red = ["opponent=random", "opponent.teams=[blue]", "agent.policies=by_team"]
    rlplat.train(short_run("ppo", "duel", *common, *only_red, folder=home / "red"))
    return home


@pytest.fixture(autouse=True)
def runs(trained, working_folder):
    for name in ("a", "red"):
        shutil.copytree(trained / name, name)
    shutil.copytree("a", "b")


def joined(rules, **players):
    rules.entries += [Entry(name, name) for name in players]
    rules.players += players.values()
    return rules


def held(rules, jobs=1, advance=lambda: None):
    legs = matches.schedule(rules)
    return standings(rules, legs, matches.play(rules, legs, jobs, advance))


def test_the_command_gives_json_files_and_a_run_with_a_users_text_as_text(trained, capfd):
    odd, uri = "=<b>$x^$", f"sqlite:///{trained}/mlflow.db"
    Path("b").rename(odd)
    run_id = summary("a")["mlflow_run_id"]
    assert main(["tournament", "random", odd, run_id, "--uri", uri, "--episodes=20", "--json",
                 "--jobs=1", "eval.greedy=false", "env.id=support.nim"]) == 0  # fmt: skip
    result = json.loads(capfd.readouterr().out)
    ratings = {x["player"]: x["elo"] for x in result["players"]}
    assert set(ratings) == {"random", odd, run_id[:8]}
    assert list(ratings.values()) == sorted(ratings.values(), reverse=True)
    assert [x["wins"] + x["losses"] for x in result["matches"]] == [20] * 3
    page = Path("tournament/tournament.html").read_text()
    assert "<b>" not in page and "=&lt;b&gt;$x^$" in page and "data:image/png" in page
    with Path("tournament/ratings.csv").open() as file:
        assert {x["player"]: float(x["elo"]) for x in csv.DictReader(file)}[f"'{odd}"] == ratings[
            odd
        ]
    client = store.connect(uri)
    run = client.get_run(result["mlflow_run_id"])
    assert run.info.status == "FINISHED" and run.data.metrics["elo/random"] == ratings["random"]
    assert len(run.data.metrics) == 14 and run.data.params["episodes"] == "20"
    kept = {file.path for file in client.list_artifacts(run.info.run_id)}
    assert kept == {file.name for file in Path("tournament").iterdir()}


def test_perfect_play_comes_first_and_seats_are_shared_evenly():
    rules = rules_for(["a", "random"], episodes=42)
    result = held(joined(rules, perfect=PERFECT, twin=PERFECT))
    assert {x["player"] for x in result.players[:2]} == {"perfect", "twin"}
    assert result.players[1]["low"] > result.players[2]["high"]
    twins = result.against()["perfect", "twin"]  # Whoever starts wins.
    assert (twins["wins"], twins["losses"]) == (21, 21)


class DiesOnce(Uniform):
    """It ends the first worker that it is sent to."""

    def __reduce__(self):
        if Path("died").exists():
            return Uniform, ()
        Path("died").touch()
        return os._exit, (1,)


@pytest.mark.slow
def test_workers_give_the_same_result_even_if_one_dies(messages):
    rules = joined(rules_for(["a", "b"], ["eval.greedy=false"], 20), mortal=DiesOnce())
    alone = held(rules)
    assert held(rules, jobs=2) == alone
    assert "exited with status 1" in messages.text
    rules.cfg.seed = 1
    assert held(rules).matches != alone.matches


def test_a_leg_that_ends_every_worker_is_given_up():
    class Dying(InlinePool):
        def receive(self):
            return 0, LOST if self._calls.popleft()[1][0].away == 2 else [1, 0, 0]

    played, legs = matches.Played(), [matches.Leg(0, 2, 1), matches.Leg(0, 1, 1)]
    matches._keep_busy(Dying({}), [Uniform()] * 3, deque(legs), played, lambda: None)
    assert list(played.counts) == legs[1:] and "died or hung" in played.failures[0, 2]


def test_a_player_that_raises_costs_only_its_own_matches():
    broken = Scripted({"_target_": "support.duel.Knower"})
    result = held(joined(rules_for(["a", "random"], episodes=4), broken=broken))
    assert not result.complete and {x["player"] for x in result.players} == {"a", "random"}
    assert result.notes[0].startswith("a against broken is left out: AttributeError")
    assert "broken finished no match, and has no rating." in result.notes


def test_an_interrupt_keeps_the_matches_that_were_finished():
    countdown = [0, 1, 1]

    def advance():
        if not countdown.pop():
            raise KeyboardInterrupt

    result = held(rules_for(["a", "b", "random"], episodes=4), advance=advance)
    assert len(result.matches) == 1 and "lacks 2 of its matches" in result.notes[0]


def test_a_store_that_fails_or_hangs_does_not_lose_the_table(capfd, messages, monkeypatch):
    command = ["tournament", "a", "random", "--episodes=4", "--jobs=1", "--uri=sqlite:///bad.db"]
    Path("bad.db").write_text("no database")
    release = threading.Event()
    monkeypatch.setattr(tracker, "PATIENCE_SECONDS", 0.05)
    monkeypatch.setattr(store, "connect", lambda uri: release.wait())
    assert main(command) == 0
    release.set()
    assert "95% interval" in capfd.readouterr().out and "took more than 0.05 s" in messages.text
    monkeypatch.setattr(tracker, "PATIENCE_SECONDS", 30)
    monkeypatch.setattr(store, "connect", lambda uri: Path("bad.db/x").touch())
    assert main([*command, "--json"]) == 0
    assert json.loads(capfd.readouterr().out)["mlflow_run_id"] is None
    assert "Not a directory" in messages.text


def test_only_a_game_that_always_starts_alike_is_opened_at_random():
    assert rules_for(["a", "b"]).opening == 0
    assert rules_for(["a", "b"], ["+env.kwargs.piles=[2]"]).opening == 0
    rules = joined(rules_for(["a", "b"], [ONE_PILE], 20), perfect=PERFECT)
    opened = held(rules).against()["perfect", "a"]
    assert rules.opening == 2
    assert opened != held(dataclasses.replace(rules, opening=0)).against()["perfect", "a"]


def test_repeats_of_one_game_do_not_narrow_an_interval():
    few, many = (held(rules_for(["a", "b"], [ONE_PILE], n, opening=0)) for n in (2, 64))
    assert [x["low"] for x in few.players] == [x["low"] for x in many.players]
    assert many.matches[0]["wins"] == 32 and "repeat their games" in many.notes[-1]


def test_a_bots_games_count_in_full_only_if_they_vary():
    def width(bot, episodes):
        rules = rules_for(["a", "b"], [ONE_PILE], episodes, opening=0)
        rules.players = [Scripted({"_target_": f"support.nim.{bot}"})] * 2
        best = held(rules).players[0]
        return best["high"] - best["low"]

    assert width("Perfect", 64) == width("Perfect", 2)
    assert width("Erratic", 64) < width("Erratic", 2) / 2


def test_a_run_plays_only_the_side_that_it_has_learnt():
    shutil.copytree("red", "other")
    result = held(rules_for(["red", "other", "random"], episodes=10))
    assert result.complete and ("red", "other") not in result.against()
    assert [x["wins"] + x["draws"] + x["losses"] for x in result.matches] == [10, 10]
    assert result.notes[0].startswith("red plays only red")
    with pytest.raises(Refusal, match="No two of these players"):
        matches.schedule(rules_for(["red", "other"]))


def test_labels_are_short_and_distinct_and_a_sweep_stands_for_its_jobs():
    for folder in ("x/run", "y/run", "sweep/0", "sweep/1", "new\nline", "z/random"):
        shutil.copytree("a", folder)
    Path("sweep/sweep.json").write_text("{}")
    Path("sweep/0/origin.json").write_text('{"name": "agent.lr=0.1"}')
    shutil.rmtree("sweep/1/checkpoints")
    step, notes = next(Path("a/checkpoints").glob("step_*")), []
    names = ["x/run", "y/run", "sweep", "new\nline", "z/random", "random", str(step), "a"]
    assert [x.label for x in entries(names, notes)] == [
        *("x/run", "y/run", "agent.lr=0.1", "new\\nline", "z/random", "random"),
        *(f"a/{summary('a')['steps']}", "a"),
    ]
    assert notes == ["sweep/1 has no checkpoint, and is left out."]


@pytest.mark.parametrize(
    ("words", "reason"),
    [
        ("a", "two players or more"),
        ("random mcts", "No run is among"),
        ("a random random", "named twice"),
        ("a a/checkpoints/last.ckpt", "named twice, also as a"),
        ("a " + " ".join(map(str, range(64))), "at most 64 players"),
        ("a nobody", "neither a bot nor a run"),
        ("a red", "red cannot play here"),
        ("a b env=cartpole", "has one side"),
        ("a b --episodes=7", "even number"),
        ("a b --episodes=4 eval.episodes=4", "Give one of them"),
        ("a b eval.opponent=random", "A tournament takes"),
        ("a b --jobs=0", "1 or more"),
        ("a b --out=a/config.yaml", "Cannot write to"),
    ],
)
def test_bad_input_is_refused_before_any_game(words, reason, messages):
    assert main(["tournament", *words.split()]) == 2
    assert reason in messages.text and "Playing" not in messages.text
