"""The share of a CartPole run's CPU time that goes to checking batches and Q-values.

python benchmarks/batch_checks.py
"""

import time
from pathlib import Path

import torch

from rlplat.learning.batch_check import BatchCheck
from rlplat.learning.divergence import DivergenceCheck
from rlplat.modules.base import AgentModule
from rlplat.runs import preflight
from rlplat.runs.compose import App, checked
from rlplat.system.imports import load_class

STEPS = 20_000
spent = []


def timed(method):
    def call(*arguments):
        start = time.thread_time()
        method(*arguments)
        spent.append(time.thread_time() - start)

    return call


def measure(agent):
    overrides = [f"agent={agent}", "env=cartpole", "hardware.num_workers=0", "hardware.device=cpu"]
    cfg = checked(App(overrides).compose(overrides))
    source = preflight.check(cfg, Path.cwd()).source
    module = load_class(cfg.agent.module, AgentModule, "agent.module")(cfg, source)
    with module.resources:
        module.begin(None, Path.cwd())
        spent.clear()
        start = time.thread_time()
        while module.tally.steps < STEPS:
            module.cycle()
        total = time.thread_time() - start
    print(f"{agent}: {sum(spent) / total:.2%} of {total / module.tally.steps * 1e6:.0f} µs a step")


if __name__ == "__main__":
    torch.set_num_threads(1)
    BatchCheck.see, DivergenceCheck.see = timed(BatchCheck.see), timed(DivergenceCheck.see)
    for name in ("ppo", "dqn"):
        measure(name)
