"""PettingZoo's turn-based environments and OpenSpiel's games, as the collector is given them."""

import collections
import itertools
import sys
import types

import numpy as np
import pyspiel
import pytest
import torch
from gymnasium import spaces
from open_spiel.python import policy as spiel_policy
from open_spiel.python.algorithms import exploitability
from pettingzoo import AECEnv
from pettingzoo.utils import BaseWrapper
from pettingzoo.utils.conversions import parallel_wrapper_fn
from support.agents import configure

from rlplat.envs.adapters.factories import preset_for
from rlplat.envs.curriculum import Curriculum
from rlplat.envs.game import Misreport, codec_for
from rlplat.envs.source import probe
from rlplat.errors import Refusal
from rlplat.networks.columns import ColumnsEncoder, lines_of
from rlplat.spec import allocate


class Relay(AECEnv):
    """Move n pays n to its mover and 10 n to c. b leaves at move 3, and move 5 is the last."""

    metadata = {"name": "relay"}  # noqa: RUF012
    order = "aabca"

    def __init__(self, habit=None, cut=False, render_mode=None):
        self.possible_agents, self.habit, self.cut, self.stake = list("abc"), habit, cut, 1
        self.view = np.zeros(2, np.float32)

    def observation_space(self, agent):
        return spaces.Box(0, 9, (2,))

    def action_space(self, agent):
        return spaces.Discrete(3)

    def observe(self, agent):
        self.view[:] = self.moves, self.possible_agents.index(agent)
        return self.view

    def reset(self, seed=None, options=None):
        self.agents, self.moves, self.agent_selection = list("abc"), 0, "a"
        self.rewards, self._cumulative_rewards, self.terminations, self.truncations = (
            dict.fromkeys("abc", 0) for _ in range(4)
        )
        self.infos = {agent: {"action_mask": np.array([0, 1, 1])} for agent in "abc"}

    def step(self, action):
        mover = self.agent_selection
        if self.terminations[mover] or self.truncations[mover]:
            return None if self.habit == "stuck" else self._was_dead_step(action)
        self.moves += 1
        self._cumulative_rewards[mover] = 0
        if self.habit != "stale":
            self._clear_rewards()
        self.rewards[mover] = self.moves * self.stake
        self.rewards["c"] += 10 * self.moves
        self._accumulate_rewards()
        if self.habit == "direct":
            self._clear_rewards()
        self.terminations |= {"b": True} if self.moves == 3 else {}
        self.agent_selection = self.order[self.moves % 5]
        if self.moves == 5:
            (self.truncations if self.cut else self.terminations).update(a=True, c=True)
            self.infos = {agent: {"action_mask": np.zeros(3), "moves": 5} for agent in "ac"}
            self.agents = [] if self.habit == "vanishing" else self.agents
        self._deads_step_first()


class Doubled(BaseWrapper):
    def last(self, observe=True):
        obs, reward, *rest = self.env.last(observe)
        return obs, 2 * reward, *rest

    def action_masks(self):
        return [0, 0, 1]


@pytest.fixture
def relay(monkeypatch):
    module = types.ModuleType("relay")
    module.env, module.Doubled = Relay, Doubled
    module.parallel_env = parallel_wrapper_fn(Relay)  # as PettingZoo's template has it
    monkeypatch.setitem(sys.modules, "relay", module)
    return lambda *overrides, **kwargs: zoo("relay", *overrides, **kwargs)


def zoo(name, *overrides, **kwargs):
    return probe(configure("ppo", "crowd", f"env.id={name}", *overrides, **kwargs).env)


def spiel(name, *overrides, **kwargs):
    return probe(configure("ppo", "openspiel", f"env.game='{name}'", *overrides, **kwargs).env)


def play(game, moves=None, seed=0):
    """Every outcome of an episode. By default each takes its first legal action."""
    outcomes, moves = [game.reset(seed)], iter(moves or ())
    while (now := outcomes[-1]).acting:
        first = {agent: int(np.argmax(game.bot_view(agent, now)[1])) for agent in now.acting}
        outcomes.append(game.step({agent: next(moves, x) for agent, x in first.items()}))
    return outcomes


def returns(outcomes):
    total = collections.defaultdict(float)
    for agent, reward in itertools.chain.from_iterable(x.reward.items() for x in outcomes):
        total[agent] += reward
    return total


@pytest.mark.parametrize("habit", [None, "stale", "direct"])
def test_an_agent_is_paid_what_pettingzoos_own_loop_shows(relay, habit):
    env, shown = Relay(habit), []
    env.reset()
    for agent in env.agent_iter():
        _, reward, terminated, *_ = env.last()
        shown.append((agent, reward))
        env.step(None if terminated else 1)
    outcomes = play(relay(habit=habit).make("train"))
    assert [pair for outcome in outcomes for pair in outcome.reward.items()] == shown
    assert [list(x.acting) for x in outcomes] == [*map(list, "aabca"), []]
    assert [x.truncated for x in outcomes[3:]] == [{"b": False}, {}, {"a": False, "c": False}]


@pytest.mark.parametrize("habit", [None, "vanishing"])
def test_a_time_limit_gives_each_its_last_reward_and_a_view_to_bootstrap_from(relay, habit):
    outcomes = play(relay(habit=habit, cut=True).make("train"))
    last = outcomes[-1]
    assert returns(outcomes) == {"a": 8, "b": 3, "c": 154}
    assert last.truncated == {"a": True, "c": True}
    assert {agent: list(obs) for agent, obs in last.obs.items()} == {"a": [5, 0], "c": [5, 2]}
    assert last.info["c"] == {"action_mask": [1, 1, 1], "moves": 5}


def test_a_game_that_never_retires_an_agent_is_told_so(relay):
    with pytest.raises((Refusal, Misreport), match="stays with 'b', which is done"):
        relay(habit="stuck")


def test_wrappers_and_schedules_reach_a_turn_based_game(relay):
    source = relay("env.wrappers=[{_target_:relay.Doubled}]", "env.schedules.stake=[[0,3]]")
    Curriculum(source.cfg).apply(game := source.make("train"), 0)
    outcomes = play(game)
    assert returns(outcomes)["a"] == 2 * 3 * 8
    assert game.bot_view("a", outcomes[0])[1] == [0, 0, 1]
    with pytest.raises(Refusal, match="is for parallel environments"):
        relay("env.wrappers=[{_target_:pettingzoo.utils.BaseParallelWrapper}]")


def test_players_are_rivals_unless_they_are_said_not_to_be(relay):
    assert relay().spec.teams == ((0,), (1,), (2,))
    assert relay("env.shared_reward=true").spec.teams == ((0, 1, 2),)
    assert zoo("classic/tictactoe-v3", "env.teams=by_name").spec.teams == ((0, 1),)
    assert preset_for(Relay, {}) == "pettingzoo"
    assert not zoo("pettingzoo.classic.rps_v2").spec.turn_based


@pytest.mark.parametrize(
    ("load", "name", "moves"),
    [
        (zoo, "classic/tictactoe-v3", [0, 3, 1, 4, 2]),
        (zoo, "pettingzoo.classic.connect_four_v3", [0, 1, 0, 1, 0, 1, 0]),
        (spiel, "tic_tac_toe", [0, 3, 1, 4, 2]),
        (spiel, "connect_four", [0, 1, 0, 1, 0, 1, 0]),
    ],
)
def test_the_loser_of_a_board_game_gets_its_last_reward(load, name, moves, monkeypatch):
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    source = load(name)
    game = source.make("video")
    game.reset(0)
    empty = game.render().copy()
    outcomes = play(game, moves)
    assert source.spec.turn_based
    assert len(outcomes) == len(moves) + 1
    assert outcomes[-1].reward == dict(zip(source.spec.agents, (1, -1), strict=True))
    assert game.render().shape == empty.shape
    assert (game.render() != empty).any()


@pytest.mark.parametrize(
    ("name", "settings", "tensor"),
    [
        ("leduc_poker", [], "information_state"),
        ("leduc_poker", ["env.tensor=observation"], "observation"),
        ("othello", [], "observation"),
        ("goofspiel(num_cards=4)", [], "observation"),
    ],
)
def test_a_policy_takes_openspiels_own_lists_for_what_it_was_trained_on(name, settings, tensor):
    source = spiel(name, *settings)
    game, codec = source.make("train"), codec_for(source.spec)
    outcome, views = game.reset(3), [allocate(source.spec.view_layout()) for _ in range(2)]
    codec.encode(["player_0"], outcome.obs, outcome.info, views[0])
    obs = {"player_0": getattr(game.position, f"{tensor}_tensor")(0)}
    info = {"player_0": {"action_mask": game.position.legal_actions_mask(0)}}
    codec.encode(["player_0"], obs, info, views[1])
    np.testing.assert_equal(*views)
    assert views[0]["obs/obs"].any()
    with pytest.raises(ValueError, match=r"has shape \(1,\)"):
        codec.encode(["player_0"], {"player_0": [1.0]}, info, views[1])


@pytest.mark.parametrize("name", ["leduc_poker", "negotiation"])
def test_chance_follows_the_episodes_seed_alone(name):
    game = spiel(name).make("train")
    deals = [game.reset(seed).obs["player_0"].tobytes() for seed in [*range(12)] * 2]
    assert deals[:12] == deals[12:]
    assert len(set(deals)) > 2
    assert game.render().std() > 0


def test_simultaneous_moves_are_ordinary_steps_and_rewards_come_as_they_are_earned():
    source = spiel("coop_box_pushing", horizon=5)
    outcomes = play(game := source.make("train"))
    assert (source.spec.turn_based, source.spec.teams) == (False, ((0, 1),))
    assert [len(x.acting) for x in outcomes] == [2] * 5 + [0]
    assert outcomes[1].reward["player_1"] < 0
    assert list(returns(outcomes).values()) == pytest.approx(game.position.returns())


@pytest.mark.parametrize(
    ("name", "settings", "kwargs", "message"),
    [
        ("conect_four", [], {}, "Did you mean connect_four"),
        ("mfg_garnet", [], {}, "mean-field"),
        ("coin_game", [], {}, "has no tensor"),
        ("go", ["env.tensor=information_state"], {}, "Use env.tensor=observation"),
        ("go", [], {"boardsize": 5}, "Did you mean board_size"),
        ("go", [], {"board_size": "big"}, "cannot load go"),
    ],
)
def test_a_game_that_cannot_be_played_is_refused(name, settings, kwargs, message):
    with pytest.raises(Refusal, match=message):
        spiel(name, *settings, **kwargs)


def test_mcts_takes_a_win_and_is_refused_where_it_would_see_the_cards():
    game = spiel("tic_tac_toe").make("train")
    game.reset(0)
    assert list(game.bots()) == ["mcts"]
    assert "alphabeta" not in game.bots()
    openings = [game.bots()["mcts_10"]("player_0", x).act(None, None) for x in [*range(8)] * 2]
    assert openings[:8] == openings[8:]
    assert len(set(openings)) > 1
    bot = game.bots()["mcts"]("player_0", 2**63)
    for player, move in enumerate([0, 3, 1, 4]):
        game.step({f"player_{player % 2}": move})
    assert bot.act(None, None) == 2
    with pytest.raises(Refusal, match="hidden information"):
        spiel("kuhn_poker").make("train").bots()["mcts"]


def test_exploitability_is_openspiels_where_the_game_is_small():
    def uniform(agent, obs, mask):
        return mask / mask.sum()

    def by_card(agent, obs, mask):
        bet = np.dot(obs[2:5], [0.1, 0.3, 0.9]) / (1 + (agent == "player_1"))
        return np.array([1 - bet, bet])

    kuhn, table = spiel("kuhn_poker"), spiel_policy.TabularPolicy(pyspiel.load_game("kuhn_poker"))
    for row, state in zip(table.action_probability_array, table.states, strict=True):
        row[:] = by_card(f"player_{state.current_player()}", state.information_state_tensor(), None)
    expected = exploitability.exploitability(table.game, table)
    assert kuhn.assess(by_card) == {"exploitability": pytest.approx(expected)}
    assert kuhn.assess(uniform) == {"exploitability": pytest.approx(0.4583, abs=1e-4)}
    assert "exploitability" in spiel("leduc_poker").assess(uniform)
    assert spiel("connect_four").assess(uniform) == {}
    assert spiel("kuhn_poker", players=3).assess(uniform) == {}


def test_the_columns_encoder_sees_one_board_in_a_mirror_in_either_colour_and_either_way_up():
    source, cfg = spiel("connect_four"), configure("ppo", "openspiel").agent.network
    seen = play(source.make("train"), [0, 1, 0, 3, 2, 2, 5])[7].obs["player_1"]
    board, encoder = torch.from_numpy(seen)[None], ColumnsEncoder(source.spec, cfg)

    def columns(board):
        return encoder({"obs": board})[0].reshape(7, -1)

    features = columns(board)
    assert len(lines_of(6, 7, 4)) == 69
    assert not torch.allclose(features, features.flip(0))
    torch.testing.assert_close(columns(board.flip(3)), features.flip(0))
    torch.testing.assert_close(columns(board[:, [1, 0, 2]]), features)
    encoder.upside_down = True
    torch.testing.assert_close(columns(board.flip(2)), features)
    with pytest.raises(Refusal, match="needs one image"):
        ColumnsEncoder(spiel("kuhn_poker").spec, cfg)
