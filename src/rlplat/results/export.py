"""A greedy policy as one ONNX graph: a batch of agents' observations in, their actions out."""

from __future__ import annotations

import json
import logging
from pathlib import Path
from typing import Any

import numpy as np
import torch
from onnx import ModelProto
from torch import Tensor, nn

from rlplat.envs.space_codec import box_scale
from rlplat.errors import Refusal, suggest, writing_to
from rlplat.learning.policies import Seat, seats_of
from rlplat.maths.actions import ActionDistribution
from rlplat.networks.network import Network
from rlplat.results.policy import Saved
from rlplat.spec import EnvSpec, leaves_of
from rlplat.storage.atomic import replacing

Ports = dict[str, dict[str, Any]]


class _Graph(nn.Module):
    """Does what `SpaceCodec` does on either side of the network, so that users need not."""

    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network, self.spec = network, network.spec
        native = self.spec.native
        self.parts = {part["key"]: part for parts in native.get("obs", ()) for part in parts}
        self.leaves = {head: leaf for leaf in leaves_of(self.spec) for head in leaf["heads"]}
        self.inputs, self.outputs = _ports(self.spec, self.parts, self.network.state_size)

    def forward(self, *tensors: Tensor) -> tuple[Tensor, ...]:
        given, spec = dict(zip(self.inputs, tensors, strict=True)), self.spec
        obs = {key: self._encode(key, given[f"obs/{key}"]) for key in spec.obs}
        masks = {name: given[f"mask/{name}"] for name in spec.heads if f"mask/{name}" in given}
        scores, state = self.network.step(obs, given.get("state"))
        actions = ActionDistribution(spec.heads, scores, masks).greedy()
        decoded = tuple(self._decode(name, action) for name, action in actions.items())
        return decoded if state is None else (*decoded, state)

    def _encode(self, key: str, value: Tensor) -> Tensor:
        part = self.parts.get(key, {})
        if part.get("channels_last"):
            value = value.movedim(-1, -3)
        if np.any(part.get("start", 0)):
            value = value - torch.tensor(part["start"])
        return value.reshape(-1, *self.spec.obs[key].shape)

    def _decode(self, name: str, action: Tensor) -> Tensor:
        leaf = self.leaves.get(name)
        if leaf is None:
            return action
        if leaf["kind"] == "box":
            centre, reach, low, high = (torch.tensor(x).float().flatten() for x in box_scale(leaf))
            action = torch.minimum(torch.maximum(centre + reach * action, low), high)
            return action if np.dtype(leaf["dtype"]).kind == "f" else action.round()
        starts = np.broadcast_to(np.ravel(leaf["start"]), len(leaf["heads"]))
        return action + int(starts[leaf["heads"].index(name)])


def _ports(spec: EnvSpec, parts: dict[str, Any], state_size: int) -> tuple[Ports, Ports]:
    def port(shape: Any, dtype: str, meaning: str) -> dict[str, Any]:
        return {"shape": ["batch", *map(int, shape)], "dtype": dtype, "meaning": meaning}

    inputs, outputs = {}, {}
    for key, field in spec.obs.items():
        dtype = "int64" if field.kind == "category" else field.dtype
        if key in parts:
            inputs[f"obs/{key}"] = port(parts[key]["shape"], dtype, "as the environment gives it")
        elif key == spec.native.get("id_key"):
            inputs[f"obs/{key}"] = port((), dtype, "the agent's place in `agents`")
        else:
            inputs[f"obs/{key}"] = port(field.shape, dtype, f"as {spec.codec} encodes it")
    for name, head in spec.heads.items():
        if head.continuous:
            outputs[f"action/{name}"] = port((head.size,), "float32", "in the environment's units")
            continue
        outputs[f"action/{name}"] = port((), "int64", "the best legal option")
        if head.masked:
            inputs[f"mask/{name}"] = port((head.size,), "bool", "true for each legal option")
    if state_size:
        inputs["state"] = port((state_size,), "float32", "zeros at an agent's first step")
        outputs["next_state"] = port((state_size,), "float32", "the next step's `state`")
    return inputs, outputs


def chosen(saved: Saved, policy: str | None) -> list[Seat]:
    """The policy of this name, or for None every one."""
    seats = seats_of(saved.loss)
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
    graph = _Graph(seat.network).eval()
    examples = tuple(
        torch.zeros(2, *port["shape"][1:], dtype=getattr(torch, port["dtype"]))
        for port in graph.inputs.values()
    )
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
