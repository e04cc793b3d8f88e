import multiprocessing

import pytest


@pytest.fixture(autouse=True)
def nothing_left():
    """A test that fails may leave a learner waiting for another."""
    yield
    for learner in multiprocessing.active_children():
        learner.kill()
