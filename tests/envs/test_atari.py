import numpy as np
import pytest
import torch
from support.agents import brief, configure, learn, started

from rlplat.envs.adapters.names import find_game
from rlplat.envs.source import probe
from rlplat.experience.batches import Groups
from rlplat.experience.evaluation.play import evaluate
from rlplat.modules.off_policy import OffPolicyModule
from rlplat.runs.preflight.trial import sketch_algorithm

SMALL = ["agent.network.convolutions=small", "agent.network.hidden=[16]"]


@pytest.mark.parametrize("name", ["space_invaders", "SpaceInvaders", "ALE/SpaceInvaders-v5"])
def test_a_game_is_found_however_it_is_written(name):
    assert find_game(name, ["pong", "space_invaders"], "ALE") == "space_invaders"


@pytest.mark.slow
def test_scores_are_raw_and_of_whole_games_while_learning_sees_clipped_lives():
    settings = ["env.game=space_invaders", "agent.num_envs=1", "agent.buffer_size=5000"]
    with started(configure("dqn", "atari", *SMALL, *settings)) as module:
        while not module.tally.finished:
            module.cycle()
        rows, game = module.replay.arrays, module.tally.finished[0]
    assert rows["terminated"].sum() == 3
    assert rows["reward"].max() == 1
    assert game.total_reward >= 5 * rows["reward"].sum()
    assert game.length == module.tally.steps


@pytest.mark.slow
def test_a_player_that_never_fires_still_plays_a_whole_game_of_breakout():
    settings = ["env.game=breakout", "eval.episodes=1", "eval.max_steps=400"]
    with started(configure("ppo", "atari", *brief("ppo"), *SMALL, *settings)) as module:
        with torch.no_grad():
            for weight in module.loss.parameters():
                weight.zero_()  # Its greedy action is then the first, which does nothing.
        assert evaluate(module.cfg, module.source, module.loss, last=True)["length_mean"] < 200


def test_stacks_rebuilt_from_frames_stored_once_are_those_that_the_game_gave():
    settings = ["env.max_frames=120", "env.game=breakout", "agent.buffer_size=150"]
    with started(configure("dqn", "atari", *brief("dqn"), *SMALL, *settings)) as module:
        seen = []
        for _ in range(110):
            seen.append(module.collector.envs.buffer["obs/obs"].copy())
            module.cycle()
        replay, alone = module.replay, Groups.of(module.spec, teams=False)
        times = np.arange(replay.oldest, replay.count)[:, None]
        batch = replay.read(times, np.arange(2), alone, np.zeros(2, int))
    assert batch["truncated"].any()
    assert module.tally.updates
    assert np.array_equal(batch["obs/obs"], seen[replay.oldest :])
    last = np.roll(batch["truncated"], 1, 0)[1:]
    assert batch["alive"][1:][last].all()
    assert not batch["first"][1:][last].any()


def test_a_million_steps_of_replay_fit_in_seven_and_a_half_gigabytes():
    cfg = configure("dqn", "atari", "agent.buffer_size=1_000_000")
    assert (
        7e9 < OffPolicyModule.needs(cfg, sketch_algorithm(cfg, probe(cfg.env).spec)).replay <= 7.5e9
    )


@pytest.mark.slow
@pytest.mark.parametrize("agent", ["ppo", "impala", "a3c"])
def test_the_other_families_train_on_it(agent):
    with started(configure(agent, "atari", *brief(agent), *SMALL)) as module:
        learn(module, 40)
    assert module.tally.updates > module.tally.nan_events == 0
