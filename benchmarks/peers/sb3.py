"""Stable-Baselines3's PPO and DQN."""

import stable_baselines3
import torch

from peers.baselines import build, learn
from peers.timeline import Timeline


def main() -> None:
    timeline = Timeline()
    torch.set_num_threads(timeline.options["threads"])
    model = build(stable_baselines3, timeline)
    optimiser = model.policy.optimizer
    trained = optimiser.param_groups[0]["params"]
    learn(model, timeline, lambda: int(optimiser.state[trained[0]]["step"]))
    timeline.save(sum(weights.numel() for weights in trained))


if __name__ == "__main__":
    main()
