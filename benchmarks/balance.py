"""Scores VMAS's own heuristic policy for `balance`, on the episodes that evaluate a run.

python benchmarks/balance.py 0    # seeds
"""

import argparse

import torch
from timing import settings_of
from torch import Tensor

from rlplat.config import parse
from rlplat.envs.adapters.vmas import VmasGame
from rlplat.envs.batched import Batch
from rlplat.envs.source import probe
from rlplat.experience.evaluation.play import evaluate
from rlplat.learning.policies import build_algorithm

SETTINGS = ["agent=mappo", "env=vmas", "env.scenario=balance", "hardware.num_workers=0"]


class HeuristicGame(VmasGame):
    """Every agent follows the heuristic, and the policy's actions are ignored."""

    def step(self, which: Tensor, actions: Tensor) -> Batch:
        from vmas.scenarios.balance import HeuristicPolicy

        policy, env = HeuristicPolicy(continuous_action=True), self.env
        chosen = [
            policy.compute_action(env.scenario.observation(agent), agent.u_range)
            for agent in env.agents
        ]
        return super().step(which, torch.stack(chosen, 1))


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("seeds", nargs="+", type=int)
    for seed in parser.parse_args().seeds:
        cfg = parse(settings_of([*SETTINGS, f"seed={seed}", "env.adapter=__main__.HeuristicGame"]))
        source = probe(cfg.env)
        result = evaluate(cfg, source, build_algorithm(source.spec, cfg.agent))
        line = "return {return_mean:.1f}, deviation {return_std:.1f}, in {episodes} episodes"
        print(f"seed {seed}: {line.format(**result)}", flush=True)


if __name__ == "__main__":
    main()
