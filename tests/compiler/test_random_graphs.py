"""Whatever the placement, the layouts and the executor, a graph computes the same."""

import os
import random

import pytest

import gpurt
from gpurt.backends import registry
from gpurt.ops.views import View
from gpurt.runtime.executors import EXECUTORS
from tests import host_devices
from tests.random_graphs import RandomGraph, unoptimised_outputs
from tests.support import assert_close, plans_of

SEEDS_PER_TEST = int(os.environ.get("GPURT_TEST_SEEDS", "100"))


def check(seed, names, moves=14, precision=None):
    case, chooser = RandomGraph(seed, moves), random.Random(-seed)
    backends = chooser.sample(names, len(names))
    sources = [node.sources[0] for node in case.graph.nodes]
    share = chooser.choice([0, 0.1, 0.5])
    keys = [key for source in sources for key in source if chooser.random() < share]
    options = {
        "backends": backends,
        "placement": {key: chooser.choice(backends) for key in keys},
        "layout": {name: chooser.choice(["NCHW", "NHWC"]) for name in backends[seed % 3 :]},
        "executor": chooser.choice([None, *EXECUTORS]),
        "planner": "bump" if seed % 10 == 0 else "reuse",
        "precision": precision,
    }
    expected = unoptimised_outputs(case.graph, case.feeds)
    try:
        with gpurt.Session(case.graph, **options) as session:
            (plan,) = plans_of(session, case.feeds)
            assert_placed(case.graph, options["placement"], plan)
            for _ in range(2):  # each run starts from what the last left in memory
                assert_close(session.run(case.feeds), expected, 2e-2 if precision else 1e-4)
    except Exception as error:
        error.add_note(f"seed {seed}, {options}")
        raise


def assert_placed(graph, placement, plan):
    launched = {node.sources[0] for node in graph.nodes if not isinstance(node.op, View)}
    for step in (step for step in plan.steps if step.op != "permute"):
        for name, op_type in launched.intersection(step.node.sources):
            wanted = placement.get(name, placement.get(op_type))
            assert wanted in (None, step.backend.name), name


@pytest.mark.parametrize(
    ("batch", "names", "precision"),
    [
        (0, ["cpu"], None),
        (1, ["left"], None),
        (2, ["cpu", "left"], None),
        (3, ["cpu", "left", "right"], None),
        (4, ["left"], "fp16"),
        (5, ["cpu", "left", "right"], "fp16"),
    ],
)
def test_on_numpy_backends(monkeypatch, batch, names, precision):
    host_devices.install(monkeypatch, left=host_devices.HostDevice, right=host_devices.HostDevice)
    for seed in range(batch * SEEDS_PER_TEST, (batch + 1) * SEEDS_PER_TEST):
        check(seed, names, precision=precision)


@pytest.mark.parametrize("seed", range(40))
def test_with_kernels(kernel_backend, seed):
    gpus = [info.backend.split(":")[0] for info in registry.devices() if info.is_gpu]
    if kernel_backend in gpus:
        precision = "fp16" if seed % 4 == 3 else None
        check(seed, list(dict.fromkeys([kernel_backend, "cpu", *gpus])), precision=precision)
    elif seed < 6:
        check(seed, [kernel_backend, "cpu"], moves=8)
    else:
        pytest.skip("compiling for a CPU device is slow, so it gets a smaller sample")
