"""PettingZoo's turn-based interface, the agent-environment cycle, read one move at a time."""

from __future__ import annotations

import contextlib
import copy
from collections.abc import Mapping
from typing import Any

import numpy as np
from pettingzoo import ParallelEnv

from rlplat.envs.game import Misreport, Outcome
from rlplat.envs.spaces import MASK
from rlplat.spec import Agent


def takes_turns(env: object) -> bool:
    return not isinstance(env, ParallelEnv) and hasattr(env, "last")


class Turns:
    """One episode, played as PettingZoo's own loop plays it.

    An agent is paid what `last()` shows at its turn. By PettingZoo's rules that is the sum of its
    `rewards` since its turn before. Where the two disagree, nobody can tell which was meant.
    """

    def __init__(self, env: Any, seed: int) -> None:
        self._env = env
        self._playing: dict[Agent, None] = {}
        self._gone: set[Agent] = set()
        env.reset(seed=seed)
        self._due: dict[Agent, Any] = dict(getattr(env, "_cumulative_rewards", {}))
        """The sum of each agent's `rewards` since its latest turn."""
        self._fills_rewards = False
        """Some games pay through `last()` alone, and then there is nothing to disagree with."""

    def move(self, action: Any) -> None:
        self._env.step(action)
        self._add_rewards({})

    def _add_rewards(self, stale: Mapping[Agent, Any]) -> None:
        for agent, reward in getattr(self._env, "rewards", {}).items():
            if np.count_nonzero(reward) and not np.array_equal(reward, stale.get(agent, 0)):
                self._due[agent] = np.add(self._due.get(agent, 0), reward)
                self._fills_rewards = True

    def _check_reward(self, agent: Agent, shown: Any) -> None:
        due = self._due.pop(agent, 0)
        if not self._fills_rewards or _agree(shown, due):
            return
        wrapped = self._env is not getattr(self._env, "unwrapped", self._env)
        if wrapped and _agree(self._env._cumulative_rewards[agent], due):
            return  # A wrapper has changed what `last()` shows.
        raise Misreport(
            f"The game's last() shows {agent!r} a reward of {shown}, but its rewards since that "
            f"agent's turn before add up to {due}.\nIn step(), set the mover's "
            "_cumulative_rewards to 0, put only this move's rewards in self.rewards, and end with "
            "self._accumulate_rewards()."
        )

    def next_turn(self) -> Outcome:
        """After a reset or a move: retire the agents that are done, up to one that is not."""
        try:
            return self._next_turn()
        except KeyError as error:
            raise Misreport.by(
                "last",
                f"{error} is missing from terminations, truncations, infos, rewards or "
                "_cumulative_rewards, which should each hold every agent in agents",
            ) from error

    def _next_turn(self) -> Outcome:
        env = self._env
        acting: list[Agent] = []
        outcome = Outcome(acting, {}, dict(env.infos), {}, {})
        if not self._playing.keys() >= set(listed := env.agents):
            self._playing |= {agent: None for agent in listed if agent not in self._gone}
        for _ in range(2 * len(listed) + 1):
            if not env.agents:
                break
            agent = env.agent_selection
            obs, reward, terminated, truncated, info = env.last()
            if agent not in self._gone or not (terminated or truncated):
                self._check_reward(agent, reward)
            if not (terminated or truncated):
                acting.append(agent)
                self._gone.discard(agent)
                _note(outcome, agent, obs, reward, info)
                break
            if agent not in self._gone:
                self._retire(outcome, agent, obs, reward, truncated and not terminated, info)
            stale = dict(getattr(env, "rewards", {}))
            env.step(None)
            self._add_rewards(stale)
        staying = env.agents if acting else ()
        for agent in [agent for agent in self._playing if agent not in staying]:
            self._retire_unseen(outcome, agent)
        return outcome

    def _retire_unseen(self, outcome: Outcome, agent: Agent) -> None:
        """The game has not given it a last turn. This is what `last()` would have shown."""
        env = self._env
        terminated, truncated = env.terminations.get(agent), env.truncations.get(agent)
        if agent in env.agents and not (terminated or truncated):
            raise Misreport.by(
                "step",
                f"the turn stays with {env.agent_selection!r}, which is done, while {agent!r} is "
                "not; begin step() with _was_dead_step(action) for an agent that is done",
            )
        cut = bool(truncated and not terminated)
        obs, reward = None, env._cumulative_rewards.get(agent, 0.0)
        if cut:
            obs = env.observe(agent)
        else:
            with contextlib.suppress(Exception):  # The game may have forgotten the agent.
                obs = env.observe(agent)
        self._check_reward(agent, reward)
        self._retire(outcome, agent, obs, reward, cut, env.infos.get(agent, {}))

    def _retire(
        self, outcome: Any, agent: Agent, obs: Any, reward: Any, cut: Any, info: Any
    ) -> None:
        self._playing.pop(agent, None)
        self._gone.add(agent)
        outcome.truncated[agent] = bool(cut)
        # A game may write every agent's observation into one array.
        _note(outcome, agent, copy.deepcopy(obs), reward, _open_mask(obs, info) if cut else info)


def _agree(shown: Any, due: Any) -> bool:
    """Up to the rounding of sums in float32."""
    return np.array_equal(shown, due) or np.allclose(shown, due, 1e-4, 1e-4, equal_nan=True)


def _note(outcome: Any, agent: Agent, obs: Any, reward: Any, info: Any) -> None:
    outcome.reward[agent], outcome.info[agent] = reward, info
    if obs is not None:
        outcome.obs[agent] = obs


def _open_mask(obs: Any, info: Any) -> Any:
    """Out of turn a mask is often empty, which would make a time limit worth what an ending is."""
    masks = (part[MASK] for part in (info, obs) if isinstance(part, Mapping) and MASK in part)
    mask = next(masks, None)
    if isinstance(mask, np.ndarray | list) and not any(map(np.any, mask)):
        return {**(info or {}), MASK: [np.ones_like(part).tolist() for part in mask]}
    return info
