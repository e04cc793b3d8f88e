import json
import signal
import subprocess
from pathlib import Path

from support.commands import Command, saved, summary, sweep
from support.daemons import says
from support.held_sweeps import (
    are_held,
    check_population,
    gpus_of,
    held_sweep,
    hold,
    log_of,
    note_of,
    pid_of,
    release,
    statuses,
)
from sweeps.test_hydra_features import RECORDER

from rlplat.storage.atomic import read_json

JOBS = ["sweep/0", "sweep/1", "sweep/2"]


def slurm_ids():
    return [job["slurm_id"] for job in read_json(Path("sweep/sweep.json"))["jobs"]]


def squeue(job, fields):
    return says("squeue", "--noheader", "--states=all", f"--job={job}", "-o", fields)


def test_jobs_are_cancelled_killed_for_memory_left_and_requeued_and_all_finish(server, slurm):
    assert "accounting storage is disabled" in subprocess.getoutput("sacct")
    server.wait()
    settings = ["hydra/launcher=slurm", "hydra.launcher.mem_gb=1", f"tracking.uri={server.uri}"]
    running = held_sweep(3, *settings)
    running.until(server.has_metrics_of(*JOBS))

    # Two jobs end while MLflow is away, and the third runs through.
    server.outage(JOBS)
    subprocess.run(["scancel", slurm_ids()[0]], check=True)
    Path("1.hog").touch()
    running.until(lambda: statuses(3) == ["interrupted", "failed", None])
    server.start()
    running.until(lambda: "MLflow is back" in log_of(2))
    release(2)
    output = " ".join(running.wait(1).split())
    assert "2 of 3 jobs did not finish" in output
    fix = "rlplat resume sweep hydra.launcher.mem_gb=2"
    assert f"for using more than its 1 GiB of memory. Try: {fix}" in output
    assert server.check_whole(*JOBS) == ["KILLED", "FAILED", "FINISHED"]
    assert saved("sweep/0")["counts"]["steps"] == summary("sweep/0")["steps"] > 0
    cancelled_at = summary("sweep/0")["steps"]

    # The terminal closes. The jobs go on, and a resume follows them instead of submitting more.
    hold(0, 1)
    running = Command(*fix.split()[1:])
    running.until(are_held(0, 1))
    running.signal(signal.SIGHUP)
    assert "Slurm goes on with 2 jobs" in running.wait(128 + signal.SIGHUP)
    submitted = slurm_ids()
    assert "Slurm still has 2 jobs" in Command("resume", "sweep", "total_steps=9000").wait(2)
    running = Command("resume", "sweep")

    # One job is warned of its time limit, and the scheduler preempts the other.
    subprocess.run(["scancel", "--signal=USR2", submitted[1]], check=True)
    running.until(lambda: statuses(2)[1] == "interrupted")
    warned_at = summary("sweep/1")["steps"]
    urgent = ["--partition=urgent", "--exclusive", f"--nodelist={squeue(submitted[0], '%N')}"]
    subprocess.run(["sbatch", *urgent, "--wrap=true"], check=True)
    running.until(lambda: statuses(1) == ["interrupted"])
    preempted_at = summary("sweep/0")["steps"]
    assert slurm_ids() == submitted
    release(0, 1)
    running.wait()
    assert summary("sweep/0")["resumed_from_step"] == preempted_at > cancelled_at
    assert summary("sweep/1")["resumed_from_step"] >= warned_at > 0
    assert server.check_whole(*JOBS) == 3 * ["FINISHED"]


def test_a_job_over_two_nodes_is_one_run_and_is_requeued_whole(slurm, mlflow, monkeypatch):
    monkeypatch.setenv("SLURM_KILL_BAD_EXIT", "1")  # as some clusters have it
    Path("sweep_recorder.py").write_text(RECORDER)
    settings = ["hydra/launcher=slurm", "hydra.launcher.nodes=2", "hydra.launcher.gpus_per_node=1"]
    settings += ["+hydra.callbacks.mine._target_=sweep_recorder.Recorder"]
    settings += ["+hydra.job.env_set.JOB_SEED=s${seed}", "total_steps=1000"]
    running = held_sweep(1, *settings, learners=2)
    for learner, node in enumerate(slurm):
        assert node.has(pid_of(0, learner))
        assert gpus_of(0, learner) == {"0"}
        assert note_of(0, learner)["JOB_SEED"] == "s0"

    subprocess.run(["scancel", "--signal=USR2", *slurm_ids()], check=True)
    running.until(lambda: statuses(1) == ["interrupted"])
    warned_at = summary("sweep/0")["steps"]
    release(0)
    running.wait()
    assert summary("sweep/0")["resumed_from_step"] == warned_at > 0
    assert [run.info.status for run in mlflow.search_runs(["1"])] == 2 * ["FINISHED"]
    calls = [json.loads(line)[0] for line in Path("sweep/calls").read_text().splitlines()]
    assert (calls.count("job"), calls[-2:]) == (2, ["done", "end"])


def test_each_round_of_a_population_is_submitted_anew(slurm, mlflow):
    check_population("hydra/launcher=slurm")
    assert says("squeue", "--noheader", "--states=all", "-o", "%T").split() == 4 * ["COMPLETED"]


def test_each_job_asks_for_what_it_will_use(slurm, mlflow):
    settings = ["hydra/launcher=slurm", "+hydra.launcher.additional_parameters.hold=true"]
    settings += ["hardware.device=cuda", "hardware.learners=1,2", "agent.num_envs=2"]
    running = sweep("dqn", "cartpole", *settings, "hardware.threads=3")
    running.until(lambda: len(says("squeue", "--noheader").splitlines()) == 2 and all(slurm_ids()))
    asked = [squeue(job, "%C %m %b").replace("gres/", "gres:") for job in slurm_ids()]
    assert asked == ["3 5G gres:gpu:1", "6 9G gres:gpu:2"]
    subprocess.run(["scancel", *slurm_ids()], check=True)
    assert "2 of 2 jobs did not finish" in running.wait(1)
    assert "is CANCELLED" in summary("sweep/0")["error"]
