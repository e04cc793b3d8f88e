"""Neural MMO's games, tasks, rewards, settings and bots, on the real simulator."""

import numpy as np
import pytest
from support.agents import configure
from support.commands import same_weights, short_run, summary

import rlplat
from rlplat.config import parse
from rlplat.envs.adapters.nmmo import picture, rules
from rlplat.envs.adapters.nmmo.game import NmmoGame
from rlplat.envs.game import codec_for
from rlplat.envs.outcomes import write_outcome
from rlplat.envs.vector import blank_buffer
from rlplat.errors import Refusal
from rlplat.storage.upgrades.settings import upgrade

SMALL = ["env.agents=8", "env.team_size=4", "env.map_size=32", "env.maps=2", "env.horizon=60"]
FIGHT = ["env.heads=[Move,Attack]", "env.settings.COMBAT_SPAWN_IMMUNITY=2"]
BATTLE = ["env.game=team_battle", "env.systems=[terrain,resource,combat,progression]", *FIGHT]
MEADOW = ["env.settings={TERRAIN_RESET_TO_GRASS:true,RESOURCE_DEPLETION_RATE:0}"]


def make(*overrides):
    return NmmoGame.maker(configure("ppo", "nmmo", *SMALL, *overrides).env)("train")


def play(game, seed, bots=None, chance=0.0):
    """Each view and outcome. `bots` are by agent; the rest wander, or by `chance` head in."""
    spec, rng = game.describe(), np.random.default_rng(seed)
    codec, acted, outcome = codec_for(spec), (), game.reset(seed)
    seated = {agent: game.bots()[name](agent, seed) for agent, name in (bots or {}).items()}
    while True:
        view = {name: array[0, ...] for name, array in blank_buffer(spec, 1).items()}
        write_outcome(codec, view, acted, outcome)
        yield view, outcome
        if not (acted := outcome.acting):
            return
        for name in spec.heads:
            liking = rng.random(view[f"mask/{name}"].shape) + 0.01
            if name == "Move.Direction":
                outside = view["obs/bearing"][:, 0, [2, 0, 1, 1], [1, 1, 0, 2]]
                liking[:, :4] += outside * (rng.random((len(liking), 1)) < chance)
            view[f"action/{name}"][:] = (view[f"mask/{name}"] * liking).argmax(-1)
        actions = codec.decode(acted, view)
        for agent in seated.keys() & acted:
            actions[agent] = seated[agent].act(*game.bot_view(agent, outcome))
        outcome = game.step(actions)


def last(game, *arguments, **keywords):
    return list(play(game, *arguments, **keywords))[-1]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("settings", "bots", "happens"),
    [
        (FIGHT, {8: "Fisher", 7: "Mage"}, "death_by_npc"),
        (
            ["env.game=race_to_center", "env.settings.RESOURCE_DEPLETION_RATE=50"],
            {},
            "death_by_thirst",
        ),
        (["env.game=king_of_the_hill", *FIGHT], {}, "winner"),
        ([*BATTLE, *MEADOW, "env.settings.PROGRESSION_COMBAT_XP_SCALE=50"], {5: "Melee"}, "kills"),
        ([*BATTLE, "env.game=protect_the_king"], {}, "death_with_king"),
        (
            [
                "env.game=sandwich",
                *FIGHT,
                "env.settings={DEATH_FOG_SPEED:2,DEATH_FOG_FINAL_SIZE:0}",
            ],
            {5: "Range"},
            "death_by_fog",
        ),
    ],
    ids=rules.GAMES,
)
def test_the_quick_step_is_the_full_one_whatever_was_played_before(settings, bots, happens):
    shaping = ["env.reward.win=2", "env.reward.go_farthest=0.1", "env.reward.damage_taken=-0.01"]
    quick, full = make(*settings, *shaping), make(*settings, *shaping)
    full.only_moves = False
    last(quick, 0, chance=1)
    plays = [list(play(game, 1, bots, chance=0.8)) for game in (quick, full)]
    for (ours, _), (theirs, _) in zip(*plays, strict=True):
        for name, expected in theirs.items():
            np.testing.assert_allclose(ours[name], expected, 1e-5, err_msg=name)
    assert plays[0][-1][1].info[happens] > 0
    assert quick.winning_agents() == full.winning_agents()
    assert len(full.world.realm.event_log.get_data()) > len(quick.world.realm.event_log.get_data())


def test_a_race_ends_when_one_reaches_the_centre_and_gets_no_harder():
    game = make("env.game=race_to_center", "env.map_size=40", "env.reward.win=5")
    for seed in range(3):
        view, outcome = last(game, seed, dict.fromkeys(range(1, 9), "Explore"))
        winner = game.winning_agents()[0]
        assert outcome.info["winner"] == 1
        assert outcome.reward[winner] == 5
        assert view["terminated"].all()
        assert game.world.agent_task_map[winner][0].completed
        assert game.world.config.MAP_CENTER == 40


def test_a_race_that_nobody_finishes_is_cut_short_and_has_brought_back_its_dead():
    game = make("env.game=race_to_center", "env.settings.RESOURCE_DEPLETION_RATE=100")
    view, outcome = last(game, 0)
    assert outcome.info["death_by_hunger"] + outcome.info["death_by_thirst"] > 1
    assert view["truncated"].all()
    assert (outcome.info["winner"], game.winning_agents()) == (0, [])


def test_teammates_are_told_from_enemies_and_an_attack_can_be_withheld():
    game, targets = make(*BATTLE, *MEADOW), 0
    for view, outcome in play(game, 1, chance=1):
        for agent in outcome.acting:
            ids = game.world.observation(agent).entities.ids
            mask, listed = view["mask/Attack.Target"][agent - 1], view["obs/entities"][agent - 1]
            enemies = (ids > 4) != (agent > 4)
            assert mask[-1]
            assert enemies[mask[:-1].nonzero()].all()
            assert ((listed[: len(ids), 1] > 0) == enemies).all()
            assert ((listed[: len(ids), 0] > 0) == (~enemies & (ids != agent))).all()
            assert view["obs/tiles"][agent - 1, 4].any() >= mask[:-1].any()
            assert view["obs/sighted"][agent - 1, 1].any() == enemies.any()
            targets += mask[:-1].sum()
        if not game.world.realm.tick:  # A team starts on one tile, far from the other.
            assert view["obs/tiles"][:, 3:].sum((2, 3)).tolist() == [[1, 0]] * 8
    assert targets


def test_bots_fight_the_other_team_only_and_the_winners_are_named():
    game = make(*BATTLE, "env.horizon=300", "env.reward={task:0,death:0,damage_dealt:1}")
    bots = dict.fromkeys(range(1, 5), "Melee") | dict.fromkeys(range(5, 9), "Mage")
    game.only_moves = False
    outcomes = [outcome for _, outcome in play(game, 1, bots)]
    hits = game.world.realm.event_log.get_data(event_code=11)
    assert len(hits)
    assert ((hits[:, 1] > 4) != (hits[:, -1] > 4)).all()
    assert sum(sum(x.reward.values()) for x in outcomes) == hits[:, 6].sum()
    info, survivor = outcomes[-1].info, next(iter(game.world.realm.players))
    assert game.winning_agents() == rules.teams_of(game.cfg)[survivor > 4]
    assert info[f"won_by_team_{1 + (survivor > 4)}"] == info["winner"] == 1
    deaths = sum(share for name, share in info.items() if name.startswith("death"))
    assert deaths == 1 - len(game.world.realm.players) / 8


def test_every_bot_plays():
    game = make("env.agents=12", "env.horizon=15")
    bots = dict(enumerate(game.bots(), 1))
    assert {"Forage", "Melee", "Range", "Mage", "Carver"} <= {*bots.values()}
    last(game, 0, bots)
    players = game.world.realm.players
    moved = {name for a, name in bots.items() if a in players and players[a].history.exploration}
    assert "Sleeper" not in moved
    assert len(moved) > 6


def test_fighters_are_each_style_in_turn_and_their_enemies_see_which():
    game = make(*BATTLE, *MEADOW, "env.horizon=40")
    for seed in range(3):
        views = play(game, seed, dict.fromkeys(range(5, 9), "Fighters"), chance=1)
        seen = np.any([view["obs/styles"][:4] for view, _ in views], (0, 1))
        assert seen.nonzero()[0].tolist() == [seed]


def test_a_bot_with_no_teammates_plays_as_the_simulator_would_play_it():
    game = make(*BATTLE, "env.team_size=1", "env.horizon=30")
    from scripted.baselines import Range

    theirs = Range(game.world.config, 1)
    theirs.set_rng(np.random.default_rng(3))
    ours = game.bots()["Range"](1, 3)
    for _, outcome in play(game, 0, {1: "Range"}):
        if 1 in outcome.acting:
            assert ours.act(*game.bot_view(1, outcome)) == theirs(game.world.observation(1))


def test_each_team_draws_a_task_that_it_sees_and_is_paid_for():
    tasks = "[{predicate:TickGE,num_tick:4,reward_to:team},{predicate:tickge,num_tick:10}]"
    game = make(f"env.tasks={tasks}", "env.team_size=2", "env.horizon=5")
    _, (view, _), *_, (_, outcome) = play(game, 0)
    first, second = view["obs/task"].T
    assert first.any()
    assert second.any()
    assert (first[::2] == first[1::2]).all()
    np.testing.assert_allclose(view["reward"], first / 4 + second / 10)
    assert outcome.info["task_completed"] == first.mean()
    assert outcome.info["task_progress"] == first.mean() + second.mean() / 2


def test_tasks_take_skills_items_tiles_events_and_targets_by_name():
    tasks = [
        "{predicate:AttainSkill,skill:melee,level:1,num_agent:1}",
        "{predicate:CanSeeTile,tile_type:Void}",
        "{predicate:CountEvent,event:go_farthest,N:1}",
        "{predicate:OwnItem,item:Ration,level:1,quantity:50}",
        "{predicate:AllDead,target:left_team}",
    ]
    game = make(
        f"env.tasks=[{','.join(tasks)}]", "env.agents=32", "env.team_size=1", "env.horizon=3"
    )
    view, _ = last(game, 0, chance=1)
    done = np.array([task.completed for task in game.world.tasks])
    assert [done[drawn].any() for drawn in view["obs/task"].T] == [True] * 3 + [False] * 2


def test_a_setting_wins_over_the_minigames_own_and_has_maps_of_its_own():
    changes = ["DEATH_FOG_ONSET=3", "seize_duration=50", "TERRAIN_FREQUENCY=-5"]
    usual = make("env.game=king_of_the_hill")
    game = make("env.game=king_of_the_hill", *(f"env.settings.{x}" for x in changes))
    for each in (usual, game):
        each.reset(0)
    assert (usual.world.config.DEATH_FOG_ONSET, game.world.config.DEATH_FOG_ONSET) == (32, 3)
    assert game.world.tasks[0].kwargs == {"num_ticks": 50}
    assert (game.world._heights(1) != usual.world._heights(1)).any()


@pytest.mark.slow
def test_a_battle_against_bots_is_logged_and_resumes_exactly(mlflow):
    settings = [*SMALL, *BATTLE, "env.horizon=25", "opponent=bot", "opponent.name=Mage"]
    settings += ["agent.lr_decay_steps=0", "agent.network.hidden=[16]", "eval.episodes=2"]
    rlplat.train(short_run("ppo", "nmmo", *settings, "total_steps=100", folder="whole"))
    rlplat.train(short_run("ppo", "nmmo", *settings, "total_steps=64"))
    rlplat.resume("run", ["total_steps=100"])
    assert same_weights("run", "whole")
    assert summary()["eval"] == summary("whole")["eval"]
    logged = mlflow.get_run(summary()["mlflow_run_id"]).data.metrics
    assert {"train/info/kills", "eval/info/winner", "eval/win_rate"} <= logged.keys()


def test_a_picture_has_each_teams_colour():
    game = make(*BATTLE)
    game.reset(0)
    assert {picture.team_colour(0), picture.team_colour(1)} <= {
        *map(tuple, game.render().reshape(-1, 3).tolist())
    }


def test_a_stored_run_that_attacks_keeps_its_observation():
    stored = configure("ppo", "nmmo", *SMALL, "env.heads=[Move,Attack]").to_dict()
    for key in ("game", "observation", "tasks", "reward", "settings", "shows"):
        del stored["env"][key]
    spec = NmmoGame.maker(parse(upgrade(stored)).env)("train").describe()
    shapes = {key: field.shape for key, field in spec.obs.items()}
    assert shapes == {
        "tiles": (4, 9, 9),
        "bearing": (4, 3, 3),
        "gauges": (50,),
        "entities": (100, 31),
    }


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("env.game=team_batle", "Did you mean team_battle"),
        ("env.game=team_battle env.team_size=8", "two teams"),
        ("env.game=team_battle env.systems=[terrain]", "needs the combat system"),
        ("env.game=race_to_center env.heads=[Attack]", "needs the combat system"),
        ("env.game=sandwich env.observation=basic", "only for survival"),
        ("env.game=sandwich env.tasks=[StayAlive]", "takes no env.tasks"),
        ("env.tasks=[StayAlife]", "Did you mean StayAlive"),
        ("env.tasks=[CountEvent]", "needs event and N"),
        ("env.tasks=[{predicate:TickGE,num_ticks:5}]", "Did you mean num_tick"),
        ("env.tasks=[{predicate:TickGE,num_tick:0}]", "from 1 up"),
        ("env.tasks=[{predicate:HoardGold,amount:5}] env.systems=[terrain]", "exchange system"),
        ("env.reward.player_kil=1", "Did you mean player_kill"),
        ("env.reward.win=lots", "should be a number"),
        ("env.reward.score_hit=1 env.game=race_to_center", "needs the combat system"),
        ("env.settings.DEATH_FOG_ONSTE=1", "Did you mean DEATH_FOG_ONSET"),
        ("env.settings.HORIZON=9", "Use env.horizon"),
        ("env.settings.PLAYER_N_OBS=9", "cannot be set"),
        ("env.settings.IMMORTAL=3", "true or false"),
        ("env.settings.COMBAT_MAGE_REACH=5", "the same COMBAT_MELEE_REACH"),
        ("env.settings.SEIZE_DURATION=5", "is for env.game=king_of_the_hill"),
    ],
)
def test_what_cannot_be_honoured_is_refused(overrides, message):
    with pytest.raises(Refusal, match=message):
        make(*overrides.split())
