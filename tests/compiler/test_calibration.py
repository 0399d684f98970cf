"""Calibration, on absent GPUs whose tiles take the time that other rates predict."""

import json

import pytest

import gpurt
from gpurt.backends.base import BackendOptions
from gpurt.backends.gpu.gemm import cooperative, vec4
from gpurt.cli.main import main
from gpurt.compiler.tuning import calibration
from tests import absent_devices
from tests.small_models import run_json
from tests.support import normal, plans_of

GPU = "Vulkan GPU"
DEVICE = absent_devices.GPUS[GPU]
# Unlike any guess: a second launch is very dear, and so are large tiles' stores.
TRUTH = {
    cooperative.COOPERATIVE: {"second_launch": 60e3, "store": 200.0, "multiply": 1.0},
    vec4.VEC4: {"second_launch": 60.0},
}


def true_seconds(task):
    rates = task.family.guessed_rates(DEVICE)._replace(**TRUTH[task.family])
    return 1e-6 * task.family.microseconds(task.gemm, task.tile, DEVICE, rates)


@pytest.fixture(autouse=True)
def rates_file(monkeypatch, tmp_path):
    monkeypatch.setenv("GPURT_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(calibration, "time_tasks", lambda _, tasks: list(map(true_seconds, tasks)))
    monkeypatch.setattr(absent_devices.GpuBackend, "prepare", lambda *arguments: None)
    monkeypatch.setattr(absent_devices.GpuBackend, "record", lambda *arguments: lambda: None)
    absent_devices.install(monkeypatch, GPU)
    return tmp_path / "rates-v1.json"


def chosen():
    """For a GEMM that is not among the calibration's layers."""
    b = gpurt.GraphBuilder()
    y = b.matmul(b.input("x", (24, 4096)), b.constant(normal(4096, 48)))
    (plan,) = plans_of(gpurt.Session(b.build({"y": y}), ["vulkan"], "fp16"))
    return plan.steps[-1].task


def test_measured_rates_rank_the_tiles_of_every_later_model(rates_file, capsys):
    before = chosen()
    rows = run_json(capsys, "tune", "--calibrate", "--backend", "vulkan")[1]["calibrations"]
    assert [row["family"] for row in rows] == ["cooperative", "vec4"]
    assert all(row["loss_after"] < 0.03 < row["loss_before"] for row in rows)
    assert true_seconds(chosen()) < 0.6 * true_seconds(before)

    content = json.loads(rates_file.read_text())
    (families,) = content["devices"].values()
    for damage in ({"multiply": -1.0}, {"multiply": "fast"}, {"unknown": 1.0}):
        spoilt = {"cooperative": families["cooperative"] | damage}
        devices = dict.fromkeys(content["devices"], spoilt)
        rates_file.write_text(json.dumps(content | {"devices": devices}))
        assert chosen().name == before.name


def test_only_a_gpu_can_be_calibrated(capsys):
    assert main(["tune", "--calibrate", "--backend", "cpu"]) == 2
    assert "cpu is not a GPU" in capsys.readouterr().err


def test_a_workstation_is_not_taken_for_an_h100():
    def multiply(gpu):
        device = absent_devices.absent_backend(gpu, BackendOptions()).target.device
        return cooperative.COOPERATIVE.guessed_rates(device).multiply

    assert multiply("T4") > 4 * multiply("OpenCL GPU")
