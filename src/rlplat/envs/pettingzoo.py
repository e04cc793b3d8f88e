"""PettingZoo's parallel environments."""

from __future__ import annotations

import numpy as np

from rlplat.config import LibraryConfig
from rlplat.envs.game import ByAgent, Game, Outcome, Purpose
from rlplat.envs.spaces import describe_spaces, has_mask, state_size_of, with_teams
from rlplat.errors import Refusal
from rlplat.imports import load_module
from rlplat.spec import EnvSpec


class PettingZooGame(Game):
    def __init__(self, cfg: LibraryConfig, purpose: Purpose) -> None:
        module = load_module(cfg.id, "env.id")
        if not hasattr(module, "parallel_env"):
            turn_based = hasattr(module, "env") or hasattr(module, "raw_env")
            raise Refusal(
                f"{cfg.id} has no parallel_env(){', so it is turn-based' if turn_based else ''}.\n"
                "rlplat trains agents that act at the same time, not turn-based games. "
                "Choose a module that has parallel_env()."
            )
        kwargs = cfg.kwargs | ({"render_mode": "rgb_array"} if purpose == "video" else {})
        self.cfg, self.env = cfg, module.parallel_env(**kwargs)

    def describe(self) -> EnvSpec:
        env, outcome = self.env, self.reset(0)
        if not hasattr(env, "possible_agents"):
            raise Refusal(f"{self.cfg.id} needs possible_agents: a list of all that may ever join.")
        spec = describe_spaces(
            {a: (env.observation_space(a), env.action_space(a)) for a in env.possible_agents},
            masked=has_mask(outcome.obs, outcome.info),
            multi_agent=True,
            channels=self.cfg.channels,
            agent_id=self.cfg.agent_id,
        )
        return with_teams(spec, self.cfg, state_size_of(env))

    def reset(self, seed: int) -> Outcome:
        obs, info = self.env.reset(seed=seed)
        return Outcome(list(self.env.agents), obs, info)

    def step(self, actions: ByAgent) -> Outcome:
        obs, reward, ended, cut, info = self.env.step(actions)
        # Some environments list an agent until the step after its last.
        acting = [a for a in self.env.agents if not (ended.get(a) or cut.get(a))]
        return Outcome(acting, obs, info, reward, {a: cut[a] and not ended.get(a) for a in cut})

    def state(self) -> np.ndarray:
        return np.asarray(self.env.state())

    def render(self) -> np.ndarray | None:
        picture = self.env.render()
        return picture if isinstance(picture, np.ndarray) else None

    def close(self) -> None:
        self.env.close()
