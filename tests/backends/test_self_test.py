"""Devices that compute wrongly are found, skipped and explained."""

import json
import os
import shutil
import subprocess
import sys
from dataclasses import replace
from types import SimpleNamespace

import pytest

import gpurt
from gpurt.backends import registry, self_test
from gpurt.backends.base import DeviceInfo
from gpurt.backends.gpu.codegen import kernel_files
from gpurt.backends.gpu.codegen.dialect import Source
from gpurt.backends.probes import devices_of
from gpurt.errors import DeviceError
from tests.support import onnx_model, require_backend

RELU = "(float[2] x) => (float[2] y) { y = Relu(x) }"


def test_real_devices_pass(kernel_backend):
    assert self_test._fault(devices_of(kernel_backend)[0]) is None


@pytest.mark.parametrize(
    ("file", "right", "wrong", "said"),
    [
        ("checks/self_test.c", "LID ^ 63", "LID", "shared memory"),
        ("portable/team.h", "= scratch[LID - MEMBER", "= scratch[LID - 0 * MEMBER", "barriers"),
        ("portable/float_functions.h", "((a) / (b))", "((a) * (1.0f / (b)))", "division"),
        ("prelude/opencl.h", "vstore_half_rte((float)", "vstore_half_rtz((float)", "fp16"),
        ("prelude/opencl.h", "typedef long", "typedef nonsense", "failed to compile"),
    ],
)
def test_each_planted_fault_is_named(file, right, wrong, said, tmp_path, monkeypatch):
    device = devices_of(require_backend("opencl"))[0]
    kernels = shutil.copytree(kernel_files.BUILT_IN, tmp_path / "kernels")
    (kernels / file).write_text((kernels / file).read_text().replace(right, wrong))
    monkeypatch.setattr(kernel_files, "BUILT_IN", kernels)
    fault = self_test._fault(device)
    assert said in fault
    assert ", and " not in fault or said == "failed to compile"


class Listed:
    """Enough of a device to be listed and chosen."""

    dialect, compiler = SimpleNamespace(prelude="prelude/opencl.h"), ""

    def __init__(self, backend, is_gpu=True, is_integrated=False, fault=None):
        self.info, self.is_integrated = DeviceInfo(backend, backend.upper(), is_gpu), is_integrated
        self.capabilities, self.fault = SimpleNamespace(api=backend.split(":")[0]), fault


@pytest.fixture
def machine(monkeypatch, tmp_path):
    """Takes its devices, and gives the list of those that have been tried."""
    tried = []

    def install(*devices):
        def of(api):
            if found := [x for x in devices if x.capabilities.api == api]:
                return found
            raise DeviceError("no driver")

        monkeypatch.setattr(registry, "devices_of", of)
        monkeypatch.setattr(self_test, "_fault", lambda x: tried.append(x) or x.fault)
        return tried

    monkeypatch.setenv("GPURT_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(registry, "default_backends", registry.default_backends.__wrapped__)
    return install


def test_a_failing_device_is_skipped_with_its_reason(machine, caplog):
    machine(Listed("cuda:0", fault="it is shy"), Listed("cuda:1"))
    reason = "CUDA:0 failed its self-test: it is shy"
    assert registry.default_backends() == ["cuda:1", "cpu"]
    assert caplog.messages == [f"gpurt skips cuda: {reason}"]
    assert [info.backend for info in gpurt.devices()] == ["cuda:1", "cpu"]
    assert registry.unavailable()["cuda:0"] == reason
    with pytest.raises(DeviceError, match=f"the cuda backend is not available: {reason}"):
        gpurt.Session(onnx_model(RELU), ["cuda"])


def test_a_discrete_gpu_of_any_api_comes_before_an_integrated_one(machine):
    machine(Listed("opencl:0", is_integrated=True), Listed("vulkan:0"))
    assert registry.default_backends() == ["vulkan", "cpu"]
    assert [info.backend for info in gpurt.devices()] == ["vulkan:0", "opencl:0", "cpu"]


def test_a_pass_is_kept_for_its_driver_and_a_failure_is_not(machine):
    tried, updated = machine(), Listed("cuda:0")
    updated.info = replace(updated.info, driver="newer")
    failing = [Listed("cuda:1", fault="it is shy") for _ in range(2)]
    first, again = Listed("cuda:0"), Listed("cuda:0")
    for device in (first, again, updated, *failing):
        assert self_test.failure(device) == device.fault
    assert tried == [first, updated, *failing]


def test_a_pocl_that_cannot_compile_leaves_the_work_to_numpy(tmp_path):
    found = devices_of(require_backend("opencl"))
    if any(info.is_gpu for info in gpurt.devices()) or len(found) > 1:
        pytest.skip("another device would take the work")
    code = f"""
import gpurt, numpy
from gpurt.cli.main import main
from tests.support import onnx_model
session = gpurt.Session(onnx_model({RELU!r}))
assert session.run(dict(x=numpy.float32([-1, 2])))["y"].tolist() == [0, 2]
main()
"""
    broken = {"POCL_EXTRA_BUILD_FLAGS": "-Dfloat=nonsense", "PYTHONPATH": os.pathsep.join(sys.path)}
    command = [sys.executable, "-c", code, "devices", "--json"]
    done = subprocess.run(command, env=os.environ | broken, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "gpurt skips opencl" in done.stderr
    assert "failed to compile" in json.loads(done.stdout)["unavailable"]["opencl:0"]


def test_a_pocl_that_does_not_know_the_cpu_names_another():
    device = devices_of(require_backend("opencl"))[0]
    if "Portable Computing Language" not in device.info.driver:
        pytest.skip("this is not PoCL")
    with pytest.raises(DeviceError, match=r"too old to compile for this CPU.*pocl-opencl-icd"):
        device.build(Source("kernel", "#error unknown target CPU 'generic'", [], []))
