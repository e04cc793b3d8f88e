"""A schema, a loss, a module, an encoder and an adapter of the user's own."""

from pathlib import Path

import numpy as np
import pytest
import torch
from support.commands import same_weights, saved

import rlplat
from rlplat.errors import Refusal

pytestmark = pytest.mark.usefixtures("mlflow")

LADDER = """
name: ladder
schema: support.extensions.LadderConfig
adapter: support.extensions.Ladder
rungs: 4
prize: 0.5
"""
BRIEF = [
    *("agent=ppo", "env=ladder", "tuned=none", "eval.episodes=2", "agent.network.hidden=[8]"),
    *("agent.num_envs=2", "agent.unroll_length=8", "agent.batch_size=8", "agent.epochs=2"),
    *("hardware.device=cpu", "hardware.num_workers=0", "hardware.threads=1"),
]
DECAYED = ["agent.schema=support.extensions.DecayedConfig", "agent.loss=support.extensions.Decayed"]
SHRINKING = "agent.module=support.extensions.Shrinking"
ENCODER = "agent.network.encoder=released.programs.gated.Gated"


@pytest.fixture(autouse=True)
def ladder(working_folder):
    Path("conf/env").mkdir(parents=True)
    Path("conf/env/ladder.yaml").write_text(LADDER)


def train(*overrides, steps=112, folder="run"):
    return rlplat.train([*BRIEF, *overrides, f"total_steps={steps}", f"hydra.run.dir={folder}"])


def weights(folder="run", part="loss.network."):
    state = saved(folder)["state_dict"]
    named = [x for name, x in state.items() if part in name and name.endswith(("weight", "bias"))]
    return torch.cat([x.flatten() for x in named])


def test_an_adapter_gets_its_settings_and_is_learnt():
    result = train("agent.gamma=0", "agent.lr=0.02", steps=600)["eval"]
    assert (result["length_mean"], result["return_mean"]) == (4, 2)
    policy = rlplat.load_policy("run")
    assert [policy.act(cue) for cue in np.eye(3, dtype=np.float32)] == [0, 1, 2]


def test_a_loss_is_minimised_and_a_cycle_changes_the_weights():
    train(folder="plain")
    train(*DECAYED, "+agent.decay=1000", folder="decayed")
    train(SHRINKING, folder="shrunk")
    plain, decayed, shrunk = (weights(x).norm() for x in ("plain", "decayed", "shrunk"))
    assert decayed < 0.995 * plain
    assert shrunk / plain == pytest.approx(0.5, abs=0.05)


def test_a_run_with_all_of_them_trains_its_encoder_and_resumes_to_the_same_bits():
    own = [*DECAYED, "+agent.decay=0.1", SHRINKING, ENCODER, "agent.lr_decay_steps=0"]
    train(*own, steps=160, folder="whole")
    train(*own, steps=64)
    before = weights(part="encoder")
    rlplat.resume("run", ["total_steps=160"])
    assert same_weights("run", "whole")
    assert not torch.allclose(weights(part="encoder"), before / 2)


def test_a_schema_checks_its_own_field():
    with pytest.raises(Refusal, match=r"agent\.decay=-1 is not valid"):
        train(*DECAYED, "+agent.decay=-1")


def test_a_schema_may_not_give_a_shared_setting_another_meaning():
    with pytest.raises(Refusal, match=r"ShiftsConfig redefines env\.schedules"):
        train("env.schema=support.extensions.ShiftsConfig")


def test_a_module_that_imports_an_old_path_is_sent_to_the_changelog():
    Path("dated.py").write_text("from rlplat.losses.ppo import Ppo\n")
    with pytest.raises(Refusal, match=r"CHANGELOG\.md"):
        train("agent.loss=dated.Ppo")
