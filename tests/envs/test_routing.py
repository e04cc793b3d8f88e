from pathlib import Path

import networkx as nx
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.agents import configure

from rlplat.envs.tasks.edge_list import read_edges
from rlplat.envs.tasks.routing import Routing, load_graph
from rlplat.errors import Refusal

ROADS = [("köln", "bonn", 1.5), ("bonn", "mainz", 2.0), ("mainz", "köln", 1200.25)]


def read(data):
    Path("roads.csv").write_bytes(data if isinstance(data, bytes) else data.encode())
    return read_edges(Path("roads.csv"))


@given(st.integers(0, 999), st.booleans())
def test_only_a_shortest_path_is_a_success(seed, detour):
    env = Routing(load_graph(configure("dqn", "routing").env))
    obs, info = env.reset(seed=seed)
    assert len(env.graph) == 22
    assert set(info["action_mask"].nonzero()[0]) == set(env.graph[obs["at"]])
    path = nx.shortest_path(env.graph, obs["at"], obs["goal"], "weight")
    wrong = next(node for node in env.graph[obs["at"]] if node != obs["goal"])
    for node in [wrong, obs["at"]] * detour + path[1:]:
        _, _, arrived, _, info = env.step(node)
    assert arrived
    assert info["is_success"] != detour


@pytest.mark.parametrize(
    "data",
    [
        "Köln,Bonn,1.5\nBonn,Mainz,2\nMainz,Köln,1200.25",
        "\ufeffSource,Target,Weight\r\nKöln,Bonn,1.5\r\n\r\nBONN,mainz,2\r\nMainz,Köln,1200.25\r\n",
        "Roads of 2026;;\n;;\nvon;nach;km\nKöln;Bonn;1,5\nBonn;Mainz;2\nMainz;Köln;1.200,25\n",
        'weight,to,from\n"1,5",Bonn,Köln\n2,Mainz,Bonn\n"1200,25",Köln,Mainz\n',
        "sep=;\nKöln;Bonn;1,5\nBonn;Mainz;2\nMainz;Köln;1200,25\n".encode("cp1252"),
        "Köln\tBonn\t1.5\rBonn\tMainz\t2\rMainz\tKöln\t1,200.25\r".encode("utf-16"),
        "# roads\nKöln Bonn 1.5\nBonn  Mainz 2\nMainz Köln 1200.25\n",
    ],
)
def test_files_as_spreadsheets_save_them_give_the_same_graph(data):
    assert read(data) == ROADS


def test_a_graph_in_pieces_is_pointed_out(messages):
    read("a,b\nb,c\nb.,d\n")
    load_graph(configure("dqn", "routing", "env.graph=roads.csv").env)
    assert "2 separate pieces, one of them around b." in messages.text


def test_edges_without_weights_weigh_one():
    assert read("a,b\n0,1\n1,2\n") == [("0", "1", 1), ("1", "2", 1)]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ("a,b,1\nb,c,far\nc,a,1", "line 2 has the weight far"),
        ("a,b,1\n\nb,c,-1", "line 3 has the weight -1"),
        ("a,b,1\nb,c,1\nc,a", "line 3 has no weight"),
        ("a,b,1\nb,c,1\nc,a,1,5", "line 3 has 4 values"),
        ("a,b,1\nb,,1\nb,c,1", "line 2 needs both"),
        ("target,weight\na,1\nb,2", "line 1 names no source column"),
        ("", "has no edges"),
        (b"PK\x03\x04\x00\x00", "not a text file"),
    ],
)
def test_a_bad_file_is_refused_by_its_line(data, message):
    with pytest.raises(Refusal, match=message):
        read(data)
