import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from rlplat.envs.tasks.beacon import MOVE, NO_OP, SELECT, Beacon


def play_well(env, idle_steps):
    unit = env.units[abs(env.units - env.beacon).max(1).argmin()]
    clicks = {"select": unit @ (8, 1), "move": env.beacon @ (8, 1)}
    for steps, function in enumerate([NO_OP] * idle_steps + [SELECT] + [MOVE] * 8, 1):
        _, reward, arrived, _, info = env.step({"function": function, **clicks})
        if arrived:
            return steps, reward, info["is_success"]


@given(st.integers(0, 999), st.integers(0, 4))
def test_success_is_arriving_within_two_steps_of_the_best_play(seed, idle_steps):
    env = Beacon()
    env.reset(seed=seed)
    assert play_well(env, idle_steps) == (env.fewest_steps + idle_steps, 1, idle_steps <= 2)


def test_only_own_units_can_be_clicked_and_none_can_move_until_one_is():
    env = Beacon()
    obs, info = env.reset(seed=0)
    masks = info["action_mask"]
    assert np.array_equal(masks["select"], obs["screen"][0].ravel())
    assert not masks["function"][MOVE]
    assert not masks["move"].any()
    masks = env.step({"function": SELECT, "select": masks["select"].argmax()})[4]["action_mask"]
    assert masks["function"][MOVE]
    assert masks["move"].all()
