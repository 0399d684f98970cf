"""The kernels that measure the ceilings do the arithmetic that they are credited with."""

import numpy as np
import pytest

from gpurt.backends.base import BackendOptions
from gpurt.backends.cuda.dialect import CudaDialect
from gpurt.backends.gpu.codegen.kernel_files import KernelFiles
from gpurt.backends.gpu.codegen.source import make_source
from gpurt.backends.gpu.launch import Variant
from gpurt.backends.registry import open_backend
from gpurt.profiling import peaks
from tests.absent_devices import GPUS
from tests.support import require_backend


@pytest.mark.parametrize(
    ("gpu", "arithmetic", "count"),
    [
        *(("H100", kind, 2) for kind in ("fp16", "bf16", "tf32", "int8")),
        ("T4", "fp16", 1),
        ("RTX 5090", "fp16", 1),
    ],
)
def test_they_compile_for_nvidia(gpu, arithmetic, count):
    nvrtc = pytest.importorskip("gpurt.backends.cuda.nvrtc")
    found = list(peaks.peaks(GPUS[gpu], arithmetic))
    assert len(found) == count
    for peak in found:
        source = make_source(peak.launch, KernelFiles(), CudaDialect(), bake_sizes=True)
        assert nvrtc.cubin(source.entry, source.text, GPUS[gpu].sm).startswith(b"\x7fELF")


@pytest.mark.parametrize("name", ["cuda", "opencl", "vulkan"])
def test_the_matrix_units_sums_count_their_multiply_adds(name):
    """Every factor is 1, so what the sums gain is the number of products."""
    backend = open_backend(require_backend(name), BackendOptions())
    found = list(peaks.peaks(backend.device.capabilities, "fp16"))
    if not found:
        pytest.skip(f"{backend.info.name} has no matrix units")
    for peak in found:
        (y,) = peak.launch.tensors()
        y.buffer = backend.allocate(y.nbytes)
        backend.record([Variant("peak", peak.launch)])()
        total = backend.read(y).sum(dtype=np.float64)
        assert 2 * total == pytest.approx(peak.flops, rel=0.01), peak.launch.file
