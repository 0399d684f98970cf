"""Which nodes CUDA's own tensor-core kernels take, and how PTX names their types."""

import math
from dataclasses import replace
from typing import NamedTuple

from gpurt.backends.base import StorageFormat
from gpurt.backends.gpu.codegen.scalars import FACTOR_NAMES, compute_type, factor_defines
from gpurt.backends.gpu.device import Capabilities, CooperativeMatrix
from gpurt.backends.gpu.gemm.chunks import (
    CHUNK_BYTES,
    Element,
    element_among,
    gemm_format,
    has_whole_chunks,
)
from gpurt.backends.gpu.lowering import Target, input_format
from gpurt.backends.gpu.nvidia.shallow_tiles import shallow_tiles
from gpurt.ir.graph import Node, Op
from gpurt.ir.types import BFLOAT16, FLOAT16, FLOAT32, INT8, UINT8
from gpurt.ops.conv import Conv
from gpurt.ops.matmul import MatMul
from gpurt.tensor.descriptor import Descriptor

REGISTERS = 1 << 16  # of a multiprocessor
_NARROWEST_TILE = 32
_DEEPEST_BAND = 256  # beyond it, the zeros cost more than wgmma gains
# By element size: the signs of A and B and, for 16 bits, whether they are transposed.
_WGMMA_OPTIONS = {1: '""', 2: '", 1, 1, 0, 0"', 4: '", 1, 1"'}


def has_mma(device: Capabilities) -> bool:
    """With cp.async. Turing has none, and runs the kernels of kernels/matrix_units/."""
    return device.sm >= 80


def has_wgmma(device: Capabilities) -> bool:
    return device.sm == 90


def ptx_fragments(sm: int) -> CooperativeMatrix | None:
    """Those of kernels/matrix_units/ptx.h."""
    factors = (FLOAT16, INT8, UINT8, *[BFLOAT16] * (sm >= 80))
    return CooperativeMatrix(16, 16, 16, 32, factors, byte_k=32) if sm >= 75 else None


def of_generation(device: Capabilities, sm: int) -> Capabilities:
    """With what the compute capability says of the chip, which OpenCL does not report."""
    fast = sm in (80, 90) or sm // 10 == 10
    kib = 64 if sm < 80 else 100 if not fast else 164 if sm == 80 else 228
    return with_instructions(
        replace(device, has_fast_matrices=fast, unit_shared_bytes=kib << 10), sm
    )


def with_instructions(device: Capabilities, sm: int) -> Capabilities:
    device = replace(device, sm=sm if device.api == "cuda" else 0, has_byte_dots=sm >= 61)
    own = has_mma(device)
    return replace(
        device, has_own_kernels=own, cooperative_matrix=None if own else ptx_fragments(sm)
    )


def mma_defines(element: Element) -> dict[str, int | str]:
    """For kernels/cuda/mma.cuh."""
    depth, sums, factors = _ptx_names(element)
    return {**_defines(element), "MMA_SHAPE": f'"{depth}.row.col.{sums}.{factors}.{sums}"'}


def wgmma_defines(element: Element) -> dict[str, int | str]:
    """For kernels/cuda/wgmma.cuh."""
    shape, options = ".".join(_ptx_names(element)), _WGMMA_OPTIONS[element.dtype.itemsize]
    return {**_defines(element), "MMA_SHAPE": f'"{shape}"', "MMA_OPTIONS": options}


def _ptx_names(element: Element) -> tuple[str, str, str]:
    """Of an instruction's depth, which is 32 bytes, of its sums, and of its two factors."""
    sums = "f32" if element.sum == FLOAT32 else "s32"
    return f"k{2 * element.per_chunk}", sums, ".".join(FACTOR_NAMES[x] for x in element)


def _defines(element: Element) -> dict[str, int | str]:
    constraint = '"+f"' if element.sum == FLOAT32 else '"+r"'
    sums = {"SUM": compute_type(element.sum), "SUM_CONSTRAINT": constraint}
    return {**sums, **factor_defines(element.dtype)}


def element_of(op: Op, node: Node, target: Target) -> Element | None:
    """None if the node is not for these kernels."""
    element = element_among(FACTOR_NAMES, op, node, target) if has_mma(target.device) else None
    if element is None or has_whole_chunks(op, node, element):
        return element
    return element if isinstance(op, Conv) and band_of(op, node, element, target) else None


class Band(NamedTuple):
    """Neighbouring conv groups that are computed as one, with zeros between them."""

    cols: int
    depth: int


def band_of(op: Conv, node: Node, element: Element, target: Target) -> Band | None:
    """For wgmma, whose tiles are wider than most conv groups."""
    w = node.inputs[1]
    cols, depth = w.shape[0] // op.groups, w.shape[-1]
    if not has_wgmma(target.device) or op.groups == 1 or depth == 1 or not w.is_constant:
        return None
    joined = _NARROWEST_TILE // math.gcd(cols, _NARROWEST_TILE)
    band = Band(joined * cols, joined * depth)
    aligned = band.depth * element.dtype.itemsize % CHUNK_BYTES == 0
    return band if aligned and (joined == 1 or band.depth <= _DEEPEST_BAND) else None


@input_format(Conv)
@input_format(MatMul)
def tensor_core_format(
    op: Conv | MatMul, node: Node, position: int, given: Descriptor, target: Target
) -> StorageFormat | None:
    element = element_of(op, node, target)
    if element and isinstance(op, Conv) and shallow_tiles(op, node, element.dtype):
        return None  # that kernel takes any format
    return gemm_format(op, node, position, given, target, element)
