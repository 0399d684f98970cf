"""The fast SIMT GEMM of every API: kernels/portable/product.c."""

from collections.abc import Iterator

import numpy as np

from gpurt.backends.gpu.codegen.scalars import compute_type
from gpurt.backends.gpu.device import Capabilities
from gpurt.backends.gpu.gemm import simt_costs
from gpurt.backends.gpu.gemm.chooser import RatedFamily, variants
from gpurt.backends.gpu.gemm.portable import operands_of
from gpurt.backends.gpu.gemm.problem import Gemm
from gpurt.backends.gpu.gemm.simt_costs import SimtRates
from gpurt.backends.gpu.gemm.tile import Tile
from gpurt.backends.gpu.launch import Launch, Result, Variant
from gpurt.backends.gpu.lowering import LoweringContext, lowering, packed
from gpurt.ir.dims import is_multiple
from gpurt.ir.types import round_up
from gpurt.ops.conv import Conv
from gpurt.ops.matmul import MatMul

TILES = (
    Tile(128, 64, 16, 8, 8, resident=3),
    Tile(64, 128, 16, 8, 8, resident=3),
    Tile(64, 64, 16, 8, 8, resident=6),
    Tile(128, 32, 16, 8, 4, resident=4),
    Tile(64, 64, 16, 8, 4, resident=4),
    Tile(64, 32, 32, 4, 4, k_parts=2, resident=2),
    Tile(32, 32, 64, 4, 4, k_parts=4, resident=2),
    Tile(32, 32, 32, 4, 4, k_parts=2, resident=4),
    Tile(16, 32, 64, 4, 4, k_parts=8, resident=2),
    Tile(8, 32, 64, 4, 4, k_parts=16, resident=2),
)
# On a CPU it is compiling that takes the time, and that grows with a thread's work on a K-tile.
_CPU_TILES = (Tile(32, 32, 8, 4, 4, resident=8), Tile(8, 16, 8, 4, 4, k_parts=2, resident=32))
_SECOND_LAUNCH = {"cuda": 1.5, "vulkan": 2.2, "opencl": 5.0}  # microseconds


def shared_bytes(tile: Tile) -> int:
    stage = (tile.m + tile.n) * tile.k + max(tile.k, 32)
    return 4 * max(tile.stages * stage, (tile.k_parts - 1) * tile.m * tile.n)


class _Vec4(RatedFamily):
    key = "vec4"

    def name(self, tile: Tile) -> str:
        return "vec4 {}x{}x{} {}x{} {}".format(*tile)

    def k_tiles(self, gemm: Gemm, tile: Tile) -> int:
        return simt_costs.k_tiles(gemm, tile)

    def guessed_rates(self, device: Capabilities) -> SimtRates:
        return SimtRates(second_launch=_SECOND_LAUNCH[device.api])

    def microseconds(self, gemm: Gemm, tile: Tile, device: Capabilities, rates: SimtRates) -> float:
        return simt_costs.microseconds(gemm, tile, device.compute_units, rates)

    def named(self, name: str, gemm: Gemm, device: Capabilities) -> list[Tile]:
        """Its kernel cannot run a split that leaves a workgroup no K-tile."""
        possible = set(self.tiles(gemm, device))
        return [tile for tile in super().named(name, gemm, device) if tile in possible]

    def shapes(self, gemm: Gemm, device: Capabilities) -> Iterator[Tile]:
        for tile in TILES if device.is_gpu else _CPU_TILES:
            # Vulkan gains nothing from 64 sums a thread, and may fail to keep them in registers.
            too_wide = device.api == "vulkan" and tile.sub_n > 4
            if shared_bytes(tile) <= device.shared_bytes and not too_wide:
                yield tile


VEC4 = _Vec4()


def _in_whole_vec4s(matrices: np.ndarray) -> np.ndarray:
    return np.pad(matrices, [*[(0, 0)] * (matrices.ndim - 1), (0, -matrices.shape[-1] % 4)])


@lowering(Conv, priority=1)
@lowering(MatMul, priority=1)
def vec4_gemm(op: Conv | MatMul, context: LoweringContext) -> Iterator[Variant]:
    type_name = compute_type(context.inputs[0].dtype)
    is_depthwise = isinstance(op, Conv) and op.groups > 1 and context.inputs[1].shape[-1] == 1
    given = operands_of(op, context) if type_name in ("float", "int") and not is_depthwise else None
    if given is None or (not is_multiple(given.gemm.n, 4) and not given.w.is_constant):
        return
    gemm, operands = given.gemm, given
    if not is_multiple(gemm.n, 4):
        shape = (*given.w.shape[:-1], round_up(given.w.shape[-1], 4))
        operands = given._replace(w=packed(given.w, _in_whole_vec4s, shape=shape))

    def launch(tile: Tile, y: Result) -> Launch:
        defines: dict[str, int | str] = {
            "THREAD_M": tile.sub_m,
            "THREAD_N": tile.sub_n,
            "K_PARTS": tile.k_parts,
            "X_RUN": 4 if is_multiple(gemm.channels, 4) else 1,
            "Vec4": f"{type_name}4",
            "RESIDENT_WORKGROUPS": tile.resident,
        }
        return operands.launch("portable/product.c", tile, tile.parts, y, defines)

    yield from variants(VEC4, gemm, operands.y, context, launch)
