"""Every CUDA kernel compiles, GPU or not."""

from dataclasses import replace

import numpy as np
import pytest

from gpurt import GraphBuilder
from gpurt.backends.base import BackendOptions, DeviceInfo
from gpurt.backends.cpu.reference import evaluate
from gpurt.backends.cuda import nvrtc
from gpurt.backends.cuda.dialect import CudaDialect
from gpurt.backends.gpu.backend import GpuBackend
from gpurt.backends.gpu.codegen.kernel_files import BUILT_IN
from gpurt.backends.gpu.codegen.source import make_source
from gpurt.backends.gpu.device import Capabilities, Device, Queue
from gpurt.compiler.bind import bind
from gpurt.compiler.pipeline import Compiler
from gpurt.ir.types import FLOAT16
from gpurt.ops.builder import Constants
from gpurt.ops.program import program_of
from gpurt.validation.cases.case import CASES
from gpurt.validation.check import arrange

A100 = Capabilities("cuda", True, 108, 163 << 10, 40 << 30, sm=80)
H100 = replace(A100, compute_units=132, shared_bytes=227 << 10, sm=90)


class AbsentDevice(Device):
    """Enough of a device to lower for."""

    dialect = CudaDialect()
    info = DeviceInfo("cuda:0", "absent", True)
    allocate = build = None

    def __init__(self, capabilities):
        self.capabilities = capabilities

    def queue(self):
        return Queue


def launches_by_file(capabilities):
    """For each kernel file, one launch of each element type that the cases give it."""
    found = {}
    for case in CASES:
        backend = GpuBackend("cuda", AbsentDevice(capabilities), BackendOptions(case.precision))
        node, _ = case.instantiate()
        for arrangement in ("dense", "padded"):
            for task in backend.tasks(node, *arrange(case, node, backend, arrangement)):
                for launch in task.launches:
                    key = (launch.file, next(launch.tensors()).dtype)
                    found.setdefault(key, (launch, backend.files))
    return found


@pytest.mark.parametrize("capabilities", [A100, H100], ids=["sm_80", "sm_90"])
def test_kernels_compile(capabilities):
    for launch, files in launches_by_file(capabilities).values():
        source = make_source(launch, files, CudaDialect(), bake_sizes=capabilities is H100)
        assert nvrtc.cubin(source.entry, source.text, capabilities.sm).startswith(b"\x7fELF")


def test_the_cases_reach_every_kernel_file():
    reached = {file for device in (A100, H100) for file, _ in launches_by_file(device)}
    files = [*BUILT_IN.glob("portable/*.c"), *BUILT_IN.glob("cuda/*.cu")]
    reached.add("portable/peak_arithmetic.c")  # measures the roofline, and belongs to no op
    assert {path.relative_to(BUILT_IN).as_posix() for path in files} == reached


def test_a_producer_pads_rows_that_the_next_kernel_needs_aligned():
    b = GraphBuilder()
    x = b.input("x", (1, 8, 8, 16), "float16")
    for depth in (12, 16):
        filters = b.constant(np.ones((depth, x.shape[3], 1, 1), np.float16))
        x = b.conv(x, filters, layout="NHWC")
    backend, constants = (
        GpuBackend("cuda", AbsentDevice(H100), BackendOptions()),
        Constants(evaluate),
    )
    graph = bind(program_of(b.build({"y": x})), constants, {"x": (FLOAT16, (1, 8, 8, 16))}).graph
    first, second = Compiler({"cuda": backend}, ["cuda"], constants).compile(graph).steps
    assert first.outputs[0].strides == (1024, 128, 16, 1)
    assert second.task.kernel_files == ["cuda/wgmma_product.cu"]
