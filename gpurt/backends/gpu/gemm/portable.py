"""The frame of kernels/portable/product.h, the SIMT GEMM."""

import math
from typing import NamedTuple

import numpy as np

from gpurt.backends.gpu import geometry
from gpurt.backends.gpu.gemm.problem import Gemm
from gpurt.backends.gpu.gemm.tile import Tile
from gpurt.backends.gpu.launch import Argument, IndexMap, Launch, Result
from gpurt.backends.gpu.lowering import LoweringContext, packed
from gpurt.ir.dims import gcd, same
from gpurt.ir.types import ceil_div
from gpurt.ops.conv import Conv
from gpurt.ops.matmul import MatMul
from gpurt.tensor.tensor import Tensor


class Operands(NamedTuple):
    gemm: Gemm
    x: Tensor
    w: Tensor  # [..., K, N], until a family packs it otherwise
    y: Result
    zero_points: tuple[int, int]

    def launch(
        self, file: str, tile: Tile, workgroup_size: int, y: Result, defines: dict[str, int | str]
    ) -> Launch:
        gemm, w = self.gemm, self.w
        arguments: dict[str, Argument] = {
            "x": self.x,
            "w": w,
            "y": y,
            "w_matrix": IndexMap.over(w, range(w.rank - 2)),
            "w_pitch": w.strides[-2],
            "batches": gemm.batches,
            "M": gemm.m,
            "N": gemm.n,
            "channels": gemm.channels,
            "splits": tile.split,
            "k_tiles_per_split": ceil_div(gemm.k, tile.k * tile.split),
            "x_zero": self.zero_points[0],
            "w_zero": self.zero_points[1],
            **geometry.window_pads(gemm.window),
        }
        defines = {
            "TILE_M": tile.m,
            "TILE_N": tile.n,
            "TILE_K": tile.k,
            "POINTWISE": gemm.window.is_pointwise,
            "CONV_GROUPS": gemm.batches_along_n,
            **geometry.window_defines(gemm.window),
            **defines,
        }
        vector = gcd(geometry.widest_vector(y.tensor), gemm.n, 4)
        return Launch(file, tile.workgroups(gemm), workgroup_size, arguments, defines, vector)


def operands_of(op: Conv | MatMul, context: LoweringContext) -> Operands | None:
    """None for empty sums, and for filters that are not constants."""
    (x, w), y = context.inputs, context.result
    if 0 in (x.size, w.size) or (isinstance(op, Conv) and w.value is None):
        return None
    if isinstance(op, Conv):
        x, y = geometry.as_volume(x), y.viewed(geometry.as_volume)
        gemm = Gemm.into(y, w.shape[-1], x.dtype, op.window, op.groups, batches_along_n=True)
        shape = (op.groups, w.size // w.shape[0], w.shape[0] // op.groups)
        matrices = packed(w, _filters_as_matrices, op.groups, shape=shape)
        return Operands(gemm, x, matrices, y, op.zero_points)
    x, batches = x.broadcast((*y.shape[:-2], *x.shape[-2:])), 1
    if not same(math.prod(w.shape[:-2]), 1):  # otherwise the whole batch is a single tall GEMM
        w, batches = w.broadcast((*y.shape[:-2], *w.shape[-2:])), math.prod(y.shape[:-2])
    return Operands(Gemm.into(y, x.shape[-1], x.dtype, batches=batches), x, w, y, op.zero_points)


def _filters_as_matrices(filters: np.ndarray, groups: int) -> np.ndarray:
    return filters.reshape(groups, len(filters) // groups, -1).swapaxes(1, 2)
