import json
from pathlib import Path

from support.agents import configure

from rlplat.config import parse
from rlplat.config.run import flatten
from rlplat.storage import checkpoints
from rlplat.storage.upgrades import settings
from rlplat.system.imports import find_object


def as_format_3(data):
    return json.loads(json.dumps(data).replace("rlplat.envs.adapters.", "rlplat.envs."))


def test_a_checkpoint_and_its_opponents_get_the_paths_of_moved_adapters():
    now = configure("ppo", "openspiel").to_dict()
    now["eval"]["env"] = {"adapter": now["env"]["adapter"]}
    run = {"config": as_format_3(now), "spec": {"codec": "rlplat.envs.openspiel.codec.TensorCodec"}}
    checkpoints.write(run | {"opponents": {"rival": run}, "format_version": 3}, Path("old.ckpt"))
    saved = checkpoints.read(Path("old.ckpt"))
    for each in (saved, saved["opponents"]["rival"]):
        assert parse(each["config"]).to_dict() == now
        assert find_object(each["spec"]["codec"])
        assert each["spec"]["ids_in_state"]
    params = {key: str(value) for key, value in flatten(now).items()}
    assert settings.upgrade_flat(as_format_3(params)) == params
    assert "adapters" not in json.dumps(settings.for_digest(now))


def test_attributes_that_were_saved_as_a_dict_become_a_list():
    own = {"optimiser": {"policies": {"red": {"attributes": {".count": 3}}}}}
    checkpoints.write({"ranks": [own], "format_version": 2}, Path("old.ckpt"))
    (rank,) = checkpoints.read(Path("old.ckpt"))["ranks"]
    assert rank["learners"]["red"]["attributes"] == [[".count", 3, False]]


def test_an_added_setting_reaches_old_runs_and_leaves_their_digest(monkeypatch):
    old = configure("ppo", "cartpole").to_dict()
    digested = settings.for_digest(old)
    monkeypatch.setitem(settings.ADDED, "agent.network.depth", (2, "core"))
    new = settings.upgrade(old)
    assert new["agent"]["network"]["depth"] == 2
    assert settings.upgrade_flat({"agent.network.core": "gru"})["agent.network.depth"] == "2"
    assert settings.for_digest(new) == digested
