"""What environments share with their process: simulators, and global generators."""

import copy
import dataclasses
from pathlib import Path

import numpy as np
import pytest
import torch
from support.agents import brief, configure, learn, started
from support.commands import short_run

import rlplat
from rlplat.cli.main import main
from rlplat.errors import Refusal
from rlplat.experience.evaluation.play import evaluate
from rlplat.system.seeding import global_generators, save_globals, seed_globals


def gym(name, *overrides, **kwargs):
    named = f"env.id=support.quirks:{name}-v0"
    return configure("ppo", "Cue", named, *brief("ppo"), *overrides, **kwargs)


def scored(module, last=False):
    return evaluate(module.cfg, module.source, module.loss, last=last)


def census():
    """The most environments that each process has held."""
    rows = np.loadtxt("census", int)
    return {pid: rows[rows[:, 0] == pid, 1].max() for pid in rows[:, 0]}


@pytest.mark.parametrize("workers", [0, 1])
def test_a_simulator_that_a_process_has_once_gets_its_true_score(workers):
    cfg = gym(
        "Singleton", "agent.num_envs=1", f"hardware.num_workers={workers}", strict=workers < 1
    )
    with started(cfg) as module:
        learn(module, 16)
        assert scored(module)["return_mean"] == 12
        learn(module, 48)
        assert {episode.total_reward for episode in module.tally.finished} == {12}
        assert workers or scored(module, last=True)["return_mean"] == 12


@pytest.mark.parametrize(("envs", "greedy", "processes"), [(3, True, 2), (5, False, 3)])
def test_evaluation_holds_no_more_than_training_and_scores_as_if_it_did(envs, greedy, processes):
    cfg = gym("Census", f"agent.num_envs={envs}", f"eval.greedy={greedy}", "eval.episodes=23")
    with started(cfg) as module:
        results = [scored(module), scored(module), scored(module, last=greedy)]
        assert list(census().values()) == [envs] * processes
        Path("census").unlink()
        side_by_side = evaluate(cfg, dataclasses.replace(module.source, stock=True), module.loss)
        assert max(census().values()) >= 10
    assert all(result == side_by_side for result in results)


@pytest.mark.parametrize(
    ("strict", "cause"), [(False, "another episode"), (True, "the simulator is in use")]
)
def test_training_on_a_shared_simulator_is_refused_with_the_fix(strict, cause):
    fix = "hardware.num_workers=2, or agent.num_envs=1"
    cfg = gym("Singleton", strict=strict)
    with pytest.raises(Refusal, match=f"(?s){cause}.*{fix}"), started(cfg):
        pass


def dice(late, workers=0):
    return gym("Dice", f"hardware.num_workers={workers}", late=late, with_torch=not late)


@pytest.mark.parametrize("late", [False, True])
def test_one_seed_gives_one_result_from_global_generators(late):
    results = []
    for callers_seed in (1, 2):
        seed_globals(callers_seed)
        with started(dice(late)) as module:
            learn(module, 64)
            before = save_globals()
            results.append((module.optimiser.weights.tolist(), scored(module, last=True)))
            assert save_globals() == before
    assert results[0] == results[1]
    assert results[0][1]["return_std"] > 0.1


def as_saved(state):
    if isinstance(state, dict):
        return {key: as_saved(value) for key, value in state.items()}
    if isinstance(state, list):
        return list(map(as_saved, state))
    return torch.from_numpy(state.copy()) if isinstance(state, np.ndarray) else state


@pytest.mark.parametrize(("late", "workers"), [(False, 0), (True, 0), (True, 1)])
def test_draws_from_global_generators_resume_exactly(late, workers, messages):
    def go_on(collector):
        return [copy.deepcopy(collector.step()) for _ in range(12)]

    with started(dice(late, workers)) as module:
        go_on(module.collector)
        saved = as_saved(module.collector.state_dict())
        drawn_from, expected = torch.get_rng_state(), go_on(module.collector)
        module.collector.load_state_dict(saved)
        torch.set_rng_state(drawn_from)
        np.testing.assert_equal(go_on(module.collector), expected)
    assert "cannot be restored" not in messages.text


def test_a_callers_generators_are_put_back():
    np.random.normal()  # This leaves half a pair in hand.
    before = save_globals()
    with global_generators(0), started(dice(late=False)) as module:
        learn(module, 16)
        assert save_globals() != before
    assert save_globals() == before


@pytest.mark.slow
def test_the_eval_command_lays_out_its_environments_as_the_run_did(mlflow, capsys):
    named = ["env.id=support.quirks:Singleton-v0", "hardware.num_workers=2", "total_steps=40"]
    rlplat.train(short_run("ppo", "Cue", *named, strict=False))
    capsys.readouterr()
    assert main(["eval", "run"]) == 0
    assert "return 12 ± 0" in capsys.readouterr().out
