"""The code that stored settings name, and which of it anyone's run may run."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from rlplat.config.run import merged
from rlplat.errors import Refusal
from rlplat.storage import approvals
from rlplat.system import secrets
from rlplat.system.imports import find_object, is_installed

Tree = dict[str, Any]

CLASS_PATHS = re.compile(r"agent\.(schema|module|loss|network\.encoder)|env\.(schema|adapter)")
"""Settings that hold a dotted path. `load_class` holds each to its base class."""
BOTS = re.compile(r"opponent(\.name)?|eval\.opponent")
KINDS = {
    r"agent\.network\.encoder": ("rlplat.networks.encoders.Encoder",),
    r"agent\.network\.core": ("rlplat.networks.cores.Core",),
    r"agent\.mixer": ("rlplat.networks.mixers.Mixer",),
    r"agent\.optimizer": ("torch.optim.Optimizer",),
    r"callbacks\.[^.]+": ("lightning.pytorch.Callback",),
    r"logger\.[^.]+": ("lightning.pytorch.loggers.Logger",),
    r"trainer\.profiler": ("lightning.pytorch.profilers.Profiler",),
    r"env\.wrappers\.\d+": (
        "gymnasium.Wrapper",
        "gymnasium.vector.VectorWrapper",
        "pettingzoo.AECEnv",
        "pettingzoo.ParallelEnv",
    ),
}
"""By setting, the classes that its `_target_` may extend."""
_GYMNASIUM = ("rlplat.envs.adapters.gym.GymGame", "rlplat.envs.adapters.gym_vector.GymVectorGame")
"""The adapters for which a bare `env.id` is never a module."""
_SENDING = ("logger.", "tracking.uri")
"""Settings that can send a variable's value to a server."""


@dataclass(frozen=True)
class Call:
    setting: str
    value: Any
    """What the setting holds."""
    path: str = ""
    """The dotted path of the class, function or module that it names, if any."""
    builds: bool = False
    """Whether it is called whatever it is, as a `_target_` is."""
    arguments: Any = None
    """Those that stand in another setting."""
    variables: tuple[str, ...] = ()
    """The environment variables that it reads, if it does no more than that."""

    @property
    def package(self) -> str:
        return self.path.partition(".")[0]

    @property
    def file(self) -> str | None:
        """The file that an `env.id` names, if it does."""
        names = (self.value, self.value.rpartition(":")[0]) if self.path and not self.builds else ()
        return next((x for x in names if x.endswith(".py")), None)

    @property
    def identity(self) -> str:
        """Numbers are left out, since searches and resumes change them."""
        return _as_text(_without_numbers([self.setting, self.value, self.arguments]))

    def __str__(self) -> str:
        return f"{ascii(self.setting)[1:-1]}: {_as_text(self.value)}"

    def is_harmless(self) -> bool:
        """Whether it takes a class of the expected kind from an installed package."""
        if self.variables:  # One that is not set gives nothing away, nor one that is for this run.
            return all(x not in os.environ or x.startswith(secrets.TYPED) for x in self.variables)
        if "__main__" in self.path.split(".") or not is_installed(self.package):
            return False
        if not self.builds:
            return self.file is None
        if not isinstance(found := find_object(self.path), type):
            return False
        if BOTS.fullmatch(self.setting):
            return hasattr(found, "act")
        bases = next((x for key, x in KINDS.items() if re.fullmatch(key, self.setting)), ())
        return any(issubclass(found, find_object(base)) for base in bases)


def calls_in(stored: Tree) -> list[Call]:
    """All that a checkpoint's `config` and `spec` name. Nothing is imported."""
    calls: list[Call] = []
    for settings in _as_used(stored["config"]):
        calls += [_with_addresses(call, settings) for call in _calls("", settings)]
        calls += _environment(group_of(settings, "env"))
    if codec := group_of(stored, "spec").get("codec"):
        calls.append(_class_path("spec.codec", codec))
    return list({(str(call), call.identity): call for call in calls}.values())


def _with_addresses(call: Call, settings: Tree) -> Call:
    """A variable is approved only beside the same addresses, to any of which its value may go."""
    if not call.variables:
        return call
    texts: list[str] = []
    secrets.map_text(settings.get(call.setting.partition(".")[0]), "", lambda x, _: texts.append(x))
    addresses = (x for x in texts if re.search(r"[.:/]", x) and not x.startswith("rlplat."))
    return replace(call, arguments=sorted(addresses))


def remember(stored: Tree, working_folder: Path | str) -> None:
    """Approves what a run names, for when it is opened. It must be composed here, or admitted."""
    if approvals.current().everything and not approvals.is_own_folder(working_folder):
        if str(working_folder) != str(Path.cwd()):
            return  # The flag holds for one command, and the folder may be someone else's.
        approvals.approve_folder(working_folder)
    approvals.approve("server", group_of(stored["config"], "tracking").get("uri"))
    for part in with_opponents(stored):
        for call in calls_in(part):
            if call.builds or call.package != "rlplat":
                approvals.approve(str(working_folder), call.identity)


def with_opponents(stored: Tree) -> list[Tree]:
    """A checkpoint holds the settings of its frozen opponents too."""
    parts = [stored, *group_of(stored, "opponents").values()]
    if not all(isinstance(x, dict) and isinstance(x.get("config"), dict) for x in parts):
        raise Refusal("The checkpoint holds no settings, so it is not one of a run.")
    return parts


def group_of(tree: Tree, key: str) -> Tree:
    """Empty if the key holds anything else, as it may in a file from elsewhere."""
    return tree[key] if isinstance(tree.get(key), dict) else {}


def _as_used(settings: Tree) -> Iterator[Tree]:
    """The settings, and what they become for continuous actions and for evaluation."""
    rest = {key: x for key, x in settings.items() if key != "if_continuous"}
    for whole in (rest, merged(rest, group_of(settings, "if_continuous"))):
        evaluation = dict(group_of(whole, "eval"))
        if isinstance(evaluation.get("env"), dict):
            yield {"env": merged(group_of(whole, "env"), evaluation.pop("env"))}
            whole = whole | {"eval": evaluation}
        yield whole


def _calls(setting: str, value: Any) -> Iterator[Call]:
    if isinstance(value, str):
        yield from _calls_in_text(setting, value)
    elif isinstance(value, dict | list | tuple):
        if isinstance(value, dict) and (target := value.get("_target_")) is not None:
            # An argument that is built too has a setting with no expected kind.
            yield Call(setting, value, str(target), builds=True)
        for key, inner in value.items() if isinstance(value, dict) else enumerate(value):
            if not isinstance(key, str | int | float) or "${" in str(key):
                yield Call(setting, key)
            yield from _calls(f"{setting}.{key}" if setting else str(key), inner)
    elif not isinstance(value, int | float | None):  # Validation would turn bytes into text.
        yield Call(setting, value)


def _calls_in_text(setting: str, text: str) -> Iterator[Call]:
    is_path = "/" in text or text.endswith(".ckpt")
    if CLASS_PATHS.fullmatch(setting):
        yield _class_path(setting, text)
    elif BOTS.fullmatch(setting) and "." in text and not is_path:
        yield Call(setting, text, text, builds=True)
    elif "${" in secrets.VARIABLE.sub("", secrets.NUMBER.sub("", text)):
        yield Call(setting, text)  # An interpolation can make a `_target_` out of text.
    elif variables := secrets.VARIABLE.findall(text):
        if setting == "env.id" or BOTS.fullmatch(setting) or setting.startswith(_SENDING):
            yield Call(setting, text)
        elif not setting.startswith("tracking."):  # A name or a tag is never filled in.
            yield Call(setting, text, variables=tuple(variables))


def _class_path(setting: str, path: Any) -> Call:
    return Call(setting, str(path), str(path))


def _environment(env: Tree) -> Iterator[Call]:
    """`env.id` may be `module:Name-v0`, or for PettingZoo a module or a file."""
    if not isinstance(name := env.get("id"), str):
        return
    module = name.rpartition(":")[0]
    takes_modules = env.get("adapter") not in _GYMNASIUM
    if name.endswith(".py") or (takes_modules and _is_module_name(name)):
        module = module or name
    if module.endswith(".py"):
        module = module.removesuffix(".py").rpartition("/")[2]
    if module or ".py" in name:
        yield Call("env.id", name, module, arguments=env.get("kwargs"))


def _is_module_name(name: str) -> bool:
    return not re.search(r"[/:]|-v\d+$|^factory\(", name)


def _without_numbers(value: Any) -> Any:
    if isinstance(value, dict):
        return {str(key): _without_numbers(value[key]) for key in sorted(value, key=str)}
    if isinstance(value, list | tuple):
        return [_without_numbers(x) for x in value if type(x) not in (int, float)]
    return 0 if type(value) in (int, float) else value


def _as_text(value: Any) -> str:
    """On one line, with no character that a terminal would act on."""
    return json.dumps(value, default=repr, skipkeys=True)
