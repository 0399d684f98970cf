"""Small versions of benchmarks/endurance.py, which count objects and calls, not bytes and time."""

import cProfile
import gc
import linecache
import pstats
import sys

import numpy as np
import pytest

from benchmarks.endurance import FEEDS, residual_network
from gpurt import GraphBuilder, Session
from gpurt.compiler.pipeline import Compiler


def blocks_gained(action, times):
    def blocks_after(count):
        for _ in range(count):
            action()
        gc.collect()
        return sys.getallocatedblocks()

    before = blocks_after(times // 2)
    return blocks_after(times) - before


def test_runs_keep_nothing(backend):
    session = Session(residual_network(1), [backend])
    assert blocks_gained(lambda: session.run(FEEDS), 1000) < 500


def test_closed_sessions_keep_nothing(backend):
    graph = residual_network(1)

    def load():
        with Session(graph, [backend]) as session:
            session.run(FEEDS)

    load()
    sources = len(linecache.cache)  # where generated Python code piles up
    assert blocks_gained(load, 100) < 300
    assert len(linecache.cache) == sources


def calls_to_compile(graph, backend):
    with cProfile.Profile() as profile:
        Session(graph, [backend])
    return pstats.Stats(profile).total_calls


def test_ten_times_the_nodes_take_ten_times_the_work(backend, monkeypatch):
    monkeypatch.setattr(Compiler, "checked_plan", lambda self, plan: plan)  # as outside the tests
    Session(residual_network(3), [backend])  # compiles the kernels
    small, large = (calls_to_compile(residual_network(n), backend) for n in (20, 200))
    assert large < 11 * small


@pytest.mark.parametrize(
    "link",
    [
        lambda b, x: b.elementwise("neg", x),
        lambda b, x: b.transpose(x, (1, 0)),
        lambda b, x: b.slice(b.concat([b.elementwise("neg", x), x], 0), 0, slice(2)),
    ],
    ids=["fusion", "views", "concats"],
)
def test_a_long_chain_hits_no_recursion_limit(link):
    b = GraphBuilder()
    y = b.input("x", (2, 2))
    for _ in range(sys.getrecursionlimit()):
        y = link(b, y)
    x = np.array([[1, 2], [3, 4]], np.float32)
    session = Session(b.build({"y": b.elementwise("abs", y)}), ["cpu"])
    np.testing.assert_array_equal(session.run({"x": x})["y"], x)


def test_deeply_nested_concats_hit_no_recursion_limit():
    b, depth = GraphBuilder(), sys.getrecursionlimit()
    x = b.input("x", (1,))
    y = b.elementwise("neg", x)
    for count in range(depth):
        y = b.concat([y, b.elementwise("add", x, count)], 0)
    outputs = Session(b.build({"y": y}), ["cpu"]).run({"x": np.ones(1, np.float32)})
    assert outputs["y"].tolist() == [-1, *range(1, depth + 1)]
