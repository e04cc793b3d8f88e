"""Breaks real runs at random moments, and reports what they lose.

python benchmarks/faults.py               # every part
python benchmarks/faults.py resumes       # or: faults, memory, eval
"""

import argparse
import contextlib
import functools
import itertools
import random
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable

import psutil
from breaking import FAULTS, Victim, finish, require, start, wait_for
from witnessed import BEGAN, STEPS

from rlplat.storage import checkpoints
from rlplat.storage.atomic import read_json
from rlplat.storage.folder import RunFolder
from rlplat.system.console import show_messages
from rlplat.system.units import format_size
from rlplat.tracking import journal, store

REPLAYING = ["dqn", "vdn", "qmix", "iql", "qrdqn", "sac", "td3"]
AGENTS = [*REPLAYING, "ppo", "mappo", "impala", "a3c", "async_q"]
EXACT = {"dqn": "minatar", "vdn": "lbf", "qmix": "lbf", "iql": "routing"}
EXACT |= {"ppo": "cartpole", "mappo": "mpe"}
INTERVAL = 512
PERIODS = [f"checkpoint.every={INTERVAL}", f"eval.every={INTERVAL + 100}"]


def begin(agent: str, rng: random.Random) -> Victim:
    """A run with small networks, so that the time goes on faults, and with two checkpoints."""
    settings = [f"agent={agent}", "env=gym", "env.id=witnessed:Witnessed-v0", "eval.episodes=2"]
    settings += ["agent.num_envs=2", "agent.network.hidden=[16]", "hardware.num_workers=0"]
    settings += ["callbacks.x._target_=saboteur.Saboteur", f"total_steps={2 * INTERVAL}"]
    settings += ["+env.kwargs.continuous=true"] * (agent in ("sac", "td3"))
    if agent in REPLAYING:
        settings += ["agent.learning_starts=100", "agent.buffer_size=5000", "agent.batch_size=8"]
        settings += ["agent.update_every=32", "agent.update_unit=steps"]
    else:
        settings += ["agent.unroll_length=16"]
    STEPS.touch()
    finish(start("train", *settings, *PERIODS, f"hydra.run.dir={agent}"))
    return Victim(RunFolder(agent), INTERVAL, rng, PERIODS)


def kept_steps(victim: Victim) -> int:
    return int((checkpoints.newest(victim.folder, True, quietly=True) or {})["counts"]["steps"])


def faults(rng: random.Random, count: int = 300) -> None:
    """A loss is the steps that the environments took, less those that a resume keeps."""
    victims = {agent: begin(agent, rng) for agent in AGENTS}
    losses: dict[str, list[tuple[int, str]]] = {fault: [] for fault in FAULTS}
    turns = {fault: itertools.cycle(rng.sample(AGENTS, len(AGENTS))) for fault in FAULTS}
    for fault in itertools.islice(itertools.cycle(FAULTS), count):
        agent = next(x for x in turns[fault] if x in REPLAYING or "replay" not in fault)
        victim = victims[agent]
        before = kept_steps(victim)
        FAULTS[fault](victim)
        require(not BEGAN.exists() or int(BEGAN.read_text()) == before, "it resumed where it was")
        taken = STEPS.stat().st_size if BEGAN.exists() else 0
        losses[fault].append((before + taken - kept_steps(victim), agent))
        print(f"{fault}: {agent} lost {losses[fault][-1][0]}", file=sys.stderr)
    for victim in victims.values():
        finish(start("resume", str(victim.folder.path), f"total_steps={kept_steps(victim) + 50}"))
    with store.reading(str(victim.folder.read_config()["tracking"]["uri"])) as client:
        runs = Counter(run.info.status for run in store.runs_of(client, "rlplat"))
    print(f"{count} faults in {len(AGENTS)} agents, with a checkpoint every {INTERVAL:,} steps")
    for fault, each in losses.items():
        over, (most, agent) = sum(lost > INTERVAL for lost, _ in each), max(each, default=(0, ""))
        print(f"  {fault:<42}{over} of {len(each)} lost more; at most {most:,} steps, by {agent}")
    slowest = max(victim.seconds_to_save for victim in victims.values())
    print(f"From a signal to its checkpoint: at most {slowest:.1f} s. MLflow's runs: {dict(runs)}")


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


PARTS: dict[str, Callable[[random.Random], None]] = {
    "faults": faults,
    "resumes": resumes,
    "memory": memory,
    "eval": evaluation,
}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("parts", nargs="*")
    parser.add_argument("--seed", type=int, default=0, help="of the moments and the victims")
    parser.add_argument("--faults", type=int, default=300, help="how many")
    options = parser.parse_args()
    PARTS["faults"] = functools.partial(faults, count=options.faults)
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"no such part: {', '.join(unknown)}")
    show_messages()
    with tempfile.TemporaryDirectory() as work, contextlib.chdir(work):
        for name in options.parts or PARTS:
            PARTS[name](random.Random(options.seed))
            sys.stdout.flush()


if __name__ == "__main__":
    main()
