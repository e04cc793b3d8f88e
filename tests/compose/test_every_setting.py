"""Each shipped setting is read by running code, or else the user is told what it needs."""

import contextlib
import dataclasses
import functools
import logging
import sys
from pathlib import Path

import gymnasium
import pytest
from support.agents import CONTINUOUS_ONLY, OFFLINE, brief, configure, learn, started
from support.cases import slow
from support.commands import sweep
from support.datasets import record
from support.metrics import undocumented

from rlplat.config import parse
from rlplat.envs.source import probe
from rlplat.errors import Refusal
from rlplat.modules.base import AgentModule
from rlplat.runs import launch, preflight
from rlplat.runs.compose import CONF
from rlplat.runs.preflight.idle import idle_settings, warn_of_idle_settings
from rlplat.storage.atomic import read_json
from rlplat.system.imports import load_class

AGENTS, ENVS = (sorted(x.stem for x in (CONF / group).glob("*.yaml")) for group in ("agent", "env"))
SWITCHES = {
    "lr_decay_steps": 50,
    "recurrent": "true",
    "prioritised": "true",
    "priority_beta_steps": 50,
    "mixer": "monotonic",
    "n_step": 2,
}
SIMULATORS = ("nmmo", "sc2", "smax", "vmas")
TASKS = {"gym": "Counter", "pettingzoo": "crowd"}
SETTINGS = {
    "nmmo": ["env.agents=8", "env.map_size=32", "env.maps=2"],
    "routing": ["env.graph=ring.csv"],
    "sc2": ["env.mock=true"],
    "vector": ["env.id=CartPole-v1"],
    "envpool": ["env.id=CartPole-v1"],
}


class Screen(gymnasium.Env):
    """A large image, with discrete or continuous actions."""

    observation_space = gymnasium.spaces.Box(0, 255, (1, 36, 36), "uint8")

    def __init__(self, continuous, render_mode=None):
        spaces, self.render_mode = gymnasium.spaces, render_mode
        self.action_space = spaces.Box(-1, 1, (1,)) if continuous else spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        return self.observation_space.low, {}

    def step(self, action):
        return self.observation_space.low, 1.0, False, False, {}


gymnasium.register("Screen-v0", Screen, max_episode_steps=5)


@contextlib.contextmanager
def reads_of(settings):
    """The names of the attributes that are read meanwhile, other than to copy them all."""
    names, kind = set(), type(settings)

    def read(self, name):
        if sys._getframe(1).f_globals.get("__name__") != "dataclasses":
            names.add(name)
        return object.__getattribute__(self, name)

    settings.__class__ = type(kind.__name__, (kind,), {"__getattribute__": read})
    try:
        yield names
    finally:
        settings.__class__ = kind


def groups(settings, prefix=""):
    yield prefix, settings
    for name, value in vars(settings).items():
        if dataclasses.is_dataclass(value):
            yield from groups(value, f"{prefix}{name}.")


@contextlib.contextmanager
def unread(settings, prefix):
    """Afterwards, the keys that nothing read. A schema is read as its settings are parsed."""
    left = set()
    with contextlib.ExitStack() as stack:
        watched = [(p, x, stack.enter_context(reads_of(x))) for p, x in [*groups(settings, prefix)]]
        yield left
    for group, values, read in watched:
        left |= {group + x.name for x in dataclasses.fields(values) if x.name not in read}
    left -= {"agent.schema", "env.schema"}


def test_copying_settings_is_not_reading_them():
    cfg = configure("dqn", "cartpole")
    with unread(cfg.eval, "") as left:
        cfg.to_dict()
        assert cfg.eval.episodes
    assert left == {"every", "greedy", "max_steps", "metric", "env", "opponent", "video_every"}


def unread_in_training(cfg):
    """Preflight is left out: to plan for a setting is not to honour it."""
    source = preflight.check(cfg, Path.cwd()).source
    with unread(cfg.agent, "agent.") as left:
        module = load_class(cfg.agent.module, AgentModule, "agent.module")(cfg, source)
        with module.resources:
            module.begin(None, Path.cwd())
            learn(module, 64)
        cfg.agent.for_worker(1, 2)
    assert module.tally.updates and not undocumented(module.tally.sums)
    return left - {"agent.name"}, idle_settings(cfg, source.spec).keys()  # It names the run.


@pytest.mark.parametrize("agent", OFFLINE)
def test_every_setting_of_an_offline_agent_is_read_or_says_what_it_needs(agent):
    name = "Cue" if agent == "cql" else "Aim"
    record(name)
    left, idle = unread_in_training(configure(agent, name, *brief(agent), "dataset=data.npz"))
    assert left - idle == {"agent.num_envs"}  # It is for evaluation.


@pytest.mark.parametrize("agent", sorted({*AGENTS} - {*OFFLINE, "ppo_lagrangian"}))
def test_every_setting_of_an_agent_is_read_or_says_what_it_needs(agent):
    continuous = agent in CONTINUOUS_ONLY
    plain = configure(agent, "cartpole", *brief(agent), *["env.id=Pendulum-v1"] * continuous)
    left, idle = unread_in_training(plain)
    for key in left - idle:
        value = getattr(plain.agent, key.removeprefix("agent."))
        with pytest.raises(Refusal):
            configure(agent, "cartpole", f"{key}={value + 1 if type(value) is int else value / 2}")

    on = [f"agent.{key}={x}" for key, x in SWITCHES.items() if hasattr(plain.agent, key)]
    on += ["agent.network.core=transformer", "agent.network.context=3"]
    on += ["agent.sequence_length=4"] * continuous
    cfg = configure(
        agent, "cartpole", "env.id=Screen-v0", *brief(agent), *on, continuous=continuous
    )
    never, idle = unread_in_training(cfg)
    # These need data or continuous actions, which their own tests give them.
    elsewhere = {"agent.demo_fraction", "agent.hindsight_goals", "agent.initial_log_std"}
    assert never - elsewhere == ({"agent.unroll_length"} if continuous else set())
    assert idle & left <= elsewhere


@pytest.mark.parametrize("env", [slow(x) if x in SIMULATORS else x for x in ENVS if x != "none"])
def test_every_setting_of_an_environment_is_read_or_says_what_it_needs(env):
    Path("ring.csv").write_text("a,b\nb,c\nc,a")
    cfg = configure("ppo", TASKS.get(env, env), *SETTINGS.get(env, []))
    with unread(cfg.env, "env.") as left:
        spec = probe(cfg.env).spec
    # The whole run below shows these two, which no adapter has a part in.
    assert left - {"env.name", "env.clip_rewards"} <= idle_settings(cfg, spec).keys()
    assert not (left & {"env.teams", "env.agent_id"} and len(spec.agents) > 1)


def test_a_render_mode_reaches_the_environment():
    cfg = configure("ppo", "cartpole", "env.id=Screen-v0", continuous=False, render_mode="ansi")
    assert probe(cfg.env).make("train").env.unwrapped.render_mode == "ansi"


def test_every_setting_of_a_run_is_read(mlflow):
    Path("once").touch()
    settings = [*brief("ppo"), "total_steps=64", "eval.episodes=1", "hardware.num_workers=1"]
    cfg = configure("ppo", "Faulty", *settings, fault="kill", every=9, once="once")
    cfg.tracking.uri = f"sqlite:///{Path.cwd()}/mlflow.db"
    cfg.tracking.name, cfg.tracking.tags = "mine", {"paper": "draft"}
    with unread(cfg, "") as left:
        summary = launch.start(cfg, Path("run"))
    assert summary["worker_restarts"] == 1
    idle = idle_settings(cfg, probe(cfg.env).spec)
    # These are read from the saved settings: by the tracker, or when the run is opened again.
    later = {"tracking.name", "tracking.tags", "hardware.was_auto"}
    assert left - idle.keys() == {"hardware.parallel_jobs", *later}
    run = mlflow.get_run(summary["mlflow_run_id"])
    assert (run.info.run_name, run.data.tags["paper"]) == ("mine", "draft")


def test_a_sweep_reads_its_parallel_jobs(mlflow):
    sweep("ppo", "cartpole", "total_steps=32", "eval.episodes=0", "hardware.parallel_jobs=3").wait()
    assert read_json(Path("sweep/sweep.json"))["parallel_jobs"] == 3


@functools.cache
def cartpole():
    return probe(configure("dqn", "cartpole").env).spec


def warnings_for(cfg, messages):
    messages.clear()
    warn_of_idle_settings(cfg, cartpole())
    return [x.getMessage() for x in messages.records if x.levelno == logging.WARNING]


@pytest.mark.parametrize(
    ("agent", "settings", "need"),
    [
        ("dqn", "agent.priority_alpha=0.9", "agent.prioritised=true"),
        ("dqn", "agent.network.core=gru", "agent.recurrent=true"),
        ("dqn", "agent.unroll_length=32", "agent.recurrent=true or agent.n_step=null"),
        ("dqn", "env.teams=alone", "several agents"),
        ("dqn", "agent.network.convolutions=small", "a large image"),
        ("dqn", "agent.lr_final_fraction=0.5 agent.lr_decay_steps=0", "agent.lr_decay_steps"),
        ("vdn", "agent.mixer_size=64", "agent.mixer=monotonic"),
        ("vdn", "agent.td_lambda=0.9 agent.n_step=1", "agent.n_step"),
        ("ppo", "agent.sequence_length=4", "agent.recurrent=true"),
        ("ppo", "agent.adam_eps=1e-3 agent.optimizer._target_=torch.optim.SGD", "Adam"),
        ("sac", "agent.alpha_lr=0.1 agent.learn_alpha=false", "agent.learn_alpha=true"),
    ],
)
def test_a_changed_setting_that_does_nothing_gets_a_warning(agent, settings, need, messages):
    (warning,) = set(warnings_for(configure(agent, "cartpole", *settings.split()), messages))
    assert warning.startswith(settings.partition("=")[0])
    assert need in warning.partition("changes nothing")[2]


def test_shipped_and_tuned_values_get_no_warning(messages):
    for agent in AGENTS:
        assert not warnings_for(configure(agent, "cartpole"), messages)
    assert not warnings_for(configure("dqn", "cartpole", "agent.lr_decay_steps=0"), messages)


def test_a_run_gives_that_warning(messages):
    with started(configure("dqn", "cartpole", "agent.priority_alpha=0.9")):
        assert "agent.priority_alpha=0.9 changes nothing" in messages.text


def test_a_schema_that_is_not_a_dataclass_is_told_so():
    Path("undecorated.py").write_text(
        "from rlplat.algorithms.ppo import PpoConfig\nclass Mine(PpoConfig):\n    beta: float\n"
    )
    settings = configure("ppo", "cartpole").to_dict()
    settings["agent"] |= {"schema": "undecorated.Mine", "beta": 0.1}
    with pytest.raises(Refusal, match=r"Mine is not a dataclass.*agent.beta(.|\n)*@dataclass"):
        parse(settings)
