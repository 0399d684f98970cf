"""NVIDIA's tensor cores under OpenCL, whose compiler takes inline PTX."""

from typing import Any

from gpurt.backends.gpu.device import CooperativeMatrix
from gpurt.ir.types import BFLOAT16, FLOAT16


def ptx_fragments(device: Any) -> CooperativeMatrix | None:
    """Those of kernels/matrix_units/opencl_ptx.h, whose mma.sync exists from sm_80 on."""
    has_mma = "NVIDIA" in device.platform.name and device.compute_capability_major_nv >= 8
    return CooperativeMatrix(16, 8, 32, lanes=32, factors=(FLOAT16, BFLOAT16)) if has_mma else None
