"""Stored runs whose environment a new run would refuse."""

from pathlib import Path

import pytest
import yaml
from support.agents import configure

import rlplat
from rlplat.envs.tasks.routing import load_graph
from rlplat.errors import Refusal
from rlplat.results.export import export
from rlplat.results.policy import open_saved
from rlplat.storage import checkpoints
from rlplat.storage.approvals import trusting
from rlplat.storage.folder import RunFolder

SHORT = ["agent=ppo", "agent.num_envs=2", "agent.unroll_length=8", "total_steps=16"]
SHORT += ["eval.episodes=1", "hardware.num_workers=0", "hydra.run.dir=run"]
PLAIN = "source,target,weight\nKöln,Bonn,1.5\nBonn,Mainz,2\nMainz,Köln,1200.25\n"
TITLED = "Roads;;\n;;\nvon;nach;km\nKöln;Bonn;1,5\nBonn;Mainz;2\nMainz;Köln;1.200,25\n"


def rewrite_env(change):
    """Changes `env` in all that the run has stored."""
    folder = RunFolder("run")
    settings = yaml.safe_load(folder.config.read_text())
    change(settings["env"])
    folder.save_settings(settings)
    for path in folder.checkpoints.glob("*.ckpt"):
        saved = checkpoints.read(path)
        change(saved["config"]["env"])
        checkpoints.write(saved, path)


@pytest.mark.parametrize(
    "data",
    [
        TITLED.encode("cp1252"),
        "Köln\tBonn\t1.5\rBonn\tMainz\t2\rMainz\tKöln\t1,200.25\r".encode("utf-16"),
        "id,a,b,km\n7,Köln,Bonn,1.5\n8,Bonn,Mainz,2\n9,Mainz,Köln,1200.25".encode(),
        "Köln Bonn {'weight': 1.5}\nBonn Mainz {'weight': 2}\n"
        "Mainz Köln {'weight': 1200.25}".encode(),
    ],
    ids=["titled", "utf-16", "numbered", "networkx"],
)
def test_only_an_earlier_runs_copy_of_a_graph_is_guessed_at(data):
    Path("roads.csv").write_text(PLAIN)
    cfg, folder = configure("ppo", "routing", "env.graph=roads.csv"), RunFolder("run")
    expected = load_graph(cfg.env).adj
    Path("roads.csv").write_bytes(data)
    folder.create(cfg)
    with pytest.raises(Refusal):
        load_graph(folder.adopt(folder.read_config()).env)

    rewrite_env(lambda env: env.pop("legacy_graph"))
    stored = folder.adopt(folder.read_config()).env
    assert load_graph(stored).adj == expected
    stored.graph = "roads.csv"
    with pytest.raises(Refusal):
        load_graph(stored)


def test_an_earlier_run_with_an_untidy_graph_resumes_again_and_again():
    Path("roads.csv").write_text(PLAIN)
    rlplat.train([*SHORT, "env=routing", "env.graph=roads.csv"])
    Path("run/inputs/roads.csv").write_bytes(TITLED.encode("cp1252"))
    rewrite_env(lambda env: env.pop("legacy_graph"))
    for steps in (32, 64):
        assert rlplat.resume("run", [f"total_steps={steps}"])["steps"] >= steps


def test_a_run_whose_schema_redefines_a_shared_setting_loads_and_exports():
    rlplat.train([*SHORT, "env=cartpole"])
    Path("shifts.py").write_text(
        "import dataclasses, rlplat.config\n"
        "@dataclasses.dataclass(kw_only=True)\n"
        "class Shifts(rlplat.config.LibraryConfig):\n"
        "    wrappers: int\n    log_info: bool\n    keep_info: bool\n    schedules: int\n"
    )
    own = {"wrappers": 2, "log_info": True, "keep_info": True, "schedules": 3}
    rewrite_env(lambda env: env.update(own, schema="shifts.Shifts"))
    assert rlplat.load_policy("run", trust_code=True).act([0.0] * 4) in (0, 1)
    with trusting(True):
        export(open_saved("run", groups=("agent",)), Path("policy.onnx"))
    assert Path("policy.onnx").stat().st_size
    with pytest.raises(Refusal, match=r"Shifts redefines env\.wrappers"):
        rlplat.resume("run", ["total_steps=32"], trust_code=True)
