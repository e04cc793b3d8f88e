"""Every episode that an evaluation starts is in its score, and the broken ones are counted."""

from pathlib import Path

import gymnasium
import numpy as np
import pytest
from support.agents import configure, started
from support.scoring import printed, train

import rlplat
from rlplat.cli.main import main

pytestmark = pytest.mark.usefixtures("mlflow")


def test_episodes_that_meet_a_nan_are_scored_as_failures_and_counted(mlflow, capsys):
    summary = train("Cliff", "eval.episodes=40", "eval.env.kwargs.fault=observation")
    result = summary["eval"]
    assert 0.25 < result["success_rate"] < 0.75
    dropped = round(40 * (1 - result["success_rate"]))
    assert (result["episodes"], result["dropped"], result["cut"]) == (40, dropped, 0)
    assert mlflow.get_run(summary["mlflow_run_id"]).data.metrics["eval/dropped"] == dropped
    assert f"({dropped} dropped" in capsys.readouterr().out

    for fault, paid in (("observation", 3), ("reward", 2), ("reset", 0)):
        again = printed(capsys, "eval", "run", f"env.kwargs.fault={fault}")
        assert (again["episodes"], again["dropped"]) == (40, dropped)
        assert again["success_rate"] == result["success_rate"]
        assert again["return_mean"] == pytest.approx((paid * dropped + 6 * (40 - dropped)) / 40)

    whole = printed(capsys, "eval", "run", "env.kwargs.fault=last")
    assert (whole["success_rate"], whole["dropped"]) == (1, 0)

    assert printed(capsys, "eval", "run", "--record", "play.npz") == result
    with np.load("play.npz") as data:
        assert np.bincount(data["episode"], data["reward"]).mean() == result["return_mean"]
        assert data["truncated"].sum() == dropped and np.isfinite(data["next_obs"]).all()


def test_an_episode_that_ends_its_worker_is_counted():
    Path("armed").touch()
    workers = ["hardware.num_workers=1", "agent.num_envs=1", "eval.episodes=8"]
    summary = train("Cliff", *workers, "eval.env.kwargs.fault=exit")
    assert summary["worker_restarts"] == 1
    assert (summary["eval"]["success_rate"], summary["eval"]["dropped"]) == (7 / 8, 1)


def test_episodes_that_the_step_limit_cuts_are_counted_and_a_time_limit_is_no_cut(mlflow, capsys):
    summary = train("Cliff", "eval.episodes=12", "eval.max_steps=4")
    assert (summary["eval"].get("cut"), summary["eval"]["length_mean"]) == (12, 4)
    assert mlflow.get_run(summary["mlflow_run_id"]).data.metrics["eval/cut"] == 12
    assert "(12 cut short)" in capsys.readouterr().out
    assert printed(capsys, "eval", "run", "eval.max_steps=6")["cut"] == 0
    limit = "env.wrappers=[{_target_:gymnasium.wrappers.TimeLimit,max_episode_steps:2}]"
    assert printed(capsys, "eval", "run", limit)["cut"] == 0


@pytest.mark.slow
def test_atari_games_that_end_at_the_frame_limit_are_counted():
    with started(configure("ppo", "atari", "env.max_frames=80", "eval.episodes=2")) as module:
        assert module.evaluate().get("cut") == 2


def test_a_broken_game_is_a_loss_in_an_evaluation_and_a_draw_in_a_tournament(capfd):
    train("guess", "eval.episodes=0")
    broken = ["+env.kwargs.breaks=true", "--episodes=40"]
    result = printed(capfd, "eval", "run", "eval.opponent=run", *broken)
    assert 0.25 < result["loss_rate"] < 0.75  # Whole games against itself are all drawn.
    assert result["dropped"] == round(40 * result["loss_rate"])

    held = printed(capfd, "tournament", "run", "random", "eval.max_steps=2", "--jobs=1", *broken)
    assert 10 < held["dropped"] == 40 - held["cut"] <= held["matches"][0]["draws"]
    assert "count as draws" in held["notes"][0] and "were cut" in held["notes"][1]


def test_a_checkpoint_that_was_kept_for_its_score_plays_other_episodes(capsys):
    keeper = ["+callbacks.top._target_=lightning.pytorch.callbacks.ModelCheckpoint"]
    keeper += ["+callbacks.top.monitor=eval/return", "+callbacks.top.mode=max"]
    own = train("Lottery", "eval.episodes=8", *keeper)["eval"]
    assert printed(capsys, "eval", "run") == own
    held_out = printed(capsys, "eval", "run/checkpoints/best.ckpt")
    assert held_out["return_mean"] != own["return_mean"]
    (top,) = Path("run/model_checkpoints").rglob("*.ckpt")
    assert printed(capsys, "eval", str(top)) == held_out

    seeded = [printed(capsys, "eval", "run", f"--seed={seed}") for seed in (0, 1, 0)]
    assert seeded[0] == seeded[2]
    assert len({result["return_mean"] for result in (own, held_out, *seeded)}) == 4
    assert main(["eval", "run", "--seed=-1"]) == 2


class Levels(gymnasium.Env):
    """Each reset moves on to the next of five levels, which pays its number."""

    observation_space, action_space = gymnasium.spaces.Discrete(1), gymnasium.spaces.Discrete(2)
    level = -1

    def reset(self, seed=None, options=None):
        self.level = (self.level + 1) % 5
        return 0, {}

    def step(self, action):
        return 0, float(self.level), True, False, {}


def test_an_environment_that_goes_through_its_levels_is_scored_on_all_of_them(mlflow):
    settings = ["agent=ppo", "agent.unroll_length=4", "total_steps=8", "eval.episodes=10"]
    assert rlplat.train(settings, env=Levels)["eval"]["return_mean"] == 2
