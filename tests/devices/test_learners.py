import pytest
import torch
from support.commands import same_weights, saved, short_run
from support.stand_in_learners import run_in_two

TWO = ["hardware.device=cuda", "hardware.learners=2", "agent.normalise_obs=true", "eval.episodes=0"]


@pytest.mark.slow
def test_each_learner_has_its_own_gpu_and_generator_and_a_resume_is_exact(mlflow):
    sac = [*TWO, "agent.learning_starts=4", "agent.update_every=4"]
    ppo = [*TWO, "agent.unroll_length=4", "agent.epochs=1", "total_steps=8"]
    found = run_in_two(
        ["train", *short_run("sac", "Aim", *sac, "total_steps=16", folder="whole")],
        ["train", *short_run("sac", "Aim", *sac, "total_steps=10")],
        ["resume", "run", "total_steps=16"],
        ["train", *short_run("ppo", "Cue", *ppo, folder="ppo")],
    )
    assert same_weights("whole", "run")
    assert not torch.equal(saved()["cuda_rng"], saved()["ranks"][0]["cuda_rng"])
    assert [gpu for gpu, _ in found] == [0, 1]
    for _, updates in found:
        assert set(map(len, updates)) == {1}, updates
