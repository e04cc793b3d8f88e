"""What `best.ckpt` holds, and that evaluating again loses none of it."""

from pathlib import Path

import pytest
import torch
from support.scoring import best, printed, train

import rlplat

pytestmark = pytest.mark.usefixtures("mlflow")
COLLAPSE = ["+callbacks.puppet._target_=support.scoring.Puppet", "+callbacks.puppet.until=50"]


def same_weights(one, other):
    return all(torch.equal(x, other["state_dict"][name]) for name, x in one["state_dict"].items())


def test_evaluating_again_by_another_metric_keeps_the_earlier_best(mlflow):
    run_id = train("Lever", *COLLAPSE, "eval.every=32")["mlflow_run_id"]
    first = best()
    assert first["eval"]["return_mean"] == 10

    rlplat.resume("run", ["eval.metric=length"])
    rlplat.resume("run", ["eval.metric=return"])
    for folder in ("run/checkpoints", mlflow.download_artifacts(run_id, "checkpoints", ".")):
        kept = [torch.load(path, weights_only=True) for path in Path(folder).glob("best*.ckpt")]
        assert sorted(saved["eval"]["length_mean"] for saved in kept) == [1, 5]
        assert any(same_weights(first, saved) for saved in kept)


def test_the_earlier_best_is_scored_again_before_it_gives_way(capsys):
    train("Lever", *COLLAPSE, "eval.every=32")
    first = best()
    limit = "eval.env.wrappers=[{_target_:gymnasium.wrappers.TimeLimit,max_episode_steps:3}]"
    summary = rlplat.resume("run", [limit])
    assert same_weights(first, best()) and summary["best"]["step"] == first["counts"]["steps"]
    said = capsys.readouterr().out
    assert "rlplat eval run/checkpoints/best.ckpt" in said and "Train it longer" not in said
    rlplat.resume("run", ["eval.episodes=0", "eval.metric=length"])
    assert same_weights(first, best())


def test_weights_that_break_the_simulator_to_save_its_costs_are_not_the_best():
    summary = train("Toll", *COLLAPSE, "eval.every=32")
    assert (best()["eval"]["return_mean"], best()["eval"]["dropped"]) == (-6, 0)
    assert "best" not in summary


def test_a_score_from_other_settings_does_not_hold_its_place():
    earlier = train("Cliff", "eval.max_steps=6")["steps"]
    summary = rlplat.resume("run", ["eval.max_steps=2", "total_steps=128"])
    assert best()["counts"]["steps"] == summary["steps"]
    assert Path(f"run/checkpoints/best_{earlier}.ckpt").exists()


def test_the_summary_praises_the_best_only_by_episodes_that_did_not_choose_it():
    train("Lottery", "eval.episodes=30")
    lucky = best()
    lucky["eval"]["return_mean"] = 50.0
    torch.save(lucky, "run/checkpoints/best.ckpt")
    assert "best" not in rlplat.resume("run", ["total_steps=128"])


def test_under_a_curriculum_the_best_is_of_the_latest_stage():
    stairs = "env.schedules.height=[[0,0.0],[64,2.0]]"
    train("Stairs", stairs, "eval.every=32", "total_steps=96")
    assert best()["eval"]["return_mean"] == -2


def test_within_one_stage_of_a_curriculum_the_best_stays():
    fixed = "env.schedules.age=[[0,1],[8,0]]"
    train("Lever", *COLLAPSE, "eval.every=32", fixed)
    assert best()["eval"]["return_mean"] == 10


@pytest.mark.parametrize("stakes", ["zero_sum", "prize"])
def test_self_play_of_constant_sum_is_scored_against_a_fixed_opponent(stakes, capsys):
    summary = train("guess", "eval.episodes=20", stakes=stakes)
    assert best()["eval"]["return_std"] > 0
    assert summary["eval"] == printed(capsys, "eval", "run", "eval.opponent=random")
    assert printed(capsys, "eval", "run", "eval.opponent=none")["return_std"] == 0


@pytest.mark.parametrize("stakes", ["own", "wages"])
def test_self_play_in_which_nobody_gains_at_anothers_cost_is_scored_as_it_is(stakes):
    assert "win_rate" not in train("guess", stakes=stakes)["eval"]
