"""Sweeps whose jobs wait, in the middle of training, for the test to let them go."""

import json
from pathlib import Path

from rlplat.storage.atomic import read_json
from support.commands import saved, summary, sweep

STEPS = 4000


def hold(*jobs):
    for job in jobs:
        for note in Path().glob(f"{job}-*.note"):
            note.unlink()
        Path(f"{job}.hold").touch()


def release(*jobs):
    for job in jobs:
        Path(f"{job}.hold").unlink()


def are_held(*jobs, learners=1):
    return lambda: all(Path(f"{x}-{i}.note").exists() for x in jobs for i in range(learners))


def note_of(job, learner=0):
    return json.loads(Path(f"{job}-{learner}.note").read_text())


def pid_of(job, learner=0):
    return note_of(job, learner)["pid"]


def gpus_of(job, learner=0):
    return set(note_of(job, learner)["CUDA_VISIBLE_DEVICES"].split(","))


def log_of(job):
    return Path(f"sweep/{job}/train.log").read_text()


def statuses(count):
    return [summary(f"sweep/{job}").get("status") for job in range(count)]


def held_sweep(count, *overrides, learners=1):
    """Returns once every job is training."""
    return _held(count, learners, f"seed=range({count})", f"total_steps={STEPS}", *overrides)


def held_population(*overrides, learners=1):
    """Two members in the first of two rounds, which member 1 will win."""
    rounds = ["hydra/sweeper=pbt", "hydra.sweeper.population=2", "hydra.sweeper.replace=0.5"]
    rounds += [f"hydra.sweeper.every={STEPS // 2}", f"total_steps={STEPS}"]
    members = ["agent.lr=interval(1e-4,1e-2)", "+env.kwargs.bonus=${hydra:job.num}"]
    return _held(2, learners, *rounds, *members, *overrides)


def check_population():
    """It has ended, and member 0 went on from the other's checkpoint with a rate of its own."""
    _, second = read_json(Path("sweep/sweep.json"))["rounds"]
    one, other = second["members"]
    assert one["parent"] == other["parent"] == 1
    assert one["values"] != other["values"]
    for folder in ("sweep/0", "sweep/1"):
        assert (
            STEPS // 2 <= summary(folder)["resumed_from_step"] < STEPS <= summary(folder)["steps"]
        )
    assert saved("sweep/0")["config"]["seed"] == saved("sweep/1")["config"]["seed"]
    assert Path("sweep/report/population.html").exists()


def _held(count, learners, *overrides):
    hold(*range(count))
    settings = ["env.id=support.held:Held-v0", "+env.kwargs.hold=${hydra:job.num}.hold"]
    settings += [f"hardware.learners={learners}", f"agent.num_envs={learners}"]
    running = sweep("ppo", "Counter", *settings, *overrides)
    running.until(are_held(*range(count), learners=learners))
    return running
