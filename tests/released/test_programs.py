import json
from pathlib import Path

import numpy as np
import pytest
import torch
from released.programs.gated import Gated

import rlplat
from rlplat.errors import Refusal
from rlplat.results.policy import open_saved

pytestmark = pytest.mark.usefixtures("mlflow")

CONF = Path(__file__).with_name("programs") / "conf"
BRIEF = [
    *(f"--config-dir={CONF}", "tuned=none", "env=cartpole", "total_steps=200", "eval.episodes=2"),
    *("agent.num_envs=2", "agent.network.hidden=[8]"),
    *("hardware.device=cpu", "hardware.num_workers=0", "hardware.threads=1"),
]
EPOCHS = ["agent.unroll_length=8", "agent.batch_size=8", "agent.epochs=2"]
REPLAY = ["agent.learning_starts=40", "agent.buffer_size=400", "agent.batch_size=8"]
REPLAY += ["agent.update_every=8", "agent.target_every=3"]
PPO, DQN = ["agent=ppo", *EPOCHS], ["agent=dqn", *REPLAY]
PROGRAMS = {
    "kl_penalty": ["agent=kl_penalty", *EPOCHS],
    "soft_target": ["agent=soft_target", *REPLAY],
    "shrinking": [*PPO, "agent.module=released.programs.schedules.Shrinking"],
    "rehearsing": [*DQN, "agent.module=released.programs.schedules.Rehearsing"],
    "reinforce": ["agent=reinforce"],
    "gated": [*DQN, "agent.network.encoder=released.programs.gated.Gated"],
    "ladder": [*PPO, "env=ladder"],
}


def train(program, *overrides, folder="run"):
    lines = [*BRIEF, *program, *overrides, f"hydra.run.dir={folder}"]
    return rlplat.train(list({line.partition("=")[0]: line for line in lines}.values()))


def loss_of(folder="run"):
    return open_saved(folder).loss


def weights_of(network):
    return torch.nn.utils.parameters_to_vector(network.parameters()).detach()


def logged(metric, folder="run"):
    entries = map(json.loads, Path(folder, "metrics.jsonl").read_text().splitlines())
    return [entry["metrics"][metric] for entry in entries if metric in entry["metrics"]]


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_program_resumes_to_the_same_bits_and_its_policy_acts(name):
    whole = train(PROGRAMS[name], folder="whole")
    first = train(PROGRAMS[name], "total_steps=120")
    resumed = rlplat.resume("run", ["total_steps=200"])
    assert resumed["resumed_from_step"] == first["steps"]
    assert 0 < first["updates"] < resumed["updates"]
    assert all(resumed[key] == whole[key] for key in ("steps", "updates", "eval"))
    torch.testing.assert_close(
        loss_of().state_dict(), loss_of("whole").state_dict(), rtol=0, atol=0
    )
    size, options = (3, 3) if name == "ladder" else (4, 2)
    policy = rlplat.load_policy("run")
    assert policy.act(np.zeros(size, np.float32)) in range(options)


def test_a_loss_on_ppo_is_minimised_logged_and_shown_every_rollout():
    summary = train(PROGRAMS["kl_penalty"], "agent.kl_coef=1000")
    train(PROGRAMS["kl_penalty"], "agent.kl_coef=0", folder="free")
    assert 0 < np.mean(logged("loss/kl")) < np.mean(logged("loss/kl", "free"))
    assert loss_of().steps_observed == summary["agent_steps"]


def test_a_loss_on_q_learning_is_minimised_and_alone_moves_the_target():
    summary = train(PROGRAMS["soft_target"], "agent.tau=0", "agent.size_coef=1000")
    train(PROGRAMS["soft_target"], "agent.tau=0", "agent.size_coef=0", folder="free")
    held, free = loss_of(), loss_of("free")
    assert held.blends == summary["updates"] // 3 > 0
    assert torch.equal(weights_of(held.target), weights_of(free.target))
    assert not torch.equal(weights_of(held.network), weights_of(free.network))
    assert 0 < logged("loss/size")[-1] < logged("loss/size", "free")[-1]


def test_a_schema_checks_its_own_field():
    with pytest.raises(Refusal, match=r"agent\.tau=2 is not valid"):
        train(PROGRAMS["soft_target"], "agent.tau=2")


def test_a_cycle_on_ppo_changes_the_weights_that_go_on_being_trained():
    train(PROGRAMS["shrinking"], "total_steps=140")
    train(PPO, "total_steps=140", folder="plain")
    shrunk, plain = (weights_of(loss_of(folder).network).norm() for folder in ("run", "plain"))
    assert shrunk / plain == pytest.approx(0.5, abs=0.05)


def test_a_cycle_on_dqn_adds_its_updates():
    extra = train(PROGRAMS["rehearsing"])["updates"] - train(DQN, folder="plain")["updates"]
    assert extra == len(range(21, 100, 7))


def test_a_module_of_its_own_learns_and_logs_its_metric(mlflow):
    summary = train(PROGRAMS["reinforce"], "env=ladder", "agent.lr=0.03", "total_steps=2000")
    assert summary["eval"]["return_mean"] == 5
    history = mlflow.get_metric_history(summary["mlflow_run_id"], "train/baseline")
    assert max(point.value for point in history) > 2  # A random policy's is about 1.


def test_an_encoder_is_trained():
    def encoder():
        (found,) = (part for part in loss_of().network.modules() if isinstance(part, Gated))
        return weights_of(found)

    train(PROGRAMS["gated"], "total_steps=100")
    before = encoder()
    rlplat.resume("run", ["total_steps=200"])
    assert not torch.equal(encoder(), before)


def test_an_adapter_gets_its_settings_and_is_learnt():
    settings = ["env.rungs=4", "env.prize=0.5", "agent.gamma=0", "agent.lr=0.02", "total_steps=600"]
    result = train(PROGRAMS["ladder"], *settings)["eval"]
    assert (result["length_mean"], result["return_mean"]) == (4, 2)
    policy = rlplat.load_policy("run")
    assert [policy.act(cue) for cue in np.eye(3, dtype=np.float32)] == [0, 1, 2]
