import os
import shutil
import signal

from support.commands import has_checkpoint, summary
from support.held_sweeps import (
    STEPS,
    check_population,
    gpus_of,
    held_sweep,
    log_of,
    note_of,
    pid_of,
    release,
)

RAY = ["hydra/launcher=ray", "hydra.launcher.ray.init.address=10.77.0.1:6379"]
JOBS = ["sweep/0", "sweep/1", "sweep/2"]


def test_sweeps_on_three_hosts(server, ray, mlflow, monkeypatch):
    """They are one test, since a cluster takes as long to start as a sweep to run."""
    monkeypatch.setenv("MLFLOW_TRACKING_USERNAME", "me")
    assert "SQLite file, which is not safe" in check_population(*RAY)
    shutil.rmtree("sweep")
    jobs_outlive_their_host_and_mlflows_server(server, ray)
    shutil.rmtree("sweep")
    a_job_gets_a_gpu_for_each_learner()


def a_job_gets_a_gpu_for_each_learner():
    running = held_sweep(1, *RAY, "hardware.device=auto", "total_steps=600", learners=2)
    assert len(gpus_of(0)) == 2
    assert gpus_of(0, learner=1) == gpus_of(0)
    release(0)
    running.wait()


def jobs_outlive_their_host_and_mlflows_server(server, ray):
    settings = [*RAY, "+hydra.launcher.ray.remote.scheduling_strategy=SPREAD"]
    settings += ["hardware.device=auto", "checkpoint.every_seconds=5", f"tracking.uri={server.uri}"]
    server.wait()
    running = held_sweep(3, *settings)
    jobs_on = {host: [job for job in range(3) if host.has(pid_of(job))] for host in ray}
    left, lost = sorted(ray, key=lambda host: len(jobs_on[host]))
    (spared,), (killed, stranded) = jobs_on[left], jobs_on[lost]
    assert note_of(0)["MLFLOW_TRACKING_USERNAME"] == "me"
    running.until(server.has_metrics_of(*JOBS))
    running.until(has_checkpoint(JOBS[killed]))

    # A host falls silent. One of its jobs dies as in a power cut, and the other still has the disk.
    lost.cut()
    os.kill(pid_of(killed), signal.SIGKILL)
    server.outage([JOBS[spared]])
    server.start()
    running.until(lambda: all(left.has(pid_of(job)) for job in range(3)))
    assert f"was on {lost.address}, which is lost" in running.output
    assert "SIGTERM: stopping" in log_of(stranded)
    assert gpus_of(0) | gpus_of(1) | gpus_of(2) == {"0", "1", "2"}
    lost.kill()

    # A host that is shut down in good order sends SIGTERM.
    running.until(lambda: "MLflow is back" in log_of(spared))
    os.kill(pid_of(spared), signal.SIGTERM)
    running.until(lambda: "SIGTERM: stopping" in log_of(spared))
    release(0, 1, 2)
    running.wait()
    assert all(0 < summary(job)["resumed_from_step"] < STEPS for job in JOBS)
    assert server.check_whole(*JOBS) == 3 * ["FINISHED"]
