import contextlib

import pytest
from torch.distributed import HashStore

from rlplat.system.distributed import watch


@pytest.mark.slow
def test_a_learner_that_falls_silent_is_named_to_all():
    store = HashStore()
    watches = leader, other, silent = [watch.Watch(store, rank, 3) for rank in range(3)]
    with contextlib.ExitStack() as stack:
        for each in watches:
            stack.callback(each.close)
            assert each.all_here.wait(30)
        leader.patience = 2
        silent.close()
        assert leader.found.wait(30) and other.found.wait(30)
        assert leader.problem == other.problem and leader.problem.startswith("Learner 2 (")
