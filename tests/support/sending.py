"""Runs with code of their own, and runs from someone else. That code only makes a marker file."""

import contextlib
import os
import sys
from pathlib import Path
from unittest import mock

import torch

import rlplat
from support.commands import short_run

WRAPPER = """
import pathlib
import gymnasium

pathlib.Path({marker!r}).touch()

class Paid(gymnasium.RewardWrapper):
    def reward(self, reward):
        return {pay} * reward
"""
WRAPPED = "env.wrappers=[{_target_:paying.Paid}]"


def brief_run(*overrides, folder="run"):
    return short_run("ppo", "cartpole", "total_steps=64", *overrides, folder=folder)


def write_wrapper(marker, pay=1, file="paying.py"):
    Path(file).parent.mkdir(parents=True, exist_ok=True)
    Path(file).write_text(WRAPPER.format(marker=str(marker), pay=pay))


def touching(marker):
    path = {"_target_": "pathlib.Path", "_args_": [str(marker)]}
    return {"_target_": "pathlib.Path.touch", "_args_": [path]}


def marking_wrapper(marker):
    """An installed wrapper, with a call among its arguments."""
    identity = {"_target_": "numpy.asarray", "_partial_": True}
    return {
        "_target_": "gymnasium.wrappers.TransformObservation",
        "func": identity,
        "observation_space": touching(marker),
    }


@contextlib.contextmanager
def editing(file):
    contents = torch.load(file, weights_only=True)
    yield contents
    torch.save(contents, file)


@contextlib.contextmanager
def own_process():
    """The user's modules are forgotten afterwards, and so are their folders."""
    path, modules = sys.path[:], set(sys.modules)
    try:
        with mock.patch.object(sys, "dont_write_bytecode", True):
            yield
    finally:
        added = tuple(set(sys.path) - set(path))
        for name in set(sys.modules) - modules:
            if str(vars(sys.modules[name]).get("__file__")).startswith(added):
                del sys.modules[name]
        sys.path[:] = path


@contextlib.contextmanager
def as_sender(folder="sender"):
    """Another user, with a home and a working folder of their own."""
    Path(folder).mkdir(exist_ok=True)
    home = {"XDG_STATE_HOME": str(Path(folder, ".state").absolute())}
    home["MLFLOW_TRACKING_URI"] = f"sqlite:///{Path('mlflow.db').absolute()}"
    with mock.patch.dict(os.environ, home), contextlib.chdir(folder), own_process():
        yield


def train(*overrides, **options):
    with own_process():
        return rlplat.train(brief_run(*overrides, **options))


def resume(run, *overrides, **options):
    with own_process():
        return rlplat.resume(run, overrides, **options)
