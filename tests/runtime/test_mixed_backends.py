"""A real network with its convolutions dealt out among the backends."""

import random

import pytest

import gpurt
from gpurt.backends import registry
from gpurt.runtime.executors import EXECUTORS
from tests.support import assert_close, onnxruntime_outputs, plans_of, random_feeds, require_backend


@pytest.mark.parametrize("executor", EXECUTORS)
@pytest.mark.parametrize(
    "names",
    [
        ["opencl", "cpu"],
        ["vulkan", "opencl", "cpu"],
        ["cuda", "opencl", "cpu"],
        [*registry.GPU_APIS, "cpu"],
    ],
    ids="+".join,
)
def test_ultraface_with_convs_placed_at_random(models, names, executor):
    path = models / "ultraface_rfb_320.onnx"
    sources = gpurt.Session(path, ["cpu"])._program.sources()
    chooser, backends = random.Random(0), [require_backend(name) for name in names]
    placement = {s.name: chooser.choice(backends) for s in sources if s.op_type == "Conv"}
    with gpurt.Session(path, backends, placement=placement, executor=executor) as session:
        for seed in range(2):
            feeds = random_feeds(session, seed)
            assert_close(session.run(feeds), onnxruntime_outputs(path, feeds))
        (plan,) = plans_of(session)
    assert {s.name: s.backend.name for s in plan.steps if s.op == "conv"} == placement


def test_every_pair_of_devices_passes_tensors_both_ways():
    names = [info.backend for info in registry.devices()]
    tour = [name for a in names for b in names if a != b for name in (a, b)] or names
    b = gpurt.GraphBuilder()
    y = b.input("x", (2, 3, 4, 5))
    for i in range(len(tour)):
        y = b.transpose(b.elementwise("add", y, 1.0, name=f"stop{i}"), (1, 0, 2, 3))
    graph, placement = b.build({"y": y}), {f"stop{i}": name for i, name in enumerate(tour)}
    reference = gpurt.Session(graph, ["cpu"])
    feeds = random_feeds(reference)
    for executor in EXECUTORS:
        session = gpurt.Session(graph, ["cpu"], placement=placement, executor=executor)
        assert_close(session.run(feeds), reference.run(feeds))
