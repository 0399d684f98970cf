"""The files that release dfeff49 wrote still open and apply. make.py says how they were made."""

import json
import shutil

import pytest

from gpurt.cli.main import main
from gpurt.frontends.onnx.ir_nodes import op_from
from tests.absent_devices import GPUS
from tests.released import scenarios
from tests.released.scenarios import FILES
from tests.small_models import run_json

RENAMED = {
    "quads": "vec4",
    "matrix units": "cooperative",
    "in turns": "ping-pong",
    "in pairs": "multicast",
}
FAILURES = sorted(scenarios.failing_models())


def stored(name):
    return json.loads((FILES / name).read_text())


def todays(name):
    for old, new in RENAMED.items():
        name = name.replace(old, new)
    return name


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("GPURT_CACHE_DIR", str(tmp_path))
    return tmp_path


@pytest.mark.parametrize(("gpu", "precision"), scenarios.TUNED)
def test_tunings_select_the_same_variants(gpu, precision, cache, monkeypatch):
    shutil.copy(FILES / "tunings-v1.json", cache)
    tuned = stored("tuned_variants.json")[f"{gpu}, {precision}"]
    chosen = scenarios.variants(gpu, precision, monkeypatch)
    expected = {step: todays(name) for step, name in tuned.items()}
    if precision and GPUS[gpu].cooperative_matrix:
        # Their fp32 inputs are now converted for matrix units, so they are other steps.
        assert chosen["stem conv"].startswith("cooperative")
        expected["stem conv"] = chosen["stem conv"]
        expected |= {step: "cooperative 64x64" for step in tuned if "_product attention" in step}
    assert {step: chosen.get(step) for step in tuned} == expected


def test_the_tunings_cover_every_family():
    names = {
        name for device in stored("tunings-v1.json")["devices"].values() for name in device.values()
    }
    for word in (*RENAMED, "wgmma", "mma", "split", "sliding", "shallow", "depthwise", "queries"):
        assert any(f" {word} " in f" {name} " for name in names), word


@pytest.mark.parametrize(("gpu", "precision"), scenarios.TIMED)
def test_timings_are_not_measured_again(gpu, precision, cache, monkeypatch):
    shutil.copy(FILES / "timings-v1.json", cache)
    model = scenarios.network()
    steps = scenarios.steps_of(model, gpu, precision, monkeypatch, "cpu", scheduler="measured")
    assert any("measured" in step.node.reason for step in steps)
    now, before = json.loads((cache / "timings-v1.json").read_text()), stored("timings-v1.json")
    if not (precision and GPUS[gpu].cooperative_matrix):
        assert now == before
    # Otherwise a new kernel and its format are measured, and their plans race the old ones again.
    for device, entries in before["devices"].items():
        for key in (key for key in entries if not key.startswith("plan")):
            assert all(point in now["devices"][device][key] for point in entries[key])


def test_ops_open_and_keep_the_reprs_that_keys_are_made_of():
    reprs = stored("ops.json")
    assert [repr(op_from(text)) for text in reprs] == list(reprs.values())


def validated(op, capsys, *options):
    folder = FILES / "failures" / op
    return run_json(
        capsys, "validate", folder / "model.onnx", "--input", folder / "inputs.npz", *options
    )


@pytest.mark.parametrize("op", FAILURES)
def test_a_saved_failure_means_what_it_did(op, capsys):
    expected = FILES / "failures" / op / "expected.npz"
    status, found = validated(op, capsys, "--backend", "cpu", "--expect", expected)
    assert status == 0
    assert all(y["expected_error"] < 1e-6 for y in found["outputs"])


@pytest.mark.parametrize("op", FAILURES)
def test_a_saved_failure_reproduces(op, kernel_backend, tmp_path, capsys):
    kernels = scenarios.lazy_kernels(op, tmp_path)
    status, found = validated(op, capsys, "--backend", kernel_backend, "--kernels", kernels)
    assert status == 1
    failed = [(step["op"], step["fault"]["kind"]) for step in found["steps"] if not step["ok"]]
    assert failed == [(op, "unwritten")]


def includes(new, old):
    """Whether JSON is the same, but for added keys."""
    if isinstance(old, dict):
        return all(key in new and includes(new[key], old[key]) for key in old)
    if isinstance(old, list):
        return len(new) == len(old) and all(map(includes, new, old))
    return new == (pytest.approx(old) if isinstance(old, float) else old)


def test_a_profile_gives_the_same_trace(tmp_path, capsys):
    status, shown = run_json(capsys, "profile", FILES / "profile.json", "--trace", tmp_path / "t")
    assert status == 0
    assert includes(shown, stored("profile.json"))
    assert includes(json.loads((tmp_path / "t").read_text()), stored("trace.json"))


def test_a_profile_compares_with_a_new_one(tmp_path, capsys):
    (model := tmp_path / "network.onnx").write_bytes(scenarios.network().SerializeToString())
    options = ["--backend", "cpu", "--compare", str(FILES / "profile.json")]
    assert main(["profile", str(model), *options]) == 0
    rows = capsys.readouterr().out.splitlines()
    for step in stored("profile.json")["steps"]:
        assert any(step["name"] in row and f"{step['us']:,.1f}" in row for row in rows), step
