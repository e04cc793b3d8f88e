"""One run over two hosts, under the real torchrun and the real srun."""

import subprocess
import sys
from pathlib import Path

import psutil
import pytest
from support.commands import eventually, gone, saved, short_run, summary

pytestmark = pytest.mark.usefixtures("mlflow")

RLPLAT = ["-m", "rlplat"]
SETTINGS = ["hardware.learners=2", "total_steps=1e7", "checkpoint.every=200"]


def steps_saved():
    return saved()["counts"]["steps"] if Path("run/checkpoints/last.ckpt").exists() else 0


def test_a_run_is_cut_in_two_under_torchrun_ends_within_a_minute_and_goes_on_under_srun(slurm):
    first, second = slurm
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nnodes=2", "--nproc-per-node=1"]
    torchrun += [f"--master-addr={first.address}", "--master-port=29500"]
    train = [*RLPLAT, "train", *short_run("dqn", "mortals", *SETTINGS)]
    learners, outputs = [], [Path("first.txt"), Path("second.txt")]
    for rank, (host, output) in enumerate(zip(slurm, outputs, strict=True)):
        with output.open("w") as file:
            command = [*torchrun, f"--node-rank={rank}", *train]
            learners.append(host.start(*command, stdout=file, stderr=file))
    eventually(lambda: steps_saved() or any(x.poll() is not None for x in learners), 200)
    assert steps_saved(), [output.read_text() for output in outputs]

    started = [child for x in learners for child in psutil.Process(x.pid).children()]
    second.cut()
    eventually(lambda: all(map(gone, started)), 60)
    assert len(started) == 2 and summary()["status"] == "failed"
    assert f"on {second.address}) has died, or is cut off" in summary()["error"]
    assert "cut off" in outputs[1].read_text()
    second.mend()
    assert all(learner.wait(60) for learner in learners)

    before, run_id = steps_saved(), summary()["mlflow_run_id"]
    resume = [sys.executable, *RLPLAT, "resume", "run", f"total_steps={before + 200}"]
    done = subprocess.run(["srun", "--nodes=2", "--ntasks=2", *resume], capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
    assert (summary()["resumed_from_step"], summary()["mlflow_run_id"]) == (before, run_id)
    assert summary()["status"] == "finished" and len(saved()["ranks"]) == 1
    assert b"replay is gone" not in done.stderr
