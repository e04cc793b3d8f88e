import os
import signal

import pytest
from support.commands import gone, saved, summary
from support.held_sweeps import held_sweep, pid_of, statuses

OWN_RAY = ["hydra/launcher=ray", "+hydra.launcher.ray.init.num_cpus=4"]
OWN_RAY += ["hydra.launcher.ray.remote.max_retries=0", "hydra.launcher.ray.remote.memory=1"]


@pytest.mark.parametrize(
    ("launcher", "cause", "number"),
    [
        (OWN_RAY, "WorkerCrashedError", signal.SIGHUP),
        (["hydra/launcher=submitit_local"], "killed", signal.SIGINT),
    ],
    ids=["ray", "submitit_local"],
)
def test_a_killed_job_fails_alone_and_a_signal_saves_the_rest(launcher, cause, number, mlflow):
    running = held_sweep(2, *launcher)
    sockets = [s for p in running.children() if not gone(p) for s in p.net_connections("tcp")]
    listening = {s.laddr.ip.removeprefix("::ffff:") for s in sockets if s.status == "LISTEN"}
    assert listening == ({"127.0.0.1"} if launcher is OWN_RAY else set())

    os.kill(pid_of(0), signal.SIGKILL)
    running.until(lambda: statuses(2) == ["failed", None])
    assert cause in summary("sweep/0")["error"]

    os.killpg(running.process.pid, number)  # as a terminal does
    running.wait(128 + number)
    stopped = summary("sweep/1")
    assert stopped["status"] == "interrupted"
    assert saved("sweep/1")["counts"]["steps"] == stopped["steps"] > 0
    assert mlflow.get_run(stopped["mlflow_run_id"]).info.status == "KILLED"
