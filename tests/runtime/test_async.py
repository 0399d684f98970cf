"""`run_async`, and threads that share a session."""

import gc
import threading
import weakref
from concurrent.futures import CancelledError, ThreadPoolExecutor

import numpy as np
import pytest

from gpurt import InputError, Session
from gpurt.backends.gpu import staging
from gpurt.runtime.async_runs import MOST_RUNS
from gpurt.runtime.runner import Runner
from tests.support import assert_close, normal, onnx_model, require_backend

PATIENCE = 120  # seconds, after which a test has hung
LARGE = 600  # rows, for which threads copy

ROWS = """(float[n,1024] x, int64[2] i)
    => (float[n,1024] y, float[2,1024] picked, float[n,1024] twin) {
    y = Neg(x) picked = Gather(x, i) twin = Identity(y) }"""
NEGATION = "(float[600,1024] x) => (float[600,1024] y) { y = Neg(x) }"
SUM = (
    "(float[1] x, float[1] past) => (float[1] y, float[1] now) { now = Add(past, x) y = Neg(now) }"
)


def rows(seed, count=LARGE):
    return {"x": normal(count, 1024, seed=seed), "i": np.array([seed % count, 0])}


def assert_rows(outputs, feeds):
    x = feeds["x"]
    assert list(outputs) == ["y", "picked", "twin"]
    assert_close(outputs, {"y": -x, "picked": x[feeds["i"]], "twin": -x}, 0)
    assert not np.shares_memory(outputs["y"], outputs["twin"])


def summing(backend="cpu"):
    return Session(onnx_model(SUM), [backend], state={"past": "now"})


def add(session, number):
    return session.run_async({"x": [float(number)]})


def total(future):
    return -future.result(PATIENCE)["y"].item()


class Gate:
    """Holds every run at its start, until it is opened."""

    def __init__(self, monkeypatch):
        self.reached, self.opened, run = threading.Event(), threading.Event(), Runner.run

        def held(*arguments):
            self.reached.set()
            assert self.opened.wait(PATIENCE)
            return run(*arguments)

        monkeypatch.setattr(Runner, "run", held)


@pytest.fixture
def gate(monkeypatch):
    gate = Gate(monkeypatch)
    yield gate
    gate.opened.set()


@pytest.mark.parametrize("is_pinned", [False, True])
def test_real_streams_keep_their_order_though_the_input_is_overwritten(backend, is_pinned):
    counts, futures, ended = [LARGE, 3, LARGE, 70, 2 * LARGE, LARGE] * 2, [], []
    with Session(onnx_model(ROWS), [backend]) as session:
        room = (session.empty if is_pinned else np.empty)((max(counts), 1024), np.float32)
        for seed, count in enumerate(counts):
            feeds = rows(seed, count)
            room[:count] = feeds["x"]
            futures.append(session.run_async(feeds | {"x": room[:count]}))
            futures[-1].add_done_callback(ended.append)
            room[:], feeds["i"][:] = np.nan, 1
    assert ended == futures
    for seed, count in enumerate(counts):
        assert_rows(futures[seed].result(0), rows(seed, count))


def test_real_errors_reach_their_own_futures(backend):
    with Session(onnx_model(ROWS), [backend]) as session:
        bad_index, bad_type = {"i": np.array([0, LARGE])}, {"x": np.zeros((1, 1024))}
        changes = [{}, bad_index, {}, bad_type, {}, bad_index, bad_index, {}]
        futures = [session.run_async(rows(seed) | x) for seed, x in enumerate(changes)]
    for seed, (future, change) in enumerate(zip(futures, changes, strict=True)):
        if change:
            with pytest.raises(InputError, match="float32" if change is bad_type else "Gather"):
                future.result(0)
        else:
            assert_rows(future.result(0), rows(seed))


@pytest.mark.parametrize(
    ("body", "options"),
    [
        ("y = Identity(x)", {}),
        ("s = Softmax(x) y = Neg(s)", {"placement": {"Softmax": "cpu"}}),
        ("s = Neg(x) y = Softmax(s)", {"placement": {"Softmax": "cpu"}, "executor": "parallel"}),
        ("w = Greater(x, three) z = NonZero(w) y = Cast<to=1>(z)", {}),
        ("w = Greater(x, many) z = NonZero(w) y = Cast<to=1>(z)", {}),
        (
            """y = Loop(trips, "", x) <body = b (int64 i, bool go, float[a,b] v)
                => (bool on, float[a,b] w) { on = Identity(go) w = Add(v, x) }>""",
            {},
        ),
    ],
    ids=["input", "host-first", "host-last", "segments", "nothing", "loop"],
)
def test_any_model_gives_what_run_gives(kernel_backend, body, options):
    numbers = {"three": np.float32(3), "many": np.float32(99), "trips": np.int64(3)}
    model = onnx_model(f"(float[80,1024] x) => (float[a,b] y) {{ {body} }}", **numbers)
    with Session(model, [kernel_backend], **options) as session:
        given = [{"x": normal(80, 1024, seed=seed)} for seed in range(3)]
        futures = list(map(session.run_async, given))
        for future, feeds in zip(futures, given, strict=True):
            np.testing.assert_array_equal(future.result(PATIENCE)["y"], session.run(feeds)["y"])


def test_real_uploads_need_not_wait_for_the_run_before(kernel_backend, gate, monkeypatch):
    session, uploaded = Session(onnx_model(NEGATION), [kernel_backend]), threading.Semaphore(0)
    write = staging.StagedCopies._write_in_pieces
    monkeypatch.setattr(
        staging.StagedCopies, "_write_in_pieces", lambda *x: write(*x) or uploaded.release()
    )
    given = [{"x": rows(seed)["x"]} for seed in range(3)]
    with ThreadPoolExecutor(2) as pool:
        futures = [pool.submit(session.run, given[0])]
        assert gate.reached.wait(PATIENCE)
        futures += [pool.submit(session.run, given[1]), session.run_async(given[2])]
        assert uploaded.acquire(timeout=PATIENCE)
        assert uploaded.acquire(timeout=PATIENCE)
        gate.opened.set()
    for future, feeds in zip(futures, given, strict=True):
        np.testing.assert_array_equal(future.result(PATIENCE)["y"], -feeds["x"])


def test_real_uploads_of_a_cancelled_run_spoil_no_other(kernel_backend, gate):
    with Session(onnx_model(ROWS), [kernel_backend]) as session:
        futures = [session.run_async(rows(seed)) for seed in range(3)]
        assert futures[1].cancel()
        gate.opened.set()
        futures += [session.run_async(rows(seed)) for seed in range(3, 6)]
    for seed in (0, 2, 3, 4, 5):
        assert_rows(futures[seed].result(0), rows(seed))


def test_real_threads_share_a_session(backend):
    session = Session(onnx_model(ROWS), [backend])

    def work(seed):
        feeds = rows(seed, [LARGE, 2, 100][seed % 3])
        if seed % 7 == 0:
            with pytest.raises(InputError, match="Gather"):
                session.run(feeds | {"i": np.array([0, LARGE])})
        outputs = session.run(feeds) if seed % 4 else session.run_async(feeds).result(PATIENCE)
        assert_rows(outputs, feeds)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(36)))


def test_the_queue_is_bounded_and_close_waits(gate):
    session, futures = summing(), []

    def submit():
        futures.extend(add(session, 1) for _ in range(MOST_RUNS + 2))
        session.close()

    (caller := threading.Thread(target=submit)).start()
    assert gate.reached.wait(PATIENCE)
    while len(futures) < MOST_RUNS:
        caller.join(0.01)
    caller.join(0.2)
    assert len(futures) == MOST_RUNS
    gate.opened.set()
    caller.join(PATIENCE)
    assert [-x.result(0)["y"].item() for x in futures] == list(range(1, MOST_RUNS + 3))
    for use in (lambda: add(session, 1), lambda: session.empty(3)):
        with pytest.raises(InputError, match="closed"):
            use()


def test_state_follows_the_order_of_the_calls(backend):
    with summing(backend) as session:
        futures = [add(session, 1), add(session, 2)]
        assert session.run({"x": [4.0]})["y"] == -7
        futures.append(add(session, 8))
        session.reset()
        futures.append(add(session, 16))
        assert list(map(total, futures)) == [1, 3, 15, 16]


def test_a_run_with_no_output_but_its_state_reports_its_own_bad_index(backend):
    graph = "(float[4] x, int64[1] i, float[1] past) => (float[1] now) {"
    model = onnx_model(graph + " picked = Gather(x, i) now = Add(past, picked) }")
    with Session(model, [backend], state={"past": "now"}) as session:
        futures = [session.run_async({"x": normal(4), "i": [i]}) for i in (0, 9, 1)]
    assert [type(x.exception(0)) for x in futures] == [type(None), InputError, type(None)]


def test_a_cancelled_run_leaves_the_state_alone(gate):
    session = summing()
    first, second, third = (add(session, number) for number in (1, 2, 4))
    assert gate.reached.wait(PATIENCE)
    assert (first.cancel(), second.cancel()) == (False, True)
    gate.opened.set()
    assert (total(first), total(third)) == (1, 5)
    with pytest.raises(CancelledError):
        second.result()


def test_a_callback_may_run_queue_wait_and_close(gate):
    session, seen, ended = summing(), [], threading.Event()

    def callback(_):
        seen.append(-session.run({"x": [10.0]})["y"].item())
        more = [add(session, 100) for _ in range(MOST_RUNS + 1)]
        seen.append(-more[0].result()["y"].item())
        session.close()
        seen.append(all(future.done() for future in more))
        ended.set()

    futures = [add(session, 1) for _ in range(MOST_RUNS)]
    futures[0].add_done_callback(callback)
    gate.opened.set()
    assert ended.wait(PATIENCE)
    assert seen == [MOST_RUNS + 10, MOST_RUNS + 110, True]


def test_a_callback_that_exits_stops_no_later_run(gate, caplog):
    session = summing()

    def leave(_):
        raise SystemExit

    add(session, 1).add_done_callback(leave)
    gate.opened.set()
    assert total(add(session, 2)) == 3
    assert "callback" in caplog.text


def test_a_dropped_session_finishes_its_runs_and_ends_its_threads(gate):
    session = summing()
    future, alive = add(session, 5), weakref.ref(session)
    threads = [worker.thread for worker in session._async_runs._threads]
    del session
    gate.opened.set()
    assert total(future) == 5
    del future
    for thread in threads:
        gc.collect()
        thread.join(PATIENCE)
        assert not thread.is_alive()
    assert alive() is None


def test_device_arrays_follow_the_callers_stream_and_report_their_own_errors():
    session, cupy = (
        Session(onnx_model(ROWS), [require_backend("cuda")]),
        pytest.importorskip("cupy"),
    )
    with cupy.cuda.Stream(non_blocking=True):
        x, futures = cupy.empty((LARGE, 1024), np.float32), []
        for seed in range(6):
            x[:] = cupy.asarray(rows(seed)["x"])
            bad = {"i": np.array([0, LARGE])} if seed == 3 else {}
            futures.append(session.run_async(rows(seed) | bad | {"x": x}))
    assert isinstance(futures[3].exception(PATIENCE), InputError)
    for seed in (0, 1, 2, 4, 5):
        outputs = futures[seed].result(PATIENCE)
        assert_rows({name: y.get() for name, y in outputs.items()}, rows(seed))
