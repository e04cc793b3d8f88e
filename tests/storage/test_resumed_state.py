"""A resume keeps what the user's code has changed, or is refused by name."""

import collections
import importlib
import random
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from lightning.pytorch import Callback
from support.commands import same_weights, short_run, summary
from support.sending import WRAPPED, brief_run, editing, own_process

import rlplat
from rlplat.algorithms.ppo import Ppo
from rlplat.cli.main import main
from rlplat.errors import Refusal

pytestmark = pytest.mark.usefixtures("mlflow")
SWAP = f"+callbacks.swap._target_={__name__}.Swap"


class Swap(Callback):
    """Freezes one weight from the start. Early on it thaws that one, and freezes the next."""

    def on_train_start(self, trainer, module):
        next(module.loss.parameters()).requires_grad_(False)

    def on_train_batch_start(self, trainer, module, *_):
        if 0 < module.tally.steps < 80:
            first, second, *_ = module.loss.parameters()
            first.requires_grad_(True)
            second.requires_grad_(False)


class Mean:
    def __init__(self):
        self.total, self.count = np.zeros(2), 0


class Remembering(Ppo):
    def __init__(self, spec, cfg):
        super().__init__(spec, cfg)
        self.recent, self.history = collections.deque(maxlen=30), []
        self.visits, self.means = collections.defaultdict(lambda: 1), {"all": Mean()}
        self.rng, self.dice = np.random.default_rng(0), random.Random(0)
        self.noise, self.layers = torch.Generator().manual_seed(0), [self.network]
        self.scale = 1.0

    def forward(self, batch):
        result = super().forward(batch)
        return result._replace(total=result.total + self.scale * next(self.parameters()).sum())

    def after_update(self, updates):
        mean = self.means["all"]
        self.recent.append(self.rng.random() + self.dice.random())
        self.history.append(torch.rand((), generator=self.noise))
        self.visits[updates % 2] += 1
        mean.total += self.recent[-1]
        mean.count += 1
        parts = [*self.recent, *self.history, *self.visits.values(), *mean.total, mean.count]
        self.scale = float(np.sin(float(sum(parts))))


class Counting(Ppo):
    def __init__(self, spec, cfg):
        super().__init__(spec, cfg)
        self.numbers = (n for n in range(10**6))

    def after_update(self, updates):
        next(self.numbers)


def whole_and_resumed(*settings):
    settings = [*settings, "agent.lr_decay_steps=0"]
    rlplat.train(short_run("ppo", "Cue", *settings, folder="whole"))
    rlplat.train(short_run("ppo", "Cue", *settings, "total_steps=100"))
    rlplat.resume("run", ["total_steps=200"])


def test_frozen_and_thawed_weights_stay_so_after_a_resume():
    whole_and_resumed(SWAP, "hardware.compile=false")
    assert same_weights("whole", "run")


def test_a_callback_that_a_resume_adds_may_freeze_at_the_start():
    rlplat.train(short_run("ppo", "Cue", "total_steps=100"))
    before = summary()["parameters"]
    assert rlplat.resume("run", ["total_steps=200", SWAP])["parameters"] < before


def test_a_checkpoint_that_lists_no_frozen_weights_resumes():
    rlplat.train(short_run("ppo", "Cue", "total_steps=100"))
    for file in Path("run/checkpoints").glob("*.ckpt"):
        with editing(file) as contents:
            contents.get("learners", {}).get("", {}).pop("frozen", None)
    assert rlplat.resume("run", ["total_steps=200"])["resumed_from_step"] >= 100


def test_containers_generators_and_objects_survive_a_resume():
    whole_and_resumed(f"agent.loss={__name__}.Remembering")
    assert same_weights("whole", "run")


def test_a_changed_attribute_that_cannot_be_saved_is_refused_unless_it_is_transient(monkeypatch):
    first = rlplat.train(short_run("ppo", "Cue", f"agent.loss={__name__}.Counting"))
    with pytest.raises(Refusal, match=r"Counting\.numbers.*\n.*transient"):
        rlplat.resume("run", ["total_steps=300"])
    assert summary() == first
    monkeypatch.setattr(Counting, "transient", ("numbers",), raising=False)
    assert rlplat.resume("run", ["total_steps=300"])["status"] == "finished"


def test_a_run_is_not_played_without_the_constants_that_its_script_set(messages):
    source = (
        "import gymnasium\nPAY = 1\nLEVEL = ''\n"
        "class Paid(gymnasium.RewardWrapper):\n    def reward(self, reward):\n        return PAY\n"
    )
    Path("paying.py").write_text(source)

    def paying():
        sys.path.insert(0, str(Path.cwd()))
        return importlib.import_module("paying")

    with own_process():
        vars(paying()).update(PAY=100, LEVEL="made-up")
        rlplat.train(brief_run(WRAPPED))
        assert main(["eval", "run"]) == 0
    assert not [x for x in Path("run").rglob("*") if x.is_file() and b"made-up" in x.read_bytes()]
    for command in (["eval", "run"], ["resume", "run", "total_steps=128"]):
        with own_process():
            assert main(command) == 2
    assert messages.text.count("paying.PAY = 100") == 2 and "paying.LEVEL" in messages.text
    with own_process():
        paying()
        with pytest.raises(Refusal, match=r"paying\.PAY = 100"):
            rlplat.load_policy("run")
    Path("paying.py").write_text(source.replace("= 1", "= 100").replace("''", "'made-up'"))
    with own_process():
        score = rlplat.resume("run", ["total_steps=128"])["eval"]
    assert score["return_mean"] == 100 * score["length_mean"]
