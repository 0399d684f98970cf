"""The measured scheduler, on backends whose clocks say what each test wants."""

import json

import pytest

import gpurt
from gpurt.compiler.schedule import costs
from gpurt.runtime import session as session_module
from tests import host_devices
from tests.random_graphs import RandomGraph, unoptimised_outputs
from tests.support import assert_close, normal, plans_of


class Clocks:
    """Microseconds by backend and op, in place of measurements."""

    def __init__(self, monkeypatch):
        self.steps = {"left": {"conv": 10, "pool": 900}, "right": {"conv": 900, "pool": 10}}
        self.transfer, self.measured, self.race_penalty = 1, 0, 0
        monkeypatch.setattr(costs, "time_step", self.time_step)
        monkeypatch.setattr(costs, "time_upload", lambda *_: self.transfer * 1e-6)
        monkeypatch.setattr(costs, "time_download", lambda *_: self.transfer * 1e-6)
        monkeypatch.setattr(session_module, "race", self.race)

    def time_step(self, step):
        self.measured += 1
        return self.steps[step.backend.name].get(step.op, 0) * 1e-6

    def race(self, plans):
        def seconds(step):
            if step.task.name == "transfer":
                return (2 * self.transfer + self.race_penalty) * 1e-6
            return self.time_step(step)

        return [sum(map(seconds, plan.steps)) for plan in plans]


@pytest.fixture(autouse=True)
def timings_file(monkeypatch, tmp_path):
    host_devices.install(monkeypatch, left=host_devices.HostDevice, right=host_devices.HostDevice)
    monkeypatch.setenv("GPURT_CACHE_DIR", str(tmp_path))
    return tmp_path / "timings-v1.json"


@pytest.fixture
def clocks(monkeypatch):
    return Clocks(monkeypatch)


def conv_then_pool(side=8):
    b = gpurt.GraphBuilder()
    x, w = b.input("x", (1, side, side, 4)), b.constant(normal(4, 4, 1, 1))
    y = b.elementwise("relu", b.conv(x, w, layout="NHWC"))
    return b.build({"y": b.pool("max", y, (2, 2), layout="NHWC")})


def schedule(graph, **options):
    (plan,) = plans_of(gpurt.Session(graph, ["left", "right"], scheduler="measured", **options))
    return [(step.op, step.backend.name) for step in plan.steps if step.op != "permute"]


def test_each_op_goes_where_it_finishes_earliest(clocks):
    assert schedule(conv_then_pool()) == [("conv", "left"), ("pool", "right")]


def test_dear_transfers_keep_the_graph_on_the_best_single_backend(clocks):
    clocks.transfer, clocks.steps["right"]["conv"] = 5000, 500
    assert schedule(conv_then_pool()) == [("conv", "right"), ("pool", "right")]


def test_a_mixed_schedule_that_loses_the_race_is_dropped(clocks):
    clocks.steps = {"left": {"conv": 10, "pool": 15}, "right": {"conv": 20, "pool": 10}}
    clocks.race_penalty = 100
    assert schedule(conv_then_pool()) == [("conv", "left"), ("pool", "left")]


def test_a_placement_is_kept_and_a_fusion_with_it_is_not_lost(clocks):
    clocks.steps["right"] |= {"elementwise": 500, "pool": 900}
    clocks.steps["left"] |= {"elementwise": 100, "pool": 10}
    assert schedule(conv_then_pool(), placement={"Conv": "right"}) == [
        ("conv", "right"),
        ("pool", "left"),
    ]


def test_independent_branches_are_spread_over_equal_devices(clocks):
    clocks.steps = {name: {"conv": 1000} for name in clocks.steps}
    b = gpurt.GraphBuilder()
    x = b.input("x", (1, 4, 4, 4))
    graph = b.build({f"y{i}": b.conv(x, b.constant(normal(4, 4, 1, 1, seed=i))) for i in range(2)})
    assert sorted(schedule(graph)) == [("conv", "left"), ("conv", "right")]


def test_timings_are_kept_and_interpolated(clocks, timings_file):
    schedule(conv_then_pool(16))
    schedule(conv_then_pool(28))
    assert json.loads(timings_file.read_text())["version"] == 1
    clocks.measured = 0
    assert schedule(conv_then_pool(16)) == schedule(conv_then_pool(22))
    assert clocks.measured == 0
    schedule(conv_then_pool(100))
    assert clocks.measured > 0


@pytest.mark.parametrize(
    "damage",
    [
        lambda text: text[: len(text) // 2],
        lambda text: "\udcff\0",
        lambda text: "[]",
        lambda text: text.replace('"version": 1', '"version": 99'),
        lambda text: '{"version": 1, "devices": {"left, left": {"upload": [[1, NaN]]}}}',
        lambda text: '{"version": 1, "devices": {"left, left": {"upload": [[0, 1], "x"]}}}',
        lambda text: '{"version": 1, "devices": {"left, left": 3}}',
    ],
)
def test_a_damaged_file_is_measured_again(clocks, timings_file, damage):
    expected, sound = schedule(conv_then_pool()), timings_file.read_text()
    timings_file.write_text(damage(sound), errors="surrogateescape")
    assert schedule(conv_then_pool()) == expected
    assert timings_file.read_text() == sound


def test_a_cache_that_cannot_be_written_costs_only_a_warning(
    clocks, timings_file, monkeypatch, caplog
):
    timings_file.write_text("")
    monkeypatch.setenv("GPURT_CACHE_DIR", str(timings_file))
    assert schedule(conv_then_pool()) == [("conv", "left"), ("pool", "right")]
    assert "were not saved" in caplog.text


@pytest.mark.parametrize(
    ("size", "seconds"),
    [(100, 1), (200, 2), (300, 3), (330, 3.3), (90, 0.9), (50, None), (1000, None)],
)
def test_interpolation_trusts_only_near_sizes(size, seconds):
    assert costs.interpolate([[100, 1], [300, 3], [9000, 4]], size) == pytest.approx(seconds)


@pytest.mark.parametrize("seed", range(25))
def test_random_graphs_under_real_clocks(seed):
    case = RandomGraph(seed)
    placement = {node.name: "right" for node in case.graph.nodes[seed % 5 :: 5]}
    session = gpurt.Session(case.graph, ["left", "cpu"], scheduler="measured", placement=placement)
    assert_close(session.run(case.feeds), unoptimised_outputs(case.graph, case.feeds))


def test_with_kernels(kernel_backend):
    graph, feeds = conv_then_pool(), {"x": normal(1, 8, 8, 4)}
    session = gpurt.Session(graph, [kernel_backend, "cpu"], scheduler="measured")
    assert_close(session.run(feeds), unoptimised_outputs(graph, feeds))
    assert all(
        "measured" in step.node.reason for step in plans_of(session)[0].steps if step.op == "conv"
    )
