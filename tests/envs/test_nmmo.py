"""On the real simulator."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import networkx
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from support.agents import brief, configure, learn, started
from support.commands import Command, same_weights, short_run, summary

from rlplat.envs.adapters.nmmo import install, rules
from rlplat.envs.adapters.nmmo.codec import routes
from rlplat.envs.adapters.nmmo.game import NmmoGame
from rlplat.envs.source import probe
from rlplat.errors import Refusal

SMALL = ["env.agents=16", "env.team_size=4", "env.map_size=32", "env.maps=2", "env.horizon=40"]


def test_the_quick_step_plays_the_same_game_as_the_simulators_own():
    source = probe(configure("vdn", "nmmo", *SMALL).env)
    quick, stock = (source.open_here("train", 0, 1) for _ in range(2))
    stock.games[0].only_moves = False
    rng, deaths = np.random.default_rng(0), 0
    for _ in range(90):
        for envs in (quick, stock):
            envs.receive()
        acting = stock.buffer["valid"]
        for name, expected in stock.buffer.items():
            rows = acting if name.startswith(("obs/", "mask/")) else ...
            np.testing.assert_allclose(quick.buffer[name][rows], expected[rows], 1e-5, err_msg=name)
        moves = (stock.buffer["mask/Move.Direction"] * rng.random((1, 16, 5))).argmax(-1)
        for envs in (quick, stock):
            envs.buffer["action/Move.Direction"][:] = moves
        deaths += stock.buffer["terminated"].sum()
    assert deaths
    assert quick.games[0].world.game_state is None  # which the full tick makes
    assert stock.buffer["episode"] >= 3


def test_the_view_shows_eaten_food_and_hostile_creatures_where_the_simulator_has_them():
    envs = probe(configure("vdn", "nmmo", *SMALL, "env.view_radius=7").env).open_here("train", 0, 1)
    rng, seen, buffer = np.random.default_rng(0), np.zeros(2), envs.buffer
    envs.games[0].world.config.NPC_SPAWN_AGGRESSIVE = 0
    for _ in range(20):
        envs.receive()
        realm = envs.games[0].world.realm
        hostile = {npc.pos for npc in realm.npcs.values() if type(npc).__name__ == "Aggressive"}
        for agent, player in realm.players.items():
            places = [tuple(np.add(player.pos, x) - 7) for x in np.ndindex(15, 15)]
            scrub = [realm.map.tiles[x].state.tex == "scrub" for x in places]
            np.testing.assert_array_equal(buffer["obs/scrub"][0, agent - 1].ravel(), scrub)
            for level, *tile in np.ndindex(5, 3, 3):
                there = np.add(player.pos, tile) - 1
                near = any(abs(there - x).max() <= 3 + level for x in hostile & set(places))
                assert buffer["obs/hostiles"][0, agent - 1, level, *tile] == near
                seen += any(scrub), near
        moves = buffer["mask/Move.Direction"] * rng.random((1, 16, 5))
        buffer["action/Move.Direction"][:] = moves.argmax(-1)
    assert seen.all()


@given(arrays(int, (7, 7), elements=st.sampled_from([1, *[2] * 5, 4, 5, 5]), fill=st.nothing()))
def test_the_routes_are_the_shortest_walks_within_the_view(tiles):
    water, food, stone = 1, 4, 5
    grid = networkx.grid_2d_graph(7, 7)
    land = grid.subgraph(x for x in grid if tiles[x] not in (water, stone))
    shores = {x for x in land if any(tiles[y] == water for y in grid[x])}
    expected = np.zeros((2, 8, 3, 3), bool)
    for kind, goals in enumerate([{x for x in land if tiles[x] == food}, shores]):
        walks = networkx.multi_source_dijkstra_path_length(land, goals) if goals else {}
        for row, column in grid[3, 3]:
            length = walks.get((row, column), np.inf)
            expected[kind, :, row - 2, column - 2] = length <= np.arange(0, 16, 2)
    np.testing.assert_array_equal(routes(tiles[None])[0], expected.reshape(16, 3, 3))


def thrice_the_pay(env):
    from nmmo.task import base_predicates, task_api

    pay = {"reward_multiplier": 3}
    return task_api.make_same_task(base_predicates.TickGE, env.possible_agents, task_kwargs=pay)


class OwnTasks(NmmoGame):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.world.tasks = thrice_the_pay(self.world)


class OwnGame(NmmoGame):
    def more_settings(self):
        from nmmo.core.game_api import DefaultGame

        tasks = {"_define_tasks": lambda game: thrice_the_pay(self.world)}
        return {"GAME_PACKS": [(type("Generous", (DefaultGame,), tasks), 1)]}


class OwnWorld(NmmoGame):
    def __init__(self, cfg, *arguments):
        super().__init__(cfg, *arguments)
        from rlplat.envs.adapters.nmmo.world import World, game_config

        class Generous(World):
            def _compute_rewards(self):
                rewards, infos = super()._compute_rewards()
                return {agent: 3 * reward for agent, reward in rewards.items()}, infos

        self.world = Generous(game_config(cfg, unseen=False))


class OwnStep(NmmoGame):
    def step(self, actions):
        outcome = super().step(actions)
        return outcome._replace(reward={a: 3 * self.world.tasks[a - 1].progress for a in actions})


@pytest.mark.parametrize("kind", [OwnTasks, OwnGame, OwnWorld, OwnStep])
def test_a_task_of_ones_own_is_paid_its_own_reward_with_only_move(kind):
    game = kind.maker(configure("vdn", "nmmo", *SMALL).env)("train")
    for seed in (0, 1):
        acting = game.reset(seed).acting
        rewards = game.step({agent: {"Move": {"Direction": 4}} for agent in acting}).reward
        assert dict(rewards) == pytest.approx(dict.fromkeys(acting, 3 / 40))


def test_evaluation_has_terrain_that_training_never_saw():
    source = probe(configure("vdn", "nmmo", *SMALL).env)
    train, unseen = (
        [source.make(use).world._heights(n) for n in (1, 2)] for use in ("train", "eval")
    )
    assert all(np.mean((a == b)[16:-16, 16:-16]) < 0.1 for a in train for b in unseen)
    assert not list(Path().iterdir())


@pytest.mark.slow
def test_the_default_game_trains(mlflow):
    quick = ["total_steps=30", "agent.learning_starts=20", "eval.episodes=1", "eval.max_steps=5"]
    quick += ["agent.num_envs=2"]
    Command("train", *quick, "hardware.num_workers=2", "hydra.run.dir=run").wait()
    assert summary()["agent_steps"] == 128 * 30
    assert summary()["updates"] > 0
    assert summary()["eval"]["length_mean"] == 5


@pytest.mark.slow
@pytest.mark.parametrize("agent", ["qmix", "mappo"])
def test_all_thirteen_heads_are_learnt_with_what_they_point_at(agent):
    settings = [*brief(agent), *SMALL, "env.heads=all", "agent.network.hidden=[16]"]
    with started(configure(agent, "nmmo", *settings)) as module:
        learn(module, 40)
    assert len(module.spec.heads) == 13
    assert {"entities", "inventory", "market"} <= module.spec.obs.keys()
    assert module.tally.updates > module.tally.nan_events == 0


def test_a_game_with_few_systems_runs():
    cfg = configure("ppo", "nmmo", *brief("ppo"), *SMALL, "env.systems=[terrain,resource]")
    with started(cfg) as module:
        learn(module, 30)
    assert module.tally.updates


@pytest.mark.slow
def test_a_resume_in_a_later_episode_is_exact(mlflow):
    settings = [*SMALL, "env.horizon=12", "agent.lr_decay_steps=0", "eval.episodes=0"]
    Command("train", *short_run("vdn", "nmmo", *settings, "total_steps=70", folder="whole")).wait()
    Command("train", *short_run("vdn", "nmmo", *settings, "total_steps=36")).wait()
    assert "restart" not in Command("resume", "run", "total_steps=70").wait()
    assert same_weights("run", "whole")


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["env.heads=[Mvoe]"], "Did you mean Move"),
        (["env.heads=[Attack]", "env.systems=[terrain]"], "needs the combat system"),
        (["env.systems=[npc]"], "needs the combat one"),
        (["env.shows=[hostiles]", "env.systems=[terrain]"], "hostiles in env.shows needs the npc"),
        (["env.map_size=50"], "multiple of 8"),
    ],
)
def test_a_game_that_makes_no_sense_is_refused(overrides, message):
    with pytest.raises(Refusal, match=message):
        rules.check(configure("vdn", "nmmo", *overrides).env)


@pytest.fixture
def empty_cache(tmp_path):
    os.environ["XDG_CACHE_HOME"] = str(tmp_path / "cache")


@pytest.mark.slow
def test_two_jobs_at_once_share_one_build_after_an_interrupted_one(empty_cache, messages):
    leftover = Path(f"{install.build_folder()}.building-x")
    (leftover / "built").mkdir(parents=True)
    with ThreadPoolExecutor(2) as pool:
        (folder,) = set(pool.map(install.install, [True, True]))
    assert len([line for line in messages.messages if "Building" in line]) == 1
    assert np.__version__ in folder.name
    assert sys.implementation.cache_tag in folder.name
    assert list(folder.glob("nmmo/lib/*.so"))
    assert not leftover.exists()
    outside = subprocess.run([sys.executable, "-c", "import nmmo"], capture_output=True)
    assert b"No module named 'nmmo'" in outside.stderr


def test_the_automatic_build_can_be_forbidden(empty_cache):
    with pytest.raises(Refusal, match="rlplat install nmmo"):
        probe(configure("vdn", "nmmo", "env.auto_install=false").env)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"CC": "no-such-compiler"}, "needs a C compiler"),
        ({"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": "."}, "cannot be downloaded"),
    ],
)
def test_a_build_that_cannot_work_says_why(empty_cache, settings, message):
    os.environ.update(settings)
    with pytest.raises(Refusal, match=message):
        install.install()
    assert not install.build_folder().exists()
