"""A run keeps the user's code, and says when it has changed."""

import functools
import importlib
import shutil
import subprocess
import sys
import types
from pathlib import Path

import gymnasium
import pytest
from support.commands import summary
from support.sending import WRAPPED, brief_run, own_process, resume, train, write_wrapper

import rlplat
from rlplat.cli.main import main
from rlplat.errors import RunFailed

pytestmark = pytest.mark.usefixtures("mlflow")

TASKS = {
    "tasks/__init__.py": "import gymnasium\n"
    "gymnasium.register('Tilted-v0', 'tasks.pole:make', max_episode_steps=20)\n",
    "tasks/pole.py": "from gymnasium.envs.classic_control import CartPoleEnv\n"
    "API_KEY = 'made-up-key'\n"
    "def make():\n    from .sizes import LENGTH\n    return CartPoleEnv()\n",
    "tasks/sizes.py": "LENGTH = 1\n",
    "conf/experiment/mine.yaml": "# @package _global_\nagent: {gamma: 0.9}  # shorter\n",
}


def files_in(folder):
    return {str(x.relative_to(folder)) for x in Path(folder).rglob("*") if x.is_file()}


def commit():
    identity = ["-c", "user.name=a", "-c", "user.email=a@example.org"]
    for words in (["init"], ["add", "paying.py"], [*identity, "commit", "-m", "Pay"]):
        subprocess.run(["git", *words], check=True, capture_output=True)
    return subprocess.check_output(["git", "rev-parse", "HEAD"], text=True).strip()


@pytest.mark.filterwarnings("ignore:.*Overriding environment")
def test_the_modules_and_configs_in_use_are_kept_and_only_an_edit_changes_their_digest(mlflow):
    for name, text in (TASKS | {"unused.py": "", "tasks/unused.py": ""}).items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)
    settings = ["+experiment=mine", "env.id=tasks:Tilted-v0"]
    first = train(*settings)
    assert files_in("run/code") == TASKS.keys()
    tracked = mlflow.download_artifacts(first["mlflow_run_id"], "code", str(Path.cwd()))
    assert files_in(tracked) == TASKS.keys()
    for name, text in TASKS.items():
        assert Path("run/code", name).read_text() == text.replace("made-up-key", "***")
    assert mlflow.get_run(first["mlflow_run_id"]).data.tags["code"] == first["code"]

    Path("tasks/sizes.py").write_text('"""Sizes."""\n\nLENGTH = (1)  # metres\n')
    assert train(*settings, folder="commented")["code"] == first["code"]
    Path("tasks/sizes.py").write_text("LENGTH = 2\n")
    edited = train(*settings, folder="edited")
    assert edited["code"] != first["code"]
    assert edited["env_code"] != first["env_code"]
    assert train(folder="stock")["code"] is None


def test_a_resume_after_an_edit_names_it_and_keeps_both_versions_and_commits(mlflow, messages):
    write_wrapper("marker")
    before, first_commit = Path("paying.py").read_text(), commit()
    first = train(WRAPPED)
    write_wrapper("marker", pay=2)
    second_commit = commit()
    with own_process():
        assert main(["eval", "run"]) == 0
    warned = messages.text
    messages.clear()
    after = resume("run", "total_steps=128")
    tags = mlflow.get_run(after["mlflow_run_id"]).data.tags
    assert tags["mlflow.source.git.commit"] == first_commit
    assert tags["latest.mlflow.source.git.commit"] == second_commit
    assert "paying.py" in warned
    assert "paying.py" in messages.text
    assert (first["code_changed"], after["code_changed"]) == (False, True)
    assert (tags["code_changed"], tags["code"]) == ("true", after["code"])
    assert Path("run/code/paying.py").read_text() == before
    assert Path("run/code/resumed-1/paying.py").read_text() == Path("paying.py").read_text()
    assert mlflow.list_artifacts(after["mlflow_run_id"], "code/resumed-1")

    messages.clear()
    again = resume("run", "total_steps=192")
    assert "paying.py" not in messages.text
    assert (again["code"], again["code_changed"]) == (after["code"], True)


def test_of_a_script_only_what_makes_the_environment_counts(monkeypatch):
    script = """
import gymnasium, rlplat
LIMIT = {limit}
def pole():
    return gymnasium.make("CartPole-v1", max_episode_steps=LIMIT)
seed = {seed}
rlplat.train([*{settings!r}, f"seed={{seed}}"], env=lambda: pole())
"""
    for name, limit, seed in (("first", 20, 0), ("reseeded", 20, 1), ("edited", 30, 0)):
        settings = [x for x in brief_run(folder=name) if not x.startswith("env=")]
        file = Path(f"{name}.py").absolute()
        file.write_text(script.format(limit=limit, seed=seed, settings=settings))
        module = types.ModuleType("__main__")
        module.__file__ = str(file)
        monkeypatch.setitem(sys.modules, "__main__", module)
        exec(compile(file.read_text(), file, "exec"), vars(module))
    assert "LIMIT = 30" in Path("edited/code/__main__.py").read_text()
    assert summary("first")["code"] == summary("reseeded")["code"] != summary("edited")["code"]


def _enclosing(length, seed):
    def make():
        return gymnasium.make("CartPole-v1", max_episode_steps=length + 0 * seed)

    return make


def _reading(length, seed):
    Path("length.txt").write_text(str(length))
    return functools.partial(_of_file, Path("length.txt"))


def _of_file(file):
    return gymnasium.make("CartPole-v1", max_episode_steps=int(file.read_text()))


def _partial(length, seed):
    return functools.partial(gymnasium.make, "CartPole-v1", max_episode_steps=length)


@pytest.mark.parametrize("factory", [_enclosing, _partial, _reading])
def test_the_values_that_make_an_environment_are_in_its_digest_and_the_seed_is_not(factory):
    digests = []
    for seed, length in enumerate([5, 5, 6]):
        settings = ["agent=ppo", "agent.unroll_length=4", "total_steps=8", "eval.episodes=0"]
        digests.append(rlplat.train(settings, env=factory(length, seed))["env_code"])
    assert digests[0] == digests[1] != digests[2]


def test_no_usual_way_to_write_a_secret_leaves_it_in_the_copy_or_in_an_error(monkeypatch):
    monkeypatch.setenv("SIM_TOKEN", "made-up-0")
    Path("paying.py").write_text(
        "import os, gymnasium\n"
        "os.environ.setdefault('HUB_TOKEN', 'made-up-1')\n"
        "TOKEN = os.environ.get('OTHER', '') or 'made-up-2'\n"
        "# API_KEY = 'made-up-3'\n"
        "SECRET_KEY, USER, PWD = b'made-up-4', 'me', 'made-up-5'\n"
        "class Paid(gymnasium.Wrapper):\n"
        "    steps = 0\n"
        "    def step(self, action):\n"
        "        self.steps += 1\n"
        "        if self.steps > 300:\n"
        "            raise OSError('Denied for ' + os.environ['SIM_TOKEN'])\n"
        "        return self.env.step(action)\n"
    )
    with pytest.raises(RunFailed):
        train(WRAPPED, "total_steps=2000")
    assert "Denied for ${SIM_TOKEN}" in summary()["error"]
    files = [x for x in Path("run").rglob("*") if x.is_file()]
    assert [x for x in files if b"made-up" in x.read_bytes()] == []


FORMATTED = r"""
def connect(host, suffix, user, password, names):
    url = f"postgres://me:made-up-1@{host}/db"
    API_KEY = f"sk-made-up-2{suffix}"
    joined = (f"é{{}}\n'https://{user}:made-up-3{suffix}"  # The rest:
              f"-made-up-4@{names['host']!r:>{suffix}}/" '"db"')
    inner = f"{names.get('hub_token', 'made-up-5')} {f'a://me:made-up-6@{host}'}"
    query = f"{host}/file?api_key=made-up-7&page={suffix}"
    hub_token = "made-up-8" + suffix if suffix else "made-up-9"
    # SECRET = f"made-up-10{suffix}", or https://me:made-up-11@host
    untouched = f'a://{user}:{password}@{host}/?page={suffix}', f'env.kwargs.token={password}'
    auth = f'Bearer {password}'
"""


def test_a_module_that_does_not_parse_takes_no_secret_into_the_copy():
    Path("draft.py").write_text("PASSWORD = 'made-up-0'\ndef unfinished(")
    wrapper = "import gymnasium\nclass Paid(gymnasium.Wrapper): ..."
    Path("paying.py").write_text(f"{wrapper}\ndef later():\n    import draft")
    train(WRAPPED)
    assert "made-up" not in Path("run/code/draft.py").read_text()


def test_a_secret_in_an_f_string_is_not_in_the_copy_and_the_rest_is():
    wrapper = "import gymnasium\nclass Paid(gymnasium.Wrapper): ..."
    Path("paying.py").write_text(f"PASSWORD = 'made-up-0'\n{wrapper}{FORMATTED}", "utf-8-sig")
    train(WRAPPED)
    copy = Path("run/code/paying.py").read_text("utf-8-sig")
    assert "made-up" not in copy
    compile(copy, "paying.py", "exec")
    assert 'f"postgres://***@{host}/db"' in copy
    assert "***@{names['host']!r:>{suffix}}" in copy
    assert copy.splitlines()[-2:] == FORMATTED.splitlines()[-2:]


@pytest.mark.parametrize(
    ("line", "status"),
    [("'See https://host/watch?v=1'", 0), ("A = '#', f'user={1} password=made-up-1 port=1'", 2)],
)
def test_a_copy_is_run_unless_a_secret_is_gone_from_what_runs(line, status, monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    Path("paying.py").write_text(f"{line}\nimport gymnasium\nclass Paid(gymnasium.Wrapper): ...")
    train(WRAPPED)
    Path("paying.py").unlink()
    with own_process():
        assert main(["eval", "run"]) == status


def test_a_users_copy_of_a_checkpoint_is_not_pruned():
    train("checkpoint.keep=1")
    (numbered,) = Path("run/checkpoints").glob("step_*")
    kept = Path(shutil.copy(numbered, numbered.with_stem(f"{numbered.stem}_keep")))
    resume("run", "total_steps=128")
    assert kept.exists() and not numbered.exists()


def test_a_constant_that_the_script_has_changed_reaches_workers_and_the_digest():
    Path("paying.py").write_text(
        "import gymnasium\nPAY = 1\n"
        "class Paid(gymnasium.RewardWrapper):\n    def reward(self, reward):\n        return PAY\n"
    )
    plain = train(WRAPPED, folder="plain")
    with own_process():
        sys.path.insert(0, str(Path.cwd()))
        importlib.import_module("paying").PAY = 100
        changed = rlplat.train(brief_run(WRAPPED, "hardware.num_workers=1"))
    assert changed["eval"]["return_mean"] == 100 * changed["eval"]["length_mean"]
    assert changed["env_code"] != plain["env_code"]


def test_a_copy_with_a_blanked_text_does_not_play_in_place_of_the_module(messages):
    Path("paying.py").write_text(
        "import gymnasium\nSECRET = 'watermelon'\nclass Paid(gymnasium.RewardWrapper):\n"
        "    def reward(self, reward):\n        return len(SECRET)\n"
    )
    train(WRAPPED)
    Path("paying.py").unlink()
    with own_process():
        assert main(["eval", "run"]) == 2
    assert "not the code that trained the run" in messages.text


def test_a_resume_may_name_the_module_that_registers_its_environment():
    train("env.id=CartPole-v1")
    longer = resume("run", "env.id=gymnasium.envs:CartPole-v1", "total_steps=128")
    assert longer["resumed_from_step"] >= 64
