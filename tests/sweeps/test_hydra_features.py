"""Experiments, job numbers and Hydra's callbacks in sweeps."""

import json
from pathlib import Path

import pytest
import yaml
from support.commands import Command, short_run, summary

from rlplat.errors import Refusal
from rlplat.runs.compose import App, checked
from rlplat.sweeps.checks import kind_of
from rlplat.sweeps.grid import master_of, plan_grid

RECORDER = """
import json, os
from hydra.experimental.callback import Callback

class Recorder(Callback):
    def note(self, *words):
        with open(self.file, "a") as file:
            print(json.dumps(words), file=file)

    def on_multirun_start(self, config, **kwargs):
        self.file = config.hydra.sweep.dir + "/calls"
        self.note("start")

    def on_job_start(self, config, **kwargs):
        self.note("job", config.hydra.job.num, config.seed, os.environ["JOB_SEED"])

    def on_job_end(self, config, job_return, **kwargs):
        self.note("done", job_return.overrides[0], job_return.return_value["status"])

    def on_multirun_end(self, config, **kwargs):
        self.note("end")
"""
EXPERIMENT = """# @package _global_
defaults: [override /hydra/launcher: basic]
hydra:
  mode: MULTIRUN
  sweeper: {params: {seed: "5,6"}}
  callbacks: {mine: {_target_: sweep_recorder.Recorder}}
  job: {env_set: {JOB_SEED: "seed ${seed}"}}
"""


def write(name, text):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(text)


def plan(*arguments):
    app = App(["-m", *arguments])
    return plan_grid(app, master_of(app))


def elsewhere(monkeypatch):
    Path("elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")


@pytest.mark.slow
def test_an_experiment_sweeps_with_hydras_callbacks_and_resumes_elsewhere(mlflow, monkeypatch):
    write("sweep_recorder.py", RECORDER)
    write("conf/experiment/mine.yaml", EXPERIMENT)
    settings = short_run("ppo", "cartpole", "hardware.parallel_jobs=1", "hydra.sweep.dir=sweep")
    Command("train", "+experiment=mine", *settings).wait()
    expected = [["start"], ["job", 0, 5, "seed 5"], ["done", "seed=5", "finished"]]
    expected += [["job", 1, 6, "seed 6"], ["done", "seed=6", "finished"], ["end"]]
    calls = Path("sweep/calls").absolute()
    assert list(map(json.loads, calls.read_text().splitlines())) == expected
    Path("sweep/1/summary.json").unlink()
    calls.unlink()
    elsewhere(monkeypatch)
    Command("resume", "../sweep").wait()
    assert list(map(json.loads, calls.read_text().splitlines())) == [["start"], *expected[3:]]


def test_each_job_resolves_its_own_number_and_folder():
    keys = ("job.num", "job.id", "runtime.output_dir")
    kwargs = [f"+env.kwargs.x{i}=${{hydra:{key}}}" for i, key in enumerate(keys)]
    jobs = plan("env=cartpole", "seed=1,2", "hydra.sweep.dir=sweep", *kwargs)
    assert [list(job.cfg.env.kwargs.values()) for job in jobs] == [
        [number, str(number), str(Path.cwd() / "sweep" / str(number))] for number in (0, 1)
    ]


def test_open_keys_and_groups_can_be_swept():
    optimizers = "agent.optimizer={_target_:a.B,decay:0.1},{_target_:a.C}"
    jobs = plan(optimizers, "+logger=csv,wandb", "agent.schedules.lr=[[0,1e-3],[9,0]]")
    assert [(job.cfg.agent.optimizer["_target_"], *job.cfg.logger) for job in jobs] == [
        (name, logger) for name in ("a.B", "a.C") for logger in ("csv", "wandb")
    ]
    assert [list(job.cfg.logger) for job in plan("logger=glob(*board)")] == [["tensorboard"]]


def test_jobs_that_differ_in_a_loggers_arguments_are_checked_once():
    first, second = plan("seed=1,2", "logger=csv", "logger.csv.version=${seed}")
    assert first.cfg.logger != second.cfg.logger
    assert kind_of(first.cfg) == kind_of(second.cfg)


def test_a_sweep_inside_a_sweep_is_refused():
    write("conf/experiment/mine.yaml", "# @package _global_\n")
    with pytest.raises(Refusal, match="a sweep of its own"):
        plan("+experiment=mine,cartpole_baselines")


def test_doctor_checks_every_job_of_a_sweep():
    jobs = ["hydra.mode=MULTIRUN", "agent=ppo,dqn", "env=gym", "env.id=Pendulum-v1"]
    assert "In the job agent=dqn" in Command("doctor", *jobs).wait(2)


@pytest.mark.slow
def test_the_best_trial_of_a_derived_agent_composes_anywhere(mlflow, monkeypatch):
    write("conf/agent/mine.yaml", "defaults: [ppo, _self_]\nclip: 0.3")
    settings = ["agent=mine", "env=gym", "env.id=Pendulum-v1", "tuned=none", "total_steps=32"]
    settings += ["agent.unroll_length=4", "agent.epochs=4", "eval.episodes=1", "eval.max_steps=5"]
    settings += ["agent.optimizer._target_=torch.optim.AdamW", "hardware.num_workers=0"]
    search = ["hydra/sweeper=optuna", "hydra.sweeper.n_trials=1", "hydra.sweep.dir=sweep"]
    Command("train", "-m", *settings, *search, "agent.optimizer.weight_decay=interval(0,.1)").wait()
    elsewhere(monkeypatch)
    Command("resume", "../sweep", "hydra.sweeper.n_trials=2").wait()
    assert not Path("mlflow.db").exists()
    best = max(
        (0, 1), key=lambda number: summary(f"../sweep/{number}")["eval"]["selection"]["return_mean"]
    )
    saved = yaml.safe_load(Path(f"../sweep/{best}/config.yaml").read_text())
    app = App(["--config-dir=../sweep", "--config-name=best"])
    again = checked(app.compose(app.overrides)).to_dict()
    for key in ("agent", "env", "eval", "total_steps", "if_continuous"):
        assert again[key] == saved[key]
