"""The GEMM on cooperative matrices: kernels/matrix_units/product.c."""

from collections.abc import Iterable, Iterator
from functools import partial

import numpy as np

from gpurt.backends.base import StorageFormat
from gpurt.backends.gpu.codegen.scalars import FACTOR_NAMES, factor_defines
from gpurt.backends.gpu.device import Capabilities, CooperativeMatrix
from gpurt.backends.gpu.gemm.chooser import variants
from gpurt.backends.gpu.gemm.chunks import (
    CHUNK_BYTES,
    Element,
    element_among,
    gemm_format,
    has_whole_chunks,
)
from gpurt.backends.gpu.gemm.matrix_costs import MatrixRates
from gpurt.backends.gpu.gemm.matrix_family import MatrixFamily
from gpurt.backends.gpu.gemm.operands import Operands, operands_of
from gpurt.backends.gpu.gemm.problem import Gemm
from gpurt.backends.gpu.gemm.tile import Tile
from gpurt.backends.gpu.geometry import run_and_vector
from gpurt.backends.gpu.launch import Launch, Result, Variant
from gpurt.backends.gpu.lowering import LoweringContext, Target, input_format, lowering, packed
from gpurt.ir.graph import Node, Op
from gpurt.ir.types import INT8, UINT8, DType, is_8_bit
from gpurt.ops.conv import Conv
from gpurt.ops.matmul import MatMul
from gpurt.tensor.descriptor import Descriptor

# K is in bytes. No two have the same m, n and k, which name them.
TILES = (
    Tile(192, 192, 64, 96, 48, stages=1, resident=1),
    Tile(192, 128, 128, 48, 64, stages=1, resident=1),
    Tile(128, 128, 128, 64, 64, stages=1, resident=2),
    Tile(96, 128, 128, 48, 64, stages=1, resident=2),
    Tile(192, 64, 128, 48, 64, stages=1, resident=2),
    Tile(96, 96, 128, 48, 48, stages=1, resident=3),
    Tile(128, 64, 64, 64, 32, stages=2, resident=3),
    Tile(48, 128, 256, 48, 32, k_parts=2, stages=1, resident=1),
    Tile(96, 64, 128, 48, 32, stages=1, resident=4),
    Tile(64, 64, 256, 32, 32, k_parts=2, stages=1, resident=2),
    Tile(64, 64, 64, 32, 32, stages=2, resident=5),
    Tile(128, 32, 64, 32, 32, stages=1, resident=5),
    Tile(128, 16, 64, 32, 16, stages=1, resident=6),
    Tile(64, 32, 128, 16, 32, stages=1, resident=6),
    Tile(32, 32, 128, 16, 16, stages=2, resident=6),
    Tile(32, 32, 256, 32, 32, k_parts=4, stages=1, resident=3),
    Tile(16, 32, 512, 16, 32, k_parts=8, stages=1, resident=2),
    Tile(16, 16, 1024, 16, 16, k_parts=8, stages=1, resident=2),
)
_MOST_FRAGMENTS = 18  # of sums. Where fragments are small, so are a subgroup's registers
# Those of kernels/matrix_units/dots.h. Its threads hold whole chunks, and so fewer fragments.
_BY_DOTS, _MOST_BY_DOTS = CooperativeMatrix(16, 16, 16, 32, (INT8, UINT8), byte_k=16), 8
_DOTS_MULTIPLY, _DOTS_READ = 19.0, 3  # nanoseconds as in MatrixRates, and a factor
_OPENCL_REGISTERS = 176  # for a thread's sums and its next K-tile; with more, NVIDIA's spills
_OPENCL_LAUNCH = 5500  # nanoseconds; the host takes so long over a kernel


def fragment_of(device: Capabilities, dtype: DType) -> CooperativeMatrix | None:
    if device.has_matrices_of(dtype):
        return device.cooperative_matrix
    by_dots = is_8_bit(dtype) and device.has_byte_dots and not device.has_own_kernels
    return _BY_DOTS if by_dots else None


def cooperative_element(op: Op, node: Node, target: Target) -> Element | None:
    factors = [dtype for dtype in FACTOR_NAMES if fragment_of(target.device, dtype)]
    element = element_among(factors, op, node, target)
    return element if element and has_whole_chunks(op, node, element) else None


def fragment_defines(fragment: CooperativeMatrix, dtype: DType) -> dict[str, int | str]:
    """For kernels/matrix_units/fragments.h."""
    return {
        "FRAGMENT_M": fragment.m,
        "FRAGMENT_N": fragment.n,
        "FRAGMENT_K": fragment.byte_k if is_8_bit(dtype) else fragment.k,
        "FACTOR": FACTOR_NAMES[dtype],
        "CHUNK": CHUNK_BYTES // dtype.itemsize,
        **factor_defines(dtype),
        **({"BY_DOTS": 1} if fragment is _BY_DOTS else {}),
    }


def _shared_chunks(tile: Tile, fragment: CooperativeMatrix, sums_x: bool) -> int:
    staged = (tile.m + tile.n) * (tile.stages * tile.k // CHUNK_BYTES + 1)
    return max(staged, tile.parts * fragment.m * (tile.sub_n + sums_x * fragment.n + 8) // 4)


class _Cooperative(MatrixFamily):
    key = "cooperative"
    h100 = MatrixRates(
        multiply=0.565,
        read=5.71,
        stage=14.0,
        narrow=0.434,
        latency=106.0,
        barrier=25.8,
        alone=8.0,
        window=2.11,
        store=28.2,
        scatter=1.74,
        term=0.774,
        residual=57.9,
        start=1040.0,
        memory=0.313,
        launch=2460.0,
        second_launch=2580.0,
        partial=0.329,
    )

    def name(self, tile: Tile) -> str:
        return f"cooperative {tile.m}x{tile.n}x{tile.k // 2}"

    def guessed_rates(self, device: Capabilities) -> MatrixRates:
        rates = super().guessed_rates(device)
        return rates._replace(second_launch=_OPENCL_LAUNCH) if device.api == "opencl" else rates

    def microseconds(
        self, gemm: Gemm, tile: Tile, device: Capabilities, rates: MatrixRates
    ) -> float:
        if not device.has_matrices_of(gemm.dtype):
            rates = rates._replace(multiply=_DOTS_MULTIPLY, read=_DOTS_READ * rates.read)
        return super().microseconds(gemm, tile, device, rates)

    def shapes(self, gemm: Gemm, device: Capabilities) -> Iterable[Tile]:
        fragment = fragment_of(device, gemm.dtype)
        assert fragment is not None
        most = _MOST_BY_DOTS if fragment is _BY_DOTS else _MOST_FRAGMENTS
        m, n, k = fragment.m, fragment.n, max(2 * fragment.k, fragment.byte_k)
        # On a CPU, compiling any more than one fragment for each subgroup takes minutes.
        for tile in TILES if device.is_gpu else [Tile(2 * m, 2 * n, k, m, n)]:
            threads = tile.parts * fragment.lanes
            registers = (tile.m * tile.n * tile.k_parts + (tile.m + tile.n) * tile.k // 4) / threads
            if (
                (device.api != "opencl" or registers <= _OPENCL_REGISTERS)
                and threads <= device.max_workgroup_size
                and threads % (tile.k // CHUNK_BYTES) == 0
                and tile.sub_m * tile.sub_n <= most * m * n
                and self.shared_bytes(gemm, tile, device) <= device.static_shared_bytes
            ):
                yield tile

    def shared_bytes(self, gemm: Gemm, tile: Tile, device: Capabilities) -> int:
        fragment = fragment_of(device, gemm.dtype)
        assert fragment is not None
        return CHUNK_BYTES * _shared_chunks(tile, fragment, is_8_bit(gemm.dtype))


COOPERATIVE = _Cooperative()


@input_format(Conv)
@input_format(MatMul)
def cooperative_format(
    op: Conv | MatMul, node: Node, position: int, given: Descriptor, target: Target
) -> StorageFormat | None:
    return gemm_format(op, node, position, given, target, cooperative_element(op, node, target))


@lowering(Conv, priority=10)
@lowering(MatMul, priority=10)
def cooperative_gemm(op: Conv | MatMul, context: LoweringContext) -> Iterator[Variant]:
    operands = operands_of(op, context, cooperative_element(op, context.node, context.target))
    if operands and (fragment := fragment_of(context.device, operands.gemm.dtype)):
        launch = partial(_launch, _with_one_sign(operands), fragment)
        yield from variants(COOPERATIVE, operands.gemm, operands.y, context, launch)


def _with_one_sign(operands: Operands) -> Operands:
    """Devices need not multiply signed bytes with unsigned ones, so the weights take x's sign."""
    x, w, w_zero = operands.x, operands.w, operands.zero_points["w_zero"]
    if x.dtype == w.dtype:
        return operands
    assert isinstance(w_zero, int)
    zero_points = operands.zero_points | {"w_zero": w_zero + (128 if x.dtype == UINT8 else -128)}
    return operands._replace(w=packed(w, _other_sign, shape=w.shape), zero_points=zero_points)


def _other_sign(weights: np.ndarray) -> np.ndarray:
    return (weights.view(np.uint8) ^ 0x80).view(weights.dtype)


def _launch(operands: Operands, fragment: CooperativeMatrix, tile: Tile, y: Result) -> Launch:
    gemm, (arguments, defines) = operands.gemm, operands.frame(tile, y)
    run, vector = run_and_vector(y, gemm.n)
    defines |= fragment_defines(fragment, gemm.dtype)
    defines |= {"RUN": run, "SHARED_CHUNKS": _shared_chunks(tile, fragment, is_8_bit(gemm.dtype))}
    threads = tile.parts * fragment.lanes
    return Launch(
        "matrix_units/product.c", tile.workgroups(gemm), threads, arguments, defines, vector
    )
