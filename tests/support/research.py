"""What a researcher might plug in: algorithms, modules, callbacks, an encoder and a schedule."""

import math
from collections import defaultdict, deque

import numpy as np
import torch
from lightning.pytorch import Callback
from torch import nn

from rlplat.algorithms.a3c import A3c
from rlplat.algorithms.base import WeightGroup
from rlplat.algorithms.dqn import QLearning
from rlplat.algorithms.ppo import Ppo
from rlplat.maths.shapes import masked_mean
from rlplat.modules.on_policy import OnPolicyModule
from rlplat.networks.encoders import Encoder, as_input


def halving(period):
    return lambda step: 0.5 ** (step // period)


class Plain(Encoder):
    """One layer, which keeps its last input for a test to look at."""

    def __init__(self, spec, cfg, width=8, dropout=0.0):
        super().__init__(spec, cfg)
        self.fields, self.width = spec.obs, width
        inputs = sum(field.width for field in spec.obs.values())
        self.layers = nn.Sequential(nn.Linear(inputs, width), nn.Dropout(dropout), nn.ReLU())

    def forward(self, obs):
        parts = [as_input(field, obs[key]).flatten(1) for key, field in self.fields.items()]
        self.seen = torch.cat(parts, -1)
        return self.layers(self.seen), {}


class Probed:
    """Adds a second loss, which also trains the policy's encoder."""

    def __init__(self, spec, cfg):
        super().__init__(spec, cfg)
        self.probe = nn.Linear(self.network.encoder.width, 1)

    def weight_groups(self):
        probe = WeightGroup([self.probe, self.network.encoder])
        return {"main": WeightGroup([self.network, self.critic]), "probe": probe}

    def named_losses(self, batch):
        error = (self.probe(self.network.features(batch))[..., 0] - 3).square()
        return super().named_losses(batch) | {"probe": masked_mean(error, batch.alive)}


class ProbedPpo(Probed, Ppo): ...


class ProbedA3c(Probed, A3c): ...


class SpoiltProbe(ProbedPpo):
    """Its second loss is NaN for some random numbers."""

    def named_losses(self, batch):
        losses = super().named_losses(batch)
        return losses | {"probe": losses["probe"] * (torch.rand(()) - 0.3).sqrt()}


class Forgetful(ProbedPpo):
    def weight_groups(self):
        return {"main": WeightGroup([self.network, self.critic])}


class Detached(ProbedPpo):
    def named_losses(self, batch):
        return {"main": self(batch), "probe": self.critic.value.bias.sum()}


class Absent(ProbedPpo):
    """Never gives its second loss, or reads agent.clip."""

    def named_losses(self, batch):
        return {"main": self.evaluate(batch)[0].mean()}


class SteppingByItself(Ppo):
    def __init__(self, spec, cfg):
        super().__init__(spec, cfg)
        self.level = nn.Parameter(torch.zeros(()))
        self.own = torch.optim.Adam([self.level], 0.1)

    def observe(self, rollout):
        self.own.zero_grad()
        (self.level - rollout.obs["obs"].mean() - 5).square().backward()
        self.own.step()

    def forward(self, batch):
        result = super().forward(batch)
        result.metrics["plain_number"] = 0.25
        return result


class AlwaysLeft(QLearning):
    def act(self, seen, greedy, epsilon):
        decision = super().act(seen, greedy, epsilon)
        return (
            decision
            if greedy
            else decision._replace(action={"action": 0 * decision.action["action"]})
        )


class WithSgd(OnPolicyModule):
    """Trains the critic alone, and logs as Lightning's users do."""

    def configure_optimizers(self):
        optimizer = torch.optim.SGD(self.loss.critic.parameters(), lr=0.1, momentum=0.9)
        scheduler = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.9)
        return [optimizer], [{"scheduler": scheduler, "interval": "step"}]

    def cycle(self):
        super().cycle()
        self.log("mine/steps", float(self.tally.steps))


class ByHand(OnPolicyModule):
    """Updates as Lightning's manual optimisation does."""

    def learn_from(self, batch, step):
        optimizer = self.optimizers()
        optimizer.zero_grad()
        self.manual_backward(self.loss(batch).total)
        optimizer.step()


class WithOwnBackward(OnPolicyModule):
    def backward(self, loss):
        loss.backward()


class Witness(Callback):
    """Keeps what it saw at each evaluation, in types that a checkpoint must encode."""

    def __init__(self):
        self.seen, self.mean = deque(maxlen=99), np.float32(0)
        self.counts = defaultdict(int)

    def on_validation_end(self, trainer, module):
        assert isinstance(self.seen, deque) and isinstance(self.mean, np.float32)
        metrics = trainer.callback_metrics
        assert {"train/return", "loss/total"} <= metrics.keys()
        self.seen.append(
            (trainer.current_epoch, trainer.global_step, metrics["eval/return"].item())
        )
        self.mean += np.float32(1)
        self.counts[np.int64(trainer.global_step)] += 1

    def state_dict(self):
        return {"seen": self.seen, "mean": self.mean, "counts": self.counts}

    def load_state_dict(self, state):
        self.seen, self.mean = state["seen"], state["mean"]
        self.counts = state["counts"]


class StopIn(Callback):
    def __init__(self, hook, after=0):
        def stop(trainer, *_):
            trainer.should_stop |= trainer.global_step >= after

        setattr(self, hook, stop)


class KeepsAnObject(Callback):
    def state_dict(self):
        return {"lock": object()}


class FreezesTheCritic(Callback):
    def on_before_optimizer_step(self, trainer, module, optimizer):
        module.log("mine/gradient", module.loss.critic.value.weight.grad.norm())
        for weights in module.loss.critic.parameters():
            weights.grad = None


class BlueNan(Ppo):
    def forward(self, batch):
        result = super().forward(batch)
        return result._replace(total=result.total * math.nan) if batch.policy == "blue" else result
