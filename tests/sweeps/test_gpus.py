"""How a sweep shares out GPUs, and what it asks a cluster for. The GPUs here are only names."""

from pathlib import Path

import pytest
from support.commands import short_run, summary

from rlplat.cli.main import main
from rlplat.runs.compose import App
from rlplat.storage.folder import RunFolder
from rlplat.sweeps.grid import master_of, plan_grid
from rlplat.sweeps.launchers import forks, gpus, sbatch
from rlplat.sweeps.launchers.demands import GIB, Demand, Demands
from rlplat.sweeps.sweep import Job

WITNESS = """
import os, pathlib
from lightning.pytorch import Callback

class Witness(Callback):
    def on_train_start(self, trainer, module):
        file = pathlib.Path(f"{trainer.global_rank}-of-{trainer.world_size}.gpus")
        file.write_text(os.environ["CUDA_VISIBLE_DEVICES"])
"""
SLURM = "hydra/launcher=slurm"


def jobs_of(*overrides):
    app, jobs = App(["-m", "env=cartpole", *overrides]), []
    for each in plan_grid(app, master_of(app)):
        jobs.append(Job(each.name, RunFolder(str(len(jobs)))))
        jobs[-1].folder.path.mkdir()
        jobs[-1].folder.create(each.cfg)
    return jobs


def admitted(queue):
    return {job.folder.path.name: x.get(gpus.VISIBLE) for job, x in queue.admit()}


@pytest.fixture
def queue(monkeypatch):
    """Of jobs that take 4 GiB on each of their GPUs."""
    monkeypatch.setattr(gpus, "free_memory", lambda: {"a": 9 * GIB, "b": 5 * GIB, "full": GIB})
    monkeypatch.setattr(Demands, "on_each_gpu", lambda *_: 4 * GIB)
    return gpus.GpuQueue(cores=1)


@pytest.mark.slow
def test_each_learner_of_each_job_has_a_gpu_of_its_own(mlflow, monkeypatch):
    monkeypatch.setattr(gpus, "free_memory", lambda: dict.fromkeys("357", 8 * GIB))
    Path("gpu_witness.py").write_text(WITNESS)
    settings = ["hardware.device=auto", "hardware.learners=1,2", "hardware.parallel_jobs=2"]
    settings += ["callbacks.witness._target_=gpu_witness.Witness", "hydra.sweep.dir=sweep"]
    assert main(["train", "-m", *short_run("ppo", "cartpole", "agent.num_envs=2", *settings)]) == 0
    seen = {file.stem: file.read_text() for file in Path().glob("*.gpus")}
    assert seen == {"0-of-1": "3", "0-of-2": "5,7", "1-of-2": "5,7"}
    assert summary("sweep/1")["steps"] >= 200


def test_gpus_keep_the_names_under_which_they_are_visible(monkeypatch):
    monkeypatch.setattr(forks, "ask", lambda _: {"free": [10, 20]})
    monkeypatch.setenv(gpus.VISIBLE, "GPU-8f, 2, 99")
    assert gpus.free_memory() == {"GPU-8f": 10, "2": 20}
    monkeypatch.delenv(gpus.VISIBLE)
    assert gpus.free_memory() == {"0": 10, "1": 20}


def test_jobs_are_spread_then_packed_and_then_wait(queue):
    for job in (jobs := jobs_of("seed=range(5)")):
        queue.add(job)
    assert admitted(queue) == {"0": "a", "1": "b", "2": "a"}
    queue.end([jobs[1]])
    assert admitted(queue) == {"3": "b"}
    queue.stop()
    assert list(queue.end([jobs[0]])) == [jobs[4]]
    assert admitted(queue) == {}


def test_small_jobs_do_not_pass_a_large_one_unless_they_need_no_gpu(queue):
    small, large, *_ = jobs = jobs_of("hardware.device=cuda,cpu", "hardware.learners=1,2")
    first, second = (Job(small.name, small.folder) for _ in range(2))
    for job in (first, second):
        queue.add(job)
    assert [x[gpus.VISIBLE] for _, x in queue.admit()] == ["a", "b"]
    for job in (large, small, jobs[2]):
        queue.add(job)
    assert admitted(queue) == {"2": None}
    queue.end([second])
    assert admitted(queue) == {"1": "b,a"}


def test_a_job_is_planned_for_a_node_larger_than_this_host():
    one, two = jobs_of(
        "agent=dqn", "agent.buffer_size=4_000_000_000", "total_steps=4e9", "hardware.learners=1,2"
    )
    demands = [
        Demands().in_cluster(job, job.folder.adopt(job.settings), gpus=0, cores=8, fixed=False)
        for job in (one, two)
    ]
    assert [demand.cores for demand in demands] == [1, 2]
    assert 4e9 * 16 < demands[0].memory < demands[1].memory < 1.1 * demands[0].memory


def test_a_demand_is_split_over_nodes_and_yields_to_what_the_user_set():
    unset = dict.fromkeys(sbatch.WAYS) | {"nodes": 2, "tasks_per_node": 2}
    demand = Demand(cores=12, memory=9 * GIB, gpus=4)
    planned = {"cpus_per_task": 3, "mem_gb": 5, "gpus_per_node": 2}
    assert sbatch.filled(unset, demand) == unset | planned
    own = unset | {"gres": "gpu:a100:2", "additional_parameters": {"mem-per-cpu": "1G"}}
    assert sbatch.filled(own, demand) == own | {"cpus_per_task": 3}


@pytest.mark.parametrize(
    ("settings", "advice"),
    [
        (f"{SLURM} hydra.launcher.nodes=2", "Set hardware.learners=2"),
        (f"{SLURM} hardware.device=cuda:1", "Try hardware.device=cuda."),
        (f"{SLURM} +hydra.launcher.additional_parameters.ntasks=2", "tasks_per_node instead"),
        (f"{SLURM} hardware.learners=2 hydra.launcher.gpus_per_node=1", "gpus_per_node=null"),
        ("hydra/launcher=ray hardware=gpu hydra.launcher.ray.remote.num_gpus=0", "num_gpus=null"),
        ("hydra/launcher=submitit_local hydra.launcher.tasks_per_node=2", "hardware.learners=2"),
    ],
)
def test_a_launcher_that_could_not_run_a_job_is_refused_first(settings, advice, messages):
    assert main(["train", "-m", "env=cartpole", "hydra.sweep.dir=sweep", *settings.split()]) == 2
    assert advice in messages.text
    assert not Path("sweep").exists()
