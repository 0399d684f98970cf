"""The GEMM on mma.sync: kernels/cuda/mma_product.cu."""

import math
from collections.abc import Iterator
from functools import partial

from gpurt.backends.gpu import geometry
from gpurt.backends.gpu.device import Capabilities
from gpurt.backends.gpu.gemm.chooser import Family, Rates, variants
from gpurt.backends.gpu.gemm.problem import Gemm
from gpurt.backends.gpu.gemm.tile import Tile
from gpurt.backends.gpu.launch import Launch, Result, Variant
from gpurt.backends.gpu.lowering import LoweringContext, lowering
from gpurt.backends.gpu.nvidia.fragments import run_and_vector
from gpurt.backends.gpu.nvidia.operands import Operands, operands_of
from gpurt.backends.gpu.nvidia.packings import in_whole_chunks
from gpurt.backends.gpu.nvidia.tensor_cores import CHUNK_BYTES
from gpurt.ir.types import ceil_div, round_up
from gpurt.ops.conv import Conv
from gpurt.ops.matmul import MatMul

_TILES = (
    Tile(128, 128, 64, 64, 64, stages=4),
    Tile(128, 64, 64, 64, 32, stages=4),
    Tile(64, 64, 128, 32, 32, stages=4),
    Tile(64, 32, 128, 16, 32, stages=4),
)
_SPLITS = (4, 16)
_FEWEST_K_TILES_PER_SPLIT = 4


class _Mma(Family):
    # About a multiprocessor's cycles, with K in bytes.
    rates = Rates(multiply=1 / 3200, stage=1 / 64, store=1 / 16, second_launch={"cuda": 4000})

    def name(self, tile: Tile) -> str:
        return f"mma {tile.m}x{tile.n}"

    def k_tiles(self, gemm: Gemm, tile: Tile) -> int:
        return ceil_div(gemm.window.taps * round_up(gemm.tap_bytes, CHUNK_BYTES), tile.k)

    def tiles(self, gemm: Gemm, device: Capabilities) -> Iterator[Tile]:
        for tile in _TILES:
            yield tile
            for split in _SPLITS if tile.m == 64 else ():
                if self.k_tiles(gemm, tile) >= split * _FEWEST_K_TILES_PER_SPLIT:
                    yield tile._replace(split=split)


_MMA = _Mma()


@lowering(Conv, priority=20)
@lowering(MatMul, priority=20)
def mma_gemm(op: Conv | MatMul, context: LoweringContext) -> Iterator[Variant]:
    if operands := operands_of(op, context):
        yield from variants(
            _MMA, operands.gemm, context.result, context, partial(_launch, operands)
        )


def _launch(operands: Operands, tile: Tile, y: Result) -> Launch:
    gemm, w = operands.gemm, operands.w
    if w.is_constant:
        w = in_whole_chunks(w)
    run, vector = run_and_vector(y, gemm.n)
    out_d, out_h, out_w = operands.extent
    return Launch(
        "cuda/mma_product.cu",
        tile.workgroups(gemm),
        32 * tile.parts,
        {
            "x": operands.x,
            "w": w,
            "y": y,
            **operands.zero_points,
            "x_batch": operands.x_batch,
            "w_batch": operands.w_batch,
            "M": gemm.m,
            "N": gemm.n,
            "channels": gemm.channels,
            "splits": tile.split,
            "rows_per_split": math.prod(operands.y.shape[:-1]),
            "rows_per_batch": 0 if gemm.batches_along_n else gemm.m,
            "cols_per_batch": gemm.n if gemm.batches_along_n else 0,
            "out_d": out_d,
            "out_h": out_h,
            "out_w": out_w,
            **geometry.window_pads(gemm.window),
        },
        {
            "TILE_M": tile.m,
            "TILE_N": tile.n,
            "WARPS_M": tile.m // tile.sub_m,
            "WARPS_N": tile.n // tile.sub_n,
            "CHUNKS": tile.k // CHUNK_BYTES,
            "STAGES": tile.stages,
            **operands.element.mma_defines,
            **geometry.window_defines(gemm.window),
            "HAS_W_ZERO": operands.zero_points["w_zero"] != 0,
            "PADDED": gemm.window.is_padded,
            "RUN": run,
            "AHEAD": 4,
        },
        vector,
        tile.stages * (tile.m + tile.n) * tile.k,
    )
