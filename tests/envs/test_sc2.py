"""On pysc2's own test environment, whose every action pysc2 validates. The game is not here."""

import contextlib
import os
import pickle
import random
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import psutil
import pytest
from support.agents import configure
from support.commands import summary

import rlplat
from rlplat.cli.main import main
from rlplat.envs.adapters.sc2 import install
from rlplat.envs.adapters.sc2.codec import AGENT, FunctionCall, planes_of
from rlplat.envs.adapters.sc2.game import Sc2Game
from rlplat.envs.adapters.sc2.process import Pysc2Error
from rlplat.envs.game import codec_for
from rlplat.envs.source import probe
from rlplat.envs.vector import blank_buffer
from rlplat.errors import Refusal

MOCK = ["env.mock=true", "env.screen_size=8", "env.minimap_size=6", "env.step_mul=240"]
SMALL = ["agent.num_envs=1", "agent.unroll_length=4", "agent.network.hidden=[16]"]
NO_OP, SELECT_POINT, SELECT_RECT, SMART_SCREEN, SMART_MINIMAP = 0, 2, 3, 451, 452
NEUTRAL = 3 + 2
"""The plane of neutral units, which follows three of visibility; on the minimap, camera too."""


def settings(*overrides):
    return configure("a3c", "sc2", *overrides).env


def game_of(cfg):
    return contextlib.closing(Sc2Game.maker(cfg)("train"))


@pytest.fixture(scope="module")
def source():
    return probe(settings(*MOCK))


@pytest.fixture(scope="module")
def envs(source):
    with contextlib.closing(source.open_here("train", 0, 1)) as opened:
        yield opened


def new_episode(envs):
    envs.buffer["done"][:] = True
    envs.receive()
    return {name: array[0, 0] for name, array in envs.buffer.items() if array.ndim > 1}


def play(envs, **options):
    for head, option in options.items():
        envs.buffer[f"action/{head}"][:] = option
    envs.receive()
    return tuple(envs.buffer[name].item() for name in ("reward", "terminated", "truncated"))


def test_each_argument_is_a_head_of_the_functions_that_take_it(source):
    heads = source.spec.heads
    assert (heads["function"].size, heads["function"].masked, len(heads)) == (573, True, 14)
    pointers = {name: (x.points_at, x.size) for name, x in heads.items() if x.points_at}
    screen = ("screen", 64)
    assert pointers == {"screen": screen, "screen2": screen, "minimap": ("minimap", 36)}
    assert heads["screen2"].used_by == (SELECT_RECT,)
    for function, takes in [
        (NO_OP, set()),
        (SELECT_POINT, {"select_point_act", "screen"}),
        (SMART_MINIMAP, {"queued", "minimap"}),
    ]:
        assert {name for name, head in heads.items() if function in head.used_by} == takes


def test_categories_stay_apart_and_scalars_are_log_scaled(source):
    assert planes_of(3, True).tolist() == [[0, 255, 0], [0, 0, 255]]
    assert len(np.unique(planes_of(1962, True), axis=1).T) == 2048
    screen, minimap = np.zeros((27, 8, 8), int), np.zeros((11, 6, 6), int)
    screen[6, 1, 2] = 48  # a marine
    screen[8, 0, :3] = 39, 1599, 10_000  # hit points, of which 1,599 fill the scale
    obs = {"feature_screen": screen, "feature_minimap": minimap, "player": np.arange(11) * 100}
    view = {name: array[0, ...] for name, array in blank_buffer(source.spec, 1).items()}
    codec_for(source.spec).encode([AGENT], {AGENT: obs | {"available_actions": [0, 7]}}, {}, view)
    planes = view["obs/screen"][0]
    assert planes.dtype == np.uint8
    assert planes[:, 1, 2].nonzero()[0].tolist() == [7 + 4, 7 + 5]
    assert planes[19, 0, :4].tolist() == pytest.approx([127.5, 255, 255, 0], abs=0.5)
    np.testing.assert_allclose(np.expm1(view["obs/player"][0]), obs["player"], 1e-5)
    assert view["mask/function"][0].nonzero()[0].tolist() == [0, 7]


def test_whatever_the_mask_allows_passes_pysc2s_validation(envs):
    rng, heads, used = np.random.default_rng(0), envs.spec.heads, set()
    new_episode(envs)
    for _ in range(150):
        options = {name: rng.integers(head.size) for name, head in heads.items()}
        options["function"] = rng.choice(envs.buffer["mask/function"][0, 0].nonzero()[0])
        if not envs.buffer["done"].item():
            used.add(options["function"])
        play(envs, **options)
    assert len(used) > 30
    assert all(used & set(head.used_by) for head in heads.values() if head.argument_of)


def test_whatever_else_is_rejected_with_pysc2s_reason(envs):
    masked = int(new_episode(envs)["mask/function"].argmin())
    with pytest.raises(Pysc2Error, match=f"Function {masked}/.* is currently not available"):
        play(envs, function=masked)
    for arguments in ([[0], [8, 0]], [[0], [0, -1]], [[0]]):
        with pytest.raises(Pysc2Error, match=r"out of range|Wrong number"):
            envs.games[0].step({AGENT: FunctionCall(SMART_SCREEN, arguments)})


@pytest.mark.parametrize(
    ("view", "function", "plane"),
    [("screen", SMART_SCREEN, NEUTRAL), ("minimap", SMART_MINIMAP, NEUTRAL + 1)],
)
def test_a_click_lands_on_the_pixel_that_was_pointed_at(envs, view, function, plane):
    row = column = 0
    while row == column:
        marks = new_episode(envs)[f"obs/{view}"][plane]
        ((row, column),) = np.argwhere(marks)
    assert play(envs, function=function, **{view: marks.T.argmax()}) == (0, False, False)
    assert play(envs, function=function, **{view: marks.argmax()}) == (1, True, False)


def test_the_maps_time_limit_is_a_truncation(envs):
    new_episode(envs)
    endings = [play(envs, function=NO_OP) for _ in range(120 * 16 // 240)]
    assert endings == [(0, False, False)] * 7 + [(0, False, True)]
    assert envs.buffer["obs/screen"].any()


def test_the_scores_are_in_info_and_the_screen_can_be_filmed(envs):
    info = envs.games[0].reset(0).info[AGENT]
    assert (info["score"], info["collected_minerals"], info["game_loop"]) == (0, 2130, 0)
    assert len(np.unique(envs.render().reshape(-1, 3), axis=0)) == 2


def test_pysc2_stays_out_of_this_process(source):
    assert not {"pysc2", "s2clientprotocol"} & sys.modules.keys()
    assert "PROTOCOL_BUFFERS_PYTHON_IMPLEMENTATION" not in os.environ
    assert str(install.build_folder()) not in sys.path
    assert random.shuffle.__module__ == "random"


@pytest.mark.slow
def test_a3c_trains_in_a_worker_and_its_policy_plays_in_pysc2s_terms(mlflow, envs):
    run = ["agent=a3c", "env=sc2", *MOCK, *SMALL, "total_steps=32", "eval.episodes=0"]
    rlplat.train([*run, "hardware.num_workers=1", "hardware.device=cpu", "hydra.run.dir=run"])
    assert summary()["updates"] >= 4
    assert summary()["worker_restarts"] == 0
    policy, (game,) = rlplat.load_policy("run"), envs.games
    outcome, functions = game.reset(0), set()
    while outcome.acting:
        call = policy.act(outcome.obs[AGENT])
        functions.add(call.function)
        outcome = game.step({AGENT: call})
    assert len(functions) > 1
    with pytest.raises(ValueError, match=r"env\.screen_size is 8"):
        policy.act(outcome.obs[AGENT] | {"feature_screen": np.zeros((27, 84, 84), int)})


IN_PYSC2S_OWN_LOOP = """
import pickle
from rlplat.envs.adapters.sc2.server import make_pysc2_importable
make_pysc2_importable()
from pysc2.lib import features
from rlplat.envs.adapters.sc2.mock import CheckedTestEnv

codec, view, function, plane = pickle.load(open("policy", "rb"))
sizes = features.AgentInterfaceFormat(features.Dimensions(8, 6))
env = CheckedTestEnv(map_name="MoveToBeacon", step_mul=8, agent_interface_format=sizes)
env.seed(0)
for part in (lambda timestep: timestep, lambda timestep: timestep.observation):
    codec.encode(["player"], {"player": part(env.reset()[0])}, {}, view)
    view["action/function"][:] = function
    view["action/screen"][:] = view["obs/screen"][0, plane].argmax()
    print(env.step([codec.decode(["player"], view)["player"]])[0].reward)
"""


def test_a_policys_codec_takes_pysc2s_own_objects_and_gives_what_its_step_takes(source):
    view = {name: array[0, ...] for name, array in blank_buffer(source.spec, 1).items()}
    Path("policy").write_bytes(pickle.dumps((codec_for(source.spec), view, SMART_SCREEN, NEUTRAL)))
    path = os.pathsep.join([str(install.build_folder()), *sys.path])
    command = [sys.executable, "-c", IN_PYSC2S_OWN_LOOP]
    assert subprocess.check_output(command, env={"PYTHONPATH": path}).split() == [b"1", b"1"]


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("env.map=MoveToBacon", "Did you mean MoveToBeacon"),
        ("env.screen_layers=[]", "is empty"),
        ("env.minimap_layers=[camara]", "Did you mean camera"),
    ],
)
def test_settings_that_make_no_sense_are_refused(override, message):
    with pytest.raises(Refusal, match=message):
        probe(settings("env.mock=true", override))


def pretend_to_have_the_game(script):
    """A folder laid out as the game's, whose program is a shell script."""
    os.environ["SC2PATH"] = "game"
    program, level = Path("game/Versions/Base75689/SC2_x64"), Path("game/Maps/mini_games")
    for folder in (program.parent, level):
        folder.mkdir(parents=True)
    (level / "MoveToBeacon.SC2Map").touch()
    program.write_text(f"#!/bin/sh\n{script}\n")
    program.chmod(0o755)


def test_what_is_missing_is_refused_before_anything_is_installed(tmp_path):
    os.environ |= {"XDG_CACHE_HOME": str(tmp_path / "cache"), "SC2PATH": "game"}
    with pytest.raises(Refusal, match=r"(?s)StarCraft II is not in.*SC2PATH.*env\.mock=true"):
        probe(settings())
    pretend_to_have_the_game("")
    with pytest.raises(Refusal, match=r"no map at .*DefeatRoaches\.SC2Map"):
        probe(settings("env.map=defeat_roaches"))
    with pytest.raises(Refusal, match="rlplat install sc2"):
        probe(settings("env.auto_install=false"))
    assert not Path("cache").exists()


def test_pysc2_can_be_installed_ahead_of_time(capsys):
    assert main(["install", "sc2"]) == 0
    assert "pysc2 4.0.0 is ready" in capsys.readouterr().out
    assert (install.build_folder() / "pysc2").is_dir()


@pytest.mark.slow
def test_a_game_that_cannot_start_shows_what_it_printed():
    pretend_to_have_the_game("echo No room for the Zerg >&2; sleep 0.5; exit 1")
    with pytest.raises(Refusal, match=r"(?s)Failed to connect.*No room for the Zerg"):
        probe(settings())


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def ended(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True


def test_a_crash_of_pysc2_is_an_exception_with_its_cause():
    with game_of(settings(*MOCK)) as game:
        game.reset(0)
        game.pysc2.process.send_signal(signal.SIGSEGV)
        with pytest.raises(Pysc2Error, match=r"(?s)ended with SIGSEGV.*server\.py"):
            game.reset(0)


@pytest.mark.slow
def test_pysc2_and_the_game_die_with_a_parent_that_is_killed():
    pretend_to_have_the_game("touch started; exec sleep 100")
    Path("maker").write_bytes(pickle.dumps(Sc2Game.maker(settings())))
    script = "import pickle; pickle.load(open('maker', 'rb'))('train').reset(0)"
    with subprocess.Popen([sys.executable, "-c", script], env=os.environ | {"TMPDIR": "."}) as run:
        try:
            wait_until(Path("started").exists)
            family = psutil.Process(run.pid).children(recursive=True)
        finally:
            run.kill()
    assert len(family) >= 2
    wait_until(lambda: all(map(ended, family)))
