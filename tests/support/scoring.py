"""Short runs on the tasks of `support.scored` and `support.guess`."""

import json
from pathlib import Path

import torch
from lightning.pytorch import Callback

import rlplat
from rlplat.cli.main import main
from support.commands import short_run


def train(name, *overrides, folder="run", **kwargs):
    env, task = ("pettingzoo", "guess") if name == "guess" else ("gym", f"scored:{name}-v0")
    settings = [f"env.id=support.{task}", "total_steps=64", *overrides]
    return rlplat.train(short_run("ppo", env, *settings, folder=folder, **kwargs))


def printed(capture, *arguments):
    capture.readouterr()
    assert main([*arguments, "--json"]) == 0
    return json.loads(capture.readouterr().out)


def best(folder="run"):
    return torch.load(Path(folder, "checkpoints", "best.ckpt"), weights_only=True)


class Puppet(Callback):
    """Makes the policy choose action 1 before the step `until`, and action 0 from then on."""

    def __init__(self, until):
        self.until = until

    @torch.no_grad()
    def on_train_batch_end(self, trainer, module, *_):
        for name, weights in module.loss.network.named_parameters():
            if name.endswith("bias") and weights.shape == (2,):
                weights[:] = torch.tensor(
                    [-50, 50] if trainer.global_step < self.until else [50, -50]
                )
