"""Real processes, with real faults."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import psutil
import pytest
from support.agents import brief, configure, learn, started
from support.cases import slow
from support.commands import Command, eventually, gone, has_checkpoint, short_run, summary

from rlplat.system.processes.arena import Arena

CAUSES = {
    "raise": "ZeroDivisionError: the simulator broke",
    "segfault": "killed by SIGSEGV",
    "kill": "killed by SIGKILL",
    "hang": "hung: it made no progress for 2 s",
}


@pytest.mark.parametrize(
    ("agent", "fault"),
    [
        ("dqn", "raise"),
        ("dqn", "segfault"),
        ("dqn", "kill"),
        slow("dqn", "hang"),
        ("ppo", "kill"),
        slow("impala", "segfault"),
        slow("a3c", "raise"),
    ],
)
def test_a_worker_that_fails_is_named_and_replaced(agent, fault, messages):
    Path("once").touch()
    settings = ["hardware.num_workers=2", f"health.worker_timeout={2 if fault == 'hang' else 60}"]
    cfg = configure(agent, "Faulty", *brief(agent), *settings, fault=fault, every=20, once="once")
    with started(cfg) as module:
        while not module.tally.worker_restarts:
            learn(module, module.tally.steps + 1)
        updates = module.tally.updates
        learn(module, module.tally.steps + 100)
    assert module.tally.worker_restarts == 1
    assert module.tally.updates > updates
    assert CAUSES[fault] in messages.text
    assert fault == "kill" or "faulty.py" in messages.text
    if agent == "dqn":
        obs, valid = module.replay.arrays["obs/obs"], module.replay.arrays["valid"]
        count = module.replay.count
        assert (np.diff(obs[:count], axis=0)[valid[: count - 1]] == (1, 0)).all()


def test_a_death_is_noticed_within_five_seconds(mlflow):
    run = Command(
        "train",
        *short_run(
            "vdn", "cartpole", "hardware.num_workers=2", "total_steps=1e9", "checkpoint.every=50"
        ),
    )
    run.until(has_checkpoint())
    run.children()[0].kill()
    eventually(lambda: "killed by SIGKILL" in run.output, 5)
    run.signal(signal.SIGTERM)
    run.wait(143)
    assert summary()["worker_restarts"] == 1


def test_past_the_restart_budget_the_run_fails(mlflow):
    settings = ["hardware.num_workers=1", "health.max_restarts=1"]
    run = Command("train", *short_run("dqn", "Faulty", *settings, fault="raise", after=10))
    assert "the simulator broke" in run.wait(1)
    assert (summary()["status"], summary()["worker_restarts"]) == ("failed", 1)
    assert summary()["steps"] <= 40
    assert mlflow.get_run(summary()["mlflow_run_id"]).info.status == "FAILED"


@pytest.mark.slow
@pytest.mark.parametrize("agent", ["ppo", "async_q"])
def test_nothing_outlives_a_kill_of_the_main_process(agent, mlflow):
    settings = ["hardware.num_workers=2", "total_steps=1e9", "checkpoint.every=50"]
    run = Command("train", *short_run(agent, "cartpole", *settings))
    run.until(has_checkpoint())
    workers = run.children()
    shared = {
        line.path
        for line in workers[0].memory_maps()
        if "arena" in line.path or "/dev/shm" in line.path
    }
    run.signal(signal.SIGKILL)
    eventually(lambda: all(map(gone, workers)), 10)
    assert len(workers) == 2
    assert shared
    assert not any(Path(path).exists() for path in shared)


def test_idle_workers_do_not_spin():
    with started(configure("dqn", "cartpole", "hardware.num_workers=1")) as module:
        learn(module, 10)
        worker = psutil.Process(module.collector.envs._pool._workers[0].process.pid)
        before = sum(worker.cpu_times()[:2])
        time.sleep(0.5)
        assert sum(worker.cpu_times()[:2]) - before < 0.1


@pytest.mark.slow
def test_impala_on_neural_mmo_trains_with_few_descriptors_and_a_tiny_dev_shm(mlflow):
    overrides = (
        "agent=impala env=nmmo hardware.num_workers=8 agent.batch_size=32 agent.unroll_length=64"
    )
    brevity = "total_steps=64 eval.episodes=0 env.agents=32 env.map_size=32 hydra.run.dir=run"
    limits = 'mount -t tmpfs -o size=64m tmpfs /dev/shm && ulimit -n 256 && exec "$@"'
    command = [sys.executable, "-m", "rlplat", "train", *overrides.split(), *brevity.split()]
    isolated = ["unshare", "--map-root-user", "--mount", "sh", "-c", limits, "sh"]
    done = subprocess.run([*isolated, *command], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert summary()["updates"] > summary()["worker_restarts"] == 0


@pytest.mark.parametrize("memfd", [True, False])
def test_an_arena_takes_two_descriptors_however_many_arrays_it_holds(memfd, monkeypatch):
    if not memfd:
        monkeypatch.delattr(os, "memfd_create")
    before = psutil.Process().num_fds()
    arena = Arena.create({str(n): ((3, 5), "int16") for n in range(2000)}, dev_shm_room=0)
    assert psutil.Process().num_fds() <= before + 2
    arena.arrays["7"][:] = 7
    other = Arena(arena.layout, arena.descriptor)
    assert [name for name, array in other.arrays.items() if array.any()] == ["7"]
    arena.close()


@pytest.mark.slow
def test_slow_steps_are_no_hang_however_long_an_unroll_takes():
    settings = ["hardware.num_workers=1", "agent.num_envs=16", "health.worker_timeout=0.8"]
    with started(configure("dqn", "Faulty", *settings, fault="slow", after=0)) as module:
        learn(module, 16)
    assert module.tally.worker_restarts == 0


@pytest.mark.slow
def test_a_pause_of_every_process_is_no_hang(mlflow):
    settings = ["hardware.num_workers=1", "health.worker_timeout=1.5", "checkpoint.every=4"]
    run = Command("train", *short_run("dqn", "Faulty", *settings, fault="slow", after=0))
    run.until(has_checkpoint())
    main, workers = psutil.Process(run.process.pid), run.children()
    for process in (*workers, main):
        process.suspend()
    time.sleep(2)
    for process in (main, *workers):
        process.resume()
        time.sleep(0.1)
    run.signal(signal.SIGTERM)
    run.wait(143)
    assert summary()["worker_restarts"] == 0
