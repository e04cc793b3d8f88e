import tempfile
from pathlib import Path

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from rlplat.experience.batches import Groups
from rlplat.experience.replay import Replay
from rlplat.experience.resharding import rows_for
from rlplat.spec import EnvSpec, Field, allocate

ENVS, CAPACITY, DEPTH = 6, 8, 3
SPEC = EnvSpec((0,), {"x": Field((DEPTH, 1, 1), "uint8", stacked=True)}, {}, ((0,),), "")
LEARNERS = st.sampled_from([1, 2, 3, 6])


def replays_of(learners):
    each = ENVS // learners
    return [
        Replay(SPEC, CAPACITY * each, each, row=SPEC.view_layout(each)) for _ in range(learners)
    ]


def stack_of(env, step):
    return [env * 40 + x + 1 if x >= 0 else 0 for x in range(step - DEPTH + 1, step + 1)]


@given(LEARNERS, LEARNERS, st.integers(1, 20))
def test_each_environments_steps_reach_its_new_learner_with_their_frames(before, after, steps):
    earlier, each = replays_of(before), ENVS // before
    for step in range(steps):
        row = allocate(SPEC.view_layout(ENVS))
        row["obs/x"].flat = [stack_of(env, step) for env in range(ENVS)]
        row["valid"][:], row["first"][:] = True, step == 0
        for rank, replay in enumerate(earlier):
            replay.append({name: x[rank * each :][:each] for name, x in row.items()})

    later, found = replays_of(after), {}
    with tempfile.TemporaryDirectory() as folder:
        for replay in earlier:
            replay.write(replay.plan(), Path(folder))
        saved = [replay.plan().state for replay in earlier]
        for rank, replay in enumerate(later):
            envs = range(rank * replay.num_envs, (rank + 1) * replay.num_envs)
            for row in rows_for(envs, each, saved, Path(folder), SPEC, CAPACITY):
                replay.append(row)
            for time, copy, _ in np.argwhere(replay.arrays["valid"]):
                batch = replay.read(np.array([[time]]), copy[None], Groups([[0]]), np.array([0]))
                found[envs[copy], steps - replay.count + time] = batch["obs/x"].ravel().tolist()

    whole = range(earlier[0].oldest, steps - 1)  # The last has no successor.
    assert found == {(env, step): stack_of(env, step) for env in range(ENVS) for step in whole}
