"""What the environment and the run need of each other: its state, and processes to live in."""

from __future__ import annotations

import contextlib
import dataclasses
import inspect
import logging
from collections.abc import Iterator
from types import CodeType

from rlplat.algorithms.base import Algorithm
from rlplat.config import Config, OffPolicyConfig
from rlplat.config.scoring import INFO
from rlplat.config.shares import share_of
from rlplat.config.validation import evaluation_env
from rlplat.envs.source import EnvSource
from rlplat.envs.teams import named_teams
from rlplat.errors import Refusal
from rlplat.experience.evaluation.envs import envs_a_process
from rlplat.modules.base import AgentModule
from rlplat.runs.preflight.opponents import has_opponent
from rlplat.runs.preflight.trial import sketch_algorithm
from rlplat.spec import EnvSpec
from rlplat.storage.checkpoints import Checkpoint
from rlplat.system.imports import load_class
from rlplat.system.secrets import scrub
from rlplat.tracking.locate import locate

log = logging.getLogger(__name__)

STATE_NAMES = {"state", "state_size", "state_width", "joint_state", "team_state", "TeamState"}


def check_environment(cfg: Config, source: EnvSource, resuming: bool) -> None:
    """Refuses what no new run can learn soundly from, and settles how observations are stored."""
    if not resuming and (flaw := source.flaw or source.for_evaluation(evaluation_env(cfg)).flaw):
        raise Refusal(flaw)
    if source.has_unread_state and not resuming and sketch_algorithm(cfg, source.spec).uses_state:
        why = "env=vector cannot read.\nUse env=gym."
        if source.spec.turn_based:
            why = "is not read in a turn-based game.\nUse its parallel_env(), or agent=ppo."
        raise Refusal(f"agent={cfg.agent.name} uses the environment's state(), which {why}")
    if not resuming and _splits_teams(cfg, source.spec):
        raise Refusal(
            f"{cfg.agent.loss} sets uses_state, which needs whole teams, and agent.group_size "
            "splits them.\nSet agent.group_size=null."
        )
    if cfg.init_from is not None and not resuming:
        with contextlib.suppress(Refusal):  # The warm start meets it too, and names the setting.
            source.spec = _as_trained(source.spec, locate(cfg.init_from, cfg.tracking.uri)[0])
    if cfg.agent.normalise_obs:
        obs = dict(source.spec.obs)
        obs |= {key: dataclasses.replace(obs[key], dtype="float64") for key in source.large_obs}
        source.spec = dataclasses.replace(source.spec, obs=obs)


def _splits_teams(cfg: Config, spec: EnvSpec) -> bool:
    agent = cfg.agent
    if not (isinstance(agent, OffPolicyConfig) and agent.sampling.teams):
        return False
    return len(agent.groups_of(spec)) > len(spec.teams) and sketch_algorithm(cfg, spec).uses_state


def _as_trained(spec: EnvSpec, saved: Checkpoint) -> EnvSpec:
    """With inputs that mean what they did to the weights of `init_from`."""
    then = EnvSpec.from_dict(saved["spec"])
    spec = spec.observing_as(then)
    if not any(".state_layer." in name or ".mixer." in name for name in saved["state_dict"]):
        return spec
    scale = then.state_scale if then.state_size else spec.state_scale
    return dataclasses.replace(spec, ids_in_state=then.ids_in_state, state_scale=scale)


def settle_state(cfg: Config, source: EnvSource) -> Algorithm:
    """Leave `state()` in the spec only for an agent that uses it. Returns that agent's sketch."""
    if not _names_state(cfg):
        stateless = source.without_state()
        sketch = sketch_algorithm(cfg, stateless.spec)
        if not sketch.uses_state:
            source.spec = stateless.spec
            return sketch
    source.find_state()
    if not cfg.agent.normalise_obs:  # Nothing centres it, so networks would only round it.
        source.spec = dataclasses.replace(source.spec, state_dtype="float32")
    return sketch_algorithm(cfg, source.spec)


def _names_state(cfg: Config) -> bool:
    """A user's own loss or module may read `batch.state` without setting `uses_state`."""
    algorithm = load_class(cfg.agent.loss, Algorithm, "agent.loss")
    module = load_class(cfg.agent.module, AgentModule, "agent.module")
    ours = ("rlplat", "torch", "lightning")
    return any(
        STATE_NAMES.intersection(_names(inspect.unwrap(method).__code__))
        for kind in (*algorithm.__mro__, *module.__mro__)
        if kind.__module__.partition(".")[0] not in ours
        for method in filter(inspect.isfunction, vars(kind).values())
    )


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _names(inner)


def check_portable(cfg: Config, source: EnvSource) -> None:
    if cfg.hardware.num_workers == 0 or source.portable:
        return
    problem = (
        "The environment was defined in this script, with something that cannot be pickled, so no "
        "worker can make it."
    )
    if cfg.hardware.num_workers != "auto":
        raise Refusal(
            f"{problem}\nRegister it in a module, and write env.id=module:Name-v0. "
            "Or try hardware.num_workers=0."
        )
    log.info("%s The run uses none.", problem)
    cfg.hardware.num_workers = 0


def check_sharing(cfg: Config, source: EnvSource, resuming: bool) -> None:
    """Some simulators exist once in a process, however many environments are made there."""
    share = share_of(cfg)
    if envs_a_process(share) == 1 or not (harm := source.interference()):
        return
    fix = f"hardware.num_workers={share.agent.num_envs}"
    if not resuming:
        fix += f", or agent.num_envs={cfg.hardware.learners}"
    message = (
        f"The run puts {envs_a_process(share)} environments in a process, where they share one "
        f"simulator: {scrub(harm)}.\nGive each a process of its own, with {fix}."
    )
    if not resuming:
        raise Refusal(message)
    log.warning("%s", message)


def announce_teams(cfg: Config, spec: EnvSpec) -> None:
    if (teams := named_teams(spec)) and "team_1" not in teams and not has_opponent(cfg):
        log.info(
            "Each of %s has its own score, in eval/teams/NAME/return. best.ckpt is chosen by "
            "eval/return, the mean over all agents, which says little if they compete. For a "
            "score that does, set eval.opponent=random.",
            ", ".join(teams),
        )


def check_evaluation(cfg: Config, source: EnvSource) -> None:
    """Its environment fits the policy, and can give `eval.metric`."""
    spec, metric = source.for_evaluation(evaluation_env(cfg)).spec, cfg.eval.metric
    key = metric.removeprefix(INFO)
    if metric.startswith(INFO) and key not in spec.info:
        raise Refusal(f"eval.metric={metric} is not recorded. Add env.log_info.{key}=last, or sum.")
    if metric == "team_return" and not spec.multi_agent:
        raise Refusal("eval.metric=team_return needs several agents. Use return.")
    if metric == "win_rate" and not (spec.has_winner or has_opponent(cfg)):
        raise Refusal(
            f"eval.metric=win_rate needs a game with a winner, and env={cfg.env.name} has none.\n"
            "Name an eval.opponent; or use success_rate if its info has is_success, or info/KEY."
        )
