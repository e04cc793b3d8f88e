"""The preflight, for a GPU and for several learners."""

import re
import warnings
from pathlib import Path

import pytest
import torch
from support.agents import configure
from support.stand_in import stand_in

from rlplat.config.shares import check_shares
from rlplat.envs.source import probe
from rlplat.errors import Refusal
from rlplat.modules.off_policy import OffPolicyModule
from rlplat.runs import preflight
from rlplat.runs.preflight.hardware import resolve_device, resolve_rest
from rlplat.runs.preflight.resources import RANK, Planner
from rlplat.runs.preflight.trial import sketch_algorithm
from rlplat.system import machine
from rlplat.system.units import MIB

TORCHRUN = {"TORCHELASTIC_RUN_ID": 0, "WORLD_SIZE": 4, "RANK": 3, "LOCAL_RANK": 1}
TORCHRUN |= {"LOCAL_WORLD_SIZE": 2}
SRUN = {"SLURM_STEP_NUM_TASKS": 4, "SLURM_PROCID": 3, "SLURM_LOCALID": 1, "SLURM_NODEID": 1}
SRUN |= {"SLURM_STEP_TASKS_PER_NODE": "2(x2)"}


class OwnModule(OffPolicyModule):
    pass


def checked(agent, *settings):
    cfg = configure(agent, "Cue", "hardware.device=cuda", *settings)
    return cfg, preflight.check(cfg, Path.cwd())


def planner_of(cfg):
    source = probe(cfg.env)
    return Planner(source, sketch_algorithm(cfg, source.spec), Path.cwd())


def launch(monkeypatch, variables):
    for name, value in variables.items():
        monkeypatch.setenv(name, str(value))


def test_replay_goes_on_the_gpu_where_it_fits_and_else_in_ram():
    with stand_in() as gpu:
        on_gpu, roomy = checked("dqn", "agent.buffer_size=1e7", "total_steps=1e8")
        gpu.free = roomy.gpu_memory
        in_ram, tight = checked("dqn", "agent.buffer_size=1e7", "total_steps=1e8")
        with pytest.raises(
            Refusal, match=r"of GPU memory.*\nTry hardware.replay=host, or agent.buf"
        ):
            gpu.free -= 100 * MIB
            checked("dqn", "agent.buffer_size=1e7", "total_steps=1e8", "hardware.replay=device")
    assert (on_gpu.hardware.replay, in_ram.hardware.replay) == ("device", "host")
    assert roomy.gpu_memory - tight.gpu_memory > 200 * MIB
    assert roomy.gpu_memory - tight.gpu_memory == pytest.approx(tight.memory - roomy.memory, 0.1)
    assert "GPU memory" in [row.name for row in roomy.rows]
    assert [plan.rows[-1].needed for plan in (roomy, tight)] == ["on the GPU", "in RAM"]


def test_replay_stays_in_ram_for_a_module_of_the_users():
    with stand_in():
        assert checked("dqn", f"agent.module={__name__}.OwnModule")[0].hardware.replay == "host"


def test_a_batch_too_large_for_the_gpu_is_refused_with_a_size_that_fits():
    with stand_in(free=1024 * MIB):
        with pytest.raises(Refusal, match=r"of GPU memory, .* for a batch, and 1\.0 GiB") as raised:
            checked("dqn", "agent.batch_size=1e6")
        advice = re.search(r"Try (agent.batch_size=\w+)", str(raised.value))[1]
        assert 800 * MIB < checked("dqn", advice)[1].gpu_memory <= 1024 * MIB


@pytest.mark.parametrize(
    ("device", "gpus", "variables", "expected"),
    [
        ("auto", 4, {}, 0),
        ("cuda", 2, TORCHRUN, 1),
        ("cuda", 2, SRUN, 1),
        ("cuda", 1, SRUN, "--gpus-per-node=2 in place of --gpus-per-task"),
        ("auto", 3, {}, "finds 3.\nTry hardware.learners=3"),
        ("cuda", 1, TORCHRUN, "The 2 learners on this host need a GPU each"),
        ("cuda:1", 4, {}, "is one GPU, and 4 learners"),
    ],
)
def test_each_learner_has_a_gpu_of_its_own(device, gpus, variables, expected, monkeypatch):
    cfg = configure("ppo", "Cue", "hardware.learners=4", f"hardware.device={device}")
    launch(monkeypatch, variables)
    with stand_in(gpus) as gpu:
        if isinstance(expected, str):
            with pytest.raises(Refusal, match=expected):
                resolve_device(cfg)
        else:
            resolve_device(cfg)
            assert (cfg.hardware.device, gpu.current) == ("cuda", expected)


def test_a_host_plans_for_its_own_learners(monkeypatch):
    one = configure(
        "dqn",
        "Cue",
        "total_steps=1e8",
        "agent.num_envs=1",
        "agent.batch_size=8",
        "agent.buffer_size=1e6",
    )
    totals = ["agent.num_envs=4", "agent.batch_size=32", "agent.buffer_size=4e6"]
    four, planner = configure("dqn", "Cue", "hardware.learners=4", *totals), planner_of(one)
    four.total_steps = one.total_steps
    one.eval.episodes = four.eval.episodes = 0
    alone = planner.amounts(one)["RAM"]
    assert planner.amounts(four)["RAM"] == 4 * alone + 3 * RANK
    launch(monkeypatch, TORCHRUN)
    assert planner.amounts(four)["RAM"] == 2 * alone


def test_the_learners_of_a_host_share_its_cores():
    settings = ["hardware.learners=2", "hardware.num_workers=auto"]
    for envs, workers in ((16, 4), (6, 3)):
        cfg = configure("impala", "Cue", *settings, f"agent.num_envs={envs}")
        resolve_rest(cfg, probe(cfg.env), 8, lambda _: True)
        assert cfg.hardware.workers == workers
    cfg.hardware.num_workers = 5
    resolve_rest(cfg, probe(cfg.env), 8, lambda _: True)
    assert cfg.agent.num_envs == 10


def test_an_advised_size_can_be_shared_by_the_learners(monkeypatch):
    monkeypatch.setattr(machine, "free_memory", lambda: 2048 * MIB)
    settings = ["hardware.learners=3", "agent.num_envs=3", "agent.recurrent=true"]
    settings += ["agent.n_step=null", "agent.unroll_length=7"]
    cfg = configure("dqn", "Cue", *settings, "agent.batch_size=21e6")
    planner = planner_of(cfg)
    planner.row_bytes = 1000
    with pytest.raises(Refusal) as raised:
        planner.require(cfg)
    fitting = configure("dqn", "Cue", *settings, re.search(r"Try (\S+=\w+)", str(raised.value))[1])
    check_shares(fitting)
    assert planner.fits(fitting) and fitting.agent.batch_size > 100_000


def test_a_driver_that_is_too_old_is_named_with_the_wheel_that_fits(monkeypatch, messages):
    def too_old():
        text = "CUDA initialization: The NVIDIA driver is too old (found version 12040). Update it."
        warnings.warn(text, stacklevel=1)
        return False

    monkeypatch.setattr(torch.cuda, "is_available", too_old)
    advice = r"supports only CUDA 12\.4(.|\n)*torch==[\d.]+\+cu126"
    cfg = configure("ppo", "Cue", "hardware.device=auto")
    resolve_device(cfg)
    assert cfg.hardware.device == "cpu" and re.search(advice, messages.text)
    with pytest.raises(Refusal, match=advice):
        resolve_device(configure("ppo", "Cue", "hardware.device=cuda"))
