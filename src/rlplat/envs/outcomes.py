"""Writes what a game reports into its row of a step buffer, or says what is wrong with it."""

from __future__ import annotations

import math
import numbers
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from rlplat.envs.game import Codec, Misreport, Outcome
from rlplat.spec import Agent, Arrays

SUCCESS_KEYS = ("is_success", "success")
NOT_GIVEN = "its info has no {!r}, which env.keep_info needs at every step"


def write_outcome(codec: Codec, view: Arrays, acted: Sequence[Agent], outcome: Outcome) -> None:
    """`acted` are the agents whose step this follows: none, after a reset."""
    try:
        _write(codec, view, acted, outcome)
    except (AttributeError, IndexError, KeyError, TypeError, ValueError) as error:
        raise Misreport.by("step" if acted else "reset", _cause(codec, outcome, error)) from error


def _write(codec: Codec, view: Arrays, acted: Sequence[Agent], outcome: Outcome) -> None:
    slot, acting = codec.slot, outcome.acting
    if not (acting or acted):
        raise ValueError("there are no agents")
    alive, valid = view["alive"], view["valid"]
    for agent in acting:
        alive[slot[agent]] = valid[slot[agent]] = True
    observing = (_after_move if codec.spec.turn_based else _after_step)(codec, view, acted, outcome)
    codec.encode(observing, outcome.obs, outcome.info, view)
    if acting != acted and np.count_nonzero(view["terminated"]):
        _write_last_observations(codec, view, outcome)
    view["done"][()] = not acting
    if codec.spec.info and acted:
        view["logged"][:] = [_mean_info(outcome.info, key) for key in codec.spec.info]
    for key, shape in codec.spec.kept_info.items():
        for agent in acted:
            view[f"info/{key}"][slot[agent]] = kept_value(outcome.info, agent, key, shape)
    if not acting:
        view["success"][...] = _success(outcome.info)


def _write_last_observations(codec: Codec, view: Arrays, outcome: Outcome) -> None:
    """Of those who have terminated. Many games give none, or a placeholder outside the space."""
    without = []
    for slot in view["terminated"].nonzero()[0].tolist():
        agent = codec.spec.agents[slot]
        try:
            if agent in outcome.obs:
                codec.encode([agent], outcome.obs, outcome.info, view)
                continue
        except (TypeError, ValueError):
            pass
        without.append(slot)
    for name, array in view.items():
        if without and name.startswith(("obs/", "mask/")):
            array[without] = 0


def _after_move(
    codec: Codec, view: Arrays, acted: Sequence[Agent], outcome: Outcome
) -> Sequence[Agent]:
    """Pays everyone, and flags who joined and who left. Returns whose views are needed."""
    slot, seated, observing = codec.slot, view["seated"], list(outcome.acting)
    if not acted:
        seated.fill(False)
    view["reward"].fill(0)
    for agent, reward in outcome.reward.items():
        if agent not in slot:
            raise ValueError(f"there is a reward for {_stranger(codec, agent)}")
        plain = type(reward) is float
        view["reward"][slot[agent]] = reward if plain else _number(codec, agent, reward)
    for agent in outcome.truncated if outcome.acting else slot:
        if seated[slot[agent]] and agent not in outcome.acting:
            seated[slot[agent]] = False
            observing += _leave(slot[agent], agent, view, outcome)
    for agent in outcome.acting:
        view["first"][slot[agent]], seated[slot[agent]] = not seated[slot[agent]], True
    return observing


def _after_step(
    codec: Codec, view: Arrays, acted: Sequence[Agent], outcome: Outcome
) -> Sequence[Agent]:
    """The same where all act at once."""
    slot, acting, rewards, reward = codec.slot, outcome.acting, outcome.reward, view["reward"]
    for agent in acted:
        try:
            reward[slot[agent]] = rewards.get(agent, 0.0)
        except (TypeError, ValueError):
            reward[slot[agent]] = _number(codec, agent, rewards[agent])
    if len(slot) > 1:
        for agent in rewards.keys() - acted:
            _pay_late(codec, view, agent, rewards[agent])
    if acting == acted:
        return acting
    before, after, observing = set(acted), set(acting), list(acting)
    for agent in after - before:
        view["first"][slot[agent]] = True
    for agent in before - after:
        observing += _leave(slot[agent], agent, view, outcome)
    return observing


def _leave(slot: int, agent: Agent, view: Arrays, outcome: Outcome) -> list[Agent]:
    """Returns the agent if its last view is bootstrapped from, and so has to be sound."""
    if cut := outcome.truncated.get(agent):
        view["truncated"][slot] = view["alive"][slot] = True
    else:
        view["terminated"][slot] = True
    return [agent] if cut and agent in outcome.obs else []


def _number(codec: Codec, agent: Agent, reward: Any) -> float:
    """A reward that was computed from a one-element action is an array of one."""
    whose = f" of {agent}" if codec.spec.multi_agent else ""
    if isinstance(reward, Mapping):
        raise Misreport.of_objectives(f"reward{whose} is a dict")
    try:
        values = np.asarray(reward, float)
    except (TypeError, ValueError):
        raise ValueError(f"the reward{whose} is {reward!r}, and should be one number") from None
    if values.size != 1:
        raise Misreport.of_objectives(f"reward{whose} has shape {values.shape}")
    return float(values.item())


def _pay_late(codec: Codec, view: Arrays, agent: Agent, reward: Any) -> None:
    """A reward for an agent that did not act. Some environments fill those in with NaN."""
    if agent in codec.slot:
        value = _number(codec, agent, reward)
        view["reward"][codec.slot[agent]] = value if math.isfinite(value) else 0.0
    elif not str(agent).startswith("__") and np.any(reward):  # RLlib's `__all__` is no agent.
        raise ValueError(f"there is a reward for {_stranger(codec, agent)}")


def info_at(info: Any, key: str) -> Any:
    """`info[key]`, or None. A dotted key also looks inside dicts."""
    if not isinstance(info, Mapping):
        return None
    outer, dot, inner = key.partition(".")
    return info_at(info.get(outer), inner) if dot and key not in info else info.get(key)


def kept_value(
    infos: Mapping[Any, Any], agent: Agent, key: str, shape: tuple[int, ...] | None = None
) -> np.ndarray:
    """For `env.keep_info`: the agent's own value, or else one that stands beside the agents'."""
    value = info_at(infos.get(agent), key)
    if value is None and (value := info_at(infos, key)) is None:
        raise ValueError(NOT_GIVEN.format(key))
    values = np.asarray(value)
    if values.dtype.kind not in "biuf" or shape not in (None, values.shape):
        raise ValueError(
            f"info[{key!r}] is {value!r}, and env.keep_info needs numbers of one shape"
        )
    return values


def _mean_info(infos: Mapping[Any, Any], key: str) -> float:
    """Over the agents that report it, unless it stands beside theirs."""
    values = [x for info in infos.values() if (x := info_at(info, key)) is not None]
    if not values and not isinstance(shared := info_at(infos, key), Mapping | None):
        values = [shared]
    try:
        return (
            sum(float(np.asarray(x).item()) for x in values) / len(values) if values else math.nan
        )
    except (TypeError, ValueError):
        raise ValueError(
            f"info[{key!r}] is {values[0]!r}, and env.log_info needs one number"
        ) from None


def success_of(info: Any) -> float:
    """NaN if `info` does not say. `success` is a common word, so it may hold other things."""
    for key in SUCCESS_KEYS:
        value = info_at(info, key)
        if getattr(value, "shape", None) in ((), (1,)):
            value = value.item()
        if isinstance(value, numbers.Real):
            return float(value)
    return math.nan


def _success(infos: Mapping[Agent, Any]) -> float:
    """The mean over the agents that report it, unless it stands beside theirs."""
    flags = [flag for flag in map(success_of, infos.values()) if not math.isnan(flag)]
    return sum(flags) / len(flags) if flags else success_of(infos)


def _stranger(codec: Codec, agent: Agent) -> str:
    known = ", ".join(map(repr, codec.spec.agents[:8])) + (", …" if len(codec.slot) > 8 else "")
    return f"{agent!r}, which is not one of its possible agents ({known})"


def _cause(codec: Codec, outcome: Outcome, error: Exception) -> str:
    if isinstance(error, ValueError):
        return str(error)
    for name, part in (("rewards", outcome.reward), ("infos", outcome.info)):
        if not isinstance(part, Mapping):
            return f"the {name} are a {type(part).__name__}, and should be a dict by agent"
    for agent in outcome.acting:
        if agent not in codec.slot:
            return f"the next to act is {_stranger(codec, agent)}"
        if not isinstance(outcome.obs, Mapping) or agent not in outcome.obs:
            return (
                f"the observation of {agent} is missing, though it is still among the agents; "
                "give one that waits an observation too, and ignore its action"
            )
    return f"{type(error).__name__}: {error}"


def write_state(view: Arrays, state: Any) -> None:
    values, size = np.ravel(state), len(view["state"])
    if len(values) != size or values.dtype.kind not in "biuf":
        raise Misreport.by(
            "state", f"it has {len(values)} {values.dtype} values, not {size} numbers"
        )
    view["state"][:] = values


def write_winners(codec: Codec, view: Arrays, winners: Sequence[Agent] | None) -> None:
    view["won"].fill(0 if winners is None else -1)
    for agent in winners or ():
        if agent not in codec.slot:
            raise Misreport.by("winning_agents", f"it names {_stranger(codec, agent)}")
        view["won"][codec.slot[agent]] = 1
