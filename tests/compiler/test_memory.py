import math

import pytest

import gpurt
from gpurt.compiler.memory import lifetimes
from gpurt.compiler.memory.packing import Block, reuse
from tests import host_devices
from tests.compiler.test_random_graphs import check
from tests.random_graphs import unoptimised_outputs
from tests.support import assert_close, normal, plans_of


def test_a_chain_that_largest_first_would_fragment_is_packed_tightly():
    sizes = [3, 2, 2, 3]
    beside = [[j for j in (i - 1, i + 1) if 0 <= j < len(sizes)] for i in range(len(sizes))]
    starts = reuse(list(map(Block, sizes, beside, beside)), 1000, 5, math.inf)
    assert max(start + size for start, size in zip(starts, sizes, strict=True)) == 5


def test_the_default_executor_gives_up_overlap_rather_than_much_memory(monkeypatch):
    host_devices.install(monkeypatch, left=host_devices.HostDevice)
    b = gpurt.GraphBuilder()
    x = b.input("x", (64, 4))
    wide = [b.matmul(x, b.constant(normal(4, 256, seed=i))) for i in range(6)]
    graph = b.build({f"y{i}": b.reduce("max", y, [1]) for i, y in enumerate(wide)})
    pairs = zip(graph.nodes[:6], graph.nodes[6:], strict=True)
    graph, feeds = graph.with_nodes([node for pair in pairs for node in pair]), {"x": normal(64, 4)}

    def arena_over_peak(executor):
        session = gpurt.Session(graph, ["left"], executor=executor)
        assert_close(session.run(feeds), unoptimised_outputs(graph, feeds))
        (plan,) = plans_of(session)
        assert plan.executor == "parallel"
        return plan.memory.arena_bytes / plan.memory.peak_live_bytes

    assert arena_over_peak("parallel") > 5
    assert arena_over_peak(None) <= 1.15


@pytest.mark.parametrize("names", [["left"], ["cpu", "left"]])
@pytest.mark.parametrize("small_buffers", [False, True])
def test_the_sweep_for_crowded_plans_is_safe(monkeypatch, names, small_buffers):
    host_devices.install(monkeypatch, left=host_devices.HostDevice)
    monkeypatch.setattr(lifetimes, "_MOST_PAIRS_PER_ROOT", -1)
    if small_buffers:
        monkeypatch.setattr(lifetimes, "_buffer_limit", lambda own, _: max(x.nbytes for x in own))
    for seed in range(25):
        check(seed, names, moves=24)
