import logging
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
        ("target,weight\na,1\nb,2", "names no source column"),
        ("", "has no edges"),
        ("from,to\n", "has no edges"),
        ('a,b,"1,200"\nb,c,950', "line 1: 1,200 may be 1200 or 1.2"),
        ("a;b;950\nb;c;1.200", "line 2: 1.200 may be 1.2 or 1200"),
        ("from,to,km,lanes\na,b,3,1\nb,c,4,2", "several columns.*env.columns"),
        ("1 2 1 7\n2 3 1 9", "several columns.*env.columns"),
        ("km,nach,von\n1,b,a\n2,c,b", "(?s)line 2 has the weight a.*env.columns"),
        ("1 2 1217567877\n2 3 1217573801", "column 3 may hold timestamps.*env.columns"),
        ('"from" "to"\n"1" "a" "b"\n"2" "b" "c"', "line 2 has 3 values, for 2 columns"),
        (b"PK\x03\x04\x00\x00", "not a text file"),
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
        (",u,v", "{n},{a},{b}", "111"),
        ("#,from,to", "{n},{a},{b}", "111"),
        ("road_id,from_town_id,to_town_id", "{n},{a},{b}", "111"),
        ("source,target,timestamp", "{a},{b},{n}", "111"),
        ("Source,Target,Type", "{a},{b},Undirected", "111"),
        ("% sym unweighted\n% 3 3 3", "{a} {b}", "111"),
        ("town_a,town_b", "{a},{b}", "111"),
        ("", "{a} {b} {{}}", "111"),
        ("", "{a} {b} {{'lanes': 2, 'weight': {w}}}", "425"),
        ("id,from,to,km", "{n},{a},{b},{w}", "425"),
        ("source,target,time,weight", "{a},{b},{n},{w}", "425"),
        (
            "<END OF METADATA>\n~\tInit node\tTerm node\tCapacity\tLength\t;",
            "\t{a}\t{b}\t{n}\t{w}\t;",
            "425",
        ),
    ],
)
def test_only_a_weight_is_taken_for_the_weight(header, line, weights):
    assert read(table(header, line)) == [(*x, int(w)) for x, w in zip(TOWNS, weights, strict=True)]


@pytest.mark.parametrize("columns", ["[Nach,Von,Spuren]", "[2,1,4]"])
def test_the_columns_can_be_chosen_and_are_named(columns, messages):
    Path("roads.csv").write_text(table("Von,Nach,km,Spuren", "{a},{b},{n},{w}"))
    settings = ["env.graph=roads.csv", f"env.columns={columns}", "env.directed=true"]
    graph = load_graph(configure("dqn", "routing", *settings).env)
    assert list(graph.edges(data="weight")) == [(0, 2, 4), (1, 0, 2), (2, 1, 5)]
    assert "the source is 'nach', the target 'von', the weight 'spuren'" in messages.text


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
    ("header", "line", "setting"),
    [
        ("from,to,km", "{a},{b},{w}", "env.columns"),
        ("from,to,cost,length", "{a},{b},{w},{n}", "env.columns"),
        ("von,nach", "{a},{b}", "env.columns"),
    ],
)
def test_a_doubt_is_a_warning_that_names_the_setting(header, line, setting, messages):
    read(table(header, line))
    warnings = [x.getMessage() for x in messages.records if x.levelno == logging.WARNING]
    assert setting in warnings[0]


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


def test_another_weight_shows_the_decimal_mark():
    assert read('a,b,"1,200"\nb,c,2.5')[0][2] == 1200
    assert read('a,b,"1,200"\nb,c,"2,5"')[0][2] == 1.2


@pytest.mark.parametrize(
    ("name", "encoding"),
    [
        ("é", "cp1252"),
        ("“ä” €", "cp1252"),
        ("γ ≥ × −", "utf-8"),
        ("ã ê", "utf-8-sig"),
        ("東", "utf-16"),
    ],
)
def test_the_shortest_files_are_decoded_rightly(name, encoding):
    assert read(f"{name},b".encode(encoding)) == [(name, "b", 1)]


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
