"""Breaks real runs at random moments, and reports what they lose.

python benchmarks/faults.py               # every part
python benchmarks/faults.py resumes       # or: faults, memory, eval
"""

import argparse
import contextlib
import itertools
import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from multiprocessing.process import BaseProcess
from pathlib import Path

import psutil
from witnessed import SPOIL, STEPS

from rlplat.cli.main import main as rlplat
from rlplat.console import show_messages
from rlplat.envs.source import PROBE_STEPS
from rlplat.storage import checkpoints
from rlplat.storage.atomic import read_json
from rlplat.storage.folder import RunFolder
from rlplat.sweeps import forks
from rlplat.tracking import journal
from rlplat.units import format_size

AGENTS = ["dqn", "vdn", "qmix", "iql", "ppo", "mappo", "impala", "a3c", "async_q"]
EXACT = {"dqn": "minatar", "vdn": "lbf", "qmix": "lbf", "iql": "routing"}
EXACT |= {"ppo": "cartpole", "mappo": "mpe"}
OF_THE_RUN = {
    "kill -9": signal.SIGKILL,
    "kill -9, and last.ckpt cut short": signal.SIGKILL,
    "SIGTERM": signal.SIGTERM,
    "Ctrl-C": signal.SIGINT,
}
OF_A_WORKER = {
    "worker killed": signal.SIGKILL,
    "worker segfault": signal.SIGSEGV,
    "worker frozen": signal.SIGSTOP,
}
FAULTS = [*OF_THE_RUN, *OF_A_WORKER, "NaN observation"]
INTERVAL = 2048
ACTION_BYTES = 8
"""A checkpoint keeps an episode's actions as bytes, and CartPole's action is one int64."""
OUTPUT = Path("output.txt")


def start(*arguments: str) -> BaseProcess:
    """The `rlplat` command in a process of its own, forked so that it waits for no imports."""
    OUTPUT.write_text("")
    return forks.start(OUTPUT.absolute(), rlplat, list(arguments))


def finish(process: BaseProcess, *statuses: int) -> None:
    process.join(600)
    if process.exitcode not in (statuses or (0,)):
        process.kill()
        sys.exit(f"A run ended with status {process.exitcode}:\n{OUTPUT.read_text()}")


def wait_for(process: BaseProcess, condition: Callable[[], bool]) -> None:
    while not condition():
        if not process.is_alive():
            sys.exit(f"A run ended too soon:\n{OUTPUT.read_text()}")
        time.sleep(0.01)


def wait_for_steps(process: BaseProcess, count: int) -> None:
    goal = STEPS.stat().st_size + count
    wait_for(process, lambda: STEPS.stat().st_size > goal)


def saved_steps(folder: RunFolder) -> tuple[int, int]:
    """The steps that a resume keeps, and those that it plays again to restore its episodes."""
    saved = checkpoints.newest(folder, with_replay=True)
    if saved is None:
        return 0, 0
    collector, replayed = saved["progress"].get("collector"), 0
    if collector:
        for over, actions in zip(collector["frame"]["over"], collector["histories"], strict=True):
            replayed += 0 if over or actions is None else len(actions) // ACTION_BYTES
    return saved["counts"]["steps"], replayed


def inflict(fault: str, run: BaseProcess, folder: RunFolder, rng: random.Random) -> None:
    """A run must go on past a fault that is not its own end. It is then stopped by SIGTERM."""
    process = psutil.Process(run.pid)
    if fault in OF_A_WORKER:
        rng.choice(process.children()).send_signal(OF_A_WORKER[fault])
        wait_for(run, lambda: "it is replaced" in OUTPUT.read_text())
    elif fault not in OF_THE_RUN:
        SPOIL.touch()
        wait_for(run, lambda: "NaN event" in OUTPUT.read_text() or not SPOIL.exists())
    if fault not in OF_THE_RUN:
        wait_for_steps(run, 500)
    number = OF_THE_RUN.get(fault, signal.SIGTERM)
    process.send_signal(number)
    finish(run, -number if number == signal.SIGKILL else 128 + number)
    if "cut short" in fault and folder.last.exists():
        os.truncate(folder.last, rng.randrange(folder.last.stat().st_size))


def faults(rng: random.Random, count: int = 100) -> None:
    settings = ["env=gym", "env.id=witnessed:Witnessed-v0", "total_steps=1e9", "eval.episodes=0"]
    settings += [f"checkpoint.every={INTERVAL}", "hardware.num_workers=2"]
    settings += ["health.worker_timeout=3"]
    worst, over = dict.fromkeys(FAULTS, (0, "")), Counter[str]()
    pairs = zip(itertools.cycle(AGENTS), itertools.cycle(FAULTS))
    for agent, fault in itertools.islice(pairs, count):
        folder = RunFolder(agent)
        before, replayed = saved_steps(folder)
        STEPS.write_text("")
        if folder.config.exists():
            run = start("resume", agent)
        else:
            run = start("train", f"agent={agent}", *settings, f"hydra.run.dir={agent}")
        wait_for(run, lambda start=replayed: STEPS.stat().st_size > start + 50)
        time.sleep(rng.uniform(0, 1))
        inflict(fault, run, folder, rng)
        taken = STEPS.stat().st_size - replayed - PROBE_STEPS
        lost = before + taken - saved_steps(folder)[0]
        worst[fault] = max(worst[fault], (lost, agent))
        over[fault] += lost > INTERVAL
    print(f"{count} faults in {len(AGENTS)} agents, with a checkpoint every {INTERVAL:,} steps")
    for fault, (lost, agent) in worst.items():
        print(f"  {fault:<34}{over[fault]} lost more; the most was {lost:,} steps, by {agent}")


def resumes(rng: random.Random, count: int = 20) -> None:
    exact = 0
    for seed, (agent, env) in zip(range(count), itertools.cycle(EXACT.items())):
        settings = ["train", f"agent={agent}", f"env={env}", f"seed={seed}", "eval.episodes=0"]
        settings += [f"total_steps={30_000 if agent == 'ppo' else 5000}", "checkpoint.every=700"]
        whole, broken = RunFolder(f"whole{seed}"), RunFolder(f"broken{seed}")
        finish(start(*settings, f"hydra.run.dir={whole.path}"))
        run = start(*settings, f"hydra.run.dir={broken.path}")
        wait_for(run, broken.tracking.exists)
        time.sleep(rng.uniform(0, read_json(whole.summary)["train_seconds"]))
        run.kill()
        finish(run, -signal.SIGKILL)
        finish(start("resume", str(broken.path)))
        one, other = (checkpoints.read(folder.last)["state_dict"] for folder in (whole, broken))
        exact += all(one[name].equal(other[name]) for name in one)
    print(f"{exact} of {count} runs killed at a random moment ended with the same bits")


def memory(_: random.Random) -> None:
    settings = ["agent=dqn", "env=cartpole", "total_steps=1e6", "hydra.run.dir=long"]
    run = subprocess.Popen(
        [sys.executable, "-m", "rlplat", "train", *settings],
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
    )
    sizes, folder = [], RunFolder("long")
    while not folder.summary.exists() and run.poll() is None:
        entries = journal.read(folder.metrics)[0]
        if entries and entries[-1]["step"] > folder.read_config()["agent"]["buffer_size"]:
            sizes.append(psutil.Process(run.pid).memory_info().rss)
        time.sleep(1)
    run.wait()
    print(
        f"dqn on cartpole, for ten times its usual steps: {format_size(sizes[0])} once replay is "
        f"full, and at most {format_size(max(sizes))} after ({max(sizes) / sizes[0] - 1:+.1%})"
    )


def evaluation(_: random.Random) -> None:
    settings = ["agent=dqn", "env=atari", "agent.buffer_size=1e6", "total_steps=200"]
    finish(start("train", *settings, "eval.episodes=0", "hydra.run.dir=atari"))
    run = psutil.Popen([sys.executable, "-m", "rlplat", "eval", "atari"], stdout=subprocess.DEVNULL)
    peak = 0
    while run.poll() is None:
        with contextlib.suppress(psutil.NoSuchProcess):
            peak = max(peak, run.memory_info().rss)
        time.sleep(0.02)
    print(f"rlplat eval of an Atari DQN: status {run.returncode}, at most {format_size(peak)}")


PARTS = {"faults": faults, "resumes": resumes, "memory": memory, "eval": evaluation}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("parts", nargs="*")
    parser.add_argument("--seed", type=int, default=0, help="of the moments and the victims")
    options = parser.parse_args()
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"no such part: {', '.join(unknown)}")
    show_messages()
    with tempfile.TemporaryDirectory() as work, contextlib.chdir(work):
        for name in options.parts or PARTS:
            PARTS[name](random.Random(options.seed))
            sys.stdout.flush()


if __name__ == "__main__":
    main()
