"""Whether the learner and its opponents can share out the game's seats."""

from __future__ import annotations

from typing import Any

from rlplat.algorithms.base import Algorithm
from rlplat.config import Config, OffPolicyConfig
from rlplat.envs.source import EnvSource
from rlplat.errors import Refusal
from rlplat.experience.contestants import Trained, Uniform
from rlplat.experience.seating import untaken_sides
from rlplat.modules.opponents import NOBODY, Opponents, note_seats


def has_opponent(cfg: Config) -> bool:
    """In evaluation."""
    return (cfg.eval.opponent or cfg.opponent.kind) != NOBODY


def check_opponents(
    cfg: Config, source: EnvSource, sketch: Algorithm, kept: dict[str, Any] | None
) -> list[Algorithm]:
    """Returns the other runs' algorithms that it will hold."""
    spec, agent = source.spec, cfg.agent
    joins = sketch.uses_state or (isinstance(agent, OffPolicyConfig) and agent.sampling.teams)
    if spec.turn_based and joins and spec.team_size > 1:
        raise Refusal(
            f"{agent.name} values a team's step as a whole, and these teammates move at different "
            "times.\nTry agent=ppo, impala, dqn or iql; or env.teams=alone."
        )
    opponents = Opponents(source, cfg.tracking.uri, kept)
    training = Uniform() if cfg.opponent.kind == "pool" else opponents.of_training(cfg)
    evaluation, trained = opponents.of_evaluation(cfg), Trained(sketch, True)
    if training and (theirs := untaken_sides(spec, trained, training)):
        raise Refusal(
            f"{cfg.opponent.run} has a policy only for {theirs}, so the learner would never play "
            f"that.\nAdd 'opponent.teams=[{theirs}]'."
        )
    note_seats(spec, trained, evaluation)
    return [x.algorithm for x in (training, evaluation) if isinstance(x, Trained)]
