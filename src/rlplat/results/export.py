"""A greedy policy as one ONNX graph: a batch of agents' observations in, their actions out."""

from __future__ import annotations

import json
import logging
from pathlib import Path
from typing import Any

import torch
from onnx import ModelProto
from torch import Tensor, nn

from rlplat.algorithms.base import Algorithm, Observation
from rlplat.envs.tensor_codec import TensorCodec
from rlplat.errors import Refusal, suggest, writing_to
from rlplat.learning.policies import Seat, seats_of
from rlplat.results.policy import Saved
from rlplat.spec import EnvSpec, under
from rlplat.storage.atomic import replacing

Ports = dict[str, dict[str, Any]]
AT_FIRST = "zeros at an agent's first step"


class _Graph(nn.Module):
    """The algorithm's greedy `act`, between the environment's observations and its actions."""

    def __init__(self, algorithm: Algorithm) -> None:
        super().__init__()
        self.algorithm, network = algorithm, algorithm.network
        self.spec, self.codec = network.spec, TensorCodec(network.spec)
        self.inputs, self.outputs = _ports(self.spec, self.codec.parts, network.state_size)
        if self._reads_last_action():
            for name, (shape, dtype) in under("action", self.spec.step_layout()).items():
                self.inputs[f"last_action/{name}"] = _port(shape[1:], dtype, AT_FIRST)
                meaning = f"the next step's `last_action/{name}`"
                self.outputs[f"next_last_action/{name}"] = _port(shape[1:], dtype, meaning)

    def _reads_last_action(self) -> bool:
        """Most policies do not, and their graphs take none."""
        try:
            self(*self.examples())
        except KeyError:
            return True
        return False

    def examples(self) -> tuple[Tensor, ...]:
        return tuple(
            torch.zeros(2, *port["shape"][1:], dtype=getattr(torch, port["dtype"]))
            for port in self.inputs.values()
        )

    def forward(self, *tensors: Tensor) -> tuple[Tensor, ...]:
        given = dict(zip(self.inputs, tensors, strict=True))
        obs = {key: self.codec.encode(key, x) for key, x in under("obs", given).items()}
        seen = Observation(
            obs, under("mask", given), given.get("state"), under("last_action", given)
        )
        action, memory, *_ = self.algorithm.act(seen, True, None)
        results = {f"action/{name}": self.codec.decode(name, x) for name, x in action.items()}
        results |= {f"next_last_action/{name}": x.clone() for name, x in action.items()}
        return tuple(memory if name == "next_state" else results[name] for name in self.outputs)  # type: ignore[misc]


def _port(shape: Any, dtype: str, meaning: str) -> dict[str, Any]:
    return {"shape": ["batch", *map(int, shape)], "dtype": dtype, "meaning": meaning}


def _ports(spec: EnvSpec, parts: dict[str, Any], state_size: int) -> tuple[Ports, Ports]:
    inputs, outputs = {}, {}
    for key, field in spec.obs.items():
        dtype = "int64" if field.kind == "category" else field.dtype
        if key in parts:
            inputs[f"obs/{key}"] = _port(parts[key]["shape"], dtype, "as the environment gives it")
        elif key == spec.native.get("id_key"):
            inputs[f"obs/{key}"] = _port((), dtype, "the agent's place in `agents`")
        else:
            inputs[f"obs/{key}"] = _port(field.shape, dtype, f"as {spec.codec} encodes it")
    for name, head in spec.heads.items():
        if head.continuous:
            outputs[f"action/{name}"] = _port((head.size,), "float32", "in the environment's units")
            continue
        outputs[f"action/{name}"] = _port((), "int64", "the best legal option")
        if head.masked:
            inputs[f"mask/{name}"] = _port((head.size,), "bool", "true for each legal option")
    if state_size:
        inputs["state"] = _port((state_size,), "float32", AT_FIRST)
        outputs["next_state"] = _port((state_size,), "float32", "the next step's `state`")
    return inputs, outputs


def chosen(saved: Saved, policy: str | None) -> list[Seat]:
    """The policy of this name, or for None every one."""
    seats = seats_of(saved.algorithm)
    if policy is None:
        return seats
    if not (names := [seat.name for seat in seats if seat.name]):
        raise Refusal("This run has one policy, which all its agents share. Leave out --policy.")
    if policy not in names:
        raise Refusal(f"This run has no policy {policy}. {suggest(policy, names)}")
    return [seats[names.index(policy)]]


def export(saved: Saved, file: Path, policy: str | None = None) -> dict[str, Any]:
    """Returns the description that the file's metadata holds."""
    seat, *others = chosen(saved, policy)
    if others:
        raise Refusal(f"This run has several policies. Name one, such as policy={seat.name!r}.")
    model, interface = to_onnx(saved, seat)
    write_onnx(model, file)
    return interface


def to_onnx(saved: Saved, seat: Seat) -> tuple[ModelProto, dict[str, Any]]:
    """The graph, and the description of its inputs and outputs that its metadata holds."""
    for name in ("torch.onnx", "torch._logging", "onnxscript", "onnx_ir"):
        logging.getLogger(name).setLevel(logging.ERROR)
    graph = _Graph(seat.algorithm.eval()).eval()
    examples = graph.examples()
    batch = torch.export.Dim("batch")
    try:
        program = torch.onnx.export(
            graph,
            examples,
            input_names=list(graph.inputs),
            output_names=list(graph.outputs),
            dynamic_shapes=(tuple({0: batch} for _ in examples),),
            verbose=False,
        )
    except torch.onnx.OnnxExporterError as error:
        raise Refusal(
            f"ONNX cannot express this network: {str(error.__cause__ or error)[:500]}"
        ) from error
    assert program is not None
    interface = {
        "agent": saved.cfg.agent.name,
        "env": saved.cfg.env.name,
        "agents": saved.spec.agents,
    }
    if len(seat.slots) < len(saved.spec.agents):
        interface["plays"] = tuple(saved.spec.agents[slot] for slot in seat.slots)
    interface |= {"inputs": graph.inputs, "outputs": graph.outputs}  # type: ignore[dict-item]
    model = program.model_proto
    for node in model.graph.node:
        node.ClearField("metadata_props")  # stack traces, with this machine's paths in them
    model.metadata_props.add(key="rlplat", value=json.dumps(interface))
    return model, interface


def write_onnx(model: ModelProto, file: Path) -> None:
    with writing_to(file, "--out"), replacing(file) as target:
        target.write(model.SerializeToString())
