"""Population-based training against random search, with the same ranges and total steps.

python benchmarks/pbt.py [--tasks acrobot pendulum] [--seeds 11 12 13] [--out DIR]

Both start from the same eight draws, and choose their winner by the same evaluation episodes. The
winners are then scored on episodes that neither has seen. Given again, the command resumes.
"""

import argparse
import contextlib
import ctypes
import os
import statistics
import subprocess
import sys
from pathlib import Path

import gymnasium

import rlplat
from rlplat.storage.atomic import read_json

PR_SET_CHILD_SUBREAPER = 36
SIZE, ROUNDS, FRESH_EPISODES = 8, 6, 50
TASKS = {"acrobot": ("Acrobot-v1", 36_000), "pendulum": ("Pendulum-v1", 60_000)}
"""Each with the steps of one member, or of one trial."""
RANGES = [
    "agent.lr=tag(log,interval(1e-5,1e-2))",
    "agent.clip=interval(0.05,0.5)",
    "agent.entropy_coef=tag(log,interval(1e-4,1e-1))",
    "agent.gae_lambda=interval(0.8,1.0)",
]
COMMON = [
    *("agent=ppo", "env=gym", "agent.num_envs=8", "agent.lr_decay_steps=0"),
    *("eval.episodes=10", "eval.every=0", "checkpoint.every=0"),
    *("hardware.num_workers=0", "hardware.parallel_jobs=1", "hardware.threads=1"),
    "hardware.compile=false",  # Or a whole trial might be compiled, and a member's rounds not.
]


def sweeper(method: str, steps: int) -> list[str]:
    if method == "pbt":
        settings = {"population": SIZE, "every": steps // ROUNDS}
    else:  # Optuna draws its startup trials at random.
        settings = {"n_trials": SIZE, "startup_trials": SIZE, "pruner": "none"}
    choice = f"hydra/sweeper={'pbt' if method == 'pbt' else 'optuna'}"
    return [choice, *(f"hydra.sweeper.{key}={x}" for key, x in settings.items())]


def search(method: str, task: str, seed: int, out: Path) -> Path:
    """Returns the winner's run folder."""
    (name, steps), folder = TASKS[task], out / f"{task}-{method}-{seed}"
    arguments = ["train", "-m", *COMMON, *RANGES, *sweeper(method, steps), f"env.id={name}"]
    arguments += [f"total_steps={steps}", f"seed={seed}", f"hydra.sweeper.seed={seed}"]
    arguments += [f"hydra.sweep.dir={folder}", f"tracking.uri=sqlite:///{out / 'mlflow.db'}"]
    arguments = ["resume", str(folder)] if (folder / "sweep.json").exists() else arguments
    with (out / f"{folder.name}.log").open("a") as log:
        command = [sys.executable, "-m", "rlplat", *arguments]
        subprocess.run(command, stdout=log, stderr=log, check=True)
    runs = [folder / str(number) for number in range(SIZE)]
    return max(runs, key=chosen_at)


def chosen_at(run: Path) -> float:
    result = read_json(run / "summary.json")["eval"]
    return result.get("selection", result)["return_mean"]


def cpu_seconds() -> float:
    """Of all the commands so far, with their jobs, whose fork server outlives its command."""
    with contextlib.suppress(ChildProcessError):
        while True:
            os.wait()
    return os.times().children_user + os.times().children_system


def fresh_score(run: Path, task: str) -> float:
    policy, total = rlplat.load_policy(run / "checkpoints" / "last.ckpt"), 0.0
    with gymnasium.make(TASKS[task][0]) as env:
        for episode in range(FRESH_EPISODES):
            obs, over = env.reset(seed=episode)[0], False
            while not over:
                obs, reward, terminated, truncated, _ = env.step(policy.act(obs))
                total, over = total + float(reward), terminated or truncated
    return total / FRESH_EPISODES


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=list(TASKS))
    parser.add_argument("--seeds", nargs="+", type=int, default=[11, 12, 13])
    parser.add_argument("--out", type=Path, default=Path("outputs/pbt"))
    options = parser.parse_args()
    out = options.out.absolute()
    out.mkdir(parents=True, exist_ok=True)
    ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    for task in options.tasks:
        scores: dict[str, list[float]] = {"pbt": [], "random": []}
        for seed in options.seeds:
            for method, its_scores in scores.items():
                before = cpu_seconds()
                winner = search(method, task, seed, out)
                its_scores.append(fresh_score(winner, task))
                steps = sum(read_json(x)["steps"] for x in winner.parent.glob("*/summary.json"))
                chosen_by = chosen_at(winner)
                print(
                    f"{task} seed {seed} {method:6}  {steps:,} steps  chosen at {chosen_by:.1f}  "
                    f"fresh episodes {its_scores[-1]:.1f}  {cpu_seconds() - before:.0f} CPU s",
                    flush=True,
                )
        means = (f"{method} {statistics.mean(x):.1f}" for method, x in scores.items())
        print(f"{task}, mean over seeds: {', '.join(means)}", flush=True)


if __name__ == "__main__":
    main()
