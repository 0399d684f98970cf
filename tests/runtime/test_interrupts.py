"""After Ctrl-C the next run is right, and a forked child gets an error instead of a hang.

The signals are real, so each scenario has a process of its own, which runs this file.
"""

import functools
import itertools
import multiprocessing
import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np
import pytest

import gpurt
from gpurt.backends import registry
from tests.runtime.test_staging import use_tiny_pieces
from tests.support import assert_close, normal, onnx_model, require_backend

ROOT = Path(__file__).parents[2]
MODEL = """(float[n,8] x, int64[2] i) => (float[2,8] y) {
    h = MatMul(x, w) s = Softmax(h) t = Add(s, h) y = Gather(t, i) }"""
BAD_INDICES = np.array([0, 99])
COPYING = ("staging", "host_copies", "uploads", "overlapped", "async_runs", "session")


def in_a_process(scenario, *arguments):
    command = [sys.executable, "-m", "tests.runtime.test_interrupts", scenario.__name__, *arguments]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr
    assert "Validation Error" not in done.stdout, done.stdout


def feeds(seed, rows=4):
    return {"x": normal(rows, 8, seed=seed), "i": np.array([seed % rows, 1])}


def opened(backend, executor="linear"):
    placement = {"Softmax": "cpu"} if executor == "parallel" else None
    model = onnx_model(MODEL, w=(8, 8))
    return gpurt.Session(model, [backend], placement=placement, executor=executor)


def interrupted(run, point, counts):
    """Sends SIGINT at that one of the calls and returns that `counts`. False if there are fewer."""
    left = itertools.count(point, -1)

    def watch(frame, event, argument):
        if event in ("call", "c_return", "return") and counts(frame, event) and next(left) == 0:
            sys.setprofile(None)
            signal.raise_signal(signal.SIGINT)

    try:
        sys.setprofile(watch)
        run()
    except (KeyboardInterrupt, gpurt.InputError):
        pass
    finally:
        sys.setprofile(None)
    return next(left) < 0


def at_every_call(backend, executor):
    session, reference = opened(backend, executor), opened("cpu")
    expected = [reference.run(feeds(seed)) for seed in range(3)]
    session.run(feeds(0))
    # Neither its values nor its fault may reach the next run.
    doomed = feeds(3) | ({} if backend == "cuda" else {"i": BAD_INDICES})
    for point in itertools.count():
        if not interrupted(lambda: session.run(doomed), point, lambda frame, event: True):
            break
        assert_close(session.run(feeds(point % 3)), expected[point % 3])
    assert point > 50


def while_loading(backend):
    """A first run uploads the constants, and records."""

    def is_an_upload(frame, event):
        return event == "call" and frame.f_code.co_name in ("write_bytes", "clear", "submit")

    expected = opened("cpu").run(feeds(1))
    for point in itertools.count():
        with opened(backend) as session:
            if not interrupted(lambda: session.run(feeds(0)), point, is_an_upload):
                break
            assert_close(session.run(feeds(1)), expected)
    assert point > 0


def at_random_times(backend):
    """From another thread, so that the signal also meets a run that waits for its device."""
    session, reference = opened(backend), opened("cpu")
    given = [feeds(seed, 2048) for seed in range(2)]
    expected = reference.run(given[1])
    session.run(given[0])
    for delay in np.random.default_rng(0).uniform(0, 0.003, 50):
        sender = threading.Timer(delay, os.kill, [os.getpid(), signal.SIGINT])
        try:
            sender.start()
            give_up = time.monotonic() + 1  # Python drops a signal that meets a finalizer
            while time.monotonic() < give_up:
                session.run(given[0])
            sender.join()
        except KeyboardInterrupt:
            pass
        assert_close(session.run(given[1]), expected)


def while_threads_copy(backend):
    """In `run` and in `run_async`, whose earlier futures must still end."""
    with pytest.MonkeyPatch.context() as patch:
        use_tiny_pieces(patch)
        patch.setattr("gpurt.runtime.uploads.DIRECT_BYTES", 1000)
        session = gpurt.Session(
            onnx_model("(float[n] x) => (float[n] y) { y = Neg(x) }"), [backend]
        )
        given = [{"x": normal(900, seed=seed)} for seed in range(3)]
        session.run_async(given[0]).result()

        def is_ours(frame, event):
            return Path(frame.f_code.co_filename).stem in COPYING

        for call in (session.run, session.run_async):
            for point in itertools.count():
                earlier = session.run_async(given[0])
                if not interrupted(functools.partial(call, given[1]), point, is_ours):
                    break
                assert_close(session.run(given[2]), {"y": -given[2]["x"]}, 0)
                assert_close(earlier.result(120), {"y": -given[0]["x"]}, 0)
            assert point > 5
        session.close()


def slow_to_launch(backend):
    session, launch = opened(backend), gpurt.Session._launch
    session.run(feeds(0))
    session._launch = lambda run: time.sleep(0.2) or launch(session, run)
    return session


def exits(backend, path):
    future = slow_to_launch(backend).run_async(feeds(1))
    future.add_done_callback(lambda done: np.save(path, done.result()["y"]))


def forked_in_a_stream(backend):
    idle, busy, release = opened("cpu"), opened(backend), threading.Event()
    expected = idle.run_async(feeds(0)).result()
    idle._async_runs._threads.collector.wait()
    runner, reached = busy._open_runner(), threading.Event()
    run = runner.run
    runner.run = lambda *given: reached.set() or (release.wait() and run(*given))
    future = busy.run_async(feeds(0))
    reached.wait()

    def child():
        for use in (future.result, lambda: busy.run(feeds(0)), lambda: busy.run_async(feeds(0))):
            with pytest.raises(gpurt.Error, match="fork"):
                use()
        busy.close()
        assert_close(idle.run_async(feeds(0)).result(), expected, 0)

    assert exit_code_of(child) == 0
    release.set()
    assert_close(future.result(), expected)


def exit_code_of(child):
    process = multiprocessing.get_context("fork").Process(target=child, daemon=True)
    process.start()
    process.join(120)
    return process.exitcode


def forked(backend):
    session = opened(backend)
    expected = session.run(feeds(0))
    registry.default_backends()

    def child():
        for use in (
            lambda: session.run(feeds(1)),
            lambda: session.run_async(feeds(1)).result(),
            lambda: session.run_async(feeds(1, 1 << 14)).result(),
            lambda: session.empty(1 << 20),
            lambda: opened(backend),
            gpurt.devices,
        ):
            with pytest.raises(gpurt.DeviceError, match="spawn"):
                use()
        session.close()
        assert_close(opened("cpu").run(feeds(0)), expected)

    assert exit_code_of(child) == 0
    assert_close(session.run(feeds(0)), expected, 0)
    forked_in_a_stream(backend)


def interrupts(backend):
    at_every_call(backend, "linear")
    if backend in ("cuda", "opencl"):  # the threads are the same for all, and Vulkan's is slow
        at_every_call(backend, "parallel")
    at_random_times(backend)
    while_loading(backend)
    while_threads_copy(backend)


@pytest.mark.parametrize("name", ["cpu", *registry.GPU_APIS])
def test_real_signals_leave_the_next_run_right(name):
    in_a_process(interrupts, require_backend(name))


@pytest.mark.skipif(not hasattr(os, "fork"), reason="there is no fork here")
@pytest.mark.parametrize("name", registry.GPU_APIS)
def test_real_forks_are_told_to_spawn(name):
    in_a_process(forked, require_backend(name))


@pytest.mark.parametrize("name", ["cpu", *registry.GPU_APIS])
def test_real_exits_wait_for_queued_runs(name, tmp_path):
    in_a_process(exits, require_backend(name), tmp_path / "y.npy")
    assert_close({"y": np.load(tmp_path / "y.npy")}, opened("cpu").run(feeds(1)))


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
    globals()[sys.argv[1]](*sys.argv[2:])
