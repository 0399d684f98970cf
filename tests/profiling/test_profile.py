import csv
import dataclasses
import json

import numpy as np
import pytest

import gpurt
from gpurt.cli.main import main
from gpurt.profiling import clock, comparison, exports
from tests.small_models import network, run_json, small_profile
from tests.support import onnx_model, plans_of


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


def test_transfers_are_rows(kernel_backend):
    profile = gpurt.profile(network(), backends=[kernel_backend], placement={"MaxPool": "cpu"})
    transfers = [row for row in profile.steps if row.variant == "transfer"]
    assert [(row.op, row.backend) for row in transfers] == [
        ("permute", "cpu"),
        ("permute", kernel_backend),
    ]
    assert all(row.us > 0 for row in transfers)


def test_a_loop_has_one_row_for_each_step_of_its_body():
    model = onnx_model(
        """(float[4] x) => (float[4] y) {
            y = Loop(n, "", x) <body = b (int64 i, bool go, float[4] v) => (bool on, float[4] w) {
                on = Identity(go)
                [turn] w = Sin(v)
            }>
        }""",
        n=np.int64(7),
    )
    rows = [row for row in gpurt.profile(model, backends=["cpu"]).steps if "turn" in row.nodes]
    assert sum(row.calls for row in rows) == 7


@pytest.mark.parametrize(("window", "lead"), [(1, 1), (2, 1), (2, 8), (32, 8)])
def test_small_steps_are_timed_by_their_prefixes(window, lead, monkeypatch):
    """On a pretend GPU, where starting a recording costs 10 us and step i costs i + 1."""
    session = gpurt.Session(network(), backends=["cpu"])

    def execute(loaded, values):
        (backend,) = loaded.plan.backends.values()
        costs = {step.task: i + 1 for i, step in enumerate(loaded.plan.steps)}
        ran = []

        def replay(tasks):
            ran.extend(map(costs.get, tasks))
            assert ran == list(range(1, len(ran) + 1)), "a step did not follow its predecessors"
            return 1e-6 * (10 + sum(map(costs.get, tasks)))

        backend.info = dataclasses.replace(backend.info, is_gpu=True)
        backend.record = lambda tasks, after=None: lambda: replay(tasks)
        backend.time = lambda replay: replay()
        loaded.feed, loaded.replay = lambda values: ran.clear(), lambda: 0
        times = clock.Stopwatch(loaded, values).times(rounds=1, seconds=1)
        assert 1e6 * times.medians == pytest.approx([11, *range(2, len(costs) + 1)])
        assert times.medians.sum() == pytest.approx(times.linear[0])
        return loaded.fetch()

    monkeypatch.setattr(clock, "_WINDOW", window)
    monkeypatch.setattr(clock, "_LEAD", lead)
    session._run({"x": np.zeros((1, 8, 13, 13), np.float32)}, execute)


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


def test_steps_that_are_fused_differently_are_compared_together():
    fused, apart = small_profile(), small_profile()
    apart.steps[0].nodes.remove("relu")
    apart.steps[1].nodes.append("relu")
    pairs = comparison.pairs(fused, apart, by_op=False)
    assert [(pair.nodes, pair.first_us, pair.second_us) for pair in pairs] == [
        (["first", "relu", "pool"], 210, 210),
        (["last"], 1000, 1000),
    ]


def test_compare_with_another_precision(model_file, capsys):
    _, result = run_json(capsys, "profile", model_file, "--backend", "cpu", "--compare", "fp16")
    assert (result["precision"], result["compared_with"]["precision"]) == (None, "fp16")
    assert sum(row["first_us"] for row in result["comparison"]) == pytest.approx(result["total_us"])


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_saved_profiles_compare(encoding, tmp_path, capsys):
    saved = small_profile().to_dict()
    (tmp_path / "a.json").write_text(json.dumps(saved), encoding)
    saved["steps"][2]["us"] = 500
    (tmp_path / "b.json").write_text(json.dumps(saved))
    assert main(["profile", str(tmp_path / "a.json"), "--compare", str(tmp_path / "b.json")]) == 0
    lines = [line.split() for line in capsys.readouterr().out.splitlines()]
    assert ["last", "1,000.0", "500.0", "0.50", "500.0", "-", "last"] in lines


@pytest.mark.parametrize(
    ("change", "message"),
    [({"format": 2}, "has format 2"), ({"steps": [{}]}, "damaged"), ({"model": 3}, "damaged")],
)
def test_a_damaged_profile_is_refused(change, message, tmp_path):
    (tmp_path / "a.json").write_text(json.dumps(small_profile().to_dict() | change))
    with pytest.raises(gpurt.InputError, match=message):
        exports.read_profile(tmp_path / "a.json")
