"""The codec of every environment that is described by Gymnasium spaces."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from rlplat.envs.game import ByAgent, Codec
from rlplat.envs.spaces import ENDLESS, MASK
from rlplat.errors import Refusal
from rlplat.spec import Agent, Arrays, EnvSpec

Node = dict[str, Any]
Writer = Callable[[Any, Arrays, int], None]


class SpaceCodec(Codec):
    def __init__(self, spec: EnvSpec, lead: tuple[int, ...] = ()) -> None:
        """`lead` are the axes that a batch has before those of each space."""
        super().__init__(spec)
        self._lead = lead
        native = spec.native
        self._trees = [native["action"][kind] for kind in native["action_of"]]
        writers = [[self._writer(part) for part in parts] for parts in native["obs"]]
        self._writers = [writers[kind] for kind in native["obs_of"]]
        self._readers = [action_reader(tree, lead) for tree in self._trees]
        self._id_key = native.get("id_key")
        self._stacked = native.get("stacked_mask") or [False] * len(spec.agents)
        self._masked = any(head.masked for head in spec.heads.values())

    def encode(self, agents: Sequence[Agent], obs: ByAgent, info: ByAgent, view: Arrays) -> None:
        for agent in agents:
            slot, seen = self.slot[agent], obs[agent]
            for write in self._writers[slot]:
                write(seen, view, slot)
            if self._id_key:
                view[f"obs/{self._id_key}"][slot] = slot
            told = info.get(agent)
            mask = told.get(MASK) if isinstance(told, dict) else None
            if mask is None and isinstance(seen, dict):
                mask = _newest(seen.get(MASK)) if self._stacked[slot] else seen.get(MASK)
            if self._masked:
                self._write_mask(self._trees[slot], mask, view, slot)
            elif mask is not None and any(not h.continuous for h in self.spec.heads.values()):
                raise ValueError(f"an {MASK} came, but reset() gave none; give one from the start")

    def decode(self, agents: Sequence[Agent], view: Arrays) -> dict[Agent, Any]:
        slots = self.slot
        return {agent: self._readers[slots[agent]](view, slots[agent]) for agent in agents}

    def reader(self, slot: int) -> Callable[[Arrays, int], Any]:
        """What `decode` calls for this slot."""
        return self._readers[slot]

    def check_action(self, agent: Agent, action: Any, view: Arrays) -> None:
        self._check_action(self._trees[self.slot[agent]], action, view, self.slot[agent])

    def _check_action(self, node: Node, action: Any, view: Arrays, slot: int) -> None:
        for key, child in node.get("children", ()):
            try:
                part = action[key]
            except (KeyError, IndexError, TypeError):
                raise ValueError(f"has no part {key!r}") from None
            self._check_action(child, part, view, slot)
        if "children" in node:
            return
        values, shape = np.asarray(action), tuple(node.get("shape", ()))
        kinds = "biuf" if node["kind"] == "box" else "biu"
        if values.shape != shape or values.dtype.kind not in kinds:
            raise ValueError("is not in its action space")
        options = () if node["kind"] == "box" else np.ravel(values - np.asarray(node["start"]))
        for name, option in zip(node["heads"], options, strict=False):
            mask = view[f"mask/{name}"][slot] if self.spec.heads[name].masked else None
            if not 0 <= option < self.spec.heads[name].size:
                raise ValueError("is not in its action space")
            if mask is not None and mask.any() and not mask[option]:
                raise ValueError("its mask forbids")

    def _writer(self, part: Node) -> Writer:
        """Every observation of a run is checked: storing one must not change its meaning."""
        key, path, declared = part["key"], part["path"], (*self._lead, *part["shape"])
        field, name, channels_last = self.spec.obs[key], f"obs/{key}", part.get("channels_last")
        batched, dtype = bool(self._lead), np.dtype(field.dtype)
        shape = (-1, *field.shape) if batched else field.shape
        whole, sizes = dtype.kind != "f", np.array(part.get("sizes", ()), np.uint32)
        category = field.kind == "category"
        start = np.asarray(part["start"]) if np.any(part.get("start", 0)) else None

        def write(obs: Any, view: Arrays, slot: int) -> None:
            value = given = np.asarray(part_of(obs, path, key) if path else obs)
            if value.shape != declared:
                raise ValueError(f"the observation {key} has shape {value.shape}, not {declared}")
            if batched:
                value = given = value.reshape(-1, *part["shape"])[slot]
            if channels_last:
                value = np.moveaxis(value, -1, -3)
            if start is not None:
                value = value - start
            if value.shape != shape:
                value = value.reshape(shape)
            view[name][slot] = value
            if whole and value.dtype != dtype and np.count_nonzero(view[name][slot] != value):
                example = given.flat[0] if given.size == 1 else value[view[name][slot] != value][0]
                raise ValueError(
                    f"the observation {key} has {given.dtype} values that {dtype} cannot hold, "
                    f"such as {example}"
                )
            # Seen as unsigned, a negative number is too large as well.
            if category and np.count_nonzero(view[name][slot].view(np.uint32) >= sizes):
                raise ValueError(f"the observation {key} is {given}, which is outside its space")

        def write_one(obs: Any, view: Arrays, slot: int) -> None:
            value = part_of(obs, path, key) if path else obs
            if isinstance(value, int | np.integer) and 0 <= value < field.classes:
                view[name][slot] = value
            else:
                write(obs, view, slot)

        return write_one if category and not declared and start is None else write

    def _write_mask(self, node: Node, mask: Any, view: Arrays, slot: int) -> None:
        """A mask is nested as the action is, or is one flat array. None allows everything."""
        if "children" in node and (mask is None or _is_nested(mask)):
            for key, child in node["children"]:
                inner = mask.get(key) if isinstance(mask, Mapping) else mask and mask[key]
                self._write_mask(child, inner, view, slot)
            return
        names = [name for name in _heads(node) if self.spec.heads[name].masked]
        choices = [name for name in names if not self.spec.heads[name].continuous]
        for name in names:
            view[f"mask/{name}"][slot] = True
        if mask is None or not choices:
            return
        flat = _flags(mask, sum(self.spec.heads[name].size for name in choices))
        for name in choices:
            size = self.spec.heads[name].size
            view[f"mask/{name}"][slot], flat = flat[:size], flat[size:]


class BatchCodec:
    """The same for all the rows of a step buffer at once, where every agent has the same spaces."""

    def __init__(self, spec: EnvSpec, buffer: Arrays) -> None:
        size, agents = buffer["valid"].shape
        if len(spec.native.get("obs", ())) != 1 or len(spec.native["action"]) != 1:
            raise Refusal("A batched adapter gives all agents the same spaces, by describe_spaces.")
        self._lead = (size, agents) if spec.multi_agent else (size,)
        self._codec = SpaceCodec(spec, self._lead)
        self._masked = {name: head.size for name, head in spec.heads.items() if head.masked}
        self._slots = np.tile(np.arange(agents), size)[:, None]
        self._flat = {
            name: array.reshape(size * agents, *array.shape[2:])
            for name, array in buffer.items()
            if name.startswith(("obs/", "mask/", "action/"))
        }

    def write(self, obs: Any, mask: Any, seeing: np.ndarray) -> None:
        """The observations and masks of the agents that `seeing` `[B, N]` marks."""
        flat, codec = self._flat, self._codec
        slots: Any = slice(None) if np.count_nonzero(seeing) == seeing.size else seeing.ravel()
        for write in codec._writers[0]:
            write(obs, flat, slots)
        if codec._id_key:
            flat[f"obs/{codec._id_key}"][:] = self._slots
        if mask is None and isinstance(obs, Mapping):
            mask = obs.get(MASK)
            if codec._stacked[0]:
                mask = np.take(mask, -1, axis=len(self._lead))
        if not self._masked:
            if mask is not None and not all(head.continuous for head in codec.spec.heads.values()):
                raise ValueError(f"an {MASK} came, but reset() gave none; give one from the start")
            return
        shape = (*self._lead, sum(self._masked.values()))
        legal = np.ones(shape, bool) if mask is None else np.asarray(mask)
        if legal.shape != shape or not legal.min() >= 0:
            raise ValueError(f"the {MASK} should be flags of shape {shape}, and has {legal.shape}")
        legal = legal.reshape(-1, shape[-1])[slots]
        for name, size in self._masked.items():
            flat[f"mask/{name}"][slots], legal = legal[:, :size], legal[:, size:]

    def actions(self) -> Any:
        return self._codec._readers[0](self._flat, slice(None))


def part_of(obs: Any, path: Sequence[Any], name: str) -> Any:
    try:
        for key in path:
            obs = obs[key]
    except (KeyError, IndexError, TypeError):
        raise ValueError(f"the observation {name} is missing") from None
    return obs


def _newest(mask: Any) -> Any:
    """Of the masks that frame stacking has stacked, oldest first."""
    if isinstance(mask, Mapping):
        return {key: _newest(part) for key, part in mask.items()}
    return tuple(map(_newest, mask)) if isinstance(mask, tuple) else mask[-1]


def _is_nested(mask: Any) -> bool:
    return isinstance(mask, Mapping) or (
        isinstance(mask, tuple | list) and len(mask) > 0 and not np.isscalar(mask[0])
    )


def _flags(mask: Any, options: int) -> np.ndarray:
    """A mask as one array. Any positive number allows its option, as a count of cards does."""
    flat = np.concatenate(list(map(np.ravel, mask))) if _is_nested(mask) else np.ravel(mask)
    if isinstance(mask, Mapping) or flat.dtype.kind not in "biuf":
        problem = f"is a {type(mask).__name__} that is not an array of numbers"
    elif len(flat) != options:
        problem = f"has {len(flat)} entries, for {options} options"
    elif not flat.tobytes().strip(b"\0\1"):  # the quickest way to tell plain flags
        return flat
    elif not flat.min() >= 0:
        problem = f"holds {flat.min()}, as a mask that is added to logits would"
    elif options > 2 and flat[-1] == options - 1 and np.array_equal(flat, np.arange(options)):
        problem = "lists the legal options"
    else:
        return flat
    raise ValueError(f"the {MASK} {problem}; give 1 for each legal option and 0 for each other")


def _heads(node: Node) -> list[str]:
    if "children" in node:
        return [name for _, child in node["children"] for name in _heads(child)]
    return list(node["heads"])


def action_reader(node: Node, lead: tuple[int, ...]) -> Callable[[Arrays, Any], Any]:
    """A function that assembles the action of one slot, or with `lead` of a slice of them."""
    if "children" in node:
        children = [(key, action_reader(child, lead)) for key, child in node["children"]]
        if node["kind"] == "dict":
            return lambda view, slot: {key: read(view, slot) for key, read in children}
        return lambda view, slot: tuple(read(view, slot) for _, read in children)
    names = [f"action/{name}" for name in node["heads"]]
    if node["kind"] == "discrete" and lead:
        return lambda view, slot: view[names[0]].reshape(lead) + node["start"]
    if node["kind"] == "discrete":
        return lambda view, slot: view[names[0]].item(slot) + node["start"]
    shape, dtype = (*lead, *node["shape"]), np.dtype(node["dtype"])
    if node["kind"] == "choices":
        return lambda view, slot: (
            np.array([view[name][slot] for name in names]).T.reshape(shape) + node["start"]
        ).astype(dtype)
    centre, reach, low, high = box_scale(node)

    def read_box(view: Arrays, slot: int | slice) -> np.ndarray:
        action = (centre + reach * view[names[0]][slot].reshape(shape)).clip(low, high)
        return (action if dtype.kind == "f" else action.round()).astype(dtype)

    return read_box


def box_scale(node: Node) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Centre, reach and bounds. Between two bounds the policy works in [-1, 1].

    Otherwise it works in plain units, from 0 or else from one unit inside the only bound.
    """
    low, high = np.asarray(node["low"], float), np.asarray(node["high"], float)
    # A policy that was saved without "open" acts around 0, even where one bound lies beyond it.
    endless = ~((np.abs(low) < ENDLESS) & (np.abs(high) < ENDLESS))
    below, above = np.array(node.get("open", (endless, endless)), bool)
    middle = np.clip(0.0, np.where(below, -np.inf, low + 1), np.where(above, np.inf, high - 1))
    bottom, top = np.where(below | above, (middle - 1, middle + 1), (low, high))
    return (top + bottom) / 2, (top - bottom) / 2, low, high
