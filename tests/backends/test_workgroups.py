"""Devices and kernels that allow only small workgroups."""

from dataclasses import replace
from types import SimpleNamespace

import pyopencl as cl
import pytest

from gpurt.backends.base import BackendOptions
from gpurt.backends.gpu.gemm import chooser, vec4
from gpurt.backends.opencl import probe
from gpurt.backends.registry import open_backend
from gpurt.errors import UnsupportedError
from gpurt.validation.cases.case import CASES
from gpurt.validation.cases.conv import conv_case
from gpurt.validation.check import arrange, check_case
from tests.support import require_backend

RAGGED = conv_case("ragged", (1, 13, 11, 20), (132, 3, 3, 20), padding="same")


def limited(monkeypatch, limit, precision=None):
    """An OpenCL backend whose queue insists on the device's limit."""
    backend = open_backend(require_backend("opencl"), BackendOptions(precision))
    capabilities = replace(
        backend.device.capabilities, max_workgroup_size=limit, cooperative_matrix=None
    )
    monkeypatch.setattr(backend.device, "capabilities", capabilities)
    backend.target, backend.sizes = replace(backend.target, device=capabilities), []
    record = backend.queue.record

    def noting(commands):
        backend.sizes += [command.launch.workgroup_size for command in commands]
        return record(commands)

    backend.queue.record = noting
    return backend


def lowered(case, backend):
    node, _ = case.instantiate()
    return backend.tasks(node, *arrange(case, node, backend, "dense"))


def test_every_kernel_is_right_in_workgroups_of_64(monkeypatch):
    """One case for each file, and one more if a team can span its workgroup."""
    seen = set()
    for case in (case for case in CASES if not (case.apis or case.for_gpus)):
        backend = limited(monkeypatch, 64, case.precision)
        for position, task in enumerate(lowered(case, backend)):
            wide = [launch for launch in task.launches if launch.workgroup_size > 64]
            kinds = {(x.file, x.defines.get("TEAM", 0) > 64) for x in wide}
            if kinds - seen:
                seen |= kinds
                ((_, fault),) = check_case(case, backend, "dense", slice(position, position + 1))
                assert (fault, max(backend.sizes)) == (None, 64), case.id
    assert len(seen) > 20


@pytest.mark.parametrize("tile", vec4.TILES[4::2], ids=vec4.VEC4.name)
def test_gpu_tiles_shrink_too(tile, monkeypatch):
    monkeypatch.setattr(chooser, "ranked", lambda *problem: [tile])
    backend = limited(monkeypatch, 100)
    ((_, fault),) = check_case(RAGGED, backend, "dense", slice(1))
    assert (fault, max(backend.sizes)) == (None, 64)


@pytest.mark.parametrize(("device", "kernel", "size"), [(256, 256, 256), (256, 128, 128)])
def test_a_kernels_own_limit_counts(device, kernel, size, monkeypatch):
    backend = limited(monkeypatch, device)
    monkeypatch.setattr(backend.device, "max_workgroup_size", lambda *_: kernel)
    case = next(case for case in CASES if case.op.name == "softmax")
    assert [outcome.fault for outcome in check_case(case, backend, "dense")] == [None]
    assert backend.sizes == [size]


def test_a_limit_that_no_kernel_meets_is_refused(monkeypatch):
    with pytest.raises(UnsupportedError, match="of 64 threads, and the device allows it 32"):
        list(check_case(RAGGED, limited(monkeypatch, 32), "dense"))


def test_opencl_lists_a_discrete_gpu_first(monkeypatch):
    kinds = {"cpu": (cl.device_type.CPU, 1), "integrated": (cl.device_type.GPU, 1)}
    kinds["discrete"] = (cl.device_type.GPU, 0)
    found = [SimpleNamespace(name=x, type=t, host_unified_memory=u) for x, (t, u) in kinds.items()]
    monkeypatch.setattr(cl, "get_platforms", lambda: [SimpleNamespace(get_devices=lambda: found)])
    monkeypatch.setattr(probe, "OpenClDevice", lambda device, index: device.name)
    assert probe.find_devices.__wrapped__() == ["discrete", "integrated", "cpu"]
