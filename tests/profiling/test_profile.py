import csv
import dataclasses
import json
import time

import numpy as np
import pytest

import gpurt
from gpurt.profiling import clock, exports, roofline, timer
from gpurt.profiling.results import Slice
from tests.small_models import network, run_json, small_profile
from tests.support import plans_of


def test_a_row_for_each_step_of_the_plan(backend):
    profile = gpurt.profile(network(), backends=[backend])
    (plan,) = plans_of(gpurt.Session(network(), backends=[backend]))
    assert [(row.name, row.op, row.nodes) for row in profile.steps] == [
        (step.name, step.op, step.source_names) for step in plan.steps
    ]
    assert all(0 <= row.us <= row.p95_us for row in profile.steps)
    assert min(profile.total_us, profile.linear_us, profile.device_us, profile.end_to_end_us) > 0

    conv = next(row for row in profile.steps if row.name == "conv" and row.op == "conv")
    pixels = 13 * 13
    assert conv.flops == pixels * 16 * (2 * 8 * 9 + 2)
    assert conv.bytes == 4 * (pixels * 8 + 16 * 8 * 9 + 16 + pixels * 16)
    (device,) = profile.devices.values()
    least = max(conv.flops / device.gflops["fp32"], conv.bytes / device.gbytes) / 1e3
    assert conv.roofline_us == pytest.approx(least)
    assert {row.bound for row in profile.steps} <= {"memory", "compute", "launch"}

    launches = [x for row in profile.steps for x in row.launches]
    assert all(bool(row.launches) == (backend != "cpu") for row in profile.steps)
    assert all(x.grid > 0 and x.workgroup > 0 for x in launches)
    if backend in ("cuda", "opencl"):
        assert max(x.shared_bytes for x in launches) >= 256
    assert all((x.spilled_bytes or 0) < 1024 for x in launches)
    if backend == "cuda":
        assert all(0 < x.registers < 256 and 0 < x.occupancy <= 1 for x in launches)


@pytest.mark.parametrize(
    ("seconds", "memory", "compute", "bound"),
    [(9, 5, 2, "memory"), (9, 2, 5, "compute"), (2, 0.1, 0.2, "launch"), (99, 0.1, 0.2, "compute")],
)
def test_a_step_is_bound_by_its_longest_least_time(seconds, memory, compute, bound):
    """A step that takes as long as 99 launches is not slow because of its one."""
    assert roofline.bound_of(seconds, memory, compute, launch=1) == bound


def test_parts_that_do_not_add_up_are_pointed_out():
    sound = dataclasses.replace(small_profile(), linear_us=1200, host={"waiting": 3.1})
    assert "add up" not in str(sound)
    assert "rows add up to 202%" in str(dataclasses.replace(sound, linear_us=600))
    assert "phases add up to 50%" in str(dataclasses.replace(sound, end_to_end_us=6.2))


def test_transfers_are_rows(kernel_backend):
    profile = gpurt.profile(network(), backends=[kernel_backend], placement={"MaxPool": "cpu"})
    transfers = [row for row in profile.steps if row.variant == "transfer"]
    assert [(row.op, row.backend) for row in transfers] == [
        ("permute", "cpu"),
        ("permute", kernel_backend),
    ]
    assert all(row.us > 0 for row in transfers)


@pytest.mark.parametrize(("window", "lead"), [(1, 1), (2, 1), (2, 8), (32, 8)])
def test_small_steps_are_timed_by_their_prefixes(window, lead, monkeypatch):
    """On a pretend GPU, where starting a recording costs 10 us and step i costs i + 1."""
    session = gpurt.Session(network(), backends=["cpu"])

    def execute(loaded, values):
        (backend,) = loaded.plan.backends.values()
        costs = {step.task: i + 1 for i, step in enumerate(loaded.plan.steps)}
        ran, whole = [], []

        def feed(values):
            whole.append(len(ran) == len(costs))
            ran.clear()

        def replay(tasks):
            if costs[tasks[0]] == 1:
                assert ran or len(tasks) == len(costs) or whole[-1], "the caches hold a prefix"
                ran.clear()
            ran.extend(map(costs.get, tasks))
            assert ran == list(range(1, len(ran) + 1)), "a step did not follow its predecessors"
            return 1e-6 * (10 + sum(map(costs.get, tasks)))

        backend.info = dataclasses.replace(backend.info, is_gpu=True)
        backend.record = lambda tasks, after=None: lambda: replay(tasks)
        backend.time = lambda replay: replay()
        loaded.feed, loaded.replay = feed, lambda: 0
        times = clock.Stopwatch(loaded, values).times(rounds=1, seconds=1)
        assert 1e6 * times.medians == pytest.approx([11, *range(2, len(costs) + 1)])
        assert times.medians.sum() == pytest.approx(times.linear[0])
        return loaded.fetch()

    monkeypatch.setattr(clock, "_WINDOW", window)
    monkeypatch.setattr(clock, "_LEAD", lead)
    session._run({"x": np.zeros((1, 8, 13, 13), np.float32)}, execute)


def test_a_head_start_is_not_timed(kernel_backend):
    with gpurt.Session(network(), [kernel_backend]) as session:
        backend = session._runner.compiler.backends[kernel_backend]
        clock = timer.HeadStartTimer(backend)
        spin, spins = clock._spin, []
        clock._spin = lambda: spins.append(spin())

        def timed_share():
            clock._queueing[spin], began = 6 * clock._spin_seconds, time.perf_counter()
            return clock.time(spin) / (time.perf_counter() - began)

        assert 0 < min(timed_share() for _ in range(5)) < 0.5
        assert len(spins) > 5 * 18


def test_the_command_and_its_files(model_file, tmp_path, capsys):
    files = {kind: tmp_path / f"profile.{kind}" for kind in ("csv", "trace", "html")}
    options = [word for kind, path in files.items() for word in (f"--{kind}", path)]
    status, result = run_json(capsys, "profile", model_file, "--backend", "cpu", *options)
    times = [step["us"] for step in result["steps"]]
    assert (status, result["total_us"]) == (0, pytest.approx(sum(times)))
    assert sum(step["share"] for step in result["steps"]) == pytest.approx(1)

    with files["csv"].open(encoding="utf-8-sig", newline="") as file:
        assert [float(row["us"]) for row in csv.DictReader(file)] == times
    events = [e for e in json.loads(files["trace"].read_text())["traceEvents"] if e["ph"] == "X"]
    assert [(e["name"], e["ts"], e["dur"]) for e in events] == [
        (x["name"], x["start_us"], x["us"]) for x in result["timeline"]
    ]
    assert "PASS" in files["html"].read_text("utf-8")


def test_by_op():
    rows = small_profile().by_op().steps
    assert [(row.name, row.calls, row.us) for row in rows] == [("conv", 2, 1010), ("pool", 1, 200)]


def test_a_spreadsheet_runs_no_name():
    lines = exports.as_csv(small_profile('=HYPERLINK("x")\n,')).splitlines(keepends=True)
    row = next(csv.DictReader(lines))
    assert (row["name"], row["op"]) == ('\'=HYPERLINK("x")\n,', "conv")
    assert row["nodes"].startswith("'=")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format": 2}, "has format 2"),
        ({"steps": [{}]}, "damaged"),
        ({"model": 3}, "damaged"),
        ({"host": {"launch": "1"}}, "damaged"),
        ({"timeline": [vars(Slice("host", "", 3, 0, 1))]}, "its timeline"),
    ],
)
def test_a_damaged_profile_is_refused(change, message, tmp_path):
    (tmp_path / "a.json").write_text(json.dumps(small_profile().to_dict() | change))
    with pytest.raises(gpurt.InputError, match=message):
        exports.read_profile(tmp_path / "a.json")
