"""The plain GEMMs that take any strides and types: kernels/portable/conv.c and matmul.c."""

import math
from collections.abc import Iterable, Iterator

from gpurt.backends.gpu.device import Capabilities
from gpurt.backends.gpu.gemm.chooser import Family, variants
from gpurt.backends.gpu.gemm.problem import Gemm
from gpurt.backends.gpu.gemm.tile import Tile
from gpurt.backends.gpu.geometry import as_volume, window_defines
from gpurt.backends.gpu.launch import Argument, IndexMap, Launch, Result, Variant
from gpurt.backends.gpu.lowering import LoweringContext, lowering
from gpurt.backends.gpu.lowerings.conv import pads_and_zeros
from gpurt.ir.types import ceil_div
from gpurt.ops.conv import Conv
from gpurt.ops.matmul import MatMul

_TILES = (Tile(64, 64, 16, 4, 4), Tile(32, 32, 16, 2, 4), Tile(64, 8, 16, 2, 4))
_STAGING = 16  # the multiply-adds that take as long as staging an element


class _Strided(Family):
    def name(self, tile: Tile) -> str:
        return f"tile {tile.m}x{tile.n}"

    def tiles(self, gemm: Gemm, device: Capabilities) -> Iterable[Tile]:
        return _TILES

    def cost(self, gemm: Gemm, tile: Tile, device: Capabilities) -> float:
        waves = ceil_div(tile.workgroups(gemm), device.compute_units)
        return waves * (tile.m * tile.n + _STAGING * (tile.m + tile.n))

    def shortlist(self, tiles: list[Tile], device: Capabilities) -> list[Tile]:
        return tiles[:1]


_STRIDED = _Strided()


def _variants(
    file: str, gemm: Gemm, y: Result, context: LoweringContext, arguments: dict[str, Argument]
) -> Iterator[Variant]:
    def launch(tile: Tile, y: Result) -> Launch:
        names = ("TILE_M", "TILE_N", "TILE_K", "THREAD_M", "THREAD_N")
        defines: dict[str, int | str] = dict(zip(names, tile, strict=False))
        return Launch(
            file,
            tile.workgroups(gemm),
            tile.parts,
            {**arguments, "y": y, "M": gemm.m, "N": gemm.n},
            defines | (window_defines(gemm.window) if gemm.batches_along_n else {}),
            math.gcd(gemm.epilogue.vector, tile.sub_n),
        )

    return variants(_STRIDED, gemm, y, context, launch)


@lowering(Conv)
def implicit_gemm(op: Conv, context: LoweringContext) -> Iterator[Variant]:
    x, w = map(as_volume, context.inputs)
    y = context.result.viewed(as_volume)
    gemm = Gemm.into(y, w.shape[-1], x.dtype, op.window, op.groups, batches_along_n=True)
    arguments: dict[str, Argument] = {
        "x": x,
        "w": w,
        "channels": gemm.channels,
        **pads_and_zeros(op),
    }
    return _variants("portable/conv.c", gemm, y, context, arguments)


@lowering(MatMul)
def matmul(op: MatMul, context: LoweringContext) -> Iterator[Variant]:
    y = context.result
    a, b = (x.broadcast((*y.shape[:-2], *x.shape[-2:])) for x in context.inputs)
    # With one right-hand matrix, the whole batch is a single tall GEMM.
    batches = math.prod(y.shape[:-2]) if any(b.strides[:-2]) else 1
    arguments: dict[str, Argument] = {
        "a": a,
        "b": b,
        "b_matrix": IndexMap.over(b, range(b.rank - 2)),
        "b_pitch": b.strides[-2],
        "K": a.shape[-1],
        "a_zero": op.zero_points[0],
        "b_zero": op.zero_points[1],
    }
    gemm = Gemm.into(y, a.shape[-1], a.dtype, batches=batches)
    return _variants("portable/matmul.c", gemm, y, context, arguments)
