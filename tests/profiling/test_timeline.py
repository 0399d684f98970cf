"""The host's phases, and the trace of one run."""

import itertools
import json
import time

import numpy as np
import pytest

import gpurt
from gpurt.backends import tracing
from gpurt.profiling import exports, host, timeline
from gpurt.profiling.run import profile_session
from gpurt.runtime import runner, session
from tests.small_models import network, run_json
from tests.support import normal, onnx_model

FEEDS = {"x": normal(1, 8, 13, 13)}
DELAY = 0.01


def delay(monkeypatch, owner, name):
    function = getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *x, **y: time.sleep(DELAY) or function(*x, **y))


@pytest.mark.parametrize("phase", ["checks", "planning"])
def test_a_delay_shows_in_its_phase(phase, monkeypatch):
    clock = host.HostClock(gpurt.Session(network(), ["cpu"]), FEEDS)
    slowed = {"checks": (session, "checked_feeds"), "planning": (runner.Runner, "load")}
    delay(monkeypatch, *slowed[phase])
    assert clock.microseconds()[phase] >= 0.99e6 * DELAY


def test_the_phases_cover_a_run_and_leave_no_timer_behind(kernel_backend):
    with gpurt.Session(network(), [kernel_backend]) as opened:
        expected = opened.run(FEEDS)["y"]
        backend = opened._runner.compiler.backends[kernel_backend]
        owners = (opened, opened._runner, backend, backend.queue)
        intervals = host.HostClock(opened, FEEDS).run()
        assert all(a.end == b.start for a, b in itertools.pairwise(intervals))
        phases = list(dict.fromkeys(x.phase for x in intervals))
        assert phases == ["checks", "planning", "staging", "copies", "launch", "waiting"]

        timeline.time_runs(opened, FEEDS, rounds=1, seconds=0)
        shadows = [name for x in owners for name in vars(x) if callable(getattr(type(x), name, 0))]
        assert (shadows, backend.queue.trace) == ([], None)
        np.testing.assert_array_equal(opened.run(FEEDS)["y"], expected)


def test_the_phases_are_those_of_a_real_run_of_the_usual_length():
    """Each phase's own median is 1."""
    runs = [{"a": 9, "b": 1, "c": 1}, {"a": 1, "b": 9, "c": 1}, {"a": 1, "b": 1, "c": 9}]
    runs += [dict.fromkeys("abc", 1), {"a": 1, "b": 1, "c": 500}]
    assert sum(host.typical(runs, total=12).values()) == 11
    assert host.typical(runs, total=400) == runs[-1]


def test_bench_breaks_the_run_down(model_file, capsys):
    _, result = run_json(capsys, "bench", model_file, "--backend", "cpu", "--runs", 3)
    assert list(result["host"]) == list(host.PHASES)
    assert min(result["host"][phase] for phase in ("checks", "planning", "staging", "numpy")) > 0


def test_a_devices_clock_is_set_by_its_promptest_work(monkeypatch):
    monkeypatch.setattr(tracing.time, "perf_counter_ns", iter([100, 110]).__next__)
    trace = tracing.Trace(finish=lambda: None)
    trace.add(lambda: [tracing.Span("copies", "upload", 5000, 5040)])
    trace.add(lambda: [tracing.Span("stream 0", "kernel", 5040, 5070)])
    assert [(x.start, x.end) for x in trace.take()] == [(100, 140), (140, 170)]


def tracks_of(profile):
    """By name, each with its events in order. Perfetto drops events that overlap in part."""
    events = json.loads(exports.as_trace(profile))["traceEvents"]
    names = {e["tid"]: e["args"]["name"] for e in events if e["name"] == "thread_name"}
    slices = sorted((e for e in events if e["ph"] == "X"), key=lambda e: (e["ts"], e["dur"]))
    tracks = {name: [e for e in slices if e["tid"] == tid] for tid, name in names.items()}
    for a, b in (pair for track in tracks.values() for pair in itertools.pairwise(track)):
        assert round(1e3 * (a["ts"] + a["dur"])) <= round(1e3 * b["ts"]), (a, b)
    return tracks


def end(event):
    return event["ts"] + event["dur"] - 1e-6


def test_the_trace_is_one_run(kernel_backend):
    with gpurt.Session(network(), [kernel_backend]) as opened:
        profile = profile_session(opened, FEEDS, "model", rounds=1)
    tracks = tracks_of(profile)
    on_host, copies = tracks.pop("host"), tracks.pop(f"{kernel_backend} copies")
    assert all(name.startswith(f"{kernel_backend} stream ") for name in tracks)
    kernels = [event for track in tracks.values() for event in track]
    assert sorted(e["name"] for e in kernels) == sorted(
        row.name for row in profile.steps for _ in row.launches
    )
    upload, download = copies[0], copies[-1]
    assert (upload["name"], download["name"]) == ("host to device", "device to host")
    launch = next(e for e in on_host if e["name"] == "launch")
    assert max(launch["ts"], end(upload)) <= min(e["ts"] for e in kernels)
    assert max(map(end, kernels)) <= download["ts"]
    assert end(download) <= end(on_host[-1])


@pytest.mark.parametrize("executor", ["linear", "parallel"])
def test_a_step_on_the_host_lies_between_those_on_the_device(executor, kernel_backend):
    options = {"placement": {"GlobalAveragePool": "cpu"}, "executor": executor}
    with gpurt.Session(network(), [kernel_backend], **options) as opened:
        profile = profile_session(opened, FEEDS, "model", rounds=1)
    ran = {e["name"]: (name, e) for name, track in tracks_of(profile).items() for e in track}
    (_, conv), (track, mean), (_, softmax) = (ran[name] for name in ("conv", "mean", "softmax"))
    assert track.startswith("host")
    assert end(conv) <= mean["ts"] <= end(mean) <= softmax["ts"]


def test_a_loops_step_has_one_row_and_a_slice_for_each_trip(backend):
    model = onnx_model(
        """(float[4] x) => (float[4] y) {
            y = Loop(n, "", x) <body = b (int64 i, bool go, float[4] v) => (bool on, float[4] w) {
                on = Identity(go)
                [turn] w = Sin(v)
            }>
        }""",
        n=np.int64(7),
    )
    with gpurt.Session(model, [backend]) as opened:
        profile = profile_session(opened, {"x": normal(4)}, "model", rounds=1)
    assert sum(row.calls for row in profile.steps if "turn" in row.nodes) == 7
    events = [event for track in tracks_of(profile).values() for event in track]
    assert sum("turn" in e.get("args", {}).get("nodes", ()) for e in events) == 7
