"""What rlplat's own machinery costs, and how costs grow.

python benchmarks/costs.py              # every part
python benchmarks/costs.py sweep        # or: answers, tracking, growth, jobs
"""

import argparse
import contextlib
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from timing import run_quietly, settings_of, time_peer, workload

import rlplat
from rlplat.config import parse
from rlplat.console import err, out
from rlplat.data import collector
from rlplat.imports import load_class
from rlplat.modules.base import AgentModule
from rlplat.runs import preflight
from rlplat.tracking import journal
from rlplat.tracking.tracker import Tracker
from rlplat.workers import machine

COMMAND = [sys.executable, "-m", "rlplat"]


def seconds_of(work: Callable[..., Any], *arguments: Any, **named: Any) -> float:
    began = time.perf_counter()
    work(*arguments, **named)
    return time.perf_counter() - began


def answers() -> None:
    for words in ("--help", "train agent.gama=0.9", "train agent=ppo env=cartpole agent.lr=fast"):
        command = [*COMMAND, *words.split()]
        times = [seconds_of(subprocess.run, command, capture_output=True) for _ in range(5)]
        print(f"rlplat {words}: {statistics.median(times):.2f} s")


def tracking() -> None:
    """Timed where it is spent: the difference between two runs is smaller than their noise."""
    spent: dict[str, list[tuple[float, float]]] = {"MLflow's thread": [], "NaN checks": []}

    def timed(function: Any, part: str, clock: Callable[[], float]) -> Any:
        def wrapper(*arguments: Any) -> Any:
            began = clock()
            result = function(*arguments)
            spent[part].append((clock() - began, time.time()))
            return result

        return wrapper

    Tracker._deliver = timed(Tracker._deliver, "MLflow's thread", time.thread_time)
    collector._finite = timed(collector._finite, "NaN checks", time.perf_counter)
    for name, steps in (("ppo_cartpole", 500_000), ("dqn_cartpole", 100_000)):
        out.quiet = err.quiet = True
        rlplat.train(workload(name, f"total_steps={steps}", f"hydra.run.dir={name}"))
        first, *_, last = journal.read(Path(name, "metrics.jsonl"))[0]
        began, ended = first["time"] / 1000, last["time"] / 1000
        parts = {k: sum(x for x, when in v if began < when < ended) for k, v in spent.items()}
        parts["Lightning, logging and checkpoints"] = (
            ended - began - last["seconds"] + first["seconds"]
        )
        shares = {part: seconds / (ended - began) for part, seconds in parts.items()}
        each = ", ".join(f"{part} {share:.1%}" for part, share in shares.items())
        print(f"{name}: {sum(shares.values()):.1%} of the time ({each})")


def step_costs(arguments: list[str], *spans: tuple[int, int]) -> list[float]:
    """The seconds that each step takes, within each span of steps."""
    cfg = parse(settings_of([*arguments, "hardware.num_workers=0"]))
    source = preflight.check(cfg, Path.cwd()).source
    module = load_class(cfg.agent.module, AgentModule, "agent.module")(cfg, source)

    def train_until(step: int) -> float:
        before, began = module.tally.steps, time.perf_counter()
        while module.tally.steps < step:
            module.cycle()
        return (time.perf_counter() - began) / max(1, module.tally.steps - before)

    with module.resources:
        module.begin(None, Path.cwd())
        return [[train_until(step) for step in span][1] for span in spans]


def growth() -> None:
    import torch

    torch.set_num_threads(1)

    def full_replay(size: int) -> float:
        settings = [f"agent.buffer_size={size}", f"agent.learning_starts={size}"]
        arguments = workload("dqn_cartpole", "agent.num_envs=4", *settings)
        return step_costs(arguments, (size + 500, size + 20_500))[0]

    def copies(count: int) -> float:
        arguments = workload("ppo_cartpole", f"agent.num_envs={count}")
        return count * step_costs(arguments, (10_240, 71_680))[0]

    def agents(count: int) -> float:
        return step_costs([f"env.agents={count}", "agent.learning_starts=0"], (20, 60))[0]

    early, late = step_costs(workload("ppo_cartpole"), (50_000, 100_000), (950_000, 1_000_000))
    print("at ten times the")
    print(f"  replay size, a step costs {full_replay(500_000) / full_replay(50_000):.2f}×")
    print(f"  run length, a step costs {late / early:.2f}×")
    print(f"  copies, a step of them all costs {copies(80) / copies(8):.1f}×")
    print(f"  agents, a tick of Neural MMO costs {agents(160) / agents(16):.1f}×")


def time_sweep(*overrides: str) -> float:
    arguments = workload("ppo_cartpole", *overrides)
    return seconds_of(run_quietly, [*COMMAND, "train", "-m", *arguments], Path.cwd())


def jobs() -> None:
    tiny = ["total_steps=1", "hardware.parallel_jobs=1"]
    _, few, many = (time_sweep(*tiny, f"seed=range(0,{count})") for count in (1, 2, 12))
    print(f"each further job of a sweep adds {(many - few) / 10:.2f} s")


def sweep() -> None:
    ours = time_sweep("seed=range(0,16)", "total_steps=100_000")
    settings = settings_of(workload("ppo_cartpole", "total_steps=100_000"))
    with ThreadPoolExecutor(machine.cores()) as pool:
        runs = (settings | {"seed": seed} for seed in range(16))
        theirs = seconds_of(list, pool.map(lambda x: time_peer("sb3", x, {"threads": 1}), runs))
    print(f"16 seeds: rlplat {ours:.0f} s, SB3 {theirs:.0f} s: {theirs / ours:.2f}×")


PARTS = {part.__name__: part for part in (answers, jobs, sweep, growth, tracking)}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("parts", nargs="*")
    asked = parser.parse_args().parts
    if unknown := set(asked) - set(PARTS):
        parser.error(f"no such part: {', '.join(unknown)}")
    for name in asked or PARTS:
        with tempfile.TemporaryDirectory() as work, contextlib.chdir(work):
            PARTS[name]()
            sys.stdout.flush()


if __name__ == "__main__":
    main()
