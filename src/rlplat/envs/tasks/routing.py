"""The shortest path between two random nodes of a graph, one edge a step."""

from __future__ import annotations

import functools
import logging
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import gymnasium
import networkx as nx
import numpy as np
from gymnasium import spaces

from rlplat.config import RoutingConfig
from rlplat.envs.adapters.drawing import draw_graph
from rlplat.envs.adapters.gym import SoloGame
from rlplat.envs.game import Game, Purpose
from rlplat.envs.spaces import MASK
from rlplat.envs.tasks.edge_list import read_edges
from rlplat.storage.upgrades.edge_lists import guess_edges

log = logging.getLogger(__name__)

_RING = [(node, (node + 1) % 22, 1 + node % 2) for node in range(22)]
_CHORDS = [(0, 7, 3), (1, 12, 3), (2, 5, 2), (3, 18, 2), (4, 10, 3), (6, 15, 2), (8, 20, 3)]
_CHORDS += [(9, 13, 2), (11, 17, 3), (14, 21, 2), (16, 19, 2)]
CACHED_DISTANCES = 2**15
"""In each environment. Those to the current goal are kept, however many they are."""
DISTANCE_BYTES = 120


def load_graph(cfg: RoutingConfig) -> nx.DiGraph:
    """Nodes are numbered in the order of their names, which are kept as `name`."""
    edges: list[Any] = _RING + _CHORDS
    if cfg.graph:
        path = Path(cfg.graph)
        is_stored = cfg.legacy_graph and path.parent.name == "inputs" and path.is_file()
        edges = (guess_edges if is_stored else read_edges)(path, cfg.columns, cfg.directed)
    elif cfg.directed is not True:
        edges += [(target, source, weight) for source, target, weight in edges]
    graph = nx.DiGraph()
    for source, target, weight in sorted(edges, key=lambda edge: -edge[2]):  # the lightest wins
        graph.add_edge(source, target, weight=weight)
    if (pieces := nx.number_weakly_connected_components(graph)) > 1:
        smallest = min(nx.weakly_connected_components(graph), key=len)
        log.warning(
            "The graph falls into %d separate pieces, one of them around %s.\n"
            "Each episode stays within one. If that is not meant, check the names' spelling.",
            *(pieces, min(smallest)),
        )
    numeric = all(str(name).isdecimal() for name in graph)
    names = sorted(graph, key=lambda name: (int(name) if numeric else 0, str(name)))
    numbers = {name: number for number, name in enumerate(names)}
    numbered = nx.DiGraph()
    numbered.add_nodes_from((number, {"name": name}) for name, number in numbers.items())
    numbered.add_weighted_edges_from(
        sorted((numbers[a], numbers[b], w) for a, b, w in graph.edges(data="weight"))
    )
    return numbered


class Routing(gymnasium.Env):
    """A step costs its edge's weight over the mean weight, so that units do not matter."""

    def __init__(self, graph: nx.DiGraph) -> None:
        self.graph, nodes = graph, len(graph)
        self.observation_space = spaces.Dict(at=spaces.Discrete(nodes), goal=spaces.Discrete(nodes))
        self.action_space = spaces.Discrete(nodes)
        self._unit = graph.size("weight") / graph.size()
        self._goals = [node for node in graph if graph.in_degree(node)]
        goals = max(1, min(nodes, CACHED_DISTANCES // nodes))
        self._distances_to = functools.lru_cache(goals)(
            functools.partial(nx.single_source_dijkstra_path_length, graph.reverse(copy=False))
        )
        self.memory = DISTANCE_BYTES * nodes * (goals + 1)
        """The most bytes that it takes beside the graph, which a process's environments share."""

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        super().reset(seed=seed)
        self.goal = self._goals[self.np_random.integers(len(self._goals))]
        starts = sorted(self._distances_to(self.goal).keys() - {self.goal})
        self.path, self.travelled = [starts[self.np_random.integers(len(starts))]], 0.0
        return self._observe()

    def step(self, action: Any) -> Any:
        weight = self.graph[self.path[-1]][action]["weight"]
        self.path.append(action)
        self.travelled += weight
        arrived, shortest = action == self.goal, self._distances_to(self.goal)[self.path[0]]
        obs, info = self._observe()
        info["is_success"] = arrived and math.isclose(self.travelled, shortest)
        return obs, -weight / self._unit, arrived, len(self.path) > 2 * len(self.graph), info

    def _observe(self) -> tuple[dict[str, int], dict[str, Any]]:
        """The mask allows the neighbours from which the goal can still be reached."""
        mask, reachable = np.zeros(len(self.graph), bool), self._distances_to(self.goal)
        mask[[node for node in self.graph[self.path[-1]] if node in reachable]] = True
        return {"at": self.path[-1], "goal": self.goal}, {MASK: mask}

    def render(self) -> Any:
        return draw_graph(self._places, list(self.graph.edges), self.path, self.goal)

    @functools.cached_property
    def _places(self) -> np.ndarray:
        return np.array(
            list(nx.spring_layout(self.graph.to_undirected(), weight=None, seed=0).values())
        )


class RoutingGame(SoloGame):
    @classmethod
    def maker(cls, cfg: RoutingConfig) -> Callable[..., Game]:
        return functools.partial(cls, load_graph(cfg))

    def __init__(self, graph: nx.DiGraph, purpose: Purpose) -> None:
        super().__init__(env := Routing(graph))
        self.memory = env.memory
