import gc
import threading

import pytest

import gpurt
from gpurt.runtime.executors import EXECUTORS
from tests import host_devices
from tests.random_graphs import unoptimised_outputs
from tests.support import assert_close, normal, plans_of

FEEDS = {"x": normal(8, 8)}
APART = {"short": "right"}


@pytest.fixture(autouse=True)
def _devices(monkeypatch):
    host_devices.install(monkeypatch, left=host_devices.HostDevice, right=host_devices.HostDevice)


def diamond(side=8):
    b = gpurt.GraphBuilder()
    top = b.softmax(b.input("x", (side, side)), name="top")
    short = b.softmax(top, 0, name="short")
    long = b.softmax(b.softmax(top, name="long1"), name="long2")
    return b.build({"y": b.matmul(short, long, name="join")})


class Log:
    def __init__(self, on_start=lambda step: None):
        self.events, self.on_start = [], on_start

    def step_started(self, step):
        self.events.append(("start", step))
        self.on_start(step)

    def step_ended(self, step):
        self.events.append(("end", step))


@pytest.mark.parametrize("executor", EXECUTORS)
def test_an_observer_sees_every_step_start_after_its_inputs_end(backend, executor):
    graph, log = diamond(), Log()
    session = gpurt.Session(graph, [backend], placement=APART, executor=executor)
    assert_close(session.run(FEEDS, observer=log), unoptimised_outputs(graph, FEEDS))
    (plan,) = plans_of(session)
    assert len(log.events) == 2 * len(plan.steps) == 14
    for step in plan.steps:
        start = log.events.index(("start", step))
        assert start < log.events.index(("end", step))
        assert all(log.events.index(("end", plan.steps[i])) < start for i in step.after)


@pytest.mark.parametrize(("executor", "second"), [("linear", "short"), ("dataflow", "long1")])
def test_dataflow_takes_the_longest_path_first(executor, second):
    log = Log()
    gpurt.Session(diamond(), ["cpu"], executor=executor).run(FEEDS, observer=log)
    assert [step.name for kind, step in log.events if kind == "start"][:2] == ["top", second]


def test_parallel_has_two_backends_at_work_at_once():
    meeting, met = threading.Barrier(2, timeout=30), []

    def wait_for_the_other(step):
        if step.op == "softmax" and step.name in ("short", "long2"):
            met.append(meeting.wait())

    session = gpurt.Session(diamond(), ["left"], placement=APART, executor="parallel")
    session.run(FEEDS, observer=Log(wait_for_the_other))
    assert sorted(met) == [0, 1]


@pytest.mark.parametrize("failing", ["top", "short", "join"])
@pytest.mark.parametrize("error", [gpurt.DeviceError, KeyboardInterrupt])
def test_a_failure_on_any_thread_reaches_the_caller_and_the_next_run_works(failing, error):
    def fail(step):
        if step.name == failing:
            raise error

    graph = diamond()
    session = gpurt.Session(graph, ["left"], placement=APART, executor="parallel")
    with pytest.raises(error):
        session.run(FEEDS, observer=Log(fail))
    assert_close(session.run(FEEDS), unoptimised_outputs(graph, FEEDS))


def test_closing_a_session_ends_its_threads():
    before = set(threading.enumerate())
    with gpurt.Session(diamond(), ["left"], placement=APART, executor="parallel") as session:
        session.run(FEEDS)
        (worker,) = set(threading.enumerate()) - before
    gc.collect()
    worker.join(30)
    assert not worker.is_alive()


def test_the_default_is_parallel_only_where_steps_can_overlap():
    b = gpurt.GraphBuilder()
    chain = b.build({"y": b.softmax(b.softmax(b.input("x", (8, 8))))})

    def default(graph, backend, **options):
        return plans_of(gpurt.Session(graph, [backend], **options))[0].executor

    assert default(diamond(), "left") == "parallel"
    assert default(chain, "left") == "linear"
    assert default(diamond(), "cpu") == "linear"
    assert default(diamond(), "left", placement=APART) == "linear"  # too small for a thread


def test_the_bump_planner_shares_no_memory():
    (plan,) = plans_of(gpurt.Session(diamond(), ["cpu"], planner="bump"))
    assert sorted(start for _, start in plan.memory.addresses.values()) == [*range(0, 1536, 256)]
    assert plans_of(gpurt.Session(diamond(), ["cpu"]))[0].memory.arena_bytes < 1536


@pytest.mark.parametrize("planner", ["reuse", "bump"])
def test_an_arena_spans_several_buffers_if_it_must(monkeypatch, planner):
    monkeypatch.setattr(host_devices.HostDevice, "max_buffer_bytes", 1280)
    graph, feeds = diamond(12), {"x": normal(12, 12)}
    session = gpurt.Session(graph, ["left"], planner=planner)
    assert_close(session.run(feeds), unoptimised_outputs(graph, feeds))
    assert len(plans_of(session)[0].memory.buffer_bytes["left"]) > 1
