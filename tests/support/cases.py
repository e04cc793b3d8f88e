"""Cases of a parametrised test that `make test` leaves to `make test-all`."""

import pytest


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


def slow_except(cases, *quick):
    assert set(quick) <= set(cases)
    return [case if case in quick else slow(case) for case in cases]
