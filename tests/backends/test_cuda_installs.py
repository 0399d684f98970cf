"""CUDA packages that do not fit the machine. The driver and CuPy are mocks."""

import ctypes
import json
import os
import subprocess
import sys
from types import SimpleNamespace

import pytest

import quickstart
from gpurt.backends import self_test
from gpurt.backends.cuda.dialect import CudaDialect
from gpurt.backends.gpu.codegen.kernel_files import KernelFiles
from gpurt.backends.gpu.codegen.source import make_source

MACHINE = """
import importlib.machinery, sys
from unittest.mock import MagicMock
cupy = sys.modules["cupy"] = MagicMock(__spec__=importlib.machinery.ModuleSpec("cupy", None))
cupy.cuda.runtime.driverGetVersion.return_value = {version}
cupy.cuda.runtime.getDeviceProperties.return_value = dict(
    name=b"Mock", totalGlobalMem=1 << 30, multiProcessorCount=8, sharedMemPerBlockOptin=1 << 16,
    major={major}, minor=0, maxThreadsPerMultiProcessor=2048)
from cuda.bindings import driver, nvrtc
driver.cuInit = lambda flags: (0,)
driver.cuDeviceGetCount = lambda: (0, 1)
driver.cuDriverGetVersion = lambda: (0, {version})
nvrtc.nvrtcVersion = lambda: (0, 13, 0)
nvrtc.nvrtcGetSupportedArchs = lambda: (0, [75, 80, 90])
{setting_up}
from gpurt.backends import registry
from gpurt.cli.main import main
registry.GPU_APIS = ["cuda"]
registry.absence = lambda api, real=registry.absence: real(api) if api == "cuda" else "no driver"
assert registry.default_backends() == ["cpu"]
main()
"""
NO_BINDINGS = "sys.modules['cuda.bindings'] = None"
WRONG_CUPY = "cupy.cuda.runtime.getDeviceProperties.side_effect = RuntimeError('Insufficient')"


@pytest.mark.parametrize(
    ("version", "major", "setting_up", "said"),
    [
        (13000, 9, NO_BINDINGS, "packages are missing. Install gpurt with the `cuda` extra"),
        (
            12040,
            9,
            "",
            "the driver for CUDA 12). Install gpurt with the `cuda` extra, or with `cuda12`",
        ),
        (13000, 9, WRONG_CUPY, "(Insufficient). Install gpurt with the `cuda` extra"),
        (11080, 8, "", "Update it to 12"),
        (13000, 7, "", "cannot compile for sm_70. Install gpurt with the `cuda12` extra"),
    ],
    ids=["only CuPy", "CUDA 12 driver", "another CuPy", "CUDA 11 driver", "Volta"],
)
def test_it_falls_back_and_names_the_cure(version, major, setting_up, said):
    pytest.importorskip("cuda.bindings")
    code = MACHINE.format(version=version, major=major, setting_up=setting_up)
    done = subprocess.run(
        [sys.executable, "-c", code, "devices", "--json"],
        env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    (reason,) = json.loads(done.stdout)["unavailable"].values()
    assert said in reason
    assert said in done.stderr


@pytest.mark.parametrize(
    ("version", "gpus", "extra"),
    [
        (13000, [(9, 0)], "cuda"),
        (13000, [(7, 5)], "cuda"),
        (13000, [(7, 0)], "cuda12"),
        (13000, [(8, 9), (6, 1)], "cuda12"),
        (12040, [(9, 0)], "cuda12"),
        (11080, [(8, 0)], None),
    ],
)
def test_the_quick_start_picks_the_extra(version, gpus, extra, monkeypatch):
    def answering(answer):
        return lambda pointer, *arguments: pointer.__setitem__(0, answer(*arguments))

    driver = SimpleNamespace(
        cuInit=lambda flags: 0,
        cuDriverGetVersion=answering(lambda: version),
        cuDeviceGetCount=answering(lambda: len(gpus)),
        cuDeviceGet=answering(lambda index: index),
        cuDeviceGetAttribute=answering(lambda part, gpu: gpus[gpu][part - 75]),
    )
    monkeypatch.setattr(ctypes, "CDLL", lambda name: driver)
    assert quickstart.cuda_extra() == extra


def test_the_self_test_compiles_for_cuda():
    pytest.importorskip("cuda.bindings")
    from gpurt.backends.cuda import nvrtc

    launch = self_test.launch_for("cuda")
    source = make_source(launch, KernelFiles(), CudaDialect(), bake_sizes=False)
    assert nvrtc.cubin(source.entry, source.text, 90).startswith(b"\x7fELF")
