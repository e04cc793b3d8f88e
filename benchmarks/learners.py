"""Two learners against one, each on a core of its own. It needs root, for its two hosts.

python benchmarks/learners.py speed [--rounds 3] [OVERRIDES]
python benchmarks/learners.py score [--seeds 1 2 3]

The hosts are network namespaces of this machine, and torchrun starts a learner on each.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from timing import HERE, WITH_WORKLOADS, Timing, timing_of

from rlplat.storage.atomic import read_json

sys.path.append(str(HERE.parent / "tests"))
from support.hosts import network

ONE_CORE_EACH = ["hardware.threads=1", "hardware.num_workers=0", "hardware.compile=false"]
PONG = ["+workload=ppo_pong", "total_steps=7000"]
if sys.platform != "linux":
    sys.exit("This benchmark needs Linux, to pin processes to cores and to make network hosts.")
CORES = sorted(os.sched_getaffinity(0))[:2]


class Outcome(NamedTuple):
    timings: list[Timing]
    summary: dict[str, Any]
    sent: int = 0
    """Bytes, by the second host, with their headers."""

    @property
    def speed(self) -> float:
        return sum(timing.speed for timing in self.timings)


def train(arguments: Sequence[str], run: str, learners: int) -> list[str]:
    settings = [*arguments, *ONE_CORE_EACH, f"hardware.learners={learners}"]
    return ["-m", "rlplat", "train", *settings, f"hydra.run.dir={run}"]


def python_on(*cores: int) -> list[str]:
    return ["taskset", "--cpu-list", ",".join(map(str, cores)), sys.executable]


def outcome_of(*commands: Sequence[str]) -> Outcome:
    """Runs them all at once."""
    with tempfile.TemporaryDirectory() as work, Path(work, "output").open("w+") as output:
        started = [subprocess.Popen(x, cwd=work, stdout=output, stderr=output) for x in commands]
        if any([process.wait() for process in started]):  # noqa: C419
            sys.exit(Path(output.name).read_text())
        summaries = sorted(Path(work).glob("*/summary.json"))
        return Outcome([timing_of(x.parent) for x in summaries], read_json(summaries[0]))


def one_learner(arguments: Sequence[str]) -> Outcome:
    return outcome_of([*python_on(CORES[0]), *train(arguments, "run", 1)])


def two_learners(arguments: Sequence[str]) -> Outcome:
    return outcome_of([*python_on(*CORES), *train(arguments, "run", 2)])


def two_hosts(arguments: Sequence[str]) -> Outcome:
    with network(2) as hosts:
        torchrun = ["-m", "torch.distributed.run", "--nnodes=2", "--nproc-per-node=1"]
        torchrun += [f"--master-addr={hosts[0].address}", "--master-port=29500"]
        run = train(arguments, "run", 2)
        commands = [
            [*host.prefix, *python_on(core), *torchrun, f"--node-rank={rank}", *run]
            for rank, (host, core) in enumerate(zip(hosts, CORES, strict=True))
        ]
        return outcome_of(*commands)._replace(sent=hosts[1].traffic()[0])


def two_separate_runs(arguments: Sequence[str]) -> Outcome:
    """All that the second core can give, where it shares hardware with the first."""
    return outcome_of(*([*python_on(x), *train(arguments, f"run{x}", 1)] for x in CORES))


def speed(arguments: Sequence[str], rounds: int) -> None:
    ways = (two_learners, two_hosts, two_separate_runs)
    ratios: dict[Any, list[float]] = {way: [] for way in ways}
    for _ in range(rounds):
        alone = one_learner(arguments)
        print(f"one_learner        {alone.speed:7,.0f} steps/s, {alone.summary['updates']} updates")
        for way, own in ratios.items():
            outcome = way(arguments)
            own.append(outcome.speed / alone.speed)
            updates, weights = outcome.summary["updates"], outcome.summary["parameters"]
            sent = f", each of {outcome.sent / updates:,.0f} bytes for {weights:,} weights"
            print(
                f"{way.__name__:18} {outcome.speed:7,.0f} steps/s, {updates} updates"
                + sent * bool(outcome.sent)
            )
    for way, own in ratios.items():
        each = ", ".join(f"{ratio:.2f}" for ratio in own)
        print(f"{way.__name__:18} {statistics.median(own):.2f}× ({each})")


def score(seeds: Sequence[int]) -> None:
    for way in (one_learner, two_learners, two_hosts):
        outcomes = [way(["agent=ppo", "env=cartpole", f"seed={seed}"]) for seed in seeds]
        returns = ", ".join(f"{x.summary['eval']['return_mean']:.1f}" for x in outcomes)
        print(f"{way.__name__:18} {returns}, in {outcomes[0].summary['steps']:,} steps")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["speed", "score"])
    parser.add_argument("overrides", nargs="*", default=PONG)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seeds", nargs="+", type=int, default=[1, 2, 3])
    options = parser.parse_intermixed_args()
    arguments = [WITH_WORKLOADS, *options.overrides]
    sys.stdout.reconfigure(line_buffering=True)
    if options.what == "speed":
        speed(arguments, options.rounds)
    else:
        score(options.seeds)


if __name__ == "__main__":
    main()
