import tracemalloc
from pathlib import Path

import networkx as nx
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.agents import configure

from rlplat.envs.source import probe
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
        "weight,to,from\n1.5,Bonn,Köln\n2,Mainz,Bonn\n1200.25,Köln,Mainz\n",
        "sep=;\nKöln;Bonn;1,5\nBonn;Mainz;2\nMainz;Köln;1200,25\n;;\n",
        "Köln\tBonn\t1.5\rBonn\tMainz\t2\rMainz\tKöln\t1200.25\r",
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
    assert read("from,to\n0,1\n1,2\n") == [("0", "1", 1), ("1", "2", 1)]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ("a,b,1\nb,c,far\nc,a,1", "line 2 has the weight far"),
        ("a,b,1\n\nb,c,-1", "line 3 has the weight -1"),
        ("a,b,1\nb,c,1\nc,a", "line 3 has no weight"),
        ("a,b,1\nb,c,1\nc,a,1,5", "line 3 has 4 values"),
        ("a,b,1\nb,,1\nb,c,1", "line 2 needs both"),
        ("target,weight\na,1\nb,2", "line 1 may be a title or a header"),
        ("von,nach\na,b\nb,c", "line 1 may be a title or a header.*env.columns"),
        ("Roads of 2026;;\nfrom;to;cost\na;b;1", "line 1 may be a title"),
        ("<END OF METADATA>\n~\tInit node\tTerm node\n\t1\t2", "line 1 may be a title"),
        ("", "has no edges"),
        ("from,to\n", "has no edges"),
        ('a,b,"1,200"\nb,c,950', "line 1 has the weight 1,200"),
        ("a;b;950\nb;c;1.200", "line 2: 1.200 is ambiguous. Write 1200, or 1.2000"),
        ("a b {}\nb c {}", "line 1 has the weight {}"),
        ("from,to,km\na,b,3\nb,c,4", "does not say which.*env.columns"),
        ("from,to,cost,length\na,b,3,1\nb,c,4,2", "does not say which.*env.columns"),
        ("1 2 1 7\n2 3 1 9", "does not say which.*env.columns"),
        ("1 2 1217567877\n2 3 1217573801", "column 3 may hold timestamps.*env.columns"),
        ('"from" "to"\n"1" "a" "b"\n"2" "b" "c"', "line 2 has 3 values, for 2 columns"),
        ("é,b".encode("cp1252"), "Save it as UTF-8"),
        ("a,b".encode("utf-16"), "Save it as UTF-8"),
        ("a,b".encode("utf-16-le"), "as UTF-8"),
    ],
)
def test_a_bad_file_is_refused_by_its_line(data, message):
    with pytest.raises(Refusal, match=message):
        read(data)


TOWNS = [("ulm", "aalen"), ("aalen", "gmünd"), ("gmünd", "ulm")]


def table(header, line):
    rows = (
        line.format(a=a, b=b, n=n, w=w) for n, (a, b), w in zip("789", TOWNS, "425", strict=True)
    )
    return "\n".join([header, *rows])


@pytest.mark.parametrize(
    ("header", "line", "weights"),
    [
        ('"","from","to"', '"{n}","{a}","{b}"', "111"),
        ("Source,Target,Type", "{a},{b},Undirected", "111"),
        ("% sym unweighted\n% 3 3 3", "{a} {b}", "111"),
        ("road_id,from_town_id,to_town_id,length_km", "{n},{a},{b},{w}", "425"),
        ("source,target,time,weight", "{a},{b},{n},{w}", "425"),
    ],
)
def test_only_a_weight_is_taken_for_the_weight(header, line, weights):
    assert read(table(header, line)) == [(*x, int(w)) for x, w in zip(TOWNS, weights, strict=True)]


@pytest.mark.parametrize("columns", ["[To,From,Lanes]", "[2,1,4]"])
def test_the_columns_can_be_chosen_and_are_named(columns, messages):
    Path("roads.csv").write_text(table("From,To,km,Lanes", "{a},{b},{n},{w}"))
    settings = ["env.graph=roads.csv", f"env.columns={columns}", "env.directed=true"]
    graph = load_graph(configure("dqn", "routing", *settings).env)
    assert list(graph.edges(data="weight")) == [(0, 2, 4), (1, 0, 2), (2, 1, 5)]
    assert "the source is 'to', the target 'from', the weight 'lanes'" in messages.text


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (["env.graph=roads.csv", "env.columns=[from,too]"], "no header with all of env.columns"),
        (["env.graph=roads.csv", "env.columns=[1,5]"], "no edges in such columns"),
        (["env.graph=roads.csv", "env.columns=[from]"], "names the source, the target"),
        (["env.columns=[from,to]"], "in env.graph"),
    ],
)
def test_columns_that_cannot_be_honoured_are_refused(settings, message):
    Path("roads.csv").write_text(table("from,to", "{a},{b}"))
    with pytest.raises(Refusal, match=message):
        load_graph(configure("dqn", "routing", *settings).env)


@pytest.mark.parametrize(
    ("text", "overrides", "edges"),
    [
        ("Source,Target,Type\na,b,Directed\nb,c,Undirected", [], "ab bc cb"),
        ("from,to,oneway\na,b,1\nb,c,0", [], "ab bc cb"),
        ("% asym unweighted\na b\nb c", [], "ab bc"),
        ("# Directed graph: roads.txt\na\tb\nb\tc", [], "ab bc"),
        ("# Undirected graph: roads.txt\na\tb\nb\tc", [], "ab ba bc cb"),
        ("Source,Target,Type\na,b,Directed\nb,c,Directed", ["env.directed=false"], "ab ba bc cb"),
        ("from,to\na,b\nb,c", ["env.directed=true"], "ab bc"),
    ],
)
def test_edges_go_the_ways_that_the_file_or_the_setting_says(text, overrides, edges):
    Path("roads.csv").write_text(text)
    graph = load_graph(configure("dqn", "routing", "env.graph=roads.csv", *overrides).env)
    names = dict(graph.nodes(data="name"))
    assert sorted(names[a] + names[b] for a, b in graph.edges) == edges.split()


def test_a_direction_that_is_neither_yes_nor_no_is_refused():
    Path("roads.csv").write_text("from,to,oneway\na,b,yes\nb,c,-1")
    with pytest.raises(Refusal, match="line 3 has the direction -1"):
        read_edges(Path("roads.csv"), directed="auto")


def test_episodes_on_a_large_graph_take_no_more_memory_than_is_planned():
    Path("ring.csv").write_text("\n".join(f"{n},{(n + 1) % 5000}" for n in range(5000)))
    source = probe(configure("dqn", "routing", "env.graph=ring.csv").env)
    tracemalloc.start()
    game = source.make("train")
    for seed in range(15):
        game.reset(seed)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert source.memory / 3 < peak < source.memory < 5e6
