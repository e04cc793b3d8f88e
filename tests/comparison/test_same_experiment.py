"""Runs are pooled only if they are the same experiment, and a report replaces no other."""

import json
import shutil
import sys
from dataclasses import replace
from pathlib import Path

import pytest
from support.agents import configure
from support.commands import short_run

import rlplat
from rlplat.cli.main import main
from rlplat.results.comparison import compare, figures, read_experiment, read_folders
from rlplat.storage.folder import RunFolder
from rlplat.tracking.journal import Journal
from rlplat.tracking.tracker import Tracker
from rlplat.tracking.uri import resolve

BONUS = """
import gymnasium

class Bonus(gymnasium.RewardWrapper):  # {comment}
    def reward(self, reward):
        return reward + {bonus}
"""
FROZEN = {"opponent.kind": "frozen"}


@pytest.fixture(scope="module")
def cfg():
    return configure("ppo", "cartpole", "total_steps=100", "eval.episodes=10")


@pytest.fixture
def write(cfg):
    """Stores a finished run, by default of a new seed, with more in its summary."""

    def write(seed=None, steps=100, result=None, metrics=None, origin=None, **summary):
        number = len(list(Path().glob("runs/*")))
        folder = RunFolder(f"runs/{number}")
        folder.create(replace(cfg, seed=number if seed is None else seed), **(origin or {}))
        result = {"return_mean": float(number), "episodes": 10} | (result or {})
        logged = {"eval/return": result["return_mean"]} | (metrics or {})
        Journal(folder.metrics).append(steps, 1.0, logged)
        folder.save_summary({"status": "finished", "steps": steps, "eval": result} | summary)

    return write


def compared(*changes, **options):
    """Each of `changes` is laid over one run's settings."""
    runs = read_folders([Path("runs")])
    for run, change in zip(runs, changes, strict=False):
        run.settings |= change
    return compare(runs, **options)


def seeds(comparison):
    """The seeds that are pooled, in each table."""
    return sorted(
        sorted(sorted(int(run.settings["seed"]) for run in group.scored) for group in groups)
        for groups in comparison.tasks().values()
    )


def notes(comparison):
    return "\n".join(comparison.notes)


def from_both_sources():
    by_folder = compare(read_folders([Path("runs")]))
    assert compare(read_experiment("rlplat")).to_dict() == by_folder.to_dict()
    return by_folder


def test_an_edit_to_the_environment_keeps_runs_apart_and_a_comment_does_not(mlflow, monkeypatch):
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    wrappers = "env.wrappers=[{_target_:paid_more.Bonus}]"
    for seed, (bonus, comment) in enumerate([(0, "first"), (0, "reworded"), (100, "first")]):
        Path("paid_more.py").write_text(BONUS.format(bonus=bonus, comment=comment))
        sys.modules.pop("paid_more", None)
        rlplat.train(short_run("ppo", "cartpole", wrappers, f"seed={seed}", folder=f"runs/{seed}"))
    comparison = from_both_sources()
    assert seeds(comparison) == [[[0, 1]], [[2]]]
    assert "differ in your environment's code" in notes(comparison)
    assert seeds(compared(labels=["env_code=*=mended", "code=*=either"])) == [[[0, 1, 2]]]


def test_other_code_makes_another_method_on_the_same_task(write):
    for code in ("aa", "aa", "bb"):
        write(code=code, env_code=None)
    write()
    comparison = compared()
    assert seeds(comparison) == [[[0, 1], [2], [3]]]
    assert {g.method for g in comparison.groups} == {
        f"ppo code={x}" for x in ("aa", "bb", "unknown")
    }
    assert "differ in your code (aa, bb)" in notes(comparison)


def test_runs_with_no_record_of_their_code_stay_with_the_others_and_get_a_note(write):
    write()
    write(code="aa", env_code="aa")
    write(code_changed=False, status="failed")
    comparison = compared()
    assert seeds(comparison) == [[[0, 1]]]
    assert "1 of 2 runs have no record of their code" in notes(comparison)


def test_an_earlier_run_that_was_resumed_on_edited_code_is_kept_apart(write):
    write(code="aa")
    write(code_changed=True)
    assert seeds(compared()) == [[[0], [1]]]
    assert "runs/1 was resumed on edited code" in notes(compared())


def test_a_wrapper_of_ones_own_for_training_alone_is_no_other_task(write):
    write(code=None, env_code=None)
    write(code="aa", env_code="aa")
    shaped = {"env.wrappers": "[{'_target_': 'mine.Shaped'}]", "eval.env.wrappers": "[]"}
    assert seeds(compared({}, shaped)) == [[[0], [1]]]


@pytest.mark.parametrize(
    ("key", "more", "expected"),
    [
        ("opponent.run", FROZEN, [[[0, 1]], [[2]]]),
        ("eval.opponent", {}, [[[0, 1]], [[2]]]),
        ("opponent.run", FROZEN | {"eval.opponent": "random"}, [[[0, 1], [2]]]),
    ],
)
def test_an_opponent_is_known_by_its_weights_and_not_by_its_path(write, key, more, expected):
    for weights in ("aa", "aa", "bb"):
        write(opponents=weights)
    comparison = compared(*({key: path} | more for path in ("old/a", "copy/a", "old/a")))
    assert seeds(comparison) == expected
    assert "differ in the weights" in notes(comparison)


def test_runs_whose_frozen_opponent_was_replaced_are_kept_apart(mlflow):
    for seed in range(2):
        shutil.rmtree("rival", ignore_errors=True)
        elsewhere = [f"seed={seed + 5}", "tracking.experiment=rivals", "total_steps=20"]
        rlplat.train(short_run("ppo", "duel", *elsewhere, folder="rival"))
        settings = ["opponent=frozen", "opponent.run=rival", f"seed={seed}", "total_steps=20"]
        rlplat.train(short_run("ppo", "duel", *settings, folder=f"runs/{seed}"))
    assert seeds(from_both_sources()) == [[[0]], [[1]]]


def test_runs_whose_starting_weights_were_replaced_are_kept_apart(mlflow):
    for seed in range(2):
        shutil.rmtree("teacher", ignore_errors=True)
        elsewhere = [f"seed={seed + 5}", "tracking.experiment=teachers", "total_steps=20"]
        rlplat.train(short_run("ppo", "Cue", *elsewhere, folder="teacher"))
        settings = ["init_from=teacher", f"seed={seed}", "total_steps=20"]
        rlplat.train(short_run("ppo", "Cue", *settings, folder=f"runs/{seed}"))
    assert seeds(from_both_sources()) == [[[0], [1]]]


def test_two_spellings_of_one_task_are_pooled(mlflow):
    for seed, (number, path) in enumerate([("1", "wrappers"), ("1.0", "wrappers.common")]):
        wrapper = f"env.wrappers=[{{_target_:gymnasium.{path}.RecordEpisodeStatistics}}]"
        settings = [wrapper, f"+env.kwargs.sutton_barto_reward={number}", f"seed={seed}"]
        rlplat.train(
            short_run("ppo", "cartpole", *settings, "total_steps=20", folder=f"runs/{seed}")
        )
    assert seeds(from_both_sources()) == [[[0, 1]]]


def test_runs_whose_secret_had_another_value_are_kept_apart(mlflow, monkeypatch):
    for seed, value in enumerate(["one-word", "one-word", "another-word"]):
        monkeypatch.setenv("LAB_TOKEN", value)
        monkeypatch.setenv("NOTE_TOKEN", f"note-{seed}")
        settings = ["+env.kwargs.sutton_barto_reward=${oc.env:LAB_TOKEN}", "total_steps=20"]
        settings += ["+tracking.tags.note=${oc.env:NOTE_TOKEN}", f"seed={seed}"]
        rlplat.train(short_run("ppo", "cartpole", *settings, folder=f"runs/{seed}"))
    comparison = from_both_sources()
    assert seeds(comparison) == [[[0, 1]], [[2]]]
    assert "differ in the value of env.kwargs.sutton_barto_reward" in notes(comparison)
    assert "unseen" not in notes(comparison)
    assert "-word" not in json.dumps(comparison.to_dict())


def test_episodes_that_were_cut_are_noted_from_mlflow_too(mlflow):
    rlplat.train(short_run("ppo", "cartpole", "eval.max_steps=3", folder="runs/0"))
    assert "ppo: 2 of 2 evaluation episodes were cut" in notes(from_both_sources())


def test_scores_against_different_opponents_are_not_ranked_together(write):
    for _ in range(3):
        write()
    kinds = [{"opponent.kind": kind} for kind in ("none", "pool", "random")]
    assert seeds(compared(*kinds)) == [[[0]], [[1], [2]]]


def test_scores_at_different_stages_of_a_curriculum_are_not_pooled(write):
    for stage in (0.99, 1.0, 0.5):
        write(metrics={"schedule/env/length": stage})
    assert seeds(compared()) == [[[0, 1]], [[2]]]
    assert seeds(compared(*[{"eval.env.schedules.length": "None"}] * 3)) == [[[0, 1, 2]]]


def test_an_input_file_is_known_by_its_contents_in_mlflow_too(mlflow):
    for seed, text in enumerate(["a,b", "a,b", "a,c"]):
        folder = RunFolder(f"runs/{seed}")
        folder.inputs.mkdir(parents=True)
        (folder.inputs / "roads.csv").write_text(text)
        tracker = Tracker(folder, resolve(None), "rlplat")
        params = {"agent.name": "ppo", "env.name": "routing", "env.graph": "/maps/roads.csv"}
        tracker.start(params | {"seed": seed, "total_steps": 1}, {})
        tracker.log(1, 1.0, {"eval/return": 1.0, "perf/train_seconds": 1.0})
        tracker.close("finished")
    assert seeds(compare(read_experiment("rlplat"))) == [[[0, 1]], [[2]]]


def test_a_seed_counts_once_though_it_was_copied_or_branched_from(write):
    write(seed=0, origin={"resumed_from": {"step": 50}})
    write(seed=0)
    write(seed=1)
    shutil.copytree("runs/2", "runs/3")
    (group,) = compared().groups
    assert ([run.place for run in group.scored], group.left_out) == (
        ["runs/1", "runs/2"],
        {"repeated": 2},
    )


def test_cut_and_dropped_episodes_and_unequal_evaluations_get_notes(write):
    write(result={"cut": 3, "dropped": 0})
    write(result={"cut": 1, "dropped": 2})
    write()
    found = notes(compared({}, {}, {"eval.episodes": "2"}))
    assert "ppo: 4 of 20 evaluation episodes were cut" in found
    assert "ppo: 2 of 20 evaluation episodes met a NaN" in found
    assert "Evaluations are unequal: eval.episodes is 2 or 10." in found
    other = {"agent.name": "dqn", "eval.max_steps": "5"}
    assert "Evaluations are unequal: eval.max_steps is 5 or " in notes(compared(other))


def test_runs_that_reached_one_total_steps_had_equal_budgets(write):
    write(steps=100)
    write(steps=256)
    assert "Budgets" not in notes(compared({"max_time": "60.0"}))
    write(steps=70)
    assert "Budgets are unequal: runs had from 70 to 100 steps" in notes(compared())


@pytest.mark.parametrize("usual", ["comparison", "runs/report"])
def test_a_report_replaces_only_one_that_out_names(write, usual, monkeypatch, messages):
    for name in ("scores_figure", "profiles_figure"):
        monkeypatch.setattr(figures, name, lambda _: None)
    if usual == "comparison":
        monkeypatch.setattr(figures, "curves_figure", lambda _: None)
    write(code="aa")
    write(code="bb")
    if usual == "runs/report":
        Path("runs/sweep.json").write_text(json.dumps({"jobs": []}))
    for label in ("ppo=First", "ppo=Second", "ppo=First"):
        assert main(["compare", "runs", "--label", label]) == 0
        assert "Second" not in Path(usual, "scores.csv").read_text()
    assert "Second" in Path(f"{usual}-2/scores.csv").read_text()
    assert not Path(f"{usual}-3").exists()
    assert messages.messages[-1].startswith(f"Wrote {usual}/report.html")

    assert main(["compare", "runs/0", "--out", usual]) == 0
    assert "First" not in Path(usual, "scores.csv").read_text()
    assert not Path(usual, "improvement.csv").exists()
