import numpy as np
from support.commands import short_run
from support.serving import served

import rlplat
from rlplat.cli.main import main


def test_mlflow_serves_a_registered_policy(mlflow):
    rlplat.train(short_run("dqn", "HighestLegal"))
    assert main(["export", "run", "--register", "highest"]) == 0
    policy, obs, masks = rlplat.load_policy("run"), np.ones((4, 1)), 1 - np.eye(4, dtype=int)
    with served("models:/highest/1") as post:
        answer = post({"obs/obs": obs, "mask/action": masks})
    assert answer["action/action"] == [policy.act(obs[0], mask) for mask in masks]
    assert len(set(answer["action/action"])) == 2
