"""Sweeps whose jobs wait, in the middle of training, for the test to let them go."""

import json
from pathlib import Path

from rlplat.storage.atomic import read_json
from support.commands import saved, summary, sweep

STEPS = 4000
HELD = ["env.id=support.held:Held-v0", "+env.kwargs.hold=${hydra:job.num}.hold"]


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
    hold(*range(count))
    settings = [f"seed=range({count})", f"total_steps={STEPS}"]
    settings += [f"hardware.learners={learners}", f"agent.num_envs={learners}"]
    running = sweep("ppo", "Counter", *HELD, *settings, *overrides)
    running.until(are_held(*range(count), learners=learners))
    return running


def check_population(*overrides):
    """Of two members, the one that is paid less goes on from the other's checkpoint."""
    rounds = ["hydra/sweeper=pbt", "hydra.sweeper.population=2", "hydra.sweeper.replace=0.5"]
    rounds += ["hydra.sweeper.every=100", "total_steps=200"]
    members = ["agent.lr=interval(1e-4,1e-2)", "+env.kwargs.bonus=${hydra:job.num}"]
    output = sweep("ppo", "Counter", *HELD, *rounds, *members, *overrides).wait()
    heir, parent = read_json(Path("sweep/sweep.json"))["rounds"][1]["members"]
    assert heir["parent"] == parent["parent"] == 1
    assert heir["values"] != parent["values"]
    for ended in map(summary, ("sweep/0", "sweep/1")):
        assert 100 <= ended["resumed_from_step"] < 200 <= ended["steps"]
    assert saved("sweep/0")["config"]["seed"] == saved("sweep/1")["config"]["seed"]
    assert Path("sweep/report/population.html").exists()
    return output
