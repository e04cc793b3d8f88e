"""EPyMARL's recurrent VDN, from a checkout, without Sacred and with few test episodes."""

import logging
import sys
import types
from pathlib import Path
from typing import Any

import lbforaging  # noqa: F401  (registers its environments)
import torch
import yaml

from peers.timeline import Timeline


def main() -> None:
    timeline = Timeline()
    settings, source = timeline.settings, Path(timeline.checkout, "src")
    torch.set_num_threads(timeline.options["threads"])
    sys.path.insert(0, str(source))
    unused = sys.modules["envs.smaclite_wrapper"] = types.ModuleType("smaclite_wrapper")
    vars(unused)["SMACliteWrapper"] = None
    from learners.q_learner import QLearner
    from run import run_sequential
    from utils.logging import Logger

    config: dict[str, Any] = {}
    for name in ("default", "envs/gymma", "algs/vdn"):
        config |= yaml.safe_load((source / "config" / f"{name}.yaml").read_text())
    config["env_args"] |= {"key": settings["env"]["id"], "time_limit": 50, "seed": settings["seed"]}
    config |= {"t_max": settings["total_steps"], "use_rnn": True, "test_nepisode": 1}
    config |= {"use_cuda": False, "device": "cpu", "standardise_rewards": False}
    train, learners = QLearner.train, []

    def marked_train(learner: Any, batch: Any, steps: int, episode: int) -> None:
        train(learner, batch, steps, episode)
        learners.append(learner)
        timeline.mark(steps, len(learners))

    QLearner.train = marked_train
    run_sequential(types.SimpleNamespace(**config), Logger(logging.getLogger("epymarl")))
    timeline.save(sum(weights.numel() for weights in learners[0].params))


if __name__ == "__main__":
    main()
