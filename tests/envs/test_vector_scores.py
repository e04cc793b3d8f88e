"""Atari's batched emulators report whole games, unclipped, whatever the learner is shown."""

import os
from pathlib import Path

import numpy as np
import pytest
from support.agents import configure
from support.givers import evaluation

from rlplat.envs.source import probe
from rlplat.errors import Refusal
from rlplat.experience.actor import Actor
from rlplat.experience.collector import Collector
from rlplat.experience.contestants import Uniform
from rlplat.runs import preflight
from rlplat.tally import Tally

SMALL = {"img_height": 8, "img_width": 8, "num_threads": 1, "episodic_life": True}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("env", "name", "kwargs"),
    [
        ("vector", "ALE/SpaceInvaders-v5", SMALL),
        ("envpool", "SpaceInvaders-v5", SMALL | {"reward_clip": True}),
    ],
)
def test_the_learner_sees_clipped_lives_and_the_score_is_of_a_whole_raw_game(env, name, kwargs):
    cfg, tally, rewards, deaths = configure("ppo", env, f"env.id={name}", **kwargs), Tally(), [], 0
    source = probe(cfg.env)
    actor = Actor(source.spec, 1, Uniform())
    collector = Collector(cfg, source.open_here("train", 0, 1), actor, tally)
    while not tally.finished:
        row = collector.step()
        rewards.append(row["reward"].item())
        deaths += row["terminated"].item()
    collector.envs.close()
    assert set(rewards) == {0, 1}
    assert deaths == 3
    assert tally.finished[0].total_reward >= 5 * np.sum(rewards)  # No hit is worth less.


@pytest.mark.slow
def test_an_evaluation_in_ales_vector_environment_is_unclipped():
    overrides = ["env.id=ALE/SpaceInvaders-v5", "eval.episodes=1", "eval.greedy=false"]
    result = evaluation(configure("ppo", "vector", *overrides, **SMALL))
    assert result["return_mean"] >= 30  # A life has a few hits, each of 5 points or more.
    assert result["return_mean"] % 5 == 0


def test_envpool_opens_where_a_process_has_no_cpu_affinity(monkeypatch):
    monkeypatch.delattr(os, "sched_getaffinity")  # as on macOS
    assert evaluation(configure("ppo", "envpool", "env.id=CartPole-v1"))["episodes"] > 0


def test_an_entry_point_of_the_users_around_ale_has_to_turn_its_clipping_off():
    own = ["ppo", "vector", "env.id=support.vectors:OwnAtari-v0"]
    with pytest.raises(Refusal, match="reward_clipping=false"):
        preflight.check(configure(*own), Path.cwd())
    assert probe(configure(*own, reward_clipping=False).env).flaw is None
