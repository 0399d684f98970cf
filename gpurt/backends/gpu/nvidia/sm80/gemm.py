"""The GEMM on mma.sync: kernels/cuda/mma_product.cu."""

from collections.abc import Iterable, Iterator
from functools import partial

from gpurt.backends.gpu.device import Capabilities
from gpurt.backends.gpu.gemm.chooser import variants
from gpurt.backends.gpu.gemm.matrix_costs import MatrixRates
from gpurt.backends.gpu.gemm.matrix_family import MatrixFamily
from gpurt.backends.gpu.gemm.operands import Operands, operands_of
from gpurt.backends.gpu.gemm.problem import Gemm
from gpurt.backends.gpu.gemm.tile import Tile
from gpurt.backends.gpu.geometry import run_and_vector
from gpurt.backends.gpu.launch import Launch, Result, Variant
from gpurt.backends.gpu.lowering import LoweringContext, lowering
from gpurt.backends.gpu.nvidia.tensor_cores import REGISTERS, element_of, mma_defines
from gpurt.ir.dims import at_bound
from gpurt.ir.types import ceil_div
from gpurt.ops.conv import Conv
from gpurt.ops.matmul import MatMul

# K is in bytes. No two have the same m and n, which name them.
TILES = (
    Tile(192, 192, 64, 48, 96, stages=4, resident=1),
    Tile(128, 256, 64, 64, 64, stages=4, resident=1),
    Tile(192, 128, 128, 48, 64, stages=2, resident=1),
    Tile(128, 128, 64, 64, 64, stages=4, resident=2),
    Tile(96, 128, 128, 48, 64, stages=3, resident=2),
    Tile(128, 96, 128, 32, 96, stages=3, resident=2),
    Tile(192, 64, 128, 48, 64, stages=3, resident=2),
    Tile(128, 64, 64, 64, 32, stages=4, resident=3),
    Tile(48, 128, 128, 48, 32, stages=4, resident=3),
    Tile(64, 96, 64, 16, 96, stages=4, resident=4),
    Tile(64, 64, 128, 32, 32, stages=4, resident=4),
    Tile(128, 32, 64, 32, 32, stages=4, resident=5),
    Tile(64, 32, 128, 16, 32, stages=4, resident=6),
    Tile(32, 64, 256, 32, 32, k_parts=4, stages=4, resident=2),
    Tile(32, 32, 256, 32, 32, k_parts=4, stages=4, resident=3),
    Tile(16, 32, 512, 16, 32, k_parts=8, stages=4, resident=2),
)
_SMALL_WEIGHT_BYTES = 16 << 10


class _Mma(MatrixFamily):
    key = "mma"
    h100 = MatrixRates(
        multiply=1.33,
        read=1.7,
        stage=10.0,
        narrow=0.0792,
        latency=869.0,
        barrier=6.44,
        alone=4.0,
        window=8.36,
        store=26.0,
        scatter=30.9,
        term=0.662,
        residual=259.0,
        start=145.0,
        memory=0.238,
        launch=1620.0,
        second_launch=1820.0,
        partial=0.478,
    )

    def name(self, tile: Tile) -> str:
        return f"mma {tile.m}x{tile.n}"

    def shapes(self, gemm: Gemm, device: Capabilities) -> Iterable[Tile]:
        return (x for x in TILES if self.shared_bytes(gemm, x, device) <= device.shared_bytes)

    def stages(self, gemm: Gemm, tile: Tile) -> int:
        """A short K needs fewer, and leaves room for more workgroups."""
        return min(tile.stages, ceil_div(self.k_tiles(gemm, tile), tile.split))

    def in_flight(self, tile: Tile) -> int:
        return tile.stages

    def shared_bytes(self, gemm: Gemm, tile: Tile, device: Capabilities) -> int:
        partials = 4 * (tile.k_parts - 1) * tile.m * tile.n
        return max(self.stages(gemm, tile) * (tile.m + tile.n) * tile.k, partials)


MMA = _Mma()


@lowering(Conv, priority=20)
@lowering(MatMul, priority=20)
def mma_gemm(op: Conv | MatMul, context: LoweringContext) -> Iterator[Variant]:
    if operands := operands_of(op, context, element_of(op, context.node, context.target)):
        launch = partial(_launch, operands, context.device)
        yield from variants(MMA, operands.gemm, operands.y, context, launch)


def _launch(operands: Operands, device: Capabilities, tile: Tile, y: Result) -> Launch:
    gemm, (arguments, defines) = operands.gemm, operands.frame(tile, y)
    (run, vector), largest = run_and_vector(y, gemm.n), at_bound(gemm)
    arguments["residual"] = next(iter(y.residuals), None)
    defines |= mma_defines(operands.element)
    defines |= {"STAGES": MMA.stages(largest, tile), "CONSTANT_W": operands.w.is_constant}
    spare = min(REGISTERS // (32 * tile.parts * tile.resident), 256) - tile.sub_m * tile.sub_n // 32
    defines |= {"RUN": run, "AHEAD": 8 if spare >= 112 else 4 if spare >= 96 else 2}
    defines["SMALL_W"] = largest.n * largest.k * gemm.dtype.itemsize <= _SMALL_WEIGHT_BYTES
    grid, shared = (tile.workgroups(gemm), 32 * tile.parts), MMA.shared_bytes(largest, tile, device)
    return Launch("cuda/mma_product.cu", *grid, arguments, defines, vector, shared)
