"""Finds out which scheduled settings some code reads."""

import contextlib
from collections.abc import Iterator
from unittest import mock

from rlplat.config.agents import AgentConfig


@contextlib.contextmanager
def reads_of(agent: AgentConfig) -> Iterator[set[str]]:
    """Gives a set that afterwards holds the names in `agent.schedules` that were read."""
    names = [name for name in agent.schedules if hasattr(agent, name)]
    spies = {name: mock.PropertyMock(return_value=getattr(agent, name)) for name in names}
    read: set[str] = set()
    with contextlib.ExitStack() as stack:
        for name, spy in spies.items():
            stack.enter_context(mock.patch.object(type(agent), name, spy, create=True))
        yield read
    read.update(name for name, spy in spies.items() if spy.called)
