import os
import signal
import subprocess
from pathlib import Path

from support.commands import Command, saved, summary
from support.held_sweeps import are_held, held_sweep, hold, pid_of, release, statuses

from rlplat.storage.atomic import read_json


def slurm_ids():
    return [job["slurm_id"] for job in read_json(Path("sweep/sweep.json"))["jobs"]]


def in_mlflow(client):
    runs = client.search_runs(["1"], "tags.mlflow.parentRunId != ''")
    return [run.info.status for run in sorted(runs, key=lambda run: run.info.run_name)]


def test_jobs_on_slurm_are_cancelled_killed_left_and_requeued_and_all_finish(slurm, mlflow):
    running = held_sweep(3, "hydra/launcher=slurm")
    subprocess.run(["scancel", slurm_ids()[0]], check=True)
    os.kill(pid_of(1), signal.SIGKILL)
    running.until(lambda: statuses(3) == ["interrupted", "failed", None])
    release(2)
    assert "2 of 3 jobs did not finish" in running.wait(1)
    assert statuses(3) == ["interrupted", "failed", "finished"]
    assert in_mlflow(mlflow) == ["KILLED", "FAILED", "FINISHED"]
    cancelled_at = summary("sweep/0")["steps"]
    assert saved("sweep/0")["counts"]["steps"] == cancelled_at > 0
    assert "is FAILED" in summary("sweep/1")["error"]
    assert "Killed" in summary("sweep/1")["error"]

    # The terminal closes. The jobs go on, and a resume follows them instead of submitting more.
    hold(0, 1)
    running = Command("resume", "sweep")
    running.until(are_held(0, 1))
    running.signal(signal.SIGHUP)
    assert "Slurm goes on with 2 jobs" in running.wait(128 + signal.SIGHUP)
    submitted = slurm_ids()
    assert "Slurm still has 2 jobs" in Command("resume", "sweep", "total_steps=9000").wait(2)
    running = Command("resume", "sweep")

    # The warning of a time limit makes a job save, and queue again.
    subprocess.run(["scancel", "--signal=USR2", submitted[1]], check=True)
    running.until(lambda: statuses(2)[1] == "interrupted")
    requeued_at = summary("sweep/1")["steps"]
    assert slurm_ids() == submitted
    release(0, 1)
    running.wait()
    assert summary("sweep/0")["resumed_from_step"] == cancelled_at
    assert summary("sweep/1")["resumed_from_step"] == requeued_at > 0
    assert in_mlflow(mlflow) == 3 * ["FINISHED"]
