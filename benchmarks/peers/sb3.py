"""Stable-Baselines3's PPO and DQN, with a workload's settings."""

from typing import Any

import ale_py  # noqa: F401  (registers its environments)
import torch
from stable_baselines3 import DQN, PPO
from stable_baselines3.common.env_util import make_atari_env, make_vec_env
from stable_baselines3.common.vec_env import VecFrameStack

from peers.timeline import Timeline


def build(settings: dict[str, Any]) -> Any:
    agent, env, seed = settings["agent"], settings["env"], settings["seed"]
    if env["name"] == "atari":
        game = f"{env['game'].capitalize()}NoFrameskip-v4"
        policy, envs = "CnnPolicy", VecFrameStack(make_atari_env(game, agent["num_envs"], seed), 4)
    else:
        policy, envs = "MlpPolicy", make_vec_env(env["id"], agent["num_envs"], seed)
    common = {"learning_rate": agent["lr"], "batch_size": agent["batch_size"]}
    common |= {"seed": seed, "device": "cpu"}
    if agent["name"] == "ppo":
        rollouts = {"n_steps": agent["unroll_length"], "n_epochs": agent["epochs"]}
        return PPO(policy, envs, ent_coef=agent["entropy_coef"], **rollouts, **common)
    return DQN(
        policy,
        envs,
        buffer_size=agent["buffer_size"],
        learning_starts=agent["learning_starts"],
        train_freq=int(agent["update_every"]),
        target_update_interval=int(agent["target_every"] * agent["update_every"]),
        exploration_initial_eps=agent["epsilon_start"],
        exploration_final_eps=agent["epsilon_end"],
        **common,
    )


def main() -> None:
    timeline = Timeline()
    torch.set_num_threads(timeline.job["options"]["threads"])
    model = build(timeline.job["settings"])
    optimiser, train = model.policy.optimizer, model.train
    trained = optimiser.param_groups[0]["params"]

    def marked_train(*arguments: Any, **named: Any) -> None:
        train(*arguments, **named)
        timeline.mark(model.num_timesteps, int(optimiser.state[trained[0]]["step"]))

    model.train = marked_train
    model.learn(timeline.job["settings"]["total_steps"])
    timeline.save(sum(weights.numel() for weights in trained))


if __name__ == "__main__":
    main()
