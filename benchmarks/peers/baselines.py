"""Builds and times a model of Stable-Baselines3's API, which SBX shares."""

from collections.abc import Callable
from types import ModuleType
from typing import Any

from peers.timeline import Timeline
from peers.vec_envs import open_envs


def arguments_of(agent: dict[str, Any]) -> dict[str, Any]:
    if agent["name"] == "ppo":
        return {
            "n_steps": agent["unroll_length"],
            "n_epochs": agent["epochs"],
            "ent_coef": agent["entropy_coef"],
        }
    replay = {
        "buffer_size": agent["buffer_size"],
        "learning_starts": agent["learning_starts"],
        "train_freq": int(agent["update_every"]),
    }
    if agent["name"] == "sac":
        return replay | {"tau": agent["tau"]}
    return replay | {
        "target_update_interval": int(agent["target_every"] * agent["update_every"]),
        "exploration_initial_eps": agent["epsilon_start"],
        "exploration_final_eps": agent["epsilon_end"],
    }


def build(library: ModuleType, timeline: Timeline) -> Any:
    settings = timeline.settings
    agent, atari = settings["agent"], settings["env"]["name"] == "atari"
    return getattr(library, agent["name"].upper())(
        "CnnPolicy" if atari else "MlpPolicy",
        open_envs(settings, timeline.options),
        learning_rate=agent["lr"],
        batch_size=agent["batch_size"],
        policy_kwargs={} if atari else {"net_arch": agent["network"]["hidden"]},
        seed=settings["seed"],
        device="cpu",
        **arguments_of(agent),
    )


def learn(model: Any, timeline: Timeline, count_updates: Callable[[], int]) -> None:
    train = model.train

    def marked_train(*arguments: Any, **named: Any) -> None:
        train(*arguments, **named)
        timeline.mark(model.num_timesteps, count_updates())

    model.train = marked_train
    model.learn(timeline.settings["total_steps"])
    model.env.close()
