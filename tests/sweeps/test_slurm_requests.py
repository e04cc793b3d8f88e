"""What Slurm is asked for, and what is made of its answers. No GPU takes part."""

from pathlib import Path

import pytest

from rlplat.cli.main import main
from rlplat.sweeps.launchers import sbatch, slurm
from rlplat.sweeps.launchers.demands import GIB, Demand

TWO_TASKS = ["hydra/launcher=slurm", "hydra.launcher.tasks_per_node=2", "hardware.learners=2"]


@pytest.mark.parametrize(("tasks", "per_node", "per_task"), [(1, None, 1), (4, 4, None)])
def test_gpus_are_asked_for_by_node_where_tasks_share_one(tasks, per_node, per_task):
    settings = dict.fromkeys(sbatch.WAYS) | {"nodes": 2, "tasks_per_node": tasks}
    asked = sbatch.filled(settings | {"gpus_per_task": 1}, Demand(8, GIB, gpus=2 * tasks))
    assert (asked["gpus_per_node"], asked["gpus_per_task"]) == (per_node, per_task)


@pytest.mark.parametrize(
    "binding",
    [
        "+hydra.launcher.additional_parameters.gpus-per-task=1",
        "+hydra.launcher.srun_args=['--gpu-bind','single:1']",
    ],
)
def test_an_option_that_hides_gpus_from_tasks_on_one_host_is_refused(binding, messages):
    settings = ["env=cartpole", "hardware.device=cuda", "hydra.sweep.dir=sweep", *TWO_TASKS]
    assert main(["train", "-m", *settings, binding]) == 2
    assert "hydra.launcher.gpus_per_node=2" in messages.text
    assert not Path("sweep").exists()


@pytest.mark.parametrize(
    ("line", "out_of_memory"),
    [
        ("slurmstepd-node1: error: Detected 1 oom-kill event(s) in StepId=7.0.", True),
        ("[2025-03-01T10:00:00.250] error: Detected 1 oom_kill event in StepId=7.batch.", True),
        ("[2025-03-01T10:00:00.250] error: StepId=7.0 exceeded memory limit (9 > 8)", True),
        ("srun: error: node1: task 1: Out Of Memory", True),
        ("[2025-03-01T10:00:00.250] error: *** JOB 7 ON node1 CANCELLED ***", False),
        ("torch.OutOfMemoryError: CUDA out of memory", False),
    ],
)
def test_slurms_lines_about_memory_are_known_in_old_and_recent_forms(line, out_of_memory):
    assert slurm.ran_out_of_memory("FAILED", f"Training\n{line}\n") == out_of_memory
