"""A run that its own evaluations have picked is scored on other episodes."""

from pathlib import Path

import pytest
from support.commands import short_run, summary, sweep
from support.scoring import printed, train

import rlplat
from rlplat.cli.main import main
from rlplat.storage.atomic import read_json
from rlplat.system.units import format_score
from rlplat.tracking import curves

pytestmark = pytest.mark.usefixtures("mlflow")


def last_logged(folder):
    points = curves.read(Path(folder, "metrics.jsonl"))[0]
    return [point.value for point in points if point.name == "eval/return"][-1]


def test_a_run_that_a_callback_stops_is_scored_on_other_episodes(mlflow, capsys):
    stop = "_target_:lightning.pytorch.callbacks.EarlyStopping,monitor:eval/return,mode:max"
    result = train("Lottery", f"+callbacks.stop={{{stop},stopping_threshold:-9}}", "eval.every=16")
    assert result["steps"] < 64
    score = result["eval"]["return_mean"]
    assert score != last_logged("run")
    assert score == printed(capsys, "eval", "run/checkpoints/best.ckpt")["return_mean"]
    assert mlflow.get_run(result["mlflow_run_id"]).data.metrics["eval/held_out/return"] == score
    Path("run/summary.json").unlink()
    assert rlplat.resume("run")["eval"] == result["eval"]


def test_a_search_cannot_rank_by_held_out_episodes(capsys):
    search = ["hydra/sweeper=optuna", "hydra.sweeper.metric=eval/held_out/return"]
    assert main(["train", "-m", *short_run("ppo", "Cue", *search, "agent.epochs=1,2")]) == 2
    assert "Try hydra.sweeper.metric=eval/return" in capsys.readouterr().err


@pytest.mark.slow
@pytest.mark.parametrize(
    "sweeper",
    [
        ["hydra/sweeper=optuna", "hydra.sweeper.n_trials=2"],
        ["hydra/sweeper=pbt", "hydra.sweeper.population=2", "hydra.sweeper.every=32"],
    ],
    ids=["search", "population"],
)
def test_a_winner_is_chosen_on_its_own_episodes_and_scored_on_others(sweeper):
    settings = ["env.id=support.scored:Lottery-v0", "total_steps=64", "hardware.parallel_jobs=1"]
    output = sweep("ppo", "gym", *sweeper, "agent.lr=interval(1e-3,1e-2)", *settings).wait()
    own = [last_logged(f"sweep/{n}") for n in range(2)]
    scores = [summary(f"sweep/{n}")["eval"]["return_mean"] for n in range(2)]
    assert not set(own) & set(scores)
    for each in read_json(Path("sweep/sweep.json")).get("rounds", [])[-1:]:
        assert [member["score"] for member in each["members"]] == own
    held_out = f"return {format_score(scores[own.index(max(own))])}"
    assert f"On held-out episodes: {held_out}" in output
    assert held_out in Path("sweep/best.yaml").read_text().splitlines()[0]
