"""Whole weights are enough to go on from, and an edit is honoured or refused."""

import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from support.agents import brief, configure, learn, started
from support.commands import Command, saved, short_run, summary

import rlplat
from rlplat.errors import Refusal
from rlplat.storage import checkpoints
from rlplat.storage.atomic import read_json
from rlplat.storage.folder import RunFolder

pytestmark = pytest.mark.usefixtures("mlflow")


def cut_short(path, share=0.6):
    data = Path(path).read_bytes()
    Path(path).write_bytes(data[: int(len(data) * share)])


def test_each_other_file_is_rebuilt_or_done_without(mlflow, messages):
    stop = "callbacks.stop={_target_:support.callbacks.StopAt,step:100000}"
    rlplat.train(short_run("dqn", "cartpole", "checkpoint.every=50", stop))
    config, origin = Path("run/config.yaml"), read_json(Path("run/origin.json"))
    damages = {
        "steps that are left": lambda: min(Path("run/checkpoints/replay").iterdir()).unlink(),
        "summary.json is damaged": lambda: cut_short("run/summary.json"),
        "origin.json was gone or damaged": lambda: cut_short("run/origin.json"),
        "config.yaml was gone": config.unlink,
        "cut short, and is rebuilt": lambda: config.write_text(
            config.read_text().partition("\ncallbacks:")[0] + "\ncallb"
        ),
        "Only weights are left": lambda: [
            cut_short(path) for path in Path("run/checkpoints").glob("[ls]*.ckpt")
        ],
    }
    for notice, damage in damages.items():
        before = summary()
        steps = checkpoints.read(Path("run/checkpoints/best.ckpt"))["counts"]["steps"]
        damage()
        messages.clear()
        after = rlplat.resume("run", [f"total_steps={before['steps'] + 60}"])
        assert notice in messages.text
        assert after["resumed_from_step"] == (steps if "weights" in notice else before["steps"])
        assert after["updates"] > 0
        assert after["mlflow_run_id"] == before["mlflow_run_id"]
    assert "stop" in saved()["config"]["callbacks"]
    assert read_json(Path("run/origin.json"))["working_folder"] == origin["working_folder"]
    for path in Path("run/checkpoints").glob("*.ckpt"):
        cut_short(path)
    with pytest.raises(Refusal, match="from a backup") as refusal:
        rlplat.resume("run", ["total_steps=1000"])
    assert "remove" not in str(refusal.value)


@pytest.mark.parametrize(
    "settings",
    [
        ["dqn", "agent.prioritised=true", "agent.n_step=3"],
        ["dqn"],
        ["iql", "agent.replay=episodes"],
    ],
)
def test_no_batch_holds_a_step_whose_file_is_lost(settings):
    agent, *overrides = settings
    cfg, folder = configure(agent, "Counter", *brief(agent), *overrides), Path("replay")
    with started(cfg) as module:
        for steps in (200, 300, 500):
            learn(module, steps)
            state = checkpoints.detached(module.training_state(folder))
    whole = module.replay.arrays["valid"].sum()
    (folder / state["replay_files"][1]).unlink()
    with started(cfg) as module:
        module.load_progress(state["progress"], folder)
        assert 50 < module.replay.arrays["valid"].sum() < whole - 50
        batch = module.sampler.draw(2000)
    valid, count = batch["valid"][:-1], batch["obs/obs"][..., 0]
    span = batch.get("extra/span", np.ones_like(count))[:-1]
    going_on = valid & ~batch["terminated"][:-1]
    assert valid[0].all()
    assert (np.diff(count, axis=0) == span)[going_on].all()


def test_an_edit_of_what_is_learnt_is_refused_and_one_of_evaluation_is_honoured(mlflow):
    stop = "callbacks.stop={_target_:support.callbacks.StopAt,step:100}"
    first = rlplat.train(short_run("ppo", "Counter", stop, lengths=[5, 9]))
    config = Path("run/config.yaml")
    text = config.read_text()
    for old, new in (("seed: 0", "seed: 1"), ("- 9", "- 7"), ("kwargs:", "kwargs:\n    more: 1")):
        config.write_text(text.replace(old, new))
        with pytest.raises(Refusal, match="Put that value back"):
            rlplat.resume("run")
    config.write_text(text)
    again = rlplat.resume("run", ["eval.episodes=7"])
    assert again["eval"]["episodes"] == saved()["config"]["eval"]["episodes"] == 7
    assert (again["steps"], again["updates"]) == (first["steps"], first["updates"])
    metrics = mlflow.get_run(again["mlflow_run_id"]).data.metrics
    assert metrics["eval/length"] == again["eval"]["length_mean"]


def test_a_save_reads_few_checkpoints_however_many_are_kept(monkeypatch):
    folder, opened, load = RunFolder("run"), [], torch.load
    folder.replay.mkdir(parents=True)
    monkeypatch.setattr(torch, "load", lambda *a, **k: opened.append(a[0]) or load(*a, **k))
    for step in range(40):
        (folder.replay / str(step)).touch()
        files = [str(n) for n in range(max(0, step - 2), step + 1)]
        checkpoints.write({"replay_files": files}, checkpoints.numbered_path(folder, step))
        opened.clear()
        checkpoints.prune(folder, 30, step)
        assert len(opened) <= 4
    assert len(folder.numbered()) == 30
    assert sorted(int(path.name) for path in folder.replay.iterdir()) == list(range(8, 40))


@pytest.mark.slow
def test_a_run_played_from_elsewhere_finds_its_code_or_says_where_it_was(monkeypatch, tmp_path):
    Path("project").mkdir()
    Path("project/far_away.py").write_text(
        "from rlplat.algorithms.ppo import Ppo\n\nclass Mine(Ppo):\n    pass\n"
    )
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path}/mlflow.db")
    monkeypatch.setattr(sys, "path", sys.path[:])
    monkeypatch.chdir("project")
    Command("train", *short_run("ppo", "cartpole", "agent.loss=far_away.Mine")).wait()
    run_id = summary()["mlflow_run_id"]
    shutil.rmtree("run")
    monkeypatch.chdir(tmp_path)
    Command("eval", run_id).wait()
    Path("project/far_away.py").unlink()
    shutil.rmtree(next(tmp_path.rglob(f"{run_id}/artifacts/code")))
    assert f"trained from {tmp_path / 'project'}" in Command("eval", run_id).wait(2)


def test_stale_files_give_way_to_the_newest_checkpoint_and_new_arguments_to_a_state():
    stopping = ["callbacks=early_stopping", "callbacks.early_stopping.patience=9", "eval.every=100"]
    rlplat.train(short_run("ppo", "cartpole", *stopping))
    old = {x: Path("run", x).read_bytes() for x in ("checkpoints/last.ckpt", "summary.json")}
    steps = rlplat.resume("run", ["total_steps=300", "callbacks.early_stopping.patience=50"])[
        "steps"
    ]
    assert [state["patience"] for state in saved()["callbacks"].values()] == [50]
    for name, contents in old.items():
        Path("run", name).write_bytes(contents)
    assert rlplat.resume("run")["resumed_from_step"] == steps
