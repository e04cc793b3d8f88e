import time
from pathlib import Path

import pytest

from rlplat.config.limits import MAX_BYTES, MAX_DEPTH, MAX_VALUES, read_yaml
from rlplat.errors import Refusal
from rlplat.runs.compose import App, checked


def composed(kwargs):
    """With these lines as the environment's `kwargs`."""
    Path("conf/env").mkdir(parents=True, exist_ok=True)
    lines = ["defaults: [cartpole, _self_]", "kwargs:", *(f"  {line}" for line in kwargs)]
    Path("conf/env/mine.yaml").write_text("\n".join(lines))
    app = App(["agent=ppo", "env=mine"])
    return checked(app.compose_run()[0]).env.kwargs


def tower(first, line):
    """Each of six lines holds nine of the one before."""
    return [first, *(line(n, n - 1) for n in range(1, 7))]


ALIASES = tower("k0: &k0 [1]", lambda n, m: f"k{n}: &k{n} [{f'*k{m},' * 9}]")
MERGES = tower("k0: &k0 {a: 1}", lambda n, m: f"k{n}: &k{n} {{<<: [{f'*k{m},' * 9}]}}")
LISTS = tower("k0: [1]", lambda n, m: f"k{n}: {[f'${{env.kwargs.k{m}}}'] * 9}")
STRINGS = tower("k0: a", lambda n, m: f"k{n}: {f'${{.k{m}}}' * 9}")
CHAIN = ["k0: 1", *(f"k{n + 1}: ${{.k{n}}}" for n in range(300))]
BEYOND = {
    "size": (["#" * MAX_BYTES], "bytes, and the limit is 10,000,000"),
    "depth": (["a: " + "[" * 300 + "]" * 300], "line 3.*over 32 levels deep"),
    "values": (["a: [" + "1," * MAX_VALUES + "]"], "over 200,000 keys and values"),
    "aliases": (ALIASES, "line 9.*aliases written out.*over 200,000"),
    "merges": (MERGES, "aliases written out.*over 200,000"),
    "alias loop": (["a: &a [1, *a]"], r"line 3: \*a is inside what it names"),
    "interpolated lists": (LISTS, "env.kwargs.k\\d, with any interpolations.*over 200,000"),
    "interpolated text": (STRINGS, "env.kwargs.k\\d, with any interpolations.*over 200,000"),
    "interpolation chain": (CHAIN, "over 32 levels deep"),
    "interpolation loop": (["a: ['${..b}']", "b: ['${..a}']"], "loop: env.kwargs.a → "),
}


@pytest.mark.parametrize("case", BEYOND)
def test_a_file_past_a_limit_is_refused_in_seconds(case):
    lines, message = BEYOND[case]
    start = time.process_time()
    with pytest.raises(Refusal, match=message):
        composed(lines)
    assert time.process_time() - start < 5


def test_aliases_interpolations_and_depth_within_the_limits_compose():
    levels = MAX_DEPTH - 3
    lines = [
        *ALIASES[:3],
        "copy: ${.k1}",
        r"text: \${.text}",
        f"deep: {'[' * levels}1{']' * levels}",
    ]
    kwargs = composed(lines)
    assert kwargs["k2"] == [kwargs["copy"]] * 9 == [[[1]] * 9] * 9
    assert str(kwargs["deep"]).count("[") == levels


def test_a_large_map_is_within_the_limits():
    text = "map:\n" + f"  - {[0] * 256}\n" * 256
    Path("map.yaml").write_text(text)
    assert read_yaml(Path("map.yaml")) == text
