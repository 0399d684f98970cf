"""Products of few rows with constant weights, on mma.sync: kernels/cuda/gemv.cu."""

from collections.abc import Iterator
from typing import NamedTuple

from gpurt.backends.base import StorageFormat
from gpurt.backends.gpu.device import Capabilities
from gpurt.backends.gpu.gemm.dequantize import has_many_rows
from gpurt.backends.gpu.gemm.gemv import Gemv, gemv_of
from gpurt.backends.gpu.gemm.operands import columns_as_filters, in_whole_chunks
from gpurt.backends.gpu.geometry import run_and_vector
from gpurt.backends.gpu.launch import Launch, Variant
from gpurt.backends.gpu.lowering import LoweringContext, Target, input_format, lowering, packed
from gpurt.backends.gpu.nvidia.packings import as_image
from gpurt.backends.gpu.nvidia.tensor_cores import (
    element_of,
    has_wgmma,
    mma_defines,
    tensor_core_format,
)
from gpurt.ir.dims import bound
from gpurt.ir.graph import Node
from gpurt.ir.types import FLOAT16, DType, ceil_div, is_narrow_float, round_up
from gpurt.ops.linear import FEW_ROWS, Linear
from gpurt.ops.matmul import MatMul
from gpurt.tensor.descriptor import Descriptor
from gpurt.tensor.tensor import Tensor

_STEP_CHUNKS = 8
_STATIC_SHARED_BYTES = 10 << 10  # at most
_LONG_READ_BYTES = 32 << 20  # with little L1, so many weights take longer than a late start


class _Tile(NamedTuple):
    warps: int
    k_warps: int  # that share out K
    depth: int  # steps whose weights a warp has in flight
    prefetch: int  # further steps that it has brought to the L2 cache before its inputs are there


def _tiles(gemv: Gemv, device: Capabilities) -> list[_Tile]:
    sets, steps = len(gemv.inputs.weights), ceil_div(gemv.chunks, _STEP_CHUNKS)
    wanted = 16 * device.compute_units / (sets * ceil_div(gemv.n, 16))
    k_warps = max(k for k in (1, 2, 4, 8) if k == 1 or k <= min(wanted, steps // 2, 8 // sets))
    if k_warps == 1:
        return [_Tile(4, 1, 4, 0)]
    tiles = ceil_div(gemv.n, 16)
    # Prefetching pays only where few workgroups are in flight. Elsewhere it slows the last kernel.
    if tiles <= device.compute_units:
        return [_Tile(k_warps * sets, k_warps, 2, 4)]
    return [_Tile(8, k_warps, 2, 0)]


def _widens_pairs(gemv: Gemv, factors: DType) -> bool:
    """Whether the factors' type holds every code less its zero, and the scales."""
    _, scales, zeros = gemv.w
    exact = (factors == FLOAT16 or gemv.bits == 4) and (zeros is None or zeros.dtype.itemsize == 1)
    return exact and scales is not None and scales.dtype == factors


@input_format(Linear)
def rows_format(
    op: Linear, node: Node, position: int, given: Descriptor, target: Target
) -> StorageFormat | None:
    """The GEMV takes any format, and the GEMM that many rows run does not."""
    is_gemm = position == 0 and has_many_rows(op, node)
    return tensor_core_format(MatMul(), node, position, given, target) if is_gemm else None


@lowering(Linear, priority=40)
@lowering(MatMul, priority=40)
def mma_gemv(op: Linear | MatMul, context: LoweringContext) -> Iterator[Variant]:
    device, element = context.device, element_of(op, context.node, context.target)
    gemv = gemv_of(op, context) if element and is_narrow_float(element.dtype) else None
    if not (gemv and element) or not (gemv.op.bits or gemv.w.values.dtype == element.dtype):
        return
    run = run_and_vector(gemv.y, gemv.n)[0] if has_wgmma(device) and not gemv.op.k_last else 0

    def as_the_gemm_has_it(w: Tensor) -> Tensor:
        filters = packed(w, columns_as_filters)
        return as_image(filters, 128, 1, run) if run else in_whole_chunks(filters)

    arguments = gemv.arguments(as_the_gemm_has_it)
    for tile in _tiles(gemv, device):
        steps = ceil_div(gemv.chunks, _STEP_CHUNKS * tile.k_warps)
        row_bytes = tile.k_warps * steps * _STEP_CHUNKS * 256 // gemv.bits + 64
        room = min((device.shared_bytes - _STATIC_SHARED_BYTES) // row_bytes, FEW_ROWS)
        if not room:
            continue
        rows = ceil_div(bound(gemv.m), ceil_div(bound(gemv.m), room))
        cols, depth = 16 * tile.warps // tile.k_warps // (1 + gemv.op.gated), min(tile.depth, steps)
        launch = Launch(
            "cuda/gemv.cu",
            ceil_div(gemv.m, rows) * ceil_div(round_up(gemv.n, 32 if run else 1), cols),
            32 * tile.warps,
            arguments,
            {
                **gemv.defines,
                **mma_defines(element),
                "WIDENS_PAIRS": _widens_pairs(gemv, element.dtype),
                "ROWS": rows,
                "K_WARPS": tile.k_warps,
                "STEPS": steps,
                "DEPTH": depth,
                "PREFETCH": min(tile.prefetch, steps - depth),
                "RUN": run,
            },
            shared_bytes=rows * row_bytes,
            needs_l1=len(gemv.inputs.weights) * gemv.n * gemv.chunks * 16 >= _LONG_READ_BYTES,
        )
        yield Variant("mma gemv {}/{} {}+{}".format(*tile), launch)
