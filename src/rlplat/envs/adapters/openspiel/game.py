"""One of OpenSpiel's games, with its chance nodes played out between the moves."""

from __future__ import annotations

import dataclasses
import random
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from rlplat.envs.adapters.openspiel.bots import SearchBots
from rlplat.envs.adapters.openspiel.config import OpenSpielConfig
from rlplat.envs.adapters.openspiel.exploitability import exploitability
from rlplat.envs.adapters.openspiel.pictures import painter
from rlplat.envs.adapters.openspiel.rules import Kind, Sight, choose_tensor, load_game, pyspiel
from rlplat.envs.game import BotMaker, ByAgent, Game, Outcome, Probabilities, Purpose
from rlplat.envs.spaces import MASK, describe_spaces
from rlplat.errors import Refusal
from rlplat.spec import Agent, EnvSpec

MOST_DEALS = 1000
SEED = "rng_seed"
"""The parameter of the games that draw for themselves."""


class OpenSpielGame(Game):
    """`game` and `position` are OpenSpiel's own game and state."""

    def __init__(self, cfg: OpenSpielConfig, purpose: Purpose) -> None:
        self.cfg, self.game = cfg, load_game(cfg.game, cfg.kwargs)
        self.position: Any = None
        self._kind = kind = self.game.get_type()
        self._sight = Sight(self.game, choose_tensor(self.game, cfg.tensor))
        self._agents = [f"player_{player}" for player in range(self.game.num_players())]
        self._in_turns = kind.dynamics == Kind.Dynamics.SEQUENTIAL
        self._has_chance = kind.chance_mode != Kind.ChanceMode.DETERMINISTIC
        self._pays_as_it_goes = kind.reward_model == Kind.RewardModel.REWARDS
        self._draws_itself = SEED in kind.parameter_specification
        self._seed_is_fixed = SEED in cfg.kwargs or SEED in cfg.game
        self._paint: Callable[[Any], np.ndarray] | None = None

    def describe(self) -> EnvSpec:
        seen = spaces.Box(-np.inf, np.inf, self._sight.shape)
        spec = describe_spaces(
            dict.fromkeys(self._agents, (seen, spaces.Discrete(self.game.num_distinct_actions()))),
            masked=True,
            multi_agent=True,
            channels="first",
            agent_id=self.cfg.agent_id,
        )
        together = self._kind.utility == Kind.Utility.IDENTICAL
        return dataclasses.replace(
            spec,
            codec="rlplat.envs.adapters.openspiel.codec.TensorCodec",
            teams=spec.teams if together else tuple((slot,) for slot in spec.teams[0]),
            shared_reward=together,
            turn_based=self._in_turns and len(self._agents) > 1,
        )

    def reset(self, seed: int) -> Outcome:
        if self._draws_itself:
            own = {} if self._seed_is_fixed else {SEED: seed % 2**31}
            self.game = pyspiel.load_game(self._kind.short_name, self.game.get_parameters() | own)
        if self._has_chance:
            self._draw = random.Random(seed).random
        self._returns = [0.0] * len(self._agents)
        # A deal that ends the game, as two cards may in blackjack, leaves nothing to choose.
        for _ in range(MOST_DEALS):
            self.position = self.game.new_initial_state()
            self._play_chance()
            if not self.position.is_terminal():
                return self._turn({})
        raise Refusal(f"{self.cfg.game} ends before any player moves. Check env.kwargs.")

    def step(self, actions: ByAgent) -> Outcome:
        position = self.position
        if (player := position.current_player()) >= 0:
            position.apply_action(actions[self._agents[player]])
        else:
            position.apply_actions([actions[agent] for agent in self._agents])
        self._play_chance()
        done = position.is_terminal()
        reward: ByAgent = {}
        if done or self._pays_as_it_goes:
            before, self._returns = self._returns, position.returns()
            reward = {a: x - y for a, x, y in zip(self._agents, self._returns, before, strict=True)}
        if not done:
            return self._turn(reward)
        seen: ByAgent = {a: self._sight.see(position, i) for i, a in enumerate(self._agents)}
        return Outcome((), seen, {}, reward)

    def _play_chance(self) -> None:
        position = self.position
        while self._has_chance and position.is_chance_node():
            position.apply_action(
                pyspiel.sample_action(position.chance_outcomes(), self._draw())[0]
            )

    def _turn(self, reward: ByAgent) -> Outcome:
        position, sight = self.position, self._sight
        obs: dict[Agent, Any] = {}
        info: dict[Agent, Any] = {}
        for player in (position.current_player(),) if self._in_turns else range(len(self._agents)):
            agent = self._agents[player]
            obs[agent] = sight.see(position, player)
            info[agent] = {MASK: sight.legal(position, player)}
        return Outcome(list(obs), obs, info, reward)

    def bots(self) -> Mapping[str, BotMaker]:
        return SearchBots(self.game, lambda: self.position)

    def assess(self, probabilities: Probabilities) -> dict[str, float]:
        found = exploitability(
            self.game, self._sight, lambda player, *seen: probabilities(self._agents[player], *seen)
        )
        return {} if found is None else {"exploitability": found}

    def render(self) -> np.ndarray:
        self._paint = self._paint or painter(self.game, self.position)
        return self._paint(self.position)
