"""Learners as torchrun would start them, each with a stand-in GPU. Gloo carries what NCCL would."""

import json
import os
from pathlib import Path
from unittest import mock

from torch import distributed as dist

from rlplat.cli.main import main
from rlplat.modules.base import AgentModule
from rlplat.runs import learners
from rlplat.sweeps.launchers import forks
from support.stand_in import stand_in
from support.waits import waits_in_each


def run_in_two(*commands):
    """Gives for each learner the GPU that it took, and its waits in each update."""
    output = Path("learners.txt").absolute()
    processes = [forks.start(output, _learner, rank, commands) for rank in range(2)]
    for process in processes:
        process.join(240)
        process.kill()
    assert [x.exitcode for x in processes] == [0, 0], output.read_text()
    return [json.loads(Path(f"learner{rank}.json").read_text()) for rank in range(2)]


def _learner(rank, commands):
    os.environ.update(dict.fromkeys(("RANK", "LOCAL_RANK"), str(rank)), GLOO_SOCKET_IFNAME="lo")
    os.environ.update(TORCHELASTIC_RUN_ID="run", WORLD_SIZE="2", LOCAL_WORLD_SIZE="2")
    stores = [dist.FileStore(f"store{number}") for number in range(len(commands))]
    connect = dist.init_process_group
    with (
        mock.patch.object(learners, "_meeting_place", side_effect=stores),
        mock.patch.object(dist, "init_process_group", lambda _, *rest: connect("gloo", *rest)),
        stand_in(gpus=2) as gpu,
        waits_in_each(gpu.waits, AgentModule, "learn_from") as updates,
    ):
        assert not any(map(main, commands))
    Path(f"learner{rank}.json").write_text(json.dumps([gpu.current, updates]))
