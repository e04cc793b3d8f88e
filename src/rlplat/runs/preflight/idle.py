"""Settings that count only under another one, or only in some environments."""

from __future__ import annotations

import functools
import logging
from pathlib import Path
from typing import Any

import yaml

from rlplat.config import Config
from rlplat.config.run import flatten
from rlplat.networks.encoders import is_large_image
from rlplat.runs.compose.source import CONF
from rlplat.spec import EnvSpec

log = logging.getLogger(__name__)

_CODE = (
    "schema",
    "module",
    "loss",
    "network.encoder",
    "network.encoder._target_",
    "network.core._target_",
)
"""Where one of these is the user's, it may read any of the agent's settings."""


def idle_settings(cfg: Config, spec: EnvSpec) -> dict[str, str]:
    """The settings that change nothing in this run, each with what it needs."""
    flat = flatten(cfg.to_dict())
    agent = {key.removeprefix("agent."): x for key, x in flat.items() if key.startswith("agent.")}
    scheduled = {key.split(".")[1] for key in agent if key.startswith("schedules.")}
    kinds, workers = {field.kind for field in spec.obs.values()}, flat["hardware.num_workers"]
    optimizer = agent.get("optimizer._target_", "")
    adam = optimizer.endswith((".Adam", ".AdamW")) or not optimizer.startswith("torch.")
    # Keys, whether they count, and what would make them.
    rules: list[tuple[str, Any, str]] = [
        ("env.teams env.shared_reward env.agent_id", len(spec.agents) > 1, "several agents"),
        ("env.channels", "image" in kinds, "an observation that is an image"),
        (
            "opponent.size opponent.every opponent.current",
            cfg.opponent.kind == "pool",
            "opponent=pool",
        ),
        ("hardware.tf32", cfg.hardware.device != "cpu", "a GPU"),
        ("hardware.replay", "buffer_size" in agent, "an agent with replay"),
        ("agent.demo_fraction", cfg.dataset, "a dataset"),
        ("agent.hindsight_goals", agent.get("hindsight"), "agent.hindsight"),
        ("eval.episodes", cfg.env.simulated or not cfg.eval.episodes, "a simulator"),
        ("eval.greedy eval.max_steps agent.num_envs", cfg.env.simulated, "a simulator"),
        ("hardware.num_workers", cfg.env.simulated or not workers, "a simulator"),
        ("eval.every", cfg.eval.episodes or not cfg.eval.every, "eval.episodes above 0"),
        ("eval.opponent", cfg.eval.episodes or cfg.eval.video_every, "eval.episodes above 0"),
        (
            "health.max_restarts health.worker_timeout hardware.shm_size hardware.dev_shm_size",
            workers,
            "hardware.num_workers above 0",
        ),
    ]
    if all(str(agent.get(key) or "rlplat.").startswith("rlplat.") for key in _CODE):
        single_steps = "prioritised" in agent and not agent["recurrent"] and agent["n_step"]
        rules += [
            ("agent.lr_final_fraction", agent["lr_decay_steps"], "agent.lr_decay_steps above 0"),
            (
                "agent.lr_decay_steps agent.lr_final_fraction",
                "lr" not in scheduled or "critic_lr" in agent,
                "agent.schedules.lr=null",
            ),
            (
                "agent.adam_eps",
                adam and "optimizer.eps" not in agent,
                "an agent.optimizer that is an Adam, with no eps of its own",
            ),
            (
                "agent.adam_beta1",
                adam and "optimizer.betas" not in agent,
                "an agent.optimizer that is an Adam, with no betas of its own",
            ),
            (
                "agent.network.core agent.network.core_size agent.network.skip "
                "agent.sequence_length",
                agent["recurrent"],
                "agent.recurrent=true",
            ),
            (
                "agent.network.context",
                agent["recurrent"] and agent.get("network.core") == "transformer",
                "agent.recurrent=true and agent.network.core=transformer",
            ),
            ("agent.burn_in", agent["recurrent"], "agent.recurrent=true"),
            (
                "agent.network.convolutions",
                any(map(is_large_image, spec.obs.values())),
                "an observation that is a large image",
            ),
            ("agent.unroll_length", not single_steps, "agent.recurrent=true or agent.n_step=null"),
            ("agent.unroll_length", agent.get("replay") != "episodes", "agent.replay=sequences"),
            (
                "agent.continuous_head agent.initial_log_std",
                any(head.continuous for head in spec.heads.values()),
                "continuous actions",
            ),
            ("agent.gamma agent.reward_scale", "continuous_head" not in agent, "rewards to learn"),
            (
                "agent.epsilon_end agent.exploration_noise",
                "held_out" not in agent or not cfg.eval.greedy,
                "eval.greedy=false",
            ),
            ("agent.td_lambda", agent.get("n_step") != 1, "agent.n_step above 1, or null"),
            (
                "agent.group_size",
                agent.get("mixer") == "sum"
                and not spec.shared_reward
                and agent["policies"] != "by_agent",
                "agent.mixer=sum, env.shared_reward=false and one network for a team",
            ),
            ("agent.mixer_size", agent.get("mixer") == "monotonic", "agent.mixer=monotonic"),
            (
                "agent.priority_alpha agent.priority_beta",
                agent.get("prioritised"),
                "agent.prioritised=true",
            ),
            (
                "agent.priority_beta_steps",
                "priority_beta" not in scheduled,
                "agent.schedules.priority_beta=null",
            ),
            ("agent.epsilon_start", agent.get("epsilon_steps"), "agent.epsilon_steps above 0"),
            (
                "agent.epsilon_start agent.epsilon_steps agent.epsilon_end_max",
                "epsilon" not in scheduled,
                "agent.schedules.epsilon=null",
            ),
            ("agent.epsilon_end_max", workers > 1, "hardware.num_workers above 1"),
            (
                "agent.alpha_lr agent.target_entropy",
                agent.get("learn_alpha"),
                "agent.learn_alpha=true",
            ),
        ]
    idle = {key: need for keys, counts, need in rules if not counts for key in keys.split()}
    return {key: need for key, need in idle.items() if key in flat}


def warn_of_idle_settings(cfg: Config, spec: EnvSpec) -> None:
    """Of those whose value no shipped file gives this agent and environment."""
    flat = flatten(cfg.to_dict())
    shipped = _shipped(flat["agent.name"], flat["env.name"])
    for key, need in idle_settings(cfg, spec).items():
        given = [settings[key] for settings in shipped if key in settings]
        if not any(_same(flat[key], value) for value in given):
            value = str(flat[key]).lower() if isinstance(flat[key], bool) else flat[key]
            log.warning("%s=%s changes nothing in this run. It needs %s.", key, value, need)


def _same(value: Any, shipped: Any) -> bool:
    if isinstance(value, float) and isinstance(shipped, str):  # To PyYAML, 1e-5 is text.
        return "${" in shipped or value == float(shipped)
    return bool(value == shipped or "${" in str(shipped))


def _shipped(agent: str, env: str) -> list[dict[str, Any]]:
    """A name of the user's may derive from any shipped one."""
    agent = agent if (CONF / "agent" / f"{agent}.yaml").is_file() else "*"
    env = env if (CONF / "env" / f"{env}.yaml").is_file() else "*"
    patterns = ["config", "hardware/*", f"agent/{agent}", f"env/{env}", "tuned/continuous/*"]
    patterns += [f"tuned/any/{env}/*"]
    patterns += [f"tuned/any/{env}", f"tuned/{agent}/{env}", f"tuned/{agent}/{env}/*"]
    files = [file for pattern in patterns for file in CONF.glob(f"{pattern}.yaml")]
    return [settings for file in files for settings in _with_parents(file)]


@functools.cache
def _with_parents(file: Path) -> list[dict[str, Any]]:
    settings = yaml.load(file.read_bytes(), yaml.CSafeLoader) or {}
    names = [x for x in settings.pop("defaults", ()) if isinstance(x, str) and x != "_self_"]
    parents = [(CONF if x[0] == "/" else file.parent) / f"{x.lstrip('/')}.yaml" for x in names]
    group = file.relative_to(CONF).parts[0]
    own = flatten(settings, f"{group}." if group in ("agent", "env", "hardware") else "")
    return [own, *(settings for parent in parents for settings in _with_parents(parent))]
