from support.agents import brief, configure, rollout, started

EASY = "env.id=Foraging-5x5-2p-1f-v3"


def test_the_time_limit_truncates_and_the_last_food_terminates():
    with started(configure("ppo", "lbf", *brief("ppo"), EASY)) as module:
        steps = rollout(module, 600)
    fed = steps.reward.sum(-1) > 0
    assert fed.any() and (steps.terminated.all(-1) == fed).all()
    assert steps.truncated.any() and not steps.truncated[fed].any()
