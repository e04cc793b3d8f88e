"""Checks `rlplat compare`'s statistics against rliable's, and times it on 200 runs.

pip install rliable 'pandas<3'    # rliable's bootstrap does not import with pandas 3
python benchmarks/comparing.py
"""

import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from rliable import library, metrics
from timing import run_quietly, settings_of

from rlplat.config import parse
from rlplat.results.comparison.statistics import interquartile_mean, probability_of_improvement
from rlplat.storage.folder import RunFolder
from rlplat.tracking.journal import Journal

RESAMPLES = 5000


def against_rliable(rng: np.random.Generator) -> None:
    """On ten seeds of four tasks. The intervals differ by the noise of resampling."""
    first, second = rng.normal(size=(2, 10, 4)) + np.arange(4)
    cases = [
        ("interquartile mean", interquartile_mean(first.T), first, metrics.aggregate_iqm),
        (
            "probability of improvement",
            probability_of_improvement(first.T, second.T),
            (first, second),
            metrics.probability_of_improvement,
        ),
    ]
    for name, ours, scores, statistic in cases:
        value, interval = library.get_interval_estimates({"": scores}, statistic, reps=RESAMPLES)
        theirs = (value[""], *interval[""].ravel())
        for who, estimate in (("rlplat", ours), ("rliable", theirs)):
            print("{:<28}{:<9}{:.4f} ({:.3f} to {:.3f})".format(name, who, *map(float, estimate)))


def two_hundred_runs(rng: np.random.Generator) -> None:
    """Made-up runs: four agents, five tasks and ten seeds, each with 200 entries of metrics."""
    with tempfile.TemporaryDirectory() as work:
        for agent in ("ppo", "dqn", "vdn", "a3c"):
            for env in ("cartpole", "lbf", "mpe", "routing", "beacon"):
                settings = settings_of([f"agent={agent}", f"env={env}"])
                for seed in range(10):
                    folder = RunFolder(Path(work, "runs", f"{agent}-{env}-{seed}"))
                    folder.create(parse(settings | {"seed": seed}))
                    journal, curve = Journal(folder.metrics), rng.random(200).cumsum().tolist()
                    for entry, score in enumerate(curve, 1):
                        journal.append(500 * entry, entry, {"train/return": score})
                    result = {"return_mean": curve[-1]}
                    folder.save_summary({"status": "finished", "steps": 100_000, "eval": result})
        began = time.perf_counter()
        run_quietly([sys.executable, "-m", "rlplat", "compare", "runs"], Path(work))
        print(f"rlplat compare, on 200 runs: {time.perf_counter() - began:.1f} s")


if __name__ == "__main__":
    against_rliable(np.random.default_rng(0))
    two_hundred_runs(np.random.default_rng(0))
