"""Runs rlplat and a peer in turn on the same work, and prints the median ratio of their speeds.

pip install stable-baselines3 opencv-python-headless
python benchmarks/speed.py --peers DIR    # DIR holds checkouts named torchbeast and epymarl
python benchmarks/speed.py dqn_cartpole   # one workload
"""

import argparse
import statistics
import tempfile
from pathlib import Path
from typing import NamedTuple

from timing import Timing, settings_of, time_peer, time_rlplat, workload

from rlplat.runs.preflight.hardware import has_bf16
from rlplat.workers import machine


class Peer(NamedTuple):
    name: str
    module: str
    checkout: str | None
    options: list[dict[str, int]]
    """Each is tried once, and the fastest is used from then on."""


THREADS = [{"threads": n} for n in sorted({1, machine.cores()})]
ACTORS = [{"actors": n * machine.cores()} for n in (1, 2)]
SB3 = Peer("SB3", "sb3", None, THREADS)
TORCHBEAST = Peer("TorchBeast", "beast", "torchbeast", [t | a for t in THREADS for a in ACTORS])
EPYMARL = Peer("EPyMARL", "marl", "epymarl", THREADS)
WORKLOADS = {
    "ppo_cartpole": (SB3, {"32": 1.8}),
    "dqn_cartpole": (SB3, {"32": 2}),
    "ppo_pong": (SB3, {"32": 1.5, "bf16": 2}),
    "dqn_breakout": (SB3, {"32": 1.7}),
    "impala_pong": (TORCHBEAST, {"32": 1.5}),
    "vdn_lbf": (EPYMARL, {"32": 2}),
}
"""The peer, which always runs in float32, and the ratio to reach at each of our precisions."""


def describe(name: str, timings: list[Timing]) -> str:
    speed, last = statistics.median(timing.speed for timing in timings), timings[-1]
    work = f"{last.parameters:>9,} parameters {last.updates:>6,} updates"
    return f"  {name:<32}{speed:>8,.0f} steps/s {work}"


def race(name: str, checkouts: Path | None, repeats: int, store: Path) -> None:
    peer, targets = WORKLOADS[name]
    if peer.checkout and not (checkouts and (checkouts / peer.checkout).is_dir()):
        print(f"{name}: not run. Give --peers a folder that holds a checkout of {peer.checkout}.")
        return
    checkout = checkouts.resolve() / peer.checkout if checkouts and peer.checkout else None
    settings = settings_of(workload(name))
    trials = [(time_peer(peer.module, settings, x, checkout), x) for x in peer.options]
    options = max(trials, key=lambda trial: trial[0].speed)[1]
    ours: dict[str, list[Timing]] = {p: [] for p in targets if p == "32" or has_bf16("cpu")}
    theirs = []
    for seed in range(repeats):
        for precision, timings in ours.items():
            arguments = workload(name, f"seed={seed}", f"hardware.precision={precision}")
            timings.append(time_rlplat(arguments, store))
        theirs.append(time_peer(peer.module, settings | {"seed": seed}, options, checkout))
    print(name)
    print(describe(" ".join([peer.name, *(f"{k}={n}" for k, n in options.items())]), theirs))
    for precision, timings in ours.items():
        ratios = [mine.speed / other.speed for mine, other in zip(timings, theirs, strict=True)]
        median, target = statistics.median(ratios), targets[precision]
        print(
            f"{describe(f'rlplat precision={precision}', timings)}  {median:.2f}× "
            f"({', '.join(f'{ratio:.2f}' for ratio in ratios)}), "
            f"target {target}×: {'met' if median >= target else 'MISSED'}",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("workloads", nargs="*", help=f"default: all of {' '.join(WORKLOADS)}")
    parser.add_argument("--peers", type=Path, metavar="DIR")
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    if unknown := set(options.workloads) - set(WORKLOADS):
        parser.error(f"no such workload: {', '.join(unknown)}")
    with tempfile.TemporaryDirectory() as work:
        for name in options.workloads or WORKLOADS:
            race(name, options.peers, options.repeats, Path(work, "mlflow.db"))


if __name__ == "__main__":
    main()
